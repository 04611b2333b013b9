"""``lob-gym data``."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console, errors
from lob_gym.errors import DataError, SettingError

if TYPE_CHECKING:
    from lob_gym.data import Dataset, Tape
    from lob_gym.data.discover import Listing
    from lob_gym.data.source import Source
    from lob_gym.tasks.task import Task

_DETAILED = 6
"""Up to this many tapes are described in full, and drawn."""
_LISTED_HALTS = 5
_PATHS = "Files, archives or folders. Pick symbols with PATH#A,B."


def inspect(
    paths: Annotated[list[str] | None, typer.Argument(help=f"{_PATHS} Default: the synthetic tape.")] = None,
    plot: Annotated[Path | None, typer.Option(help=f"Draw the first {_DETAILED} tapes to this file.")] = None,
    horizon: shared.HorizonOption = None,
) -> None:
    """Show what data holds: instruments, hours, depth, tick, spread, events, halts, breaks and usable episodes."""
    from lob_gym.data import Dataset
    from lob_gym.tasks.task import Task

    task = Task() if horizon is None else Task(horizon=horizon)
    listing = _listing(paths) if paths else None
    if listing and listing.faults:
        raise DataError("\n".join(listing.faults))
    dataset = Dataset(listing.sources if listing else None)
    for source in dataset.sources:
        tape = source.open()
        console.print(
            _in_full(tape, task) if len(dataset) <= _DETAILED else _in_a_line(tape, task), soft_wrap=True
        )
    how = "by time" if dataset.days is None else "by whole days"
    console.print(f"{_count(len(dataset), 'tape')} on {_count(len(dataset.dates), 'date')}, split {how}.")
    counts = ", ".join(
        f"{split} {_episodes(dataset, split, task):,}" for split in ("train", "validation", "test")
    )
    console.print(f"Usable {task.horizon:g} s episodes that do not overlap: {counts}.")
    if plot:
        from lob_gym.figures import save_figure

        save_figure(dataset.plot(), plot)
        console.print(f"Wrote {plot}", soft_wrap=True)


def _listing(paths: list[str], past_bad_files: bool = False) -> Listing:
    """Look for tapes, and name every file that will not be read."""
    from lob_gym.data.discover import discover

    with errors.status("Looking for tapes"):
        listing = discover(list(map(Path, paths)), past_bad_files)
    for note in (*listing.ignored, *listing.left_out) if listing.sources else ():
        errors.print(f"left out: {note}", soft_wrap=True)
    return listing


def _in_full(tape: Tape, task: Task) -> str:
    from lob_gym.data.summary import summarise
    from lob_gym.data.tape import clock_time, number_text
    from lob_gym.data.venues import usual_fees

    def times(spans: list[tuple[int, int]]) -> str:
        shown = ", ".join(f"{clock_time(low)} to {clock_time(high)}" for low, high in spans[:_LISTED_HALTS])
        return shown + f" and {len(spans) - _LISTED_HALTS} more" * (len(spans) > _LISTED_HALTS) or "none"

    info, summary = tape.info, summarise(tape)
    span = times([tape.span_ns]) if tape.span_ns[0] <= tape.span_ns[1] else "outside trading hours"
    mid, touch_size = (number_text(float(f"{value:.9g}")) for value in (summary.mid, summary.touch_size))
    units = [f"size step {number_text(info.size_step)}"] * (info.size_step != 1)
    if info.inverse:
        units.append(f"inverse contracts worth {info.multiplier or 'an unknown sum'} each")
    elif info.multiplier != 1:
        units.append(f"multiplier {info.multiplier or 'unknown'}")
    kind = "order by order" if info.order_ids else "price levels, with no order ids"
    lines = {
        "venue": f"{info.venue or 'unknown'}; {usual_fees(info.venue, summary.mid < 1) or 'fees unknown'}",
        "span": f"{span} {info.timezone}{', never closes' * info.continuous}; "
        f"times in steps of {summary.time_step_ns:,} ns",
        "book": ", ".join([_grid(tape, summary.mid), f"lot {number_text(info.quantity(info.lot))}", *units]),
        "queues": "quotes of several exchanges, so queues are approximate" if info.consolidated else kind,
        **_streams(tape),
        "quoted": f"{summary.quoted_share:.1%} of the span is two-sided, not crossed, and in no halt or break",
        "medians": f"mid {mid}, spread in ticks {summary.spread_ticks:g}, touch size {touch_size}"
        if summary.mid > 0
        else "none",
        "events": f"{len(tape):,}: "
        + ", ".join(f"{count:,} {kind}" for kind, count in summary.counts.items()),
        "halts": times(summary.halts_ns),
        "breaks": times(summary.breaks_ns),
        "episodes": f"{_episodes(tape, 'all', task):,}",
    }
    return "\n".join([info.label, *(f"  {name:<9} {text}" for name, text in lines.items()), ""])


def _streams(tape: Tape) -> dict[str, str]:
    """Lines on how the book and the trades were recorded, where they came as two streams."""
    from lob_gym.data.tape import duration_text

    info = tape.info
    if info.order_ids:
        return {}
    book = "the book shows every change"
    if info.sample_ns:
        book = f"the book is sampled every {duration_text(info.sample_ns)}, and orders act at its next sample"
    trades = "on the book's clock"
    if info.trade_lag_ns:
        way = "late" if info.trade_lag_ns > 0 else "early"
        trades = f"stamped {duration_text(abs(info.trade_lag_ns))} {way}, and moved to the book's clock"
    if info.repeated_trades:
        trades += f"; {_count(info.repeated_trades, 'repeat')} left out"
    return {"sampling": book, "trades": trades}


def _in_a_line(tape: Tape, task: Task) -> str:
    from lob_gym.data.summary import summarise
    from lob_gym.data.tape import clock_time, duration_text

    summary = summarise(tape)
    sampling = f"sampled every {duration_text(tape.info.sample_ns)}, " if tape.info.sample_ns else ""
    spread = f"spread {summary.spread_ticks:g}" if summary.mid > 0 else "never quoted"
    return (
        f"{tape.info.label}  {tape.info.venue}  {'-'.join(map(clock_time, tape.span_ns))}  "
        f"{_grid(tape, summary.mid)}, {sampling}{spread}, {len(tape):,} events, "
        f"{_count(len(summary.halts_ns), 'halt')}, "
        f"{_count(len(summary.breaks_ns), 'break')}, {_count(_episodes(tape, 'all', task), 'episode')}"
    )


def _grid(tape: Tape, mid: float) -> str:
    from lob_gym.data.tape import number_text

    scale = tape.info.price_scale
    tick = tape.tick_at(mid * scale) if mid > 0 else tape.info.tick
    text = number_text(tick / scale)
    if tape.info.tick_boundary:
        tick_text, low_text, boundary_text = (number_text(price / scale) for price in tape.ticks)
        text = f"{low_text} below {boundary_text} and {tick_text} from there"
    return f"{_count(tape.levels, 'level')}, tick {text}"


def _episodes(data: Dataset | Tape, split: Any, task: Task) -> int:
    """How many episodes fit end to end."""
    from lob_gym.sim import Market

    count, tape, free_ns = 0, -1, 0
    for stretch in Market(data, split).starts(task):
        start_ns = max(int(stretch["from_ns"]), free_ns if stretch["tape"] == tape else 0)
        fitted = max(0, -((start_ns - int(stretch["until_ns"])) // task.horizon_ns))
        count, tape, free_ns = count + fitted, stretch["tape"], start_ns + fitted * task.horizon_ns
    return count


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def import_(
    paths: Annotated[list[str], typer.Argument(help=_PATHS)],
    workers: shared.WorkersOption = None,
    ray: shared.RayOption = None,
) -> None:
    """Parse data into the cache ahead of time. A bad day is reported, and the rest go on."""
    from rich.progress import track

    from harness_factory.workers import spread
    from lob_gym.data import Dataset

    listing = _listing(paths, past_bad_files=True)
    sources, failures = listing.sources, len(listing.faults)
    if not sources:
        raise DataError("\n".join(listing.faults))
    for fault in listing.faults:
        errors.print(fault, soft_wrap=True)
    with spread(workers, ray) as mapper:
        reports = mapper(_import_one, sources)
        quiet = not console.is_terminal
        for read, report in track(
            reports, "Importing", len(sources), console=console, transient=True, disable=quiet
        ):
            failures += not read
            (console if read else errors).print(report, soft_wrap=True)
    if failures:
        raise DataError(
            f"{failures} of {_count(len(sources) + len(listing.faults), 'tape')} could not be read"
        )
    if all(source.date for source in sources):
        Dataset(sources).refuse_copies()
    console.print(f"{_count(len(sources), 'tape')} in the cache.")


def _import_one(source: Source) -> tuple[bool, str]:
    try:
        tape = source.open()
    except DataError as error:
        return False, f"{source.ticker} {source.date}: {error}"
    return True, f"{tape.info.label}: {len(tape):,} events, {_count(tape.levels, 'level')}"


def synth(
    folder: Annotated[Path | None, typer.Argument(help="Where the files go. Default: synthetic.")] = None,
    out: Annotated[Path | None, typer.Option(help="The same as FOLDER.")] = None,
    seed: Annotated[int, typer.Option(help="Of the first tape; each further one adds 1.")] = 0,
    signal: Annotated[float | None, typer.Option(help="Strength of the planted signal, 0 to 1.")] = None,
    carrier: Annotated[str | None, typer.Option(help="What carries it: trades, cancels or momentum.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Length of a day. Default: 6.5 hours.")] = None,
    rate: Annotated[float | None, typer.Option(help="Traders' decisions a second.")] = None,
    levels: Annotated[int | None, typer.Option(help="Book levels, 1 to 50. Default: 10.")] = None,
    date: Annotated[str | None, typer.Option(help="Of the first day. Default: 2000-01-03.")] = None,
    days: Annotated[int, typer.Option(min=1, max=5000, help="Weekdays in a row.")] = 1,
    tickers: Annotated[int, typer.Option(min=1, max=1000, help="Independent markets a day.")] = 1,
    force: Annotated[
        bool, typer.Option("--force", help="Replace earlier files of the same tickers and days.")
    ] = False,
) -> None:
    """Write a synthetic market as LOBSTER files. The same settings give the same files everywhere."""
    import numpy as np

    from lob_gym.data import Synthetic
    from lob_gym.data.io.file import File
    from lob_gym.data.readers.lobster.pairs import standard_role
    from lob_gym.data.readers.lobster_writer import write_lobster

    if folder and out:
        raise SettingError("name the folder once: as FOLDER or with --out")
    folder = folder or out or Path("synthetic")
    settings: dict[str, Any] = shared.given(
        signal=signal, carrier=carrier, seconds=seconds, rate=rate, levels=levels, date=date
    )
    first = Synthetic(seed=seed, **settings)
    names = [f"{first.ticker}{number + 1}" for number in range(tickers)] if tickers > 1 else [first.ticker]
    dates = np.busday_offset(first.date, np.arange(days), roll="forward")
    sources = [
        dataclasses.replace(first, seed=seed + day * tickers + number, ticker=name, date=str(date))
        for day, date in enumerate(dates)
        for number, name in enumerate(names)
    ]
    taken = defaultdict(list)
    for path in folder.glob(f"{first.ticker}*.csv"):
        if standard_role(File(path)):
            taken[tuple(path.name.split("_")[:2])].append(path)
    for source in sources:
        if not force and (paths := taken[source.ticker, source.date]):
            raise SettingError(f"{paths[0]} already holds that day; choose another folder, or add --force")
    for source in sources:
        tape = source.generate()
        messages, book = write_lobster(tape, folder, overwrite=force)
        for path in set(taken[source.ticker, source.date]) - {messages, book}:
            path.unlink()  # an older, deeper copy of the day would be read in place of this one
        console.print(f"{tape.info.label}: {len(tape):,} events in {messages} and its book", soft_wrap=True)


def cache_list() -> None:
    """List the parsed tapes, and check each against its checksum."""
    from lob_gym.data import cache
    from lob_gym.files import cache_root

    lines = []
    for path in cache.entries():
        tape = cache.read_entry(path) if path == cache.entry_path(path.name.partition(".")[0]) else None
        what = f"{tape.info.label}: {len(tape):,} events, {_count(tape.levels, 'level')}" if tape else None
        lines.append(
            f"{what or f'{path.name}: damaged or outdated, and rebuilt if needed'}, {_size(path.stat().st_size)}"
        )
    total = f"{_count(len(lines), 'tape')}; market data takes {_size(cache.size_bytes())} in {cache_root()}"
    console.print("\n".join([*sorted(lines), total]), soft_wrap=True)


def cache_clear() -> None:
    """Remove the parsed tapes and unpacked archives. Your own files and saved model replies stay."""
    from lob_gym.data import cache

    tapes, size_bytes = len(cache.entries()), cache.size_bytes()
    cache.clear()
    console.print(f"Removed {_count(tapes, 'tape')}, and freed {_size(size_bytes)}.")


def _size(size_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(size_bytes)


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="Inspect, import or make market data, and manage its cache.", no_args_is_help=True
    )
    group.command()(inspect)
    group.command("import")(import_)
    group.command()(synth)
    cache = typer.Typer(help="List or clear the cache of parsed tapes.", no_args_is_help=True)
    cache.command("list")(cache_list)
    cache.command("clear")(cache_clear)
    group.add_typer(cache, name="cache")
    app.add_typer(group, name="data")
