"""Whether an export still has its rows in Databento's order. Any other would rebuild a wrong book."""

from typing import Any

import numpy as np
from databento_dbn import F_BAD_TS_RECV, F_LAST, F_SNAPSHOT
from numpy.typing import NDArray

from lob_gym.data.feeds import grouped
from lob_gym.data.io.rows import Block

_ADVICE = "the rows have been sorted again or some dropped; export the file once more, and leave their order as it is"
_TOLERATED = 0.005
"""The share of steps with a trade that may look out of order, in case a venue has ways that we do not know of."""


class OrderCheck:
    def __init__(self) -> None:
        self._latest: dict[int, tuple[int, bool]] = {}

    def __call__(self, block: Block, rows: NDArray[Any]) -> None:
        snapshot, by_order = rows["flags"] & F_SNAPSHOT != 0, "order_id" in block.frame.columns
        for key, at in grouped(rows["publisher_id"].astype(np.int64) << 32 | rows["instrument_id"]):
            latest_ns, in_snapshot = self._latest.get(key, (0, False))
            restored = at[snapshot[at]]
            clears = rows["action"][restored] == ord("R")
            if by_order and clears.any() and not (clears[0] or in_snapshot):
                raise block.error(restored[0], f"an order of a snapshot comes before its clear: {_ADVICE}")
            live = at[np.where(snapshot[at], rows["ts_recv"][at] > 0, rows["flags"][at] & F_BAD_TS_RECV == 0)]
            times = np.append(latest_ns, rows["ts_recv"][live])
            if (backwards := np.flatnonzero(np.diff(times) < 0)).size:
                raise block.error(live[backwards[0]], f"time runs backwards: {_ADVICE}")
            self._latest[key] = int(times[-1]), bool(snapshot[at[-1]])
        _check_ties(block, rows, snapshot, by_order)


def _check_ties(block: Block, rows: NDArray[Any], snapshot: NDArray[np.bool_], by_order: bool) -> None:
    """An unstable sort shuffles the rows that share a time."""
    step = ["ts_recv", "ts_event", "publisher_id", "instrument_id", *["channel_id"] * by_order]
    at, steps = _shared(np.flatnonzero(~snapshot), rows, step)
    sequence, wrong = rows["sequence"][at], np.zeros(len(rows), np.bool_)
    wrong[at[1:]] = (steps[1:] == steps[:-1]) & (sequence[1:] < sequence[:-1])
    trades = np.count_nonzero(rows["action"][at] == ord("T"))

    step.append("sequence")
    at, steps = _shared(at, rows, step)
    action, last = rows["action"][at], rows["flags"][at] & F_LAST != 0
    wrong[at] |= (np.diff(steps, append=-1) != 0) & ~last & _so_far(last, steps)
    if by_order:
        trade, fill = action == ord("T"), action == ord("F")
        if "sequence" in block.frame.columns:
            wrong[at] |= fill & ~_so_far(trade, steps) & np.isin(steps, steps[trade])
        at, orders = _shared(at[fill | (action == ord("C"))], rows, [*step, "order_id"])
        cancel = rows["action"][at] == ord("C")
        wrong[at] |= ~cancel & _so_far(cancel, orders)
    if np.count_nonzero(wrong) > _TOLERATED * trades:
        raise block.error(int(wrong.argmax()), f"rows that share a time are out of order: {_ADVICE}")


def _shared(
    at: NDArray[np.intp], rows: NDArray[Any], names: list[str]
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Of the rows ``at``, those that share these fields with another, a group at a time, and their groups' numbers."""
    keys = [rows[name][at] for name in reversed(names)]
    order = np.lexsort(keys)
    starts = np.ones(len(at) + 1, np.bool_)
    starts[1:-1] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    shared = ~(starts[:-1] & starts[1:])
    return at[order[shared]], np.cumsum(starts[:-1])[shared]


def _so_far(marks: NDArray[np.bool_], groups: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row, or an earlier one of its group, is marked. Groups rise from 1."""
    return np.asarray(np.maximum.accumulate(groups * marks) == groups)
