"""Booking fills to an order and to its trader's ``ACCOUNT``, and the fees that they come to."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import FEE_TIERS, FILL
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.orders import open_shares


@inline
def clear_account(account: Record) -> None:
    """Forget every fill. The log, if there is one, is written again from its start."""
    account.filled = 0
    account.passive = 0
    account.at_deadline = 0
    account.beyond_book = 0
    account.first_fill_ns = 0
    account.last_fill_ns = 0
    account.fill_count = 0
    account.paid = 0.0
    account.paid_at_mid = 0.0
    account.paid_for_impact = 0.0
    account.paid_beyond_book = 0.0
    account.markout_sum = 0.0
    for tier in range(FEE_TIERS):
        account.tier_shares[tier] = 0.0
        account.tier_value[tier] = 0.0


@inline
def unfilled(trader: Record) -> int:
    """Count the shares that a trader has yet to trade."""
    return int(trader.size - trader.account.filled)


@inline
def book_fill(
    tape: Record,
    account: Record,
    order: Record,
    shares: int,
    price: float,
    impact: float,
    mid2: int,
    time_ns: int,
    taker: bool,
) -> None:
    """Book shares at a signed price of the tape plus our ``impact``. ``mid2`` is twice the mid just before."""
    if order.sign < 0:
        impact = min(impact, -price)  # nobody pays to sell
    paid = float(shares) * (price + impact)
    mid = order.sign * mid2 / 2
    tier = taker + 2 * (abs(price) < tape.dollar)
    account.filled += shares
    account.paid += paid
    account.paid_at_mid += shares * mid
    account.paid_for_impact += shares * impact
    account.tier_shares[tier] += shares
    account.tier_value[tier] += abs(paid)
    if account.log:
        entry = array_at(account.log, (account.fill_count + 1,), FILL)[account.fill_count]
        entry.time_ns = time_ns
        entry.shares = shares
        entry.passive = not taker
        entry.fee_tier = tier
        entry.tag = order.tag
        entry.price = price + impact
        entry.mid = mid
        entry.impact = impact
    account.fill_count += 1
    order.filled += shares
    if open_shares(order) == 0:
        order.resting = 0


@inline
def fees_of_tier(tape: Record, account: Record, tier: int) -> float:
    """Give an account's fees in one tier, in price units times shares."""
    by_shares = tape.share_fees[tier] * account.tier_shares[tier]
    return float(by_shares + tape.value_fees[tier] * account.tier_value[tier])


@inline
def fees_paid(tape: Record, account: Record) -> float:
    """Sum an account's fees, in price units times shares."""
    fees = 0.0
    for tier in range(FEE_TIERS):
        fees += tape.share_fees[tier] * account.tier_shares[tier]
        fees += tape.value_fees[tier] * account.tier_value[tier]
    return fees


@routine
def inverse_fees_paid(tape: Record, account: Record) -> float:
    """Sum the fees on inverse contracts, in units of one contract's value, which is the same at any price."""
    fees = 0.0
    for tier in range(FEE_TIERS):
        fees += tape.value_fees[tier] * account.tier_shares[tier]
    return fees
