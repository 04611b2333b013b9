"""Lifts orders out of a tape into a table, as if they were the user's, to try the check where the truth is known."""

import numpy as np
import polars as pl

from lob_gym.data import Data, load_tape, spans
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE
from lob_gym.errors import SettingError, whole_number
from lob_gym.tasks.latency import Latency
from lob_gym.tasks.task import Task

_TIMES = ("time", "cancel_time", "fill_time")
_SCHEMA = {
    "order_id": pl.Int64,
    "time": pl.Int64,
    "side": pl.String,
    "size": pl.Float64,
    "limit": pl.Float64,
    "cancel_time": pl.Int64,
    "fill_time": pl.Int64,
    "fill_size": pl.Float64,
    "fill_price": pl.Float64,
}


def lift_orders(data: Data = None, count: int = 500, latency: Latency = 0.01, seed: int = 0) -> pl.DataFrame:
    """Write some of a tape's own orders as a trader would have recorded them.

    They are drawn from those that joined or improved the best price, and that then filled or were deleted.

    Args:
        data: One tape with order ids. By default, the synthetic one.
        count: The most orders to lift.
        latency: The seconds by which each order and cancel is sent before it arrives, and each fill is heard of late.
            Given a least and a most, each of those draws its own.
        seed: For the draw.

    Returns:
        A row for each fill, and one for each order that has none.

    Raises:
        SettingError: If the tape has no order ids.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.own_orders.lifting import lift_orders
        >>> lift_orders(Synthetic(seconds=60), 5)["order_id"].n_unique()
        5
    """
    tape = load_tape(data)
    info = tape.info
    if not info.order_ids or not info.date:
        raise SettingError(
            f"orders can be lifted only from a tape with order ids and a date, unlike {info.label}"
        )
    events = tape.events[: tape.count_until(tape.span_ns[1])]
    kinds = events["kind"]
    born = events["born"]
    is_end = ((kinds == DELETE) | (kinds == EXECUTE)) & (born >= 0)
    is_resolved = np.bincount(born[is_end], events["size"][is_end], len(events)) == events["size"]
    is_resolved[born[(kinds == CANCEL) & (born >= 0)]] = False
    is_at_best = events["price"] == np.where(events["side"] > 0, events["bid"], events["ask"])
    random = np.random.default_rng(seed)
    latencies_ns = Task(latency=latency).order_delays.values_ns
    delays_ns = random.integers(latencies_ns[0], latencies_ns[-1] + 1, len(events))
    sent_ns = events["time"] - delays_ns
    is_in_hours = spans.holds(tape.quoted_ns, sent_ns) & (sent_ns >= tape.span_ns[0])
    adds = np.flatnonzero((kinds == ADD) & is_resolved & is_at_best & is_in_hours)
    chosen = random.permutation(adds)[: whole_number(count, "count", 1, 10**7)]

    rows: list[tuple[object, ...]] = []
    ends = np.flatnonzero(is_end & np.isin(born, chosen))
    for add in np.sort(chosen).tolist():
        own = ends[born[ends] == add]
        price = int(events["price"][add]) / info.price_scale
        side = "buy" if events["side"][add] > 0 else "sell"
        cancel_ns = int(max(sent_ns[add], sent_ns[own[-1]])) if kinds[own[-1]] == DELETE else None
        size = info.quantity(events["size"][add])
        terms = int(tape.order_ids[add]), int(sent_ns[add]), side, size, price, cancel_ns
        fills = [
            (int(events["time"][trade] + delays_ns[trade]), info.quantity(events["size"][trade]), price)
            for trade in own[kinds[own] == EXECUTE]
        ]
        rows += [(*terms, *fill) for fill in fills] or [(*terms, None, None, None)]
    utc = (pl.col(_TIMES) + midnight_ns(info.date, info.timezone)).cast(pl.Datetime("ns", "UTC"))
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(utc.dt.convert_time_zone(info.timezone))
