"""Audits a user's features for look-ahead.

A feature is computed from a whole tape at once, so it can read later events by accident. The audit cuts the tape
short, computes the feature again, and checks that no value before the cut has changed.
"""

import contextlib
from collections.abc import Callable, Iterator

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from harness_factory.audit.leak import Leak
from lob_gym import Market, Tape, View
from lob_gym.data import Messages, Segment
from lob_gym.data.layout import EXECUTE, HIDDEN, NS, PRICE, SIZE
from lob_gym.sim import Feature

Values = NDArray[np.float32]
"""A feature's values, as [event, slot]."""

_WINDOW_EVENTS = 2_000
"""Each window of events becomes a tape of its own, so that cutting all along a tape takes time linear in its length."""
_CUTS_PER_WINDOW = 8
_WHOLE_TAPE_CUTS = 16
"""The whole tape is cut too, for a feature whose memory is longer than a window."""


class Audit:
    """Checks users' features throughout some markets, and remembers each result.

    Built-in features are left to the project's tests.

    Args:
        *markets: The data on which to check.
        seed: It decides where the tapes are cut.
    """

    def __init__(self, *markets: Market, seed: int = 0) -> None:
        self._segments = [segment for market in markets for segment in market.segments]
        self._seed = seed
        self._results: dict[tuple[Feature, int], Leak | None] = {}

    def of_view(self, view: View) -> Leak | None:
        """Check each of the user's features that a view shows or a guard reads, and return the first leak."""
        for feature in view.used_features:
            if feature not in view.known.own:
                continue
            key = (feature, view.lookback)
            if key not in self._results:
                self._results[key] = self._find_leak(feature, view.lookback)
            if self._results[key]:
                return self._results[key]
        return None

    def _find_leak(self, feature: Feature, lookback: int) -> Leak | None:
        random = np.random.default_rng(self._seed)
        first_segment = self._segments[0]
        compute = _make_stateless(feature, lookback, first_segment.tape)
        warm_up_events = 2 * lookback + 100
        # Values that were computed beforehand, and are only looked up, would survive any cut.
        ignores_events = not feature.outside

        for segment in self._segments:
            tape = segment.tape
            values = feature.column(tape, lookback)
            for part, rows in _choose_cuts(segment, values, warm_up_events, random):
                # The cut tapes go first: anything kept from the uncut one could pass for their values.
                values_by_cut = [compute(_cut_after(part, int(row))) for row in rows]
                uncut_values = values if part is tape else compute(part)
                for cut_values in values_by_cut:
                    leak = _compare_values(feature, part, uncut_values, cut_values)
                    if leak:
                        return leak
            if ignores_events:
                ignores_events = np.array_equal(values, compute(_shuffle_events(tape, random)))

        if not ignores_events:
            return None
        return Leak(
            tape=first_segment.tape.info.label,
            time=first_segment.from_ns / NS,
            slot=feature.slots[0].name,
            real=0,
            scrambled=0,
            inert=True,
        )


def _compare_values(feature: Feature, tape: Tape, uncut: Values, cut: Values) -> Leak | None:
    """Report the first value that changed when the tape was cut short."""
    changed = np.argwhere(~np.isclose(uncut[: len(cut)], cut, rtol=1e-5, atol=1e-7))
    if not len(changed):
        return None
    row, slot = changed[0]
    return Leak(
        tape=tape.info.label,
        time=tape.events["time"][len(cut) - 1] / NS,
        slot=feature.slots[slot].name,
        real=uncut[row, slot],
        scrambled=cut[row, slot],
    )


def _make_stateless(feature: Feature, lookback: int, sample: Tape) -> Callable[[Tape], Values]:
    """Make a function that computes the feature, and remembers nothing from one call to the next."""
    copy = feature.unused_copy()
    with contextlib.suppress(Exception):  # if it cannot be pickled, there is no copy to make either
        state_before = cloudpickle.dumps(copy.compute)
        copy.values(sample, lookback)
        if cloudpickle.dumps(copy.compute) != state_before:
            return lambda tape: feature.unused_copy().values(tape, lookback)
    return lambda tape: copy.values(tape, lookback)


def _choose_cuts(
    segment: Segment, values: Values, warm_up_events: int, random: np.random.Generator
) -> Iterator[tuple[Tape, NDArray[np.intp]]]:
    """Yield each window of a segment and then its whole tape, each with the rows after which to cut it."""
    tape = segment.tape
    first_row = max(tape.count_until(segment.from_ns), min(warm_up_events, len(tape) // 2))
    changes = np.append(False, (values[1:] != values[:-1]).any(axis=1))
    trades = np.isin(tape.events["kind"], (EXECUTE, HIDDEN))

    for start in range(first_row, len(tape), _WINDOW_EVENTS):
        end = min(start + _WINDOW_EVENTS, len(tape))
        stretches = np.array_split(np.arange(start, end), min(_CUTS_PER_WINDOW, end - start))
        rows = []
        for number, stretch in enumerate(stretches):
            # A leak shows best where the feature changes. Trades are rare, so every other cut seeks one.
            preferred = changes[stretch]
            if number % 2 == 1:
                preferred &= trades[stretch]
            rows.append(random.choice(stretch[preferred] if preferred.any() else stretch))
        window_start = max(start - max(warm_up_events, _WINDOW_EVENTS // 2), 0)
        window_end = end + _WINDOW_EVENTS // 4
        yield _copy_rows(tape, slice(window_start, window_end)), np.array(rows) - window_start

    yield tape, np.linspace(first_row, len(tape) - 1, _WHOLE_TAPE_CUTS, endpoint=False).astype(np.intp)


def _cut_after(tape: Tape, row: int) -> Tape:
    """Copy a tape up to the last event that has this row's time."""
    time_ns = int(tape.events["time"][row])
    return _copy_rows(tape, slice(tape.count_until(time_ns)))


def _copy_rows(tape: Tape, rows: slice) -> Tape:
    """Build a tape from some rows, in arrays of its own through which the other rows cannot be reached."""
    events = tape.events[rows]
    columns = (tape.order_ids[rows] if name == "order_id" else events[name] for name in Messages._fields)
    return Tape.build(
        tape.info, Messages._make(columns), tape.book[rows].copy(), tape.received_ns[rows].copy()
    )


def _shuffle_events(tape: Tape, random: np.random.Generator) -> Tape:
    """Build a tape that has the same times, but other events and books."""
    order = random.permutation(len(tape))
    messages = tape.messages()
    shuffled = Messages._make(column[order] for column in messages)._replace(time=messages.time)
    shuffled.kind[shuffled.kind > HIDDEN] = EXECUTE
    book = tape.book[order]
    book[..., SIZE] //= 2
    book[..., SIZE] += book[..., PRICE] > 0  # no level that has a price may be left empty
    return Tape.build(tape.info, shuffled, book, tape.received_ns)
