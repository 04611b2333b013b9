"""The book as text, with our order in it."""

from decimal import Decimal

from lob_gym.data import TapeInfo
from lob_gym.data.layout import ASKS, BIDS, NS
from lob_gym.data.tape import clock_time
from lob_gym.jit import Record
from lob_gym.sim import Simulator
from lob_gym.sim.layout import UNBOUNDED

_LEVELS = 5


def price_decimals(info: TapeInfo) -> int:
    """Enough decimals to tell one tick from the next."""
    return max(0, -int((Decimal(info.tick) / info.price_scale).normalize().as_tuple().exponent))


def is_bounded(ahead: Record) -> Record:
    """Whether a queue, or each of an array of them, is known because its price has been in view."""
    return ahead < UNBOUNDED // 2


def ladder(simulator: Simulator, lane: Record) -> str:
    """The best levels of each side at the lane's clock, and our order with the shares ahead of it."""
    tape, task = simulator.market.tapes[lane["tape"]], simulator.task
    info, book = tape.info, tape.book[lane["cursor"], :, :_LEVELS]
    bids, asks = ({price: size for price, size in book[half].tolist() if size} for half in (BIDS, ASKS))
    notes = {}
    if lane["resting"]:
        queue = f"{lane['ahead']:,} ahead" if is_bounded(lane["ahead"]) else "deeper than the data shows"
        notes[int(lane["sign"] * lane["price"])] = f"<- our {lane['unfilled']:,}, {queue}"
    left = task.horizon - (lane["now_ns"] - lane["start_ns"]) / NS
    lines = [
        f"{info.label} {clock_time(int(lane['now_ns']))}",
        f"{'buy' if lane['sign'] > 0 else 'sell'} {task.size:,}: {lane['unfilled']:,} unfilled, {left:.4g} s left",
        f"{'bids':>9} {'price':>11} {'asks':>9}",
    ]
    for price in sorted({*bids, *asks, *notes}, reverse=True):
        bid, ask = (f"{side[price]:,}" if price in side else "" for side in (bids, asks))
        shown = f"{price / info.price_scale:.{price_decimals(info)}f}"
        lines.append(f"{bid:>9} {shown:>11} {ask:>9}  {notes.get(price, '')}".rstrip())
    return "\n".join(lines) + "\n"
