"""The kernels that Python calls for several traders in one book."""

from lob_gym.jit import Array, Record, inline, lane_kernel
from lob_gym.sim.kernels import event_loop
from lob_gym.sim.kernels.exchange import open_book
from lob_gym.sim.kernels.guards import attach_guards
from lob_gym.sim.kernels.observing import write_own_slots, write_side
from lob_gym.sim.kernels.orders import number_after, open_shares, order_at, owner_of
from lob_gym.sim.kernels.own_state import write_state
from lob_gym.sim.kernels.state import NO_ORDER
from lob_gym.sim.kernels.tape_access import tape_of, touch_at
from lob_gym.tasks.slots import BOOK_LEVELS


@lane_kernel
def start(configs: Array, books: Array, lanes: Array) -> None:
    """Open the shared book for the episode that every lane has just begun."""
    own_book = lanes[0].book
    books[0].tape = own_book.tape
    open_book(tape_of(configs[0], own_book.tape), books[0], own_book.cursor, lanes[0].trader.now_ns)


@lane_kernel
def step(
    configs: Array,
    books: Array,
    lanes: Array,
    guard_states: Array,
    turns: Array,
    actions: Array,
    outcomes: Array,
) -> None:
    """Play one decision of each trader whose episode has not ended. ``turns`` orders what happens at one time."""
    traders = lanes["trader"]
    for k in range(len(traders)):
        attach_guards(traders[k], guard_states, k)
    event_loop.step(configs[0], books[0], traders, turns, actions, outcomes, True)


@lane_kernel
def show(configs: Array, books: Array, lanes: Array, states: Array, rows: Array, added: Array) -> None:
    """Write each trader's agent state, and its bare observation with the other traders' orders in the book.

    ``added`` is scratch space for ``BOOK_LEVELS`` records of ``ADDED_LEVEL``.
    """
    config = configs[0]
    book = books[0]
    traders = lanes["trader"]
    tape = tape_of(config, book.tape)
    for k in range(len(traders)):
        state = states[k]
        write_state(config, book, traders, traders[k], 0, state)
        write_own_slots(state, config.kind_slots, rows[k])
        for sign in (1, -1):
            count = _gather_added_levels(tape, book, traders, k, state, sign, added)
            write_side(tape, book.cursor, state, sign, added[:count], BOOK_LEVELS, rows[k])


@inline
def _gather_added_levels(
    tape: Record, book: Record, traders: Array, k: int, state: Record, sign: int, added: Array
) -> int:
    """Fill ``added`` with what trader ``k`` sees on one side besides the tape's orders, and return their number."""
    best_price = touch_at(tape, book.cursor, sign)[0]
    count = 0
    rival = state.rival[0]
    if sign == state.sign and rival.size:
        count = _add_level(added, count, rival.lead, rival.size)
    number = book.first_order
    while number != NO_ORDER:
        order = order_at(traders, number)
        if order.sign == sign and owner_of(traders, number).number != k:
            count = _add_level(added, count, order.price - best_price, open_shares(order))
        number = number_after(traders, order)
    return count


@inline
def _add_level(added: Array, count: int, lead: int, size: int) -> int:
    """Add shares to ``count`` levels that stand best first, and return their new number. The deepest may drop out."""
    place = 0
    while place < count and added[place].lead > lead:
        place += 1
    if place < count and added[place].lead == lead:
        added[place].size += size
        return count
    if place == len(added):
        return count
    count = min(count + 1, len(added))
    for deeper in range(count - 1, place, -1):
        added[deeper] = added[deeper - 1]
    added[place].lead = lead
    added[place].size = size
    return count
