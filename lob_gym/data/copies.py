"""Tell by their content whether two tapes show the same market, however each was cut, packed or named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.clock import Hours
from lob_gym.data.layout import NS
from lob_gym.data.source import FileSource
from lob_gym.data.tape import Tape, clock_time
from lob_gym.errors import DataError

_SAMPLES = 500
_MARKS = 2048


def distinct(sources: Sequence[FileSource]) -> tuple[list[FileSource], list[str]]:
    """Each ticker-day once, and a note for each source that is left out. Only sources that share a name are opened.

    Of those that overlap in time, the longest is kept, and among equals the one that shows the most.
    """
    named: defaultdict[tuple[str, ...], dict[object, FileSource]] = defaultdict(dict)
    for source in sources:
        named[source.date, source.ticker, source.venue].setdefault(source.files, source)
    kept: list[FileSource] = []
    notes: list[str] = []
    for _, by_files in sorted(named.items()):
        rivals = sorted(by_files.values(), key=lambda source: source.window_ns or (0, 0))
        edges = [edge for source in rivals for edge in source.window_ns or (1, 0)]
        kept += rivals if len(rivals) == 1 or edges == sorted(edges) else _choose(rivals, notes)
    return kept, notes


def _choose(rivals: list[FileSource], notes: list[str]) -> list[FileSource]:
    tapes = {source: source.open() for source in rivals}
    lengths = {source: Hours.of(tape, *tape.span_ns).trading_ns() for source, tape in tapes.items()}
    enough_ns = 0.99 * max(lengths.values())

    def merit(source: FileSource) -> tuple[float, ...]:
        tape = tapes[source]
        return (
            min(lengths[source], enough_ns),
            tape.info.order_ids,
            tape.levels,
            len(tape),
            bool(source.window_ns),
        )

    kept: list[FileSource] = []
    for source in sorted(rivals, key=merit, reverse=True):
        tape = tapes[source]
        overlapping = [k for k in kept if _overlap_ns(tape, tapes[k]) or tape.digest == tapes[k].digest]
        for other in overlapping:
            if not same_market(tape, tapes[other]):
                raise DataError(
                    f"{other.files[0]} and {source.files[0]} both pass for {tape.info.label}, but their quotes differ "
                    f"from {clock_time(max(tape.span_ns[0], tapes[other].span_ns[0]))} on; put each one's own ticker "
                    "and date in its name, or name only the one that you mean"
                )
        if overlapping:
            notes.append(
                f"{source.files[0]} repeats {tape.info.label}, which is read from {overlapping[0].files[0]}"
            )
        else:
            kept.append(source)
    return sorted(kept, key=lambda source: tapes[source].span_ns)


def _overlap_ns(one: Tape, other: Tape) -> tuple[int, int] | None:
    start, end = max(one.span_ns[0], other.span_ns[0]), min(one.span_ns[1], other.span_ns[1])
    return (start, end) if start < end else None


def _touch(tape: Tape, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Best prices and sizes, in the instrument's units."""
    return np.asarray(tape.book[rows, :, 0] * [1 / tape.info.price_scale, tape.info.size_step]).reshape(
        len(rows), 4
    )


def same_market(one: Tape, other: Tape) -> bool:
    """Whether the best quotes agree nine times in ten while both tapes run."""
    if not (overlap_ns := _overlap_ns(one, other)):
        return one.digest == other.digest
    times = np.linspace(*overlap_ns, _SAMPLES, endpoint=False).astype(np.int64)
    first, second = (
        _touch(t, np.array([t.count_until(time) - 1 for time in times.tolist()])) for t in (one, other)
    )
    return bool(np.isclose(first, second, 1e-9, 0).all(axis=1).mean() >= 0.9)


def marks(tape: Tape) -> NDArray[np.uint64]:
    """Hashes of the best quotes at whole seconds, which any copy shares whatever its depth. The lowest are kept."""
    seconds = np.arange(-(-tape.span_ns[0] // NS), tape.span_ns[1] // NS + 1)
    touch = _touch(tape, np.searchsorted(tape.events["time"], seconds * NS, "right") - 1)
    hashes = seconds.astype(np.uint64)
    for column in touch.astype(np.float32).view(np.uint32).T:
        hashes = (hashes ^ hashes >> np.uint64(29) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return np.unique(hashes[touch.all(axis=1)])[:_MARKS]


def suspects(
    earlier: dict[int, NDArray[np.uint64]], later: dict[int, NDArray[np.uint64]]
) -> Iterator[tuple[int, int]]:
    """The numbers of each earlier and later tape that share a mark."""
    pool = np.concatenate([np.zeros(0, np.uint64), *earlier.values()])
    order = np.argsort(pool)
    pool, owners = pool[order], np.repeat(list(earlier), [len(part) for part in earlier.values()])[order]
    for number, part in later.items():
        starts, ends = np.searchsorted(pool, part), np.searchsorted(pool, part, "right")
        shared = (
            owners[start:end].tolist()
            for start, end in zip(starts[starts < ends], ends[starts < ends], strict=True)
        )
        yield from ((owner, number) for owner in sorted(set().union(*shared)))
