"""The rules of market making: a bid and an ask that never take, and an inventory that crosses at the end.

The trader's first order is its bid, and its second is its ask. Each one's quantity counts all its earlier fills.
"""

import numpy as np

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.accounts import fees_of_tier, fees_paid
from lob_gym.sim.kernels.kinds import placement
from lob_gym.sim.kernels.layout import FIRST_RUNG, IMPROVE, MID, UNBOUNDED, WITHDRAW, WITHDRAWN
from lob_gym.sim.kernels.orders import open_order
from lob_gym.sim.kernels.pricing import limit_of, price_at_most
from lob_gym.sim.kernels.tape_access import mid2_at, quantity_of, tape_of
from lob_gym.tasks.actions import PRICE_COUNT, Quote
from lob_gym.tasks.distances import FIRST_GRADED_QUOTES, RUNG_STEPS, RUNGS, STEPS_A_SPREAD, STEPS_A_TICK
from lob_gym.tick_grid import tick_above

_NO_QUOTE = int(Quote.NONE)
_BEHIND_4 = int(Quote.BEHIND_4)


@inline
def _bid(trader: Record) -> Record:
    return trader.orders[0]


@inline
def _ask(trader: Record) -> Record:
    return trader.orders[min(1, len(trader.orders) - 1)]


@routine
def begin(trader: Record) -> None:
    """Open both quotes, with no inventory."""
    open_order(_bid(trader), 1, 0)
    open_order(_ask(trader), -1, 0)
    for order in trader.orders:
        order.post_only = 1
        order.rejections = 0
    trader.most_pnl = 0.0
    trader.drawdown = 0.0
    trader.inventory_sum = 0.0
    trader.markout_sums[:] = 0.0


@inline
def inventory_of(trader: Record) -> int:
    """Count the shares that a market maker holds, which are negative if it is short."""
    return int(_bid(trader).filled - _ask(trader).filled)


@inline
def price_asked(action: int, slot: int) -> int:
    """Give the price that an action asks for on one side: a named one, ``WITHDRAW``, or a rung."""
    if action < FIRST_GRADED_QUOTES:
        quote = action // PRICE_COUNT if slot else action % PRICE_COUNT
        return WITHDRAW if quote == _NO_QUOTE else quote
    rungs = action - FIRST_GRADED_QUOTES
    rung = rungs // RUNGS if slot else rungs % RUNGS
    return FIRST_RUNG + rung if rung else WITHDRAW


@routine
def limit_of_quote(config: Record, tape: Record, price: int, near: int, far: int) -> int:
    """Give the signed limit that a price means at this touch. A named one stays short of the mid."""
    if price >= FIRST_RUNG:
        step = (far - near) / STEPS_A_SPREAD if config.by_spread else tick_above(tape, near) / STEPS_A_TICK
        target = int(np.floor((near + far) / 2 - RUNG_STEPS[price - FIRST_RUNG] * step + 1e-6))
        limit = price_at_most(tape, near, min(target, far - 1))
    elif price in (IMPROVE, MID):
        inside = price_at_most(tape, near, (near + far - 1) >> 1)
        limit = min(limit_of(tape, price, near, far), inside)
    elif config.by_spread and price <= _BEHIND_4:
        half_spreads = 4 if price == _BEHIND_4 else price
        limit = price_at_most(tape, near, near - (half_spreads * (far - near) + 1) // 2)
    else:
        limit = limit_of(tape, price, near, far)
    is_price = limit < UNBOUNDED and (limit > 0 or near < 0)
    return int(limit) if is_price else WITHDRAWN


@inline
def quantity_of_quote(tape: Record, trader: Record, slot: int, limit: int) -> int:
    """Give the quantity of one side's order at a limit. A quote that keeps its price is not topped up.

    The limit on the inventory holds whatever is in flight: the quantity counts all of this side's fills, and the other
    side's can only have grown since.
    """
    order = trader.orders[slot]
    if order.resting and order.price == limit:
        return int(order.quantity)
    other = trader.orders[1 - slot]
    return int(min(order.filled + trader.size, other.filled + tape.max_inventory))


@inline
def is_in_force(order: Record, limit: int, quantity: int) -> bool:
    """Tell whether an order already is as a message would leave it."""
    if limit == WITHDRAWN or quantity <= order.filled:
        return not order.resting
    return bool(order.resting and order.price == limit)


@inline
def _marked_pnl(tape: Record, book: Record, trader: Record) -> float:
    """Give the profit after fees, in price units times shares, with the inventory at the mid."""
    value = float(inventory_of(trader)) * mid2_at(tape, book.cursor) / 2
    return float(value - trader.account.paid - fees_paid(tape, trader.account))


@routine
def note_step(tape: Record, book: Record, trader: Record) -> None:
    """Add a step's end to the mean inventory and the drawdown."""
    placement.let_time_pass(tape, book, trader)
    trader.inventory_sum += inventory_of(trader)
    _note_pnl(trader, _marked_pnl(tape, book, trader))


@inline
def _note_pnl(trader: Record, pnl: float) -> None:
    trader.most_pnl = max(trader.most_pnl, pnl)
    trader.drawdown = max(trader.drawdown, trader.most_pnl - pnl)


@routine
def close_step(config: Record, book: Record, trader: Record, outcome: Record) -> None:
    """At the end of the horizon, withdraw the quotes and cross the inventory. Write the step's outcome."""
    tape = tape_of(config, book.tape)
    note_step(tape, book, trader)
    known_ns = trader.now_ns
    trader.done = trader.decision == config.decisions
    if trader.done:
        inventory = inventory_of(trader)
        _bid(trader).resting = 0
        _ask(trader).resting = 0
        if inventory:
            order = _ask(trader) if inventory > 0 else _bid(trader)
            known_ns = placement.cross_at_deadline(tape, book, trader, order, abs(inventory))
            _note_pnl(trader, _marked_pnl(tape, book, trader))
    write_figures(config, tape, book, trader, outcome)
    outcome.reward = outcome.episode_return - trader.episode_return
    trader.episode_return = outcome.episode_return
    outcome.known_ns = placement.outcome_known_ns(trader, known_ns)
    outcome.tape = book.tape


@inline
def write_figures(config: Record, tape: Record, book: Record, trader: Record, outcome: Record) -> None:
    """Write the profit and its parts, in currency. The figures in bps are of one quote's value at the start."""
    account = trader.account
    placement.write_figures(tape, trader, outcome)
    inventory = inventory_of(trader)
    mid2 = mid2_at(tape, book.cursor)
    from_spread = account.paid_at_mid - account.paid
    from_inventory = float(inventory) * mid2 / 2 - account.paid_at_mid
    to_currency = quantity_of(tape, 1.0) * tape.multiplier / tape.price_scale
    outcome.spread_pnl = from_spread * to_currency
    outcome.inventory_pnl = from_inventory * to_currency
    outcome.pnl = outcome.spread_pnl + outcome.inventory_pnl - outcome.fees
    outcome.maker_fees = (fees_of_tier(tape, account, 0) + fees_of_tier(tape, account, 2)) * to_currency
    outcome.maker_value = (account.tier_value[0] + account.tier_value[2]) * to_currency
    outcome.drawdown = trader.drawdown * to_currency
    outcome.inventory = quantity_of(tape, inventory)
    outcome.mean_inventory = quantity_of(tape, trader.inventory_sum) / max(1, trader.decision)
    outcome.mid_change = (mid2 - trader.arrival_mid2) / 2 * tape.multiplier / tape.price_scale
    outcome.rejected = _bid(trader).rejections + _ask(trader).rejections
    outcome.fill_ratio = account.passive / account.filled if account.filled else 0.0
    outcome.mean_price = np.nan
    # These read ahead of the clock, as the usual markout does, so they too are withheld until the end.
    per_share_bps = 1e4 / account.passive if trader.done and account.passive else np.nan
    outcome.markout_100ms = trader.markout_sums[0] * per_share_bps
    outcome.markout_1s = trader.markout_sums[1] * per_share_bps
    outcome.markout_30s = trader.markout_sums[2] * per_share_bps

    to_bps = 2e4 / (float(trader.size) * trader.arrival_mid2)
    outcome.spread_bps = -(from_spread + account.paid_for_impact) * to_bps
    outcome.impact_bps = account.paid_for_impact * to_bps
    outcome.timing_bps = -from_inventory * to_bps
    outcome.fee_bps = fees_paid(tape, account) * to_bps
    outcome.beyond_book_bps = account.paid_beyond_book * to_bps
    outcome.shortfall_bps = outcome.spread_bps + outcome.impact_bps + outcome.timing_bps + outcome.fee_bps
    outcome.episode_return = outcome.pnl if config.in_currency else -outcome.shortfall_bps
