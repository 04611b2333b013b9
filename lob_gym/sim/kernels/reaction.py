"""Others answer an order of ours inside the spread: a rival steps ahead, or the other side holds back.

Each side of the book has one ``RIVAL``, with a bid that stands and one that is on its way. The times that are passed
for one rival must not run backwards.
"""

from lob_gym.data.layout import EXECUTE
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import (
    ANSWER,
    ANSWERS,
    CONTESTED,
    FADE_NS,
    MOVING,
    PACES,
    QUIET,
    RECENT_NS,
    ROOMS,
    STATES,
    UNBOUNDED,
)
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.randomness import scrambled
from lob_gym.sim.kernels.tape_access import event_at, touch_at
from lob_gym.tick_grid import tick_above


@inline
def clear_rival(rival: Record) -> None:
    """Remove the rival's orders, for a new episode."""
    rival.standing.until_ns = -UNBOUNDED
    rival.coming.from_ns = UNBOUNDED
    rival.fade_until_ns = -UNBOUNDED


@routine
def rival_shares(rival: Record, far: int, time_ns: int) -> int:
    """Count the shares that the rival bids at its standing price. It has none while the best ask is that low."""
    standing = rival.standing
    coming = rival.coming
    if coming.from_ns <= time_ns:  # the bid that was on its way takes the place of the one that stood
        standing.price = coming.price
        standing.size = coming.size
        standing.from_ns = coming.from_ns
        standing.until_ns = coming.until_ns
        coming.from_ns = UNBOUNDED
    return int(standing.size) if time_ns < standing.until_ns and standing.price < far else 0


@routine
def intercept(tape: Record, rival: Record, order: Record, i: int, shares: int) -> int:
    """Count how many of the ``shares`` of event ``i`` that would have reached us are held back, or go to the rival.

    Only a trade between the bid that we bettered and P is held back. A market that falls through us still fills us.
    """
    event = event_at(tape, i)
    is_fading = event.time <= rival.fade_until_ns
    if event.kind == EXECUTE and is_fading and rival.fade_price <= order.sign * event.price < order.price:
        return shares
    # What comes at the event's own time is behind it, as our orders are.
    far_before = touch_at(tape, i - 1, order.sign)[1]
    taken = min(shares, rival_shares(rival, far_before, event.time - 1))
    if taken == 0 or rival.standing.price < order.price:
        return 0
    rival.standing.size -= taken
    if rival.standing.size == 0:
        rival.standing.until_ns = event.time - 1
    return taken


@routine
def pace_at(tape: Record, i: int, sign: int, time_ns: int) -> int:
    """Tell whether the best bid has lately stood still (quiet), or last moved down (moving), or up (contested)."""
    near = touch_at(tape, i, sign)[0]
    while i > 0 and event_at(tape, i).time > time_ns - RECENT_NS and event_at(tape, i - 1).bid:
        i -= 1
        near_before = touch_at(tape, i, sign)[0]
        if near_before != near:
            return CONTESTED if near_before < near else MOVING
    return QUIET


@inline
def state_of(tape: Record, price: int, near: int, far: int, pace: int) -> int:
    """Give the state by which a new best bid is matched with real ones.

    It is made of the free prices left below the ask, in doublings; the pace; and whether it leads by over a tick.
    """
    free_prices = (far - price) // tick_above(tape, price) - 1
    room = 0
    while free_prices >> room > 0 and room < ROOMS - 1:
        room += 1
    leads_far = price > near + tick_above(tape, near)
    return int((room * PACES + pace) * 2 + leads_far)


@routine
def draw_reaction(
    tape: Record, rival: Record, order: Record, i: int, near: int, seed: int, time_ns: int
) -> None:
    """Draw the answer to an order that has arrived after event ``i``, if it leads ``near``, the best other bid.

    The draw follows from ``seed``, the book and the price, so sending the order again gets the same answer.
    """
    tape_near, far = touch_at(tape, i, order.sign)
    if not near < order.price < far:
        return
    pace = pace_at(tape, i, order.sign, time_ns)
    if rival_shares(rival, far, time_ns) and rival.standing.price > tape_near:
        pace = CONTESTED if rival.standing.from_ns > time_ns - RECENT_NS else QUIET
    elif time_ns - RECENT_NS < rival.standing.until_ns <= time_ns:
        pace = max(pace, MOVING)
    state = state_of(tape, order.price, near, far, pace)
    luck = scrambled(scrambled(scrambled(seed) ^ event_at(tape, i).time) ^ order.price)
    answer = array_at(tape.reaction, (STATES, ANSWERS), ANSWER)[state, luck & (ANSWERS - 1)]

    rival.fade_price = tape_near
    rival.fade_until_ns = time_ns + FADE_NS if answer.fades else -UNBOUNDED
    from_ns = time_ns + answer.delay_ns
    price = order.price
    for _ in range(answer.ticks):
        if price + tick_above(tape, price) >= far:
            break
        price += tick_above(tape, price)
    coming = rival.coming
    # Moving an order does not shake off a rival who is already on the way to a better price.
    if price == order.price or (coming.from_ns <= from_ns and coming.price > order.price):
        return
    coming.from_ns = from_ns
    coming.until_ns = from_ns + answer.life_ns
    coming.price = price
    coming.size = max(1, int(answer.lots * tape.lot + 0.5))
