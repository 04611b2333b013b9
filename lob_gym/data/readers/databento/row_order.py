"""Checks that an export still has its rows in Databento's order. Any other order would rebuild a wrong book."""

from typing import Any

import numpy as np
from databento_dbn import F_BAD_TS_RECV, F_LAST, F_SNAPSHOT
from numpy.typing import NDArray

from lob_gym.data.io.blocks import Block
from lob_gym.data.readers.databento.decode import group_by_instrument

_ADVICE = "the rows have been sorted again or some dropped; export the file once more, and leave their order as it is"
_TOLERATED_SHARE = 0.005
"""The share of steps with a trade that may look out of order, in case a venue has ways that we do not know of."""


class RowOrderCheck:
    """Checks the blocks of one export in turn."""

    def __init__(self) -> None:
        self._last_rows: dict[tuple[int, int], tuple[int, bool]] = {}
        """For each instrument: its latest time so far, and whether its last row was part of a snapshot."""

    def check(self, block: Block, rows: NDArray[Any]) -> None:
        """Refuse a block, which has been packed into ``rows``, if it is out of order."""
        is_snapshot = rows["flags"] & F_SNAPSHOT != 0
        has_orders = "order_id" in block.frame.columns
        for instrument, indexes in group_by_instrument(rows):
            latest_ns, was_in_snapshot = self._last_rows.get(instrument, (0, False))
            snapshot_indexes = indexes[is_snapshot[indexes]]
            is_clear = rows["action"][snapshot_indexes] == ord("R")
            if has_orders and is_clear.any() and not (is_clear[0] or was_in_snapshot):
                raise block.error(
                    snapshot_indexes[0], f"an order of a snapshot comes before its clear: {_ADVICE}"
                )

            is_dated = rows["ts_recv"][indexes] > 0
            is_trusted = rows["flags"][indexes] & F_BAD_TS_RECV == 0
            timed_indexes = indexes[np.where(is_snapshot[indexes], is_dated, is_trusted)]
            times_ns = np.append(latest_ns, rows["ts_recv"][timed_indexes])
            backwards = np.flatnonzero(np.diff(times_ns) < 0)
            if backwards.size:
                raise block.error(timed_indexes[backwards[0]], f"time runs backwards: {_ADVICE}")
            self._last_rows[instrument] = int(times_ns[-1]), bool(is_snapshot[indexes[-1]])
        _check_ties(block, rows, np.flatnonzero(~is_snapshot), has_orders)


def _check_ties(block: Block, rows: NDArray[Any], live_indexes: NDArray[np.intp], has_orders: bool) -> None:
    """Refuse rows that share a time but have been shuffled, as an unstable sort leaves them."""
    is_wrong = np.zeros(len(rows), np.bool_)
    fields = ["ts_recv", "ts_event", "publisher_id", "instrument_id"]
    if has_orders:
        fields.append("channel_id")

    # Within one time, sequence numbers do not fall.
    indexes, groups = _group_ties(live_indexes, rows, fields)
    sequence = rows["sequence"][indexes]
    is_wrong[indexes[1:]] = (groups[1:] == groups[:-1]) & (sequence[1:] < sequence[:-1])
    trade_count = np.count_nonzero(rows["action"][indexes] == ord("T"))

    # A step is the rows of one time and sequence number. If any is flagged as the last, its final row is.
    fields.append("sequence")
    indexes, steps = _group_ties(indexes, rows, fields)
    is_flagged_last = rows["flags"][indexes] & F_LAST != 0
    ends_step = np.diff(steps, append=-1) != 0
    is_wrong[indexes] |= ends_step & ~is_flagged_last & _mark_from_first(is_flagged_last, steps)

    # Within a step, a fill comes after its trade, and before the cancel that takes it off its order.
    if has_orders:
        action = rows["action"][indexes]
        is_trade = action == ord("T")
        is_fill = action == ord("F")
        if "sequence" in block.frame.columns:
            is_wrong[indexes] |= (
                is_fill & ~_mark_from_first(is_trade, steps) & np.isin(steps, steps[is_trade])
            )
        indexes, orders = _group_ties(indexes[is_fill | (action == ord("C"))], rows, [*fields, "order_id"])
        is_cancel = rows["action"][indexes] == ord("C")
        is_wrong[indexes] |= ~is_cancel & _mark_from_first(is_cancel, orders)

    if np.count_nonzero(is_wrong) > _TOLERATED_SHARE * trade_count:
        raise block.error(int(is_wrong.argmax()), f"rows that share a time are out of order: {_ADVICE}")


def _group_ties(
    indexes: NDArray[np.intp], rows: NDArray[Any], fields: list[str]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Find which of some rows share these fields with another.

    Returns:
        Their indexes, a group at a time and in the file's order within each; and their groups' numbers, rising from 1.
    """
    keys = [rows[field][indexes] for field in reversed(fields)]
    order = np.lexsort(keys)
    starts_group = np.ones(len(indexes) + 1, np.bool_)
    starts_group[1:-1] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    is_tied = ~(starts_group[:-1] & starts_group[1:])
    return indexes[order[is_tied]], np.cumsum(starts_group[:-1])[is_tied]


def _mark_from_first(is_marked: NDArray[np.bool_], groups: NDArray[Any]) -> NDArray[np.bool_]:
    """Extend the first mark in each group to the rest of that group."""
    return np.asarray(np.maximum.accumulate(groups * is_marked) == groups)
