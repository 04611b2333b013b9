"""What the default Factory and its feature screen find."""

import dataclasses

import numpy as np
import pytest

import lob_gym
from baselines.feature_models.fitting import FittingData
from harness_factory import Harness, Mutation, evolve
from harness_factory.factories import guard_search
from harness_factory.factories.feature_screen import FeatureScreen
from harness_factory.factories.guard_search import GuardSearch
from harness_factory.factories.inventing import Inventor
from harness_factory.factories.lineage import incumbent_of
from harness_factory.language import OFFSETS
from lob_gym import Action, Market, Simulator, Task, View
from lob_gym.evaluation import Estimate, estimate, spread_episodes
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED, STAY, UNPEGGED
from lob_gym.evaluation.static import StaticPolicy, constants_under, static_returns
from lob_gym.sim.guards import Guard
from tests.campaign.conftest import SHORT, Scripted
from tests.sim.tapes import BUY, SELL, Script

pytestmark = pytest.mark.usefixtures("small_samples")


def data_on(data, starts, placebo=None, decisions=1):
    placebo_market = None if placebo is None else Market(placebo, "all")
    simulator = Simulator(Market(data, "all"), Task(decisions=decisions), placebo=placebo_market)
    return FittingData(simulator, spread_episodes(simulator, starts), 0)


def returns_of(data, view, action):
    return data.fitter.play_base(view, action, data.episodes)


@pytest.mark.usefixtures("own_features")
def test_the_screen_finds_a_users_telling_feature_and_skips_its_near_duplicate():
    def flow(tape, lookback):
        hints = tape.events["side"] * (tape.events["kind"] == lob_gym.data.layout.HIDDEN)
        return np.convolve(hints, np.ones(30))[: len(hints)]

    lob_gym.feature("HINTS", "mine", directional=True)(flow)
    lob_gym.feature("ECHO", "mine", directional=True)(
        lambda tape, n: 3 * flow(tape, n) + tape.events["size"] % 3 / 100
    )
    lob_gym.feature("NOISE", "mine")(lambda tape, n: tape.events["time"] % 7)
    features = lob_gym.registered_features()
    screen, others = (
        FeatureScreen(data_on(SHORT, 2_000), features),
        features.menu.keys() - {"HINTS", "ECHO", "NOISE"},
    )
    survey = screen.survey(Harness(offsets=tuple(OFFSETS)).compile(), frozenset(others))
    assert next(iter(survey.features)) in ("HINTS", "ECHO") and not {"HINTS", "ECHO"} <= set(survey.features)
    assert len(survey.actions) > 1 and sum(survey.actions.values()) <= 1 + 1e-9


def warned_tape(seed):
    """Every few seconds one queue thins out, and a second later the price jumps through it, with no trade."""
    random, script, mid, now = np.random.default_rng(seed), Script(levels=1, venue="NASDAQ"), 10_000, 0.0
    orders = {side: script.add(side, mid - side, 1_000) for side in (BUY, SELL)}
    while (now := now + random.uniform(15, 45)) < 5_900:
        thin = int(random.choice([BUY, SELL]))
        script.at(now).cancel(orders[thin], 800)
        script.at(now + 1)
        mid -= 10 * thin
        for side in (thin, -thin):
            old, orders[side] = orders[side], script.add(side, mid - side, 1_000)
            script.cancel(old)
    return script.tape(until=6_000)


@pytest.mark.parametrize("placebo", [False, True])
def test_the_guard_search_finds_a_planted_rule_and_on_a_placebo_nothing_that_lasts(placebo, monkeypatch):
    monkeypatch.setattr(guard_search, "_SCREENING_EPISODES", 300)
    data, later = (data_on(warned_tape(k), 600, warned_tape(k + 1) if placebo else None) for k in (0, 2))
    guards = tuple(one.guard for one in GuardSearch(data).find(View(), Action.JOIN))
    best_constant = max((returns_of(later, View(), action) for action in Action), key=np.mean)
    gains = returns_of(later, data.for_later(View(guards=guards)), Action.JOIN) - best_constant
    gain = estimate(gains, later.episodes["block"])
    if placebo:
        assert gain.mean + gain.margin < 0
    else:
        assert gain.p_gain < 0.001 and "CROSS" in {guard.action for guard in guards}


def joined_tape(seed):
    """The spread is wide. Now and then a quote is bettered by a tick, and a trade takes the new one a little later."""
    random, script, now = np.random.default_rng(seed), Script(levels=1, venue="NASDAQ"), 0.0
    for side in (BUY, SELL):
        script.add(side, 10_000 - 10 * side, 1_000)
    while (now := now + random.uniform(4, 8)) < 2_900:
        side = int(random.choice([BUY, SELL]))
        order = script.at(now).add(side, 10_000 - int(random.choice([9, 5])) * side, 100)
        script.at(now + random.uniform(1, 2)).execute(order, 100)
    return script.tape(until=3_000)


@pytest.mark.parametrize("usual", [Action.JOIN, Action.IMPROVE])
def test_the_guard_search_keeps_the_lead_for_less_than_a_repegged_constant(usual, monkeypatch):
    monkeypatch.setattr(guard_search, "_MOST_SEARCHED_GUARDS", 0)
    data, later = (data_on(joined_tape(seed), 300, decisions=10) for seed in (0, 1))
    guards = tuple(one.guard for one in GuardSearch(data).find(View(), usual))
    bar = static_returns(later.simulator, later.episodes, constants_under([UNPEGGED, REPEGGED]))
    gains = returns_of(later, data.for_later(View(guards=guards)), usual) - bar[:, bar.mean(axis=0).argmax()]
    assert STAY in guards and estimate(gains, later.episodes["block"]).p_gain < 0.001


def test_a_learner_is_left_to_hold_by_itself_under_those_guards(tmp_path, monkeypatch):
    monkeypatch.setattr(guard_search, "_MOST_SEARCHED_GUARDS", 0)
    campaign = evolve(out=tmp_path, data=joined_tape(0), task={"decisions": 10}, frozen=["features"])
    best = incumbent_of(campaign.lineage)
    harness = Harness.parse(best.text)
    assert harness.guards and str(STAY) not in harness.guards and "HOLD" in harness.offsets
    assert best.score.cost == pytest.approx(campaign.result.validation.best_static_bps, abs=0.01)
    # Keeping the lead is all that there is to find here, and that earns no credit.
    assert campaign.harness.guards == tuple(map(str, KEEP_THE_LEAD.guards))
    assert campaign.result.best_static == "lead-keeping IMPROVE" and campaign.result.saving.gain_bps.mean == 0


def test_a_pegged_constant_that_nothing_beats_is_delivered_over_a_dearer_learner(tmp_path):
    factory = Scripted("add_offset IMPROVE", "add_guard WHEN TIME_LEFT > 0.5 THEN IMPROVE")
    flat = dataclasses.replace(SHORT, signal=0.0)
    campaign = evolve(out=tmp_path, data=flat, factory=factory)
    test = campaign.result.test
    assert [record.status for record in campaign.lineage] == ["PROMOTED"] * 3
    bar = StaticPolicy.chosen_on(Simulator(Market(flat, "train").followed_by(Market(flat, "validation"))))
    assert campaign.harness.compile().guards == bar.pooled.peg.guards != ()
    assert campaign.verdict == "beats_start" and campaign.result.best_static == str(bar.pooled)
    assert test.evolved_bps == pytest.approx(test.best_static_bps)


def test_guards_that_hinder_the_learner_are_not_built_on(tmp_path, monkeypatch):
    blind = guard_search.ScoredGuard(Guard.parse("WHEN TIME_LEFT > -1 THEN IMPROVE"), Estimate(1, 0, 20))
    monkeypatch.setattr(GuardSearch, "find", lambda *arguments: [blind])
    campaign = evolve(out=tmp_path, data=SHORT, harness=Harness(features=("IMBALANCE",)))
    guarded = [record for record in campaign.lineage if "GUARD" in record.text]
    assert guarded and "add_feature" not in {record.mutation.kind for record in guarded}
    assert not campaign.harness.guards and campaign.result.verdict == "improved"
    assert Mutation("add_feature", "STOIKOV_MICROPRICE") in [record.mutation for record in campaign.lineage]


def test_an_agent_that_does_not_learn_is_offered_advice_first(tmp_path):
    campaign = evolve(
        out=tmp_path, data=SHORT, agent=lambda rows: np.zeros(len(rows), int), budget={"generations": 1}
    )
    assert campaign.lineage[1].mutation == Mutation("add_feature", "ADVICE") and campaign.lineage[1].score


def test_the_feature_that_is_leaned_on_least_is_pruned_first(tmp_path):
    def prunes(experience):
        return Inventor(experience, experience.screen, (), None).propose_pruning()

    start = Harness(features=("TRADE_FLOW", "VOLATILITY"), offsets=("0", "2", "IMPROVE"))
    campaign = evolve(out=tmp_path, data=SHORT, harness=start, factory=prunes)
    assert campaign.lineage[1].mutation == Mutation("remove_feature", "VOLATILITY")
    assert "TRADE_FLOW" in campaign.harness.features
