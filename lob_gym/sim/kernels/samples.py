"""A sampled book is known only at its samples, so an order acts at the next of them."""

from lob_gym.data.layout import AUCTION, EXECUTE, NS
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.tape_access import event_at, index_at, touch_at

_WAIT_AFTER_TRADE_NS = 2 * NS


@inline
def _is_trade(event: Record) -> bool:
    return bool(EXECUTE <= event.kind <= AUCTION)


@routine
def next_sample_ns(tape: Record, time_ns: int) -> int:
    """Find the time of the first sample from ``time_ns`` on.

    A sample that changes nothing may be left out, so after an interval and a half the book counts as confirmed. A
    visible trade must change it, so after one the wait is longer: the sample may have been lost.
    """
    usual_wait_ns = 3 * tape.sample_ns // 2
    long_wait_ns = max(_WAIT_AFTER_TRADE_NS, usual_wait_ns)
    latest_ns = time_ns + usual_wait_ns
    first = index_at(tape, time_ns - 1)
    while (
        first > 0 and _is_trade(event_at(tape, first)) and event_at(tape, first).time > time_ns - long_wait_ns
    ):
        first -= 1
    for i in range(first, tape.count):
        event = event_at(tape, i)
        if event.time > latest_ns:
            break
        if event.kind == EXECUTE:
            latest_ns = max(latest_ns, min(event.time, time_ns) + long_wait_ns)
        elif event.time >= time_ns and not _is_trade(event):
            return int(event.time)
    return int(latest_ns)


@routine
def least_price(tape: Record, i: int, sign: int, time_ns: int) -> int:
    """Give the least that a share costs which is taken at ``time_ns`` from the book after event ``i``.

    If that book is a fresh sample, this is the best ask before it. Having waited must not make a crossing cheaper.
    """
    sampled_ns = event_at(tape, i).time
    before = index_at(tape, sampled_ns - 1)
    if sampled_ns < time_ns or not event_at(tape, before).bid:
        return -UNBOUNDED
    return touch_at(tape, before, sign)[1]
