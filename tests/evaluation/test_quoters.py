"""The textbook market makers, against their papers' figures."""

import numpy as np
import pytest

from lob_gym import Market, QuoteAction, SettingError, Simulator, Synthetic, Task
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena, Quoter, spread_episodes
from lob_gym.evaluation.profit import profit_of
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.tasks.quoting import glft
from tests.sim.tapes import BUY, SELL, Script


def test_avellaneda_and_stoikovs_table_1():
    """Their market: a Brownian mid, and fills at the rate ``A exp(-k distance)``."""
    quoter = Quoter("avellaneda-stoikov", risk_aversion=0.1, volatility=2, decay=1.5)
    rng = np.random.default_rng(0)
    paths, step = 20_000, 0.005
    mid, cash, held = np.full(paths, 100.0), np.zeros(paths), np.zeros(paths)
    for time in np.arange(0, 1, step):
        below, above = quoter.distances(held, 1 - time)
        bought, sold = (rng.random(paths) < 140 * np.exp(-1.5 * far) * step for far in (below, above))
        cash += sold * (mid + above) - bought * (mid - below)
        held += bought.astype(float) - sold
        mid += 2 * np.sqrt(step) * rng.choice([-1, 1], paths)
    profit = cash + held * mid
    # Their figures are of 1,000 paths, so the mean has a standard error of 0.2.
    assert profit.mean() == pytest.approx(65.0, abs=0.4)
    assert profit.std() == pytest.approx(6.6, abs=0.2) and held.std() == pytest.approx(2.9, abs=0.1)


def test_the_glft_figures_of_hftbacktests_tutorial():
    market = {"risk_aversion": 0.05, "volatility": 10.69, "arrival_rate": 2.986162, "decay": 0.04235741}
    assert glft(**market) == pytest.approx((20.472, 9.763), abs=0.003)
    below, above = Quoter("glft", **market).distances([0, 2], 1.0)
    assert below == pytest.approx([20.472, 39.998], abs=0.01) and above == pytest.approx(
        [20.472, 0.946], abs=0.01
    )


def test_the_fit_finds_a_planted_rate_of_trades_in_whole_ticks():
    rng, script = np.random.default_rng(0), Script(levels=10, tick=25)
    orders = {
        (side, far): script.add(side, 1000 - side * far, 10**7)
        for side in (BUY, SELL)
        for far in range(1, 11)
    }
    for time in np.cumsum(
        rng.exponential(1.0, 6000)
    ):  # so 0.5 a second on each side reach 1 tick from the mid
        script.at(1 + time).execute(
            orders[rng.choice([BUY, SELL]), min(10, rng.geometric(1 - np.exp(-0.7)))], 1
        )
    fitted = Quoter("glft").fitted_to(Market(script.tape(until=time + 2), "all").segments, NS)
    assert (fitted.half_spread, fitted.volatility) == (1, 0)
    assert (fitted.decay, fitted.arrival_rate) == pytest.approx((0.7, 0.5 * np.exp(0.7)), rel=0.1)


@pytest.fixture(scope="module")
def simulator():
    task = Task.of("LOBMarketMaking-v0", horizon=60.0, decisions=20)
    return Simulator(Market(Synthetic(seconds=4000, signal=0), "train"), task)


@pytest.mark.usefixtures("small_samples")
def test_the_bar_is_never_quoting_where_every_rule_loses_and_a_quoter_where_one_earns(simulator):
    episodes = spread_episodes(simulator, 40)
    dear, paid = simulator.but(maker_fee=0.5), simulator.but(maker_fee=-0.5)
    assert not StaticPolicy.chosen_on(dear).run(dear, episodes).costs.any()
    assert StaticPolicy.chosen_on(paid).run(paid, episodes).costs.mean() < -50


def test_a_skew_holds_less(simulator):
    episodes = spread_episodes(simulator, 60)
    plain, skewed = (Arena(simulator).run(Quoter("touch", skew=skew), episodes).outcomes for skew in (0, 20))
    assert skewed["at_deadline"].mean() < 0.7 * plain["at_deadline"].mean()


def test_the_break_even_fee_leaves_no_profit_and_the_rebates_are_what_the_venue_paid(simulator):
    episodes = spread_episodes(simulator, 30)
    profit = profit_of(simulator.play(episodes, QuoteAction.JOIN_JOIN))
    assert profit.rebates == pytest.approx(0.002 * profit.volume) and len(profit.markouts_bps) == 4
    at_that_fee = simulator.but(maker_fee_bps=profit.break_even_maker_fee_bps)
    assert at_that_fee.play(episodes, QuoteAction.JOIN_JOIN)["pnl"].mean() == pytest.approx(0, abs=1e-9)


def test_a_quoter_is_refused_on_another_task():
    simulator = Simulator(Market(Synthetic(seconds=600), "all"))
    with pytest.raises(SettingError, match="LOBMarketMaking-v0"):
        Arena(simulator).run(Quoter(), spread_episodes(simulator, 1))
