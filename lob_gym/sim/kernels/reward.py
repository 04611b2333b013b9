"""What a step earns, and what an episode came to."""

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.children import market_volume, traded_by
from lob_gym.sim.kernels.footprint import refill, shift_at, weigh_shift
from lob_gym.sim.kernels.layout import MARKOUT_NS, TARIFFS, UNBOUNDED
from lob_gym.sim.kernels.reading import index_at, mid2_at, quantity_of, tape_of, tick_at
from lob_gym.sim.kernels.samples import next_sample_ns
from lob_gym.sim.kernels.taking import take


@inline
def _fees(tape: Record, lane: Record) -> float:
    """In price units times shares."""
    fees = 0.0
    for tariff in range(TARIFFS):
        fees += tape.share_fees[tariff] * lane.tariff_shares[tariff]
        fees += tape.value_fees[tariff] * lane.tariff_value[tariff]
    return fees


@routine
def _inverse_fees(tape: Record, lane: Record) -> float:
    """As a fraction of one contract's value, times shares. That value is the same at any price."""
    fees = 0.0
    for tariff in range(TARIFFS):
        fees += tape.value_fees[tariff] * lane.tariff_shares[tariff]
    return fees


@inline
def _gain_bps(tape: Record, lane: Record, fees: float, shift: float, outcome: Record) -> float:
    """Implementation shortfall (Perold, 1988), negated, with the unfilled rest marked at the mid. Writes its parts."""
    marked2, shifted = float(lane.unfilled) * lane.sign * mid2_at(tape, lane.cursor), lane.unfilled * shift
    arrival2 = float(lane.size) * lane.arrival_mid2
    in_bps = 2e4 / abs(arrival2)
    outcome.spread_bps, outcome.fee_bps = (lane.paid - lane.mids - lane.pushed) * in_bps, fees * in_bps
    outcome.timing_bps = (lane.mids + (marked2 - arrival2) / 2) * in_bps
    outcome.impact_bps = (lane.pushed + shifted) * in_bps
    outcome.beyond_book_bps = lane.guessed * in_bps
    return float((arrival2 - 2 * lane.paid - marked2 - 2 * shifted - 2 * fees) / abs(arrival2) * 1e4)


@routine
def _against_volume(config: Record, tape: Record, lane: Record, fees: float, outcome: Record) -> None:
    """A parent order's part in the volume so far; and, once it is done, its cost against the whole horizon's VWAP.

    Our impact moves the market's trades as it does our own.
    """
    filled = lane.size - lane.unfilled
    outcome.participation = filled / (filled + market_volume(tape, lane)) if filled else 0.0
    if lane.done:
        end_ns = lane.start_ns + config.horizon_ns
        traded = traded_by(tape, index_at(tape, end_ns))
        if traded[0] > lane.arrival_volume:
            value = traded[1] - lane.arrival_value
            if tape.impact:
                weigh_shift(tape, lane, end_ns)
                value += lane.sign * lane.shifted_value
            vwap = value / (traded[0] - lane.arrival_volume)
            outcome.vwap_slippage_bps = ((lane.paid + fees) / filled / vwap - lane.sign) * 1e4


@inline
def _markout_reward(config: Record, tape: Record, lane: Record) -> float:
    """Per share, in currency: fills against the mid at the deadline, less a tick for each share unfilled."""
    i = index_at(tape, lane.start_ns + config.horizon_ns)
    marked = float(lane.size - lane.unfilled) * lane.sign * mid2_at(tape, i) / 2
    gain = marked - lane.paid - float(lane.unfilled) * tick_at(tape, i)
    return float(gain / lane.size / tape.price_scale)


@inline
def _cross_the_rest(tape: Record, lane: Record, consumed: Record) -> int:
    """Take all that is unfilled at the deadline, and return when the book that priced it was known."""
    lane.at_deadline = lane.unfilled
    lane.held = 0
    cursor = lane.cursor
    priced_ns = lane.now_ns
    if tape.sample_ns:
        priced_ns = next_sample_ns(tape, lane.now_ns)
        lane.cursor = index_at(tape, priced_ns)
    take(tape, lane, consumed, UNBOUNDED, UNBOUNDED, lane.now_ns)
    lane.cursor = cursor
    return int(priced_ns)


@routine
def settle(config: Record, lane: Record, consumed: Record, outcome: Record) -> None:
    """Close a step: end the episode if it is over, and write the reward and the figures so far."""
    tape = tape_of(config, lane.tape)
    done = lane.unfilled == 0 or lane.decision == config.decisions
    value = _markout_reward(config, tape, lane) if config.markout and done else 0.0
    known_ns = lane.now_ns
    if done and lane.unfilled > 0:
        # The markout reward is settled before this, so the crossing reaches only its shortfall figure.
        known_ns = _cross_the_rest(tape, lane, consumed)
    if tape.refill_rate:
        refill(tape, consumed, lane.now_ns)
    fees = _fees(tape, lane)
    gain_bps = _gain_bps(
        tape, lane, fees, shift_at(tape, consumed, lane.now_ns) if tape.impact else 0.0, outcome
    )
    if not config.markout:
        value = gain_bps
    outcome.reward, outcome.episode_return = value - lane.value, value
    lane.value, lane.done = value, done

    filled = lane.size - lane.unfilled
    outcome.size, outcome.fills = quantity_of(tape, lane.size), lane.fills
    outcome.vwap_slippage_bps = outcome.participation = np.nan
    if config.parent:
        _against_volume(config, tape, lane, fees, outcome)
    outcome.tape, outcome.sign, outcome.start_ns = lane.tape, lane.sign, lane.start_ns
    outcome.done, outcome.first_action, outcome.first_fill_ns = done, lane.first_action, lane.first_fill_ns
    outcome.passive_filled, outcome.fill_ratio = quantity_of(tape, lane.passive), lane.passive / lane.size
    outcome.at_deadline = quantity_of(tape, lane.at_deadline)
    outcome.beyond_book = quantity_of(tape, lane.beyond_book)
    outcome.guard_messages = outcome.fires_1 = outcome.fires_2 = outcome.fires_3 = 0
    outcome.fires_4 = outcome.fires_5 = outcome.fires_6 = 0
    outcome.shortfall_bps = -gain_bps
    if tape.inverse:
        outcome.fees = quantity_of(tape, _inverse_fees(tape, lane)) * tape.multiplier
    else:
        outcome.fees = quantity_of(tape, fees) * tape.multiplier / tape.price_scale
    outcome.mean_price = lane.sign * lane.paid / filled / tape.price_scale if filled else np.nan
    outcome.time_to_fill = (lane.first_fill_ns - lane.start_ns) / NS if lane.passive else np.nan
    # The markout reads ahead of the clock, so it is withheld while there are decisions left to make.
    outcome.signed_markout = lane.markout_sum / lane.passive * 1e4 if lane.passive and done else np.nan
    outcome.known_ns = max(known_ns, lane.start_ns + config.horizon_ns) if config.markout else known_ns
    if lane.passive:
        outcome.known_ns = max(outcome.known_ns, lane.last_fill_ns + MARKOUT_NS)
