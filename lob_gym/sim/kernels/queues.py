"""The three queue models: how a ``QUEUE_PLACE`` of an order moves up as events pass at its price.

The rules' numbers are those of the reference on fills.
"""

from lob_gym.data.layout import ADD, EXECUTE, FLOOR, LEFT, LOW, TOP
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSERVATIVE, FIFO, UNBOUNDED
from lob_gym.sim.kernels.state import ADDITIONS
from lob_gym.sim.kernels.tape_access import bound_of, displayed, event_at, size_at

_UNTOUCHED = -1
"""In place of the shares that reach an order, where the event neither trades at its price nor passes it."""


@inline
def _go_to_back(tape: Record, order: Record, place: Record, i: int) -> None:
    """Apply rule 1: on arrival, all that is displayed at P is ahead. If P is out of view, there is no bound."""
    place.arrived = i
    place.behind = 0
    place.ahead = displayed(tape, i, order.sign, order.price)
    place.model_ahead = 0 if tape.queue == CONSERVATIVE else place.ahead


@inline
def go_to_front(place: Record) -> None:
    """Note that nothing is ahead any more."""
    place.ahead = 0
    place.model_ahead = 0.0


@inline
def join_queue(tape: Record, order: Record, price: int, i: int) -> None:
    """Rest an order at a price, after event ``i``."""
    order.resting = 1
    order.price = price
    order.addition_count = 0
    _go_to_back(tape, order, order.place, i)


@routine
def resize(tape: Record, order: Record, quantity: int, i: int) -> None:
    """Apply rule 6: an order that shrinks keeps its place, and shares that are added to it join the back."""
    additions = order.additions
    if quantity > order.quantity:
        if order.addition_count < ADDITIONS:  # or else the last addition goes to the back with these shares
            additions[order.addition_count].starts_at = order.quantity
            order.addition_count += 1
        _go_to_back(tape, order, additions[order.addition_count - 1], i)
    order.quantity = quantity
    while order.addition_count and additions[order.addition_count - 1].starts_at >= quantity:
        order.addition_count -= 1


@routine
def promote_additions(order: Record) -> None:
    """Give an order the place of each addition in turn, once the shares before that have filled."""
    place = order.place
    while order.addition_count and order.filled >= order.additions[0].starts_at:
        first = order.additions[0]
        place.arrived = first.arrived
        place.behind = first.behind
        place.ahead = first.ahead
        place.model_ahead = first.model_ahead
        if order.filled > first.starts_at:
            go_to_front(place)
        for k in range(1, order.addition_count):
            order.additions[k - 1] = order.additions[k]
        order.addition_count -= 1


@inline
def note_first_in_line(order: Record) -> None:
    """Note what a passive fill shows: that nothing is ahead of the order."""
    go_to_front(order.place)
    if order.addition_count:
        promote_additions(order)


@inline
def queue_ahead(tape: Record, order: Record) -> int:
    """Count the tape's shares ahead of an order, by the task's queue model."""
    return int(order.place.ahead if tape.queue == CONSERVATIVE else round(order.place.model_ahead))


@inline
def _pass_conservative(place: Record, event: Record, size: int) -> int:
    """Apply rules 2 and 5: a visible execution at P uses up the queue first, and a cancellation does not."""
    if event.kind != EXECUTE:
        return 0
    absorbed = min(place.ahead, size)
    place.ahead -= absorbed
    return int(size - absorbed)


@inline
def _shorten_model_queue(place: Record, size: int) -> int:
    """Take shares off the model's queue, and return those that were left over."""
    left_over = max(0, size - round(place.model_ahead))
    place.model_ahead = max(0.0, place.model_ahead - size)
    return int(left_over)


@routine
def _pass_fifo(tape: Record, place: Record, i: int, size: int) -> int:
    """Shorten the queue only for orders that were there before us, whether they trade or cancel.

    A later order that trades while some are still ahead is out of turn, and says nothing of our place.
    """
    event = event_at(tape, i)
    if event.kind == ADD:
        place.behind += size_at(tape, i)
        return 0
    if event.born > place.arrived:
        place.behind = max(0, place.behind - size_at(tape, i))
        return size if event.kind == EXECUTE and place.model_ahead == 0 else 0
    left_over = _shorten_model_queue(place, size)
    return left_over if event.kind == EXECUTE else 0


@routine
def _pass_proportional(tape: Record, order: Record, place: Record, i: int, size: int) -> int:
    """Let a trade use up the queue first, and share a cancellation between those ahead and those behind."""
    kind = event_at(tape, i).kind
    if kind == EXECUTE:
        return _shorten_model_queue(place, size)
    if kind == ADD or place.model_ahead == 0:
        return 0
    shown = displayed(tape, i - 1, order.sign, order.price)
    if shown != UNBOUNDED:
        odds_behind = (max(0.0, shown - place.model_ahead) / place.model_ahead) ** tape.cancel_power
        place.model_ahead = max(0.0, place.model_ahead - size / (1 + odds_behind))
    return 0


@inline
def pass_event(tape: Record, order: Record, place: Record, i: int, size: int) -> int:
    """Move the queue for an event at P, and return how many of its ``size`` shares get as far as this place."""
    reaching = _pass_conservative(place, event_at(tape, i), size)  # under every model, as the agent sees it
    if tape.queue == CONSERVATIVE:
        return reaching
    if tape.queue == FIFO:
        return _pass_fifo(tape, place, i, size)
    return _pass_proportional(tape, order, place, i, size)


@inline
def cap_queue(tape: Record, order: Record, place: Record, i: int) -> None:
    """Apply rule 4: while P is in view, no more can be ahead than is displayed."""
    left = bound_of(tape, order.sign, LEFT, i)
    shown = max(left, ~left)  # what the event leaves at its own price, which may spare a read of the book
    if bound_of(tape, order.sign, LOW, i) != order.price or shown == TOP - 1:
        shown = displayed(tape, i, order.sign, order.price)
    place.ahead = min(place.ahead, shown)
    if shown != UNBOUNDED and place.model_ahead > 0:
        place.model_ahead = min(place.model_ahead, max(0, shown - place.behind))


@inline
def forget_unseen(tape: Record, order: Record, place: Record, i: int) -> None:
    """Forget the orders behind us while P is out of view, as they may have left unseen."""
    if tape.queue == FIFO and order.price < bound_of(tape, order.sign, FLOOR, i):
        place.behind = 0


@routine
def pass_additions(tape: Record, order: Record, i: int, size: int, reaching: int, at_price: bool) -> int:
    """Move the queues of an order's additions, and return the shares that reach the order as a whole.

    ``reaching`` is those that reach its front, or -1 if the event neither trades at P nor passes it.
    """
    for k in range(order.addition_count):
        place = order.additions[k]
        forget_unseen(tape, order, place, i)
        if at_price:
            own_shares_before = place.starts_at - order.filled
            reaching = min(reaching, own_shares_before)
            further = pass_event(tape, order, place, i, size - reaching)
            if reaching == own_shares_before:
                reaching += further
        elif reaching >= 0:
            go_to_front(place)
        cap_queue(tape, order, place, i)
    return reaching


@inline
def move_queue(tape: Record, order: Record, i: int, size: int) -> int:
    """Move an order's queues for ``size`` shares of event ``i``, and return how many reach it, or less than 1."""
    event = event_at(tape, i)
    price = order.sign * event.price
    is_bid = event.side == order.sign
    is_ask = event.side == -order.sign
    reaching = _UNTOUCHED
    at_price = False
    forget_unseen(tape, order, order.place, i)
    if price <= order.price and event.kind <= EXECUTE:
        at_price = is_bid and price == order.price
        if at_price:
            reaching = pass_event(tape, order, order.place, i, size)
        elif (is_bid and event.kind == EXECUTE) or (is_ask and event.kind == ADD):
            # Rule 3: a trade with a bid below P has passed the whole queue, and so has a new ask at or below P.
            go_to_front(order.place)
            reaching = size
    if order.addition_count:
        reaching = pass_additions(tape, order, i, size, reaching, at_price)
    return reaching
