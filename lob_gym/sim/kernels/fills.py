"""The rules by which a resting order fills. Each exists here once. Comments speak of a buy resting at P.

A ``place`` in the queue is a lane's own, or that of an ``ADDITION`` to its child.
"""

import numpy as np

from lob_gym.data.layout import ADD, EXECUTE, FLOOR, LEFT, LOW, TOP
from lob_gym.jit import Array, Record, expanded, inline, routine
from lob_gym.sim.kernels.consumed import consume, release, reposted
from lob_gym.sim.kernels.footprint import bar_refill, jump_of, lift_bar, push, shift_at
from lob_gym.sim.kernels.layout import (
    ADDITION,
    ADDITIONS,
    CONSERVATIVE,
    FIFO,
    FILL,
    MARKOUT_NS,
    SMALL_ORDER_LOTS,
    UNBOUNDED,
)
from lob_gym.sim.kernels.reaction import intercept
from lob_gym.sim.kernels.reading import array_at, bound_of, displayed, event_at, index_at, mid2_at, size_at


@inline
def working(lane: Record) -> int:
    """The shares of the order, or of a parent order's child, that are still to fill."""
    return int(lane.unfilled - lane.held)


@expanded
def _additions(lane: Record) -> Array:
    return array_at(np.int64(lane.additions.ctypes.data), (lane.added,), ADDITION)


@inline
def _line_up(tape: Record, place: Record, i: int) -> None:
    """Rule 1: on arrival, all that is displayed at P is ahead; if P is out of view, there is no bound."""
    place.arrived, place.behind = i, 0
    place.ahead = displayed(tape, i, place.sign, place.price)
    place.model_ahead = 0 if tape.queue == CONSERVATIVE else place.ahead


@inline
def join_queue(tape: Record, lane: Record, price: int) -> None:
    lane.resting, lane.price, lane.added = 1, price, 0
    _line_up(tape, lane, lane.cursor)


@routine
def resize(tape: Record, lane: Record, held: int) -> None:
    """Rule 6: a child that shrinks keeps its place, and shares added to it join the back."""
    if held < lane.held:
        if lane.added < ADDITIONS:  # or else the last addition goes to the back with these
            lane.added += 1
            _additions(lane)[-1].unfilled = lane.held
        last = _additions(lane)[-1]
        last.sign, last.price = lane.sign, lane.price
        _line_up(tape, last, lane.cursor)
    lane.held = held
    while lane.added and _additions(lane)[-1].unfilled <= held:
        lane.added -= 1


@routine
def _move_up(lane: Record) -> None:
    """Once the shares before it have filled, an addition's place becomes the order's."""
    while lane.added and lane.unfilled <= _additions(lane)[0].unfilled:
        first = _additions(lane)[0]
        lane.arrived, lane.behind = first.arrived, first.behind
        waits = lane.unfilled == first.unfilled
        lane.ahead, lane.model_ahead = first.ahead * waits, first.model_ahead * waits
        for k in range(1, lane.added):
            _additions(lane)[k - 1] = _additions(lane)[k]
        lane.added -= 1


@inline
def queue_ahead(tape: Record, lane: Record) -> int:
    """The shares ahead of the order, by the task's queue model."""
    return int(lane.ahead if tape.queue == CONSERVATIVE else round(lane.model_ahead))


@inline
def _pass_conservative(place: Record, event: Record, size: int) -> int:
    """Rule 2: a visible execution at P uses up the queue first. Rule 5: cancellations do not."""
    if event.kind != EXECUTE:
        return 0
    used = min(place.ahead, size)
    place.ahead -= used
    return int(size - used)


@inline
def _advance(place: Record, size: int) -> int:
    """Take shares off the model's queue, and return those that were left over."""
    over = max(0, size - round(place.model_ahead))
    place.model_ahead = max(0.0, place.model_ahead - size)
    return int(over)


@routine
def _pass_fifo(tape: Record, place: Record, i: int, size: int) -> int:
    """Only orders that were there before us shorten the queue, whether they trade or cancel.

    A later order that trades while some are still ahead is out of turn, and says nothing of our place.
    """
    event = event_at(tape, i)
    if event.kind == ADD:
        place.behind += size_at(tape, i)
        return 0
    if event.born > place.arrived:
        place.behind = max(0, place.behind - size_at(tape, i))
        return size if event.kind == EXECUTE and place.model_ahead == 0 else 0
    over = _advance(place, size)
    return over if event.kind == EXECUTE else 0


@routine
def _pass_proportional(tape: Record, place: Record, i: int, size: int) -> int:
    """Trades use up the queue first. A cancellation is shared between those ahead and those behind."""
    kind = event_at(tape, i).kind
    if kind == EXECUTE:
        return _advance(place, size)
    if kind == ADD or place.model_ahead == 0:
        return 0
    shown = displayed(tape, i - 1, place.sign, place.price)
    if shown != UNBOUNDED:
        odds_behind = (max(0.0, shown - place.model_ahead) / place.model_ahead) ** tape.cancel_power
        place.model_ahead = max(0.0, place.model_ahead - size / (1 + odds_behind))
    return 0


@inline
def _pass(tape: Record, place: Record, i: int, size: int) -> int:
    """Move the queue for an event at P, and return how many of its ``size`` shares get as far as our order."""
    shares = _pass_conservative(place, event_at(tape, i), size)  # kept under every model: the agent sees it
    if tape.queue == CONSERVATIVE:
        return shares
    return (
        _pass_fifo(tape, place, i, size) if tape.queue == FIFO else _pass_proportional(tape, place, i, size)
    )


@inline
def _cap(tape: Record, place: Record, i: int) -> None:
    """Rule 4: while P is in view, no more can be ahead than is displayed."""
    left = bound_of(tape, place.sign, LEFT, i)
    shown = max(left, ~left)  # which may spare a read of the book
    if bound_of(tape, place.sign, LOW, i) != place.price or shown == TOP - 1:
        shown = displayed(tape, i, place.sign, place.price)
    place.ahead = min(place.ahead, shown)
    if shown != UNBOUNDED and place.model_ahead > 0:
        place.model_ahead = min(place.model_ahead, max(0, shown - place.behind))


@inline
def _lose_sight(tape: Record, place: Record, i: int) -> None:
    if tape.queue == FIFO and place.price < bound_of(tape, place.sign, FLOOR, i):
        place.behind = 0  # out of view, those behind us may have left unseen


@routine
def _pass_additions(tape: Record, lane: Record, i: int, size: int, reaching: int, at_price: bool) -> int:
    """Move the queues of a child's additions, and return the shares that reach it, given those that reach its front."""
    for place in _additions(lane):
        _lose_sight(tape, place, i)
        if at_price:
            before = lane.unfilled - place.unfilled
            reaching = min(reaching, before)
            further = _pass(tape, place, i, size - reaching)
            reaching += further if reaching == before else 0
        elif reaching >= 0:
            place.ahead, place.model_ahead = 0, 0.0
        _cap(tape, place, i)
    return reaching


@inline
def meet_event(tape: Record, lane: Record, i: int) -> None:
    """:func:`apply_event` for a lane that is alone. It spares reading an event to which only rule 4 can apply."""
    plain = tape.queue == CONSERVATIVE and not lane.added and not tape.refill_rate
    if plain and bound_of(tape, lane.sign, LEFT, i) >= 0:
        _cap(tape, lane, i)
    else:
        apply_event(tape, lane, lane, i, size_at(tape, i))


@routine
def apply_event(tape: Record, lane: Record, consumed: Record, i: int, size: int) -> int:
    """Apply event ``i`` to a resting order, and return how many of its shares are spent for those behind.

    ``size`` is what orders with priority over this one have left of the event. ``consumed`` is the lane that
    records the liquidity that we have consumed, our impact and the rival: this lane, unless several share a book.
    """
    event = event_at(tape, i)
    price, reaching, spent, at_price = lane.sign * event.price, -1, 0, False
    _lose_sight(tape, lane, i)
    if price <= lane.price and event.kind <= EXECUTE:
        ours = event.side == lane.sign
        if tape.refill_rate and not ours:
            bar_refill(tape, consumed, lane.price, event.time)
        if ours and event.kind == EXECUTE and consumed.met_until < i:
            consumed.met += size_at(tape, i)
            consumed.met_until = i
        if ours and price == lane.price:
            reaching, at_price = _pass(tape, lane, i, size), True
        elif ours and event.kind == EXECUTE:  # Rule 3: a trade with a bid below P has passed the whole queue,
            lane.ahead, lane.model_ahead, reaching = 0, 0.0, size
        elif event.side == -lane.sign and event.kind == ADD:  # and so has a new ask at or below P.
            spent = reposted(tape, lane, consumed, i, size)
            lane.ahead, lane.model_ahead, reaching = 0, 0.0, size - spent
        elif event.side == -lane.sign and event.kind == EXECUTE:  # An ask that has traded cannot come back.
            release(consumed, price, size)
            spent = size
    if lane.added:
        reaching = _pass_additions(tape, lane, i, size, reaching, at_price)
    if reaching > 0 and tape.reaction:
        lost = intercept(tape, lane, consumed, i, reaching)
        if lost > 0 and event.kind == ADD:
            consume(consumed, price, lost)
        reaching, spent = reaching - lost, spent + lost
    # Rule 7: past its first few lots, our order fills no more than trades while it rests, as a real one does.
    reaching = min(reaching, max(SMALL_ORDER_LOTS * tape.lot, consumed.met) - consumed.rested)
    if reaching > 0:
        shares = min(reaching, working(lane))
        if event.kind == ADD:
            consume(consumed, price, shares)
        impact = 0.0
        if tape.impact:
            impact = shift_at(tape, consumed, event.time) + jump_of(tape, lane, shares / 2)
            push(tape, lane, consumed, shares)
        fill_passively(tape, lane, shares, i, event.time, impact)
        lift_bar(tape, lane, consumed, event.time)
        consumed.rested += shares
        spent += shares
    if lane.ahead > 0 or lane.model_ahead > 0:
        _cap(tape, lane, i)
    return int(spent)


@routine
def fill_passively(tape: Record, lane: Record, shares: int, i: int, time_ns: int, impact: float) -> None:
    """Book a fill at our own price, at or after event ``i``, and the mid's move over the next five seconds."""
    if lane.passive == 0:
        lane.first_fill_ns = time_ns
    lane.last_fill_ns = time_ns
    lane.passive += shares
    # From before the trade: one that sweeps our level moves the mid at once, and that is part of the harm.
    while i > 0 and event_at(tape, i).time > max(time_ns - 1, lane.start_ns):
        i -= 1
    then = mid2_at(tape, i)
    later = mid2_at(tape, index_at(tape, time_ns + MARKOUT_NS))
    lane.markout_sum += float(shares) * lane.sign * (later - then) / then
    fill(tape, lane, shares, float(lane.price), impact, then, time_ns, False)
    lane.ahead, lane.model_ahead = 0, 0.0
    if lane.added:
        _move_up(lane)


@inline
def fill(
    tape: Record, lane: Record, shares: int, price: float, impact: float, mid2: int, time_ns: int, taker: bool
) -> None:
    """Book shares at a signed price of the tape, plus our ``impact``, under the tariff that sets their fee."""
    if lane.sign < 0:
        impact = min(impact, -price)  # nobody pays to sell
    paid, mid = float(shares) * (price + impact), lane.sign * mid2 / 2
    tariff = taker + 2 * (abs(price) < tape.dollar)
    lane.unfilled -= shares
    lane.paid += paid
    lane.mids += shares * mid
    lane.pushed += shares * impact
    lane.tariff_shares[tariff] += shares
    lane.tariff_value[tariff] += abs(paid)
    if lane.log:
        entry = array_at(lane.log, (lane.fills + 1,), FILL)[lane.fills]
        entry.time_ns, entry.shares, entry.passive, entry.tariff = time_ns, shares, not taker, tariff
        entry.price, entry.mid, entry.impact = price + impact, mid, impact
    lane.fills += 1
    if working(lane) == 0:
        lane.resting = 0
