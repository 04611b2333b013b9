"""Tells by their content whether two tapes show the same market, however each was cut, packed or named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.clock import Hours
from lob_gym.data.layout import NS
from lob_gym.data.source import FileSource
from lob_gym.data.tape import Tape, clock_time
from lob_gym.errors import DataError

_COMPARED_TIMES = 500
_KEPT_HASHES = 2048


def drop_duplicates(sources: Sequence[FileSource]) -> tuple[list[FileSource], list[str]]:
    """Keep each ticker-day once. Only the sources that share a name are opened.

    Of those that overlap in time, the longest is kept, and among equals the one that shows the most.

    Returns:
        The sources that are kept, and a note for each that is left out.

    Raises:
        DataError: If two sources share a name and overlap in time, but show different quotes.
    """
    by_name: defaultdict[tuple[str, ...], dict[object, FileSource]] = defaultdict(dict)
    for source in sources:
        by_name[source.date, source.ticker, source.venue].setdefault(source.files, source)
    kept: list[FileSource] = []
    notes: list[str] = []
    for _, by_files in sorted(by_name.items()):
        namesakes = sorted(by_files.values(), key=lambda source: source.window_ns or (0, 0))
        if len(namesakes) == 1 or _have_separate_windows(namesakes):
            kept += namesakes
        else:
            kept += _keep_best(namesakes, notes)
    return kept, notes


def _have_separate_windows(sources: list[FileSource]) -> bool:
    """Say whether the names of these sorted sources all state hours, none of which overlap."""
    edges_ns: list[int] = []
    for source in sources:
        if source.window_ns is None:
            return False
        edges_ns += source.window_ns
    return edges_ns == sorted(edges_ns)


def _keep_best(sources: list[FileSource], notes: list[str]) -> list[FileSource]:
    """Keep the best of each set of sources that overlap, and add a note for each of the others."""
    tapes = {source: source.open() for source in sources}
    lengths_ns = {source: Hours.of(tape, *tape.span_ns).trading_ns() for source, tape in tapes.items()}
    full_length_ns = 0.99 * max(lengths_ns.values())

    def rank(source: FileSource) -> tuple[float, ...]:
        tape = tapes[source]
        length_ns = min(lengths_ns[source], full_length_ns)
        shown = tape.info.order_ids, tape.levels, len(tape), len(tape.received_ns)
        return length_ns, *shown, bool(source.window_ns)

    kept: list[FileSource] = []
    for source in sorted(sources, key=rank, reverse=True):
        tape = tapes[source]
        overlapping = [
            other
            for other in kept
            if _find_overlap_ns(tape, tapes[other]) or tape.digest == tapes[other].digest
        ]
        for other in overlapping:
            if not show_same_market(tape, tapes[other]):
                start_ns = max(tape.span_ns[0], tapes[other].span_ns[0])
                raise DataError(
                    f"{other.files[0]} and {source.files[0]} both pass for {tape.info.label}, but their quotes differ "
                    f"from {clock_time(start_ns)} on; put each one's own ticker and date in its name, or name only "
                    "the one that you mean"
                )
        if overlapping:
            notes.append(
                f"{source.files[0]} repeats {tape.info.label}, which is read from {overlapping[0].files[0]}"
            )
        else:
            kept.append(source)
    return sorted(kept, key=lambda source: tapes[source].span_ns)


def _find_overlap_ns(first: Tape, second: Tape) -> tuple[int, int] | None:
    start_ns = max(first.span_ns[0], second.span_ns[0])
    end_ns = min(first.span_ns[1], second.span_ns[1])
    return (start_ns, end_ns) if start_ns < end_ns else None


def _read_best_quotes(tape: Tape, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Read the bid, its size, the ask and its size after each of these events, in the instrument's own units."""
    units = [1 / tape.info.price_scale, tape.info.size_step]
    return np.asarray(tape.book[rows, :, 0] * units).reshape(len(rows), 4)


def show_same_market(first: Tape, second: Tape) -> bool:
    """Say whether the best quotes of two tapes agree nine times in ten while both run."""
    overlap_ns = _find_overlap_ns(first, second)
    if not overlap_ns:
        return first.digest == second.digest
    times_ns = np.linspace(*overlap_ns, _COMPARED_TIMES, endpoint=False).astype(np.int64).tolist()

    def sample_quotes(tape: Tape) -> NDArray[np.float64]:
        return _read_best_quotes(tape, np.array([tape.count_until(time_ns) - 1 for time_ns in times_ns]))

    agrees = np.isclose(sample_quotes(first), sample_quotes(second), rtol=1e-9, atol=0).all(axis=1)
    return bool(agrees.mean() >= 0.9)


def hash_quotes(tape: Tape) -> NDArray[np.uint64]:
    """Hash the best quotes at each whole second, and keep the lowest hashes. A copy of any depth shares them."""
    start_ns, end_ns = tape.span_ns
    first_second = -(-start_ns // NS)  # rounded up
    seconds = np.arange(first_second, end_ns // NS + 1)
    quotes = _read_best_quotes(tape, np.searchsorted(tape.events["time"], seconds * NS, "right") - 1)
    hashes = seconds.astype(np.uint64)
    for column in quotes.astype(np.float32).view(np.uint32).T:
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    is_two_sided = quotes.all(axis=1)
    return np.unique(hashes[is_two_sided])[:_KEPT_HASHES]


def find_shared_hashes(
    earlier: dict[int, NDArray[np.uint64]], later: dict[int, NDArray[np.uint64]]
) -> Iterator[tuple[int, int]]:
    """Yield the numbers of each earlier and later tape that share a hash, given each tape's hashes by its number."""
    pool = np.concatenate([np.zeros(0, np.uint64), *earlier.values()])
    owners = np.repeat(list(earlier), [len(hashes) for hashes in earlier.values()])
    order = np.argsort(pool)
    pool = pool[order]
    owners = owners[order]
    for number, hashes in later.items():
        starts = np.searchsorted(pool, hashes)
        ends = np.searchsorted(pool, hashes, "right")
        is_shared = starts < ends
        sharers: set[int] = set()
        for start, end in zip(starts[is_shared], ends[is_shared], strict=True):
            sharers.update(owners[start:end].tolist())
        for owner in sorted(sharers):
            yield owner, number
