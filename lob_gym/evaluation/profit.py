"""Where a market maker's profit came from, and how little of it may be skill."""

from dataclasses import dataclass

import numpy as np

from lob_gym.sim import Records

MARKOUTS = {"0.1 s": "markout_100ms", "1 s": "markout_1s", "5 s": "signed_markout", "30 s": "markout_30s"}
"""Each horizon of a markout, with the field of an outcome that holds it."""


@dataclass(frozen=True)
class Profit:
    """A market maker's mean figures for one episode. Money is in the instrument's currency.

    Attributes:
        pnl: The profit after fees, which is ``spread_pnl + inventory_pnl - fees``.
        spread_pnl: What its fills gained against the mid just before each, less what the last crossing paid.
        inventory_pnl: What the mid's moves did to its inventory. Adverse selection shows here.
        fees: All fees, less rebates.
        rebates: What the venue paid it for resting. They are part of ``pnl``.
        drift: The part of ``inventory_pnl`` that its usual inventory would have made from the mid's mean move alone.
        drawdown: The deepest fall of the profit from its highest, at the decisions, with the inventory at the mid.
        volume: What filled passively, in the instrument's units.
        break_even_maker_fee_bps: The maker's fee, in bps of the value traded, at which ``pnl`` would be 0.
        markouts_bps: The mid's mean move in its favour after a passive fill, at each horizon.
    """

    pnl: float
    spread_pnl: float
    inventory_pnl: float
    fees: float
    rebates: float
    drift: float
    drawdown: float
    volume: float
    break_even_maker_fee_bps: float | None
    markouts_bps: dict[str, float]


def profit_of(outcomes: Records) -> Profit:
    """Sum up a market maker's finished episodes."""
    filled = outcomes[outcomes["passive_filled"] > 0]
    break_even_bps = None
    markouts_bps = {}
    if len(filled):
        before_maker_fees = outcomes["pnl"].sum() + outcomes["maker_fees"].sum()
        break_even_bps = float(1e4 * before_maker_fees / outcomes["maker_value"].sum())
        for horizon, name in MARKOUTS.items():
            markouts_bps[horizon] = float(np.average(filled[name], weights=filled["maker_value"]))

    drift = 0.0
    for tape in np.unique(outcomes["tape"]):
        on_tape = outcomes[outcomes["tape"] == tape]
        drift += on_tape["mean_inventory"].mean() * on_tape["mid_change"].sum() / len(outcomes)
    return Profit(
        pnl=float(outcomes["pnl"].mean()),
        spread_pnl=float(outcomes["spread_pnl"].mean()),
        inventory_pnl=float(outcomes["inventory_pnl"].mean()),
        fees=float(outcomes["fees"].mean()),
        rebates=float(np.maximum(0, -outcomes["maker_fees"]).mean()),
        drift=float(drift),
        drawdown=float(outcomes["drawdown"].mean()),
        volume=float(outcomes["passive_filled"].mean()),
        break_even_maker_fee_bps=break_even_bps,
        markouts_bps=markouts_bps,
    )
