"""The rules of placement: one order for all that is left, whose rest crosses at the deadline."""

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.accounts import fees_paid, inverse_fees_paid, unfilled
from lob_gym.sim.kernels.impact import shift_at
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.orders import open_order, side_of
from lob_gym.sim.kernels.samples import next_sample_ns
from lob_gym.sim.kernels.taking import take
from lob_gym.sim.kernels.tape_access import index_at, mid2_at, quantity_of, tape_of, tick_at
from lob_gym.sim.kernels.used_shares import refill
from lob_gym.tasks.task import MARKOUT_NS


@inline
def begin(trader: Record) -> None:
    """Open the trader's one order."""
    open_order(trader.orders[0], trader.sign, trader.size)


@inline
def is_over(config: Record, trader: Record) -> bool:
    """Tell whether all has filled or the deadline has come."""
    return bool(unfilled(trader) == 0 or trader.decision == config.decisions)


@inline
def let_time_pass(tape: Record, book: Record, trader: Record) -> None:
    """Bring refill and impact up to the trader's time."""
    for slot in range(len(trader.orders)):
        side = side_of(book, trader.orders[slot].sign)
        if tape.refill_rate:
            refill(tape, side.used, trader.now_ns)
        if tape.impact:
            shift_at(tape, side.impact, trader.now_ns)


@routine
def close_step(config: Record, book: Record, trader: Record, outcome: Record) -> None:
    """End the episode once all has filled or the deadline has come, and write the step's outcome."""
    tape = tape_of(config, book.tape)
    done = is_over(config, trader)
    # The markout reward is settled before the final crossing, which so reaches only its shortfall figure.
    markout = markout_reward(config, tape, trader) if config.markout and done else 0.0
    known_ns = trader.now_ns
    if done and unfilled(trader) > 0:
        known_ns = cross_at_deadline(tape, book, trader, trader.orders[0], unfilled(trader))
    let_time_pass(tape, book, trader)
    gain_bps = write_costs(tape, book, trader, outcome)

    episode_return = markout if config.markout else gain_bps
    outcome.reward = episode_return - trader.episode_return
    outcome.episode_return = episode_return
    trader.episode_return = episode_return
    trader.done = done

    if config.markout:
        known_ns = max(known_ns, trader.start_ns + config.horizon_ns)
    outcome.known_ns = outcome_known_ns(trader, known_ns)
    outcome.tape = book.tape
    write_figures(tape, trader, outcome)


@inline
def outcome_known_ns(trader: Record, known_ns: int) -> int:
    """Give the time by which an outcome's markout is known too, if the rest of it is by ``known_ns``."""
    if trader.account.passive:
        return int(max(known_ns, trader.account.last_fill_ns + MARKOUT_NS))
    return known_ns


@inline
def markout_reward(config: Record, tape: Record, trader: Record) -> float:
    """Value the fills at the deadline's mid, less a tick for each share unfilled, in currency a share."""
    i = index_at(tape, trader.start_ns + config.horizon_ns)
    marked = float(trader.account.filled) * trader.sign * mid2_at(tape, i) / 2
    gain = marked - trader.account.paid - float(unfilled(trader)) * tick_at(tape, i)
    return float(gain / trader.size / tape.price_scale)


@inline
def cross_at_deadline(tape: Record, book: Record, trader: Record, order: Record, shares: int) -> int:
    """Let an order take so many more shares at once, and return when the book that priced them was known."""
    order.quantity = order.filled + shares
    trader.account.at_deadline = shares
    i = book.cursor
    priced_ns = trader.now_ns
    if tape.sample_ns:
        priced_ns = next_sample_ns(tape, trader.now_ns)
        i = index_at(tape, priced_ns)
    take(tape, book, trader, order, i, UNBOUNDED, UNBOUNDED, trader.now_ns)
    return int(priced_ns)


@inline
def write_costs(tape: Record, book: Record, trader: Record, outcome: Record) -> float:
    """Write the implementation shortfall (Perold, 1988) and its parts, and return it negated.

    What is unfilled is marked at the mid, which our impact has moved.
    """
    account = trader.account
    fees = fees_paid(tape, account)
    shift = shift_at(tape, side_of(book, trader.sign).impact, trader.now_ns) if tape.impact else 0.0
    marked2 = float(unfilled(trader)) * trader.sign * mid2_at(tape, book.cursor)
    marked_impact = unfilled(trader) * shift
    arrival2 = float(trader.size) * trader.arrival_mid2
    to_bps = 2e4 / abs(arrival2)
    outcome.spread_bps = (account.paid - account.paid_at_mid - account.paid_for_impact) * to_bps
    outcome.fee_bps = fees * to_bps
    outcome.timing_bps = (account.paid_at_mid + (marked2 - arrival2) / 2) * to_bps
    outcome.impact_bps = (account.paid_for_impact + marked_impact) * to_bps
    outcome.beyond_book_bps = account.paid_beyond_book * to_bps
    gain2 = arrival2 - 2 * account.paid - marked2 - 2 * marked_impact - 2 * fees
    gain_bps = gain2 / abs(arrival2) * 1e4
    outcome.shortfall_bps = -gain_bps
    return float(gain_bps)


@inline
def write_figures(tape: Record, trader: Record, outcome: Record) -> None:
    """Write which episode it is, and what has filled, in the instrument's units. An unknown figure is NaN."""
    account = trader.account
    outcome.sign = trader.sign
    outcome.start_ns = trader.start_ns
    outcome.done = trader.done
    outcome.first_action = trader.first_action
    outcome.first_fill_ns = account.first_fill_ns
    outcome.fills = account.fill_count
    outcome.size = quantity_of(tape, trader.size)
    outcome.passive_filled = quantity_of(tape, account.passive)
    outcome.fill_ratio = account.passive / trader.size
    outcome.at_deadline = quantity_of(tape, account.at_deadline)
    outcome.beyond_book = quantity_of(tape, account.beyond_book)
    outcome.vwap_slippage_bps = np.nan
    outcome.participation = np.nan
    if tape.inverse:
        outcome.fees = quantity_of(tape, inverse_fees_paid(tape, account)) * tape.multiplier
    else:
        outcome.fees = quantity_of(tape, fees_paid(tape, account)) * tape.multiplier / tape.price_scale
    outcome.mean_price = (
        trader.sign * account.paid / account.filled / tape.price_scale if account.filled else np.nan
    )
    outcome.time_to_fill = (account.first_fill_ns - trader.start_ns) / NS if account.passive else np.nan
    # The markout reads ahead of the clock, so it is withheld while there are decisions left to make.
    has_markout = account.passive and trader.done
    outcome.signed_markout = account.markout_sum / account.passive * 1e4 if has_markout else np.nan
