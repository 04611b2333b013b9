"""How late a trader hears of the market, and how late its messages arrive.

A trader has two times. ``clock_ns`` is its own, and ``now_ns`` is the exchange's time up to which it has heard. The
book is only ever played up to the latter. That is enough, because whatever the trader sends arrives after it. So what
the trader has not yet received has not yet been simulated, and can reach no observation, guard or action.
"""

import numpy as np

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.randomness import scrambled
from lob_gym.sim.kernels.samples import next_sample_ns
from lob_gym.sim.kernels.tape_access import event_at, index_at


@inline
def _draw(delays: Record, tape: Record, trader: Record, occasion: int) -> int:
    """Draw from a ``DELAYS``. The draw follows from the episode and the occasion, so that runs repeat and pair."""
    luck = scrambled(scrambled(trader.start_ns ^ tape.key) ^ occasion) & (UNBOUNDED - 1)
    if delays.count <= 2:
        return int(delays.least_ns + luck % (delays.most_ns - delays.least_ns + 1))
    return int(array_at(delays.values, (delays.count,), np.int64)[luck % delays.count])


@routine
def _draw_order_delay(config: Record, tape: Record, trader: Record, sent_ns: int) -> int:
    return _draw(config.order_delays, tape, trader, sent_ns)


@inline
def arrival_ns(config: Record, tape: Record, trader: Record, sent_ns: int) -> int:
    """Give the time at which a message acts at the exchange, unless an earlier one holds it up."""
    due_ns = sent_ns + config.order_delays.least_ns
    if config.order_delays.count > 1:
        due_ns = sent_ns + _draw_order_delay(config, tape, trader, sent_ns)
    if tape.sample_ns:
        due_ns = next_sample_ns(tape, due_ns)
    return int(due_ns)


@inline
def _feed_delay(config: Record, tape: Record, trader: Record, period: int) -> int:
    """Give the feed's delay, which is drawn once for each period of the exchange's time."""
    return _draw(config.feed_delays, tape, trader, ~period)


@inline
def _recorded_ns(tape: Record, i: int) -> int:
    return int(array_at(tape.received + 8 * i, (1,), np.int64)[0])


@inline
def received_ns(config: Record, tape: Record, trader: Record, time_ns: int) -> int:
    """Give the time at which a trader hears of what happens at the exchange at ``time_ns``."""
    return _received_late_ns(config, tape, trader, time_ns) if config.hears_late else time_ns


@routine
def _received_late_ns(config: Record, tape: Record, trader: Record, time_ns: int) -> int:
    if tape.received:  # between two events, news is as late as the first, but does not come after the second
        i = index_at(tape, time_ns)
        heard_ns = _recorded_ns(tape, i) + time_ns - event_at(tape, i).time
        return int(min(heard_ns, _recorded_ns(tape, i + 1)) if i + 1 < tape.count else heard_ns)
    if config.feed_delays.count == 1:
        return int(time_ns + config.feed_delays.least_ns)
    # News does not overtake. A period is longer than any two delays differ, so only the one before can hold it up.
    period = time_ns >> config.feed_shift
    earlier_ns = (period << config.feed_shift) - 1 + _feed_delay(config, tape, trader, period - 1)
    return int(max(time_ns + _feed_delay(config, tape, trader, period), earlier_ns))


@inline
def known_ns(config: Record, tape: Record, trader: Record, clock_ns: int) -> int:
    """Give the exchange's latest time of which a trader has heard by ``clock_ns``, as the inverse of ``received_ns``.

    It is never before the tape's first quote. A trader who has yet to receive that waits for it.
    """
    if not config.hears_late:
        return clock_ns
    return int(max(_known_late_ns(config, tape, trader, clock_ns), tape.first_quote_ns))


@routine
def _known_late_ns(config: Record, tape: Record, trader: Record, clock_ns: int) -> int:
    if tape.received:
        i = index_at(tape, clock_ns)
        while i > 0 and _recorded_ns(tape, i) > clock_ns:
            i -= 1
        heard_ns = event_at(tape, i).time + clock_ns - _recorded_ns(tape, i)
        return int(min(heard_ns, event_at(tape, i + 1).time - 1) if i + 1 < tape.count else heard_ns)
    if config.feed_delays.count == 1:
        return int(clock_ns - config.feed_delays.least_ns)
    period = (clock_ns - config.feed_delays.most_ns) >> config.feed_shift
    while True:
        heard_ns = clock_ns - _feed_delay(config, tape, trader, period)
        # With a period's last moment comes all of the next that it held up.
        if heard_ns < ((period + 1) << config.feed_shift) - 1:
            return int(max(heard_ns, (period << config.feed_shift) - 1))
        period += 1


@inline
def stall_ns(tape: Record, trader: Record, i: int) -> int:
    """Give how long a recorded feed has been held up behind the event after ``i``, which is the last one received.

    The trader cannot know that it is, so its features must go on fading through that time.
    """
    if not tape.received:
        return 0
    return int(max(0, trader.clock_ns - _recorded_ns(tape, i) - (trader.now_ns - event_at(tape, i).time)))
