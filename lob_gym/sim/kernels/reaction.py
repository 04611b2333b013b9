"""Others answer an order of ours inside the spread: a rival steps ahead, or the other side holds back.

Comments speak of a buy at P. Each side has one rival, with a bid that stands and one that is on its way.
``rival`` is the lane that holds them: the order's own, unless several share a book. The times passed for one
rival must not run backwards.
"""

from lob_gym.data.layout import EXECUTE
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import (
    ANSWER,
    ANSWERS,
    CONTESTED,
    FADE_NS,
    IN_FLIGHT,
    MOVING,
    PACES,
    QUIET,
    RECENT_NS,
    ROOMS,
    STATES,
    UNBOUNDED,
)
from lob_gym.sim.kernels.randomness import scrambled
from lob_gym.sim.kernels.reading import array_at, event_at, touch_at
from lob_gym.tick_grid import tick_above


@inline
def dismiss(rival: Record) -> None:
    rival.rival_until_ns = rival.fade_until_ns = -UNBOUNDED
    rival.coming_ns = UNBOUNDED


@inline
def _catch_up(rival: Record, time_ns: int) -> None:
    """Once the bid that is on its way has come, it takes the place of the one that stood."""
    if rival.coming_ns <= time_ns:
        rival.rival_price, rival.rival_size = rival.coming_price, rival.coming_size
        rival.rival_from_ns, rival.rival_until_ns = rival.coming_ns, rival.coming_until_ns
        rival.coming_ns = UNBOUNDED


@routine
def standing(rival: Record, far: int, time_ns: int) -> int:
    """The shares that the rival bids at ``rival_price``. It has none while the best ask is that low."""
    _catch_up(rival, time_ns)
    return int(rival.rival_size) if time_ns < rival.rival_until_ns and rival.rival_price < far else 0


@inline
def seen_touch(tape: Record, lane: Record, rival: Record, time_ns: int) -> tuple[int, int]:
    """The signed touch at the lane's cursor, with the rival's bid in it."""
    near, far = touch_at(tape, lane.cursor, lane.sign)
    if tape.reaction and standing(rival, far, time_ns):
        near = max(near, rival.rival_price)
    return near, far


@routine
def intercept(tape: Record, lane: Record, rival: Record, i: int, shares: int) -> int:
    """How many of the ``shares`` of event ``i`` that would have reached us are held back, or go to the rival.

    Only a trade between the bid that we bettered and P is held back. A market that falls through us still fills us.
    """
    event = event_at(tape, i)
    time_ns, price = event.time, lane.sign * event.price
    if event.kind == EXECUTE and time_ns <= rival.fade_until_ns and rival.fade_price <= price < lane.price:
        return shares
    # What comes at the event's own time is behind it, as our orders are.
    taken = min(shares, standing(rival, touch_at(tape, i - 1, lane.sign)[1], time_ns - 1))
    if taken == 0 or rival.rival_price < lane.price:
        return 0
    rival.rival_size -= taken
    if rival.rival_size == 0:
        rival.rival_until_ns = time_ns - 1
    return taken


@inline
def note_aim(lane: Record, inside: bool) -> None:
    """Note whether the message being sent is priced inside the spread that its sender saw."""
    bit = 1 << (lane.sent % IN_FLIGHT)
    lane.aimed_inside = lane.aimed_inside | bit if inside else lane.aimed_inside & ~bit


@inline
def aimed_inside(tape: Record, lane: Record) -> bool:
    """Whether the next message to arrive may draw a rival. One that only joined the touch does not."""
    return bool(tape.reaction and lane.aimed_inside >> (lane.delivered % IN_FLIGHT) & 1)


@routine
def pace_at(tape: Record, i: int, sign: int, time_ns: int) -> int:
    """Whether the best bid has lately stood still, or its latest move was down, or up."""
    near = touch_at(tape, i, sign)[0]
    while i > 0 and event_at(tape, i).time > time_ns - RECENT_NS and event_at(tape, i - 1).bid:
        i -= 1
        before = touch_at(tape, i, sign)[0]
        if before != near:
            return CONTESTED if before < near else MOVING
    return QUIET


@inline
def state_of(tape: Record, price: int, near: int, far: int, pace: int) -> int:
    """The state by which a new best bid is matched with real ones.

    It is made of the free prices left below the ask, in doublings; the pace; and whether it leads by over a tick.
    """
    spare, room = (far - price) // tick_above(tape, price) - 1, 0
    while spare >> room > 0 and room < ROOMS - 1:
        room += 1
    return int((room * PACES + pace) * 2 + (price > near + tick_above(tape, near)))


@routine
def provoke(tape: Record, lane: Record, rival: Record, near: int, time_ns: int) -> None:
    """Draw the answer to an order that has just arrived, if it leads ``near``, the best of all other bids.

    The draw follows from the episode, the book and the price, so sending the order again gets the same answer.
    """
    best, far = touch_at(tape, lane.cursor, lane.sign)
    if not near < lane.price < far:
        return
    pace = pace_at(tape, lane.cursor, lane.sign, time_ns)
    if standing(rival, far, time_ns) and rival.rival_price > best:
        pace = CONTESTED if rival.rival_from_ns > time_ns - RECENT_NS else QUIET
    elif time_ns - RECENT_NS < rival.rival_until_ns <= time_ns:
        pace = max(pace, MOVING)
    state = state_of(tape, lane.price, near, far, pace)
    luck = scrambled(scrambled(scrambled(lane.start_ns) ^ event_at(tape, lane.cursor).time) ^ lane.price)
    answer = array_at(tape.reaction, (STATES, ANSWERS), ANSWER)[state, luck & (ANSWERS - 1)]
    rival.fade_price, rival.fade_until_ns = best, time_ns + FADE_NS if answer.fades else -UNBOUNDED
    coming_ns = time_ns + answer.delay_ns
    price = lane.price
    for _ in range(answer.ticks):
        if price + tick_above(tape, price) >= far:
            break
        price += tick_above(tape, price)
    # Moving an order does not shake off a rival who is already on the way to a better price.
    if price == lane.price or (rival.coming_ns <= coming_ns and rival.coming_price > lane.price):
        return
    rival.coming_ns, rival.coming_until_ns = coming_ns, coming_ns + answer.life_ns
    rival.coming_price, rival.coming_size = price, max(1, int(answer.lots * tape.lot + 0.5))
