"""Implements ``lob-gym data``, which inspects, imports or makes market data, and manages its cache.

Each function imports what it needs of ``lob_gym`` itself, so that the command line starts quickly.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console, errors
from lob_gym.errors import DataError, SettingError

if TYPE_CHECKING:
    from lob_gym.data import Dataset, Split, Synthetic, Tape, TapeInfo
    from lob_gym.data.discover import Listing
    from lob_gym.data.source import TapeSource
    from lob_gym.data.summary import Summary
    from lob_gym.tasks.task import Task

_DETAILED_TAPES = 6
"""Up to this many tapes are described in full, and drawn."""
_LISTED_SPANS = 5
_PATHS_HELP = "Files, archives or folders. Pick symbols with PATH#A,B."
_SPLITS: tuple[Split, ...] = ("train", "validation", "test")


def inspect(
    paths: Annotated[
        list[str] | None, typer.Argument(help=f"{_PATHS_HELP} Default: the synthetic tape.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help=f"Draw the first {_DETAILED_TAPES} tapes to this file.")
    ] = None,
    horizon: shared.HorizonOption = None,
) -> None:
    """Show what data holds: instruments, hours, depth, tick, spread, events, halts, breaks and usable episodes."""
    from lob_gym.data import Dataset
    from lob_gym.tasks.task import Task

    task = Task() if horizon is None else Task(horizon=horizon)
    listing = _find_tapes(paths) if paths else None
    if listing and listing.faults:
        raise DataError("\n".join(listing.faults))
    dataset = Dataset(listing.sources if listing else None)
    describe = _describe_in_full if len(dataset) <= _DETAILED_TAPES else _describe_in_a_line
    for source in dataset.sources:
        console.print(describe(source.open(), task), soft_wrap=True)
    how = "by time" if dataset.days is None else "by whole days"
    console.print(f"{_count(len(dataset), 'tape')} on {_count(len(dataset.dates), 'date')}, split {how}.")
    counts = ", ".join(f"{split} {_count_episodes(dataset, split, task):,}" for split in _SPLITS)
    console.print(f"Usable {task.horizon:g} s episodes that do not overlap: {counts}.")
    if plot:
        from lob_gym.figures import save_figure

        save_figure(dataset.plot(), plot)
        console.print(f"Wrote {plot}", soft_wrap=True)


def _find_tapes(paths: list[str], past_bad_files: bool = False) -> Listing:
    """Look for tapes, and name every file that will not be read."""
    from lob_gym.data.discover import discover

    with errors.status("Looking for tapes"):
        listing = discover(list(map(Path, paths)), past_bad_files)
    if listing.sources:  # or else the faults give the reasons
        for note in (*listing.ignored, *listing.left_out):
            errors.print(f"left out: {note}", soft_wrap=True)
    return listing


def _describe_in_full(tape: Tape, task: Task) -> str:
    from lob_gym.data.summary import summarise
    from lob_gym.data.venues import usual_fees

    info = tape.info
    summary = summarise(tape)
    fees = usual_fees(info.venue, below_dollar=summary.mid < 1)
    event_counts = ", ".join(f"{count:,} {kind}" for kind, count in summary.counts.items())
    lines = {
        "venue": f"{info.venue or 'unknown'}; {fees or 'fees unknown'}",
        "span": f"{_describe_hours(tape)}; times in steps of {summary.time_step_ns:,} ns",
        "book": f"{_describe_grid(tape, summary.mid)}, {_describe_size_units(info)}",
        "queues": _describe_queues(info),
        **_describe_streams(info),
        **_describe_delays(tape),
        "quoted": f"{summary.quoted_share:.1%} of the span is two-sided, not crossed, and in no halt or break",
        "medians": _describe_medians(summary),
        "events": f"{len(tape):,}: {event_counts}",
        "halts": _describe_spans(summary.halts_ns),
        "breaks": _describe_spans(summary.breaks_ns),
        "episodes": f"{_count_episodes(tape, 'all', task):,}",
    }
    return "\n".join([info.label, *(f"  {name:<9} {text}" for name, text in lines.items()), ""])


def _describe_in_a_line(tape: Tape, task: Task) -> str:
    from lob_gym.data.summary import summarise
    from lob_gym.data.tape import clock_time, duration_text

    summary = summarise(tape)
    facts = [_describe_grid(tape, summary.mid)]
    if tape.info.sample_ns:
        facts.append(f"sampled every {duration_text(tape.info.sample_ns)}")
    facts += [
        f"spread {summary.spread_ticks:g}" if summary.mid > 0 else "never quoted",
        f"{len(tape):,} events",
        _count(len(summary.halts_ns), "halt"),
        _count(len(summary.breaks_ns), "break"),
        _count(_count_episodes(tape, "all", task), "episode"),
    ]
    start_ns, end_ns = tape.span_ns
    return f"{tape.info.label}  {tape.info.venue}  {clock_time(start_ns)}-{clock_time(end_ns)}  {', '.join(facts)}"


def _describe_size(tape: Tape) -> str:
    return f"{tape.info.label}: {len(tape):,} events, {_count(tape.levels, 'level')}"


def _describe_spans(spans_ns: list[tuple[int, int]]) -> str:
    from lob_gym.data.tape import clock_time

    if not spans_ns:
        return "none"
    text = ", ".join(f"{clock_time(start)} to {clock_time(end)}" for start, end in spans_ns[:_LISTED_SPANS])
    if len(spans_ns) > _LISTED_SPANS:
        text += f" and {len(spans_ns) - _LISTED_SPANS} more"
    return text


def _describe_hours(tape: Tape) -> str:
    start_ns, end_ns = tape.span_ns
    hours = _describe_spans([tape.span_ns]) if start_ns <= end_ns else "outside trading hours"
    text = f"{hours} {tape.info.timezone}"
    return f"{text}, never closes" if tape.info.continuous else text


def _describe_grid(tape: Tape, mid: float) -> str:
    """Describe the book's depth, and its tick at this mid price or on both sides of its boundary."""
    from lob_gym.data.tape import number_text

    scale = tape.info.price_scale
    if tape.info.tick_boundary:
        high_tick, low_tick, boundary = (number_text(price / scale) for price in tape.ticks)
        tick_text = f"{low_tick} below {boundary} and {high_tick} from there"
    else:
        tick = tape.tick_at(mid * scale) if mid > 0 else tape.info.tick
        tick_text = number_text(tick / scale)
    return f"{_count(tape.levels, 'level')}, tick {tick_text}"


def _describe_size_units(info: TapeInfo) -> str:
    from lob_gym.data.tape import number_text

    units = [f"lot {number_text(info.quantity(info.lot))}"]
    if info.size_step != 1:
        units.append(f"size step {number_text(info.size_step)}")
    if info.inverse:
        units.append(f"inverse contracts worth {info.multiplier or 'an unknown sum'} each")
    elif info.multiplier != 1:
        units.append(f"multiplier {info.multiplier or 'unknown'}")
    return ", ".join(units)


def _describe_queues(info: TapeInfo) -> str:
    if info.consolidated:
        return "quotes of several exchanges, so queues are approximate"
    return "order by order" if info.order_ids else "price levels, with no order ids"


def _describe_streams(info: TapeInfo) -> dict[str, str]:
    """Write lines on how the book and the trades were recorded, where they came as two streams."""
    from lob_gym.data.tape import duration_text

    if info.order_ids:
        return {}
    book = "the book shows every change"
    if info.sample_ns:
        book = f"the book is sampled every {duration_text(info.sample_ns)}, and orders act at its next sample"
    trades = "on the book's clock"
    if info.trade_lag_ns:
        direction = "late" if info.trade_lag_ns > 0 else "early"
        trades = f"stamped {duration_text(abs(info.trade_lag_ns))} {direction}, and moved to the book's clock"
    if info.repeated_trades:
        trades += f"; {_count(info.repeated_trades, 'repeat')} left out"
    return {"sampling": book, "trades": trades}


def _describe_delays(tape: Tape) -> dict[str, str]:
    """Describe how late the recorder received the events, if the source says."""
    from lob_gym.data.receive_times import measure_delays
    from lob_gym.data.tape import duration_text

    delays = measure_delays(tape)
    if delays is None:
        return {}
    text = f"a median of {duration_text(delays.median_ns)} late, 99% within {duration_text(delays.high_ns)}"
    fault = delays.describe_fault()
    return {"received": f"{text}; no feed latency, as {fault}" if fault else text}


def _describe_medians(summary: Summary) -> str:
    from lob_gym.data.tape import number_text

    if not summary.mid > 0:  # it is NaN if the book is never quoted
        return "none"
    mid = number_text(float(f"{summary.mid:.9g}"))
    touch_size = number_text(float(f"{summary.touch_size:.9g}"))
    return f"mid {mid}, spread in ticks {summary.spread_ticks:g}, touch size {touch_size}"


def _count_episodes(data: Dataset | Tape, split: Split, task: Task) -> int:
    """Count the episodes that fit end to end."""
    from lob_gym.sim import Market

    count = 0
    tape_number = -1
    last_end_ns = 0
    for stretch in Market(data, split).starts(task):
        if stretch["tape"] != tape_number:
            tape_number = stretch["tape"]
            last_end_ns = 0
        start_ns = max(int(stretch["from_ns"]), last_end_ns)
        fitted = len(range(start_ns, int(stretch["until_ns"]), task.horizon_ns))
        count += fitted
        last_end_ns = start_ns + fitted * task.horizon_ns
    return count


def _count(number: int, noun: str) -> str:
    """Write a number with its noun, as in ``1 tape`` or ``1,200 tapes``."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def import_(
    paths: Annotated[list[str], typer.Argument(help=_PATHS_HELP)],
    workers: shared.WorkersOption = None,
    ray: shared.RayOption = None,
) -> None:
    """Parse data into the cache ahead of time. A bad day is reported, and the rest go on."""
    from rich.progress import track

    from harness_factory.workers import spread
    from lob_gym.data import Dataset

    listing = _find_tapes(paths, past_bad_files=True)
    sources = listing.sources
    if not sources:
        raise DataError("\n".join(listing.faults))
    for fault in listing.faults:
        errors.print(fault, soft_wrap=True)
    failures = len(listing.faults)
    with spread(workers, ray) as mapper:
        reports = mapper(_import_tape, sources)
        is_quiet = not console.is_terminal
        progress = track(
            reports, "Importing", len(sources), console=console, transient=True, disable=is_quiet
        )
        for was_read, report in progress:
            if was_read:
                console.print(report, soft_wrap=True)
            else:
                failures += 1
                errors.print(report, soft_wrap=True)
    if failures:
        attempts = len(sources) + len(listing.faults)
        raise DataError(f"{failures} of {_count(attempts, 'tape')} could not be read")
    if all(source.date for source in sources):
        Dataset(sources).refuse_copies()
    console.print(f"{_count(len(sources), 'tape')} in the cache.")


def _import_tape(source: TapeSource) -> tuple[bool, str]:
    """Open a tape, which stores it. Return whether that worked, and a line to print."""
    try:
        tape = source.open()
    except DataError as error:
        return False, f"{source.ticker} {source.date}: {error}"
    return True, _describe_size(tape)


def synth(
    folder: Annotated[Path | None, typer.Argument(help="Where the files go. Default: synthetic.")] = None,
    out: Annotated[Path | None, typer.Option(help="The same as FOLDER.")] = None,
    seed: Annotated[int, typer.Option(help="Of the first tape; each further one adds 1.")] = 0,
    signal: Annotated[float | None, typer.Option(help="Strength of the planted signal, 0 to 1.")] = None,
    carrier: Annotated[str | None, typer.Option(help="What carries it: trades, cancels or momentum.")] = None,
    style: Annotated[str | None, typer.Option(help="plain (the default), large-tick or small-tick.")] = None,
    warning: Annotated[float | None, typer.Option(help="Seconds from a burst of hints to its move.")] = None,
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
    from lob_gym.data import Synthetic
    from lob_gym.data.readers.lobster_writer import write_lobster

    if folder and out:
        raise SettingError("name the folder once: as FOLDER or with --out")
    folder = folder or out or Path("synthetic")
    settings: dict[str, Any] = shared.given(
        signal=signal,
        carrier=carrier,
        style=style,
        warning=warning,
        seconds=seconds,
        rate=rate,
        levels=levels,
        date=date,
    )
    first = Synthetic(seed=seed, **settings)
    sources = _list_synthetic_days(first, days, tickers)
    old_files = _find_lobster_files(folder, first.ticker)
    for source in sources:
        taken = old_files[source.ticker, source.date]
        if taken and not force:
            raise SettingError(f"{taken[0]} already holds that day; choose another folder, or add --force")
    for source in sources:
        tape = source.generate()
        messages, book = write_lobster(tape, folder, overwrite=force)
        for path in set(old_files[source.ticker, source.date]) - {messages, book}:
            path.unlink()  # an older, deeper copy of the day would be read in place of this one
        console.print(f"{tape.info.label}: {len(tape):,} events in {messages} and its book", soft_wrap=True)


def _list_synthetic_days(first: Synthetic, days: int, tickers: int) -> list[Synthetic]:
    """Vary one day's settings over so many weekdays and tickers, each with the next seed."""
    import numpy as np

    names = [f"{first.ticker}{number + 1}" for number in range(tickers)] if tickers > 1 else [first.ticker]
    sources: list[Synthetic] = []
    for date in np.busday_offset(first.date, np.arange(days), roll="forward"):
        for name in names:
            sources.append(
                dataclasses.replace(first, seed=first.seed + len(sources), ticker=name, date=str(date))
            )
    return sources


def _find_lobster_files(folder: Path, ticker_prefix: str) -> defaultdict[tuple[str, ...], list[Path]]:
    """Find the files in a folder that have LOBSTER's names, by their ticker and date."""
    from lob_gym.data.io.file import File
    from lob_gym.data.readers.lobster.pairs import read_standard_role

    files = defaultdict(list)
    for path in folder.glob(f"{ticker_prefix}*.csv"):
        if read_standard_role(File(path)):
            files[tuple(path.name.split("_")[:2])].append(path)
    return files


def stream(paths: Annotated[list[str], typer.Argument(help=_PATHS_HELP)]) -> None:
    """Write one ticker's events to standard output as lines of JSON, which `paper --data -` reads."""
    from lob_gym.data import Dataset
    from lob_gym.live.stream import stream_lines

    dataset = Dataset(paths)
    if len({source.ticker for source in dataset.sources}) > 1:
        raise SettingError("a stream is of one ticker; pick it with PATH#TICKER")
    for source in dataset.sources:
        sys.stdout.writelines(stream_lines(source.open()))
    sys.stdout.flush()  # here, a reader that has gone ends the command quietly


def cache_list() -> None:
    """List the parsed tapes, and check each against its checksum."""
    from lob_gym.data import cache
    from lob_gym.files import cache_root

    lines = []
    for path in cache.entries():
        key = path.name.partition(".")[0]
        is_current_format = path == cache.entry_path(key)
        tape = cache.read_entry(path) if is_current_format else None
        content = _describe_size(tape) if tape else f"{path.name}: damaged or outdated, and rebuilt if needed"
        lines.append(f"{content}, {_format_bytes(path.stat().st_size)}")
    total = f"{_count(len(lines), 'tape')}; market data takes {_format_bytes(cache.size_bytes())} in {cache_root()}"
    console.print("\n".join([*sorted(lines), total]), soft_wrap=True)


def cache_clear() -> None:
    """Remove the parsed tapes and unpacked archives. Your own files and saved model replies stay."""
    from lob_gym.data import cache

    tape_count = len(cache.entries())
    size_bytes = cache.size_bytes()
    cache.clear()
    console.print(f"Removed {_count(tape_count, 'tape')}, and freed {_format_bytes(size_bytes)}.")


def _format_bytes(size_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(size_bytes)


def register(app: typer.Typer) -> None:
    """Add the ``data`` group of commands to the command line."""
    group = typer.Typer(
        help="Inspect, import or make market data, and manage its cache.", no_args_is_help=True
    )
    group.command()(inspect)
    group.command("import")(import_)
    group.command()(synth)
    group.command()(stream)
    cache = typer.Typer(help="List or clear the cache of parsed tapes.", no_args_is_help=True)
    cache.command("list")(cache_list)
    cache.command("clear")(cache_clear)
    group.add_typer(cache, name="cache")
    app.add_typer(group, name="data")
