"""What an event changed, judged against what a feature's ``STATE`` record remembers of the event before.

Each function that takes the state also notes the event in it, so an update calls it exactly once for every event.
A state of zeros means that there was no event before.
"""

from lob_gym.data.layout import ASKS, BIDS, EXECUTE, HIDDEN, PRICE, SIZE
from lob_gym.jit import Array, Record, inline


@inline
def is_trade(event: Record) -> bool:
    """Tell whether an event is a trade, visible or hidden."""
    return bool(EXECUTE <= event.kind <= HIDDEN)


@inline
def note_time(state: Record, event: Record) -> int:
    """Give the nanoseconds since the event before, or 0 for the first."""
    gap_ns = event.time - state.time_ns if state.has_time else 0
    state.time_ns = event.time
    state.has_time = 1
    return int(gap_ns)


@inline
def note_quotes(state: Record, event: Record) -> tuple[int, int]:
    """Give how far the bid and the ask rose, in integer price units. The first quotes count as no move."""
    bid_rise = 0
    ask_rise = 0
    if state.bid:
        bid_rise = event.bid - state.bid
        ask_rise = event.ask - state.ask
    state.bid = event.bid
    state.ask = event.ask
    return bid_rise, ask_rise


@inline
def note_market_order(state: Record, event: Record) -> bool:
    """Tell whether the event begins a market order. Consecutive trades at one time and on one side are one order."""
    if not is_trade(event):
        state.in_trade = 0
        return False
    continues = state.in_trade and state.trade_ns == event.time and state.trade_side == event.side
    state.in_trade = 1
    state.trade_ns = event.time
    state.trade_side = event.side
    return not continues


@inline
def note_touch(state: Record, event: Record, book: Array) -> tuple[int, int, bool]:
    """Give the net shares that came to the best bid and to the best ask, and whether those can be known.

    They can if the book was two-sided and not crossed both before and after the event. If not, both are 0.
    """
    is_known = bool(state.quoted and event.quoted)
    state.quoted = event.quoted
    bid_flow = _note_best_level(state, book, BIDS)
    ask_flow = _note_best_level(state, book, ASKS)
    if not is_known:
        return 0, 0, False
    return bid_flow, ask_flow, True


@inline
def _note_best_level(state: Record, book: Array, half: int) -> int:
    """Give one side's order flow, as Cont, Kukanov and Stoikov define it."""
    price = book[half, 0, PRICE]
    size = book[half, 0, SIZE]
    rise = price - state.best_prices[half]
    improvement = rise if half == BIDS else -rise
    joined = size if improvement >= 0 else 0
    left = state.best_sizes[half] if improvement <= 0 else 0
    state.best_prices[half] = price
    state.best_sizes[half] = size
    return int(joined - left)
