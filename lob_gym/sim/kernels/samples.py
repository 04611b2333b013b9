"""A sampled book is known only at its samples, so an order acts at the next of them. Comments speak of a buy."""

from lob_gym.data.layout import AUCTION, EXECUTE
from lob_gym.jit import Record, routine
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.reading import event_at, index_at, touch_at


@routine
def next_sample_ns(tape: Record, time_ns: int) -> int:
    """The time of the first sample from ``time_ns`` on.

    A sample that changes nothing leaves no event, so after an interval and a half the book counts as confirmed.
    """
    latest_ns = time_ns + 3 * tape.sample_ns // 2
    for i in range(index_at(tape, time_ns - 1), tape.count):
        event = event_at(tape, i)
        if event.time > latest_ns:
            break
        if event.time >= time_ns and not EXECUTE <= event.kind <= AUCTION:
            return int(event.time)
    return int(latest_ns)


@routine
def least_price(tape: Record, i: int, sign: int, time_ns: int) -> int:
    """The least that a share costs which is taken at ``time_ns`` from the book after event ``i``.

    If that book is a fresh sample, this is the best ask before it. Having waited must not make a crossing cheaper.
    """
    sampled_ns = event_at(tape, i).time
    before = index_at(tape, sampled_ns - 1)
    if sampled_ns < time_ns or not event_at(tape, before).bid:
        return -UNBOUNDED
    return touch_at(tape, before, sign)[1]
