"""Writes the book as a ladder of prices in text, with our order in it."""

from collections import Counter
from decimal import Decimal
from typing import SupportsInt

from lob_gym.data import Tape
from lob_gym.data.layout import ASKS, BIDS, NS
from lob_gym.data.tape import clock_time, number_text
from lob_gym.sim.trace import Trace

_LEVELS = 5
_NARROWEST_SIZES = 9
_PRICE_WIDTH = 11


def price_decimals(tape: Tape, lowest: float) -> int:
    """Count the decimals that tell one tick from the next, at integer prices from ``lowest`` up."""
    tick = Decimal(tape.tick_at(lowest)) / tape.info.price_scale
    return max(0, -int(tick.normalize().as_tuple().exponent))


def size_text(tape: Tape, units: SupportsInt) -> str:
    """Write an integer size in the instrument's units."""
    return number_text(tape.info.quantity(int(units)))


def order_text(trace: Trace) -> str:
    """Write the side and the size of the whole order, such as ``buy 100``."""
    side = "buy" if trace.sign > 0 else "sell"
    if trace.task.quoting:
        side = "quote"
    return f"{side} {size_text(trace.tape, trace.size)}"


def ladder(trace: Trace) -> str:
    """Write the best levels of each side at the trace's end, and our order with the shares ahead of it."""
    tape = trace.tape
    order = trace.last
    seconds_left = trace.task.horizon - (trace.now_ns - trace.start_ns) / NS
    standing = f"{size_text(tape, order['unfilled'])} unfilled"
    if trace.task.quoting:
        standing = f"inventory {size_text(tape, order['bought'] - order['sold'])}"
    lines = [
        f"{tape.info.label} {clock_time(trace.now_ns)}",
        f"{order_text(trace)}: {standing}, {seconds_left:.4g} s left",
        *_book_lines(trace),
    ]
    if trace.task.kind.follows_volume:
        lines.append(_pace_line(trace, seconds_left))
    if trace.task.quoting:
        for side, number in (("bid", order["guard"]), ("ask", order["ask_guard"])):
            if number:
                lines.append(f"guard {number} holds on the {side}: {trace.guards[number - 1]}")
    elif order["guard"] and order["unfilled"]:
        lines.append(f"guard {order['guard']} holds: {trace.guards[order['guard'] - 1]}")
    return "\n".join(lines) + "\n"


def _book_lines(trace: Trace) -> list[str]:
    """Write a heading, and a line for each price from the highest down."""
    tape = trace.tape
    bids = _sizes_by_price(trace, BIDS)
    asks = _sizes_by_price(trace, ASKS)
    notes = _notes_by_price(trace)
    prices = sorted({*bids, *asks, *notes}, reverse=True)
    decimals = price_decimals(tape, min(prices, default=0))
    width = max([_NARROWEST_SIZES, *map(len, bids.values()), *map(len, asks.values())])

    def line(bid: str, price: str, ask: str, note: str = "") -> str:
        return f"{bid:>{width}} {price:>{_PRICE_WIDTH}} {ask:>{width}}  {note}".rstrip()

    lines = [line("bids", "price", "asks")]
    for price in prices:
        shown = f"{price / tape.info.price_scale:.{decimals}f}"
        lines.append(line(bids.get(price, ""), shown, asks.get(price, ""), notes.get(price, "")))
    return lines


def _sizes_by_price(trace: Trace, half: int) -> dict[int, str]:
    """Write the size at each of one side's best prices, with that of any rival on it."""
    sizes = Counter(dict(trace.tape.book[-1, half, :_LEVELS].tolist()))
    our_half = BIDS if trace.sign > 0 else ASKS
    if trace.rival and half == our_half:
        rival_price, rival_size = trace.rival
        sizes[rival_price] += rival_size
    return {price: size_text(trace.tape, size) for price, size in sizes.items() if size}


def _notes_by_price(trace: Trace) -> dict[int, str]:
    """Point out any rival, and our order. Where they share a price, the rival counts as ahead of us."""
    order = trace.last
    our_price = int(trace.sign * order["price"])
    ahead = order["ahead"]
    is_queue_known = ahead >= 0
    notes = {}
    if trace.rival:
        rival_price, rival_size = trace.rival
        notes[rival_price] = "<- a rival's answer"
        if rival_price == our_price:
            ahead += rival_size
    if order["resting"]:
        queue = f"{size_text(trace.tape, ahead)} ahead" if is_queue_known else "deeper than the data shows"
        resting = size_text(trace.tape, order["unfilled"] - order["held"])
        notes[our_price] = f"<- our {resting}, {queue}"
    for signed_price, shares in zip(order["other_prices"].tolist(), order["other_shares"], strict=True):
        if shares:
            price = abs(signed_price)
            notes[price] = f"{notes.get(price, '')} <- our {size_text(trace.tape, shares)}".lstrip()
    return notes


def _pace_line(trace: Trace, seconds_left: float) -> str:
    behind = round(int(trace.last["unfilled"]) - trace.size * seconds_left / trace.task.horizon)
    relation = "behind" if behind > 0 else "ahead of"
    return f"{size_text(trace.tape, abs(behind))} {relation} an even pace"
