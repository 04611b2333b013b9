"""Every verdict allows for others' reaction."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from harness_factory import Harness, evaluate, evolve
from harness_factory.campaign.held_out.reaction_bound import at_worst, maybe_inside
from harness_factory.campaign.results.findings import Costs, Reaction
from harness_factory.campaign.results.verdict import Goal, Target, under_reaction, verdict_of
from harness_factory.campaign.verify import mismatches
from harness_factory.campaign.walk import _pool_reactions
from harness_factory.trainers.built_in import RidgeTrainer
from harness_factory.trainers.effort import Effort
from lob_gym import Action, Market, ParentAction, Simulator, Task, View
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena, Estimate, Risk, spread_episodes
from lob_gym.evaluation.agent import rowwise
from lob_gym.evaluation.static import Static, StaticPolicy
from lob_gym.sim.guards import Guard
from lob_gym.sim.kernels.layout import ANSWER, ANSWERS, STATES
from lob_gym.tasks.grades import graded
from tests.campaign.conftest import SHORT, Scripted

SMALL = Effort(train_starts=600, validation_starts=300, test_starts=400, folds=1, ablations=0)


@pytest.fixture
def harsh(monkeypatch):
    """Every order inside the spread is bettered at once, and the other side holds back."""
    table = np.zeros((STATES, ANSWERS), ANSWER)
    table[:] = (1, 1, 30 * NS, 1, 100.0)
    monkeypatch.setattr("lob_gym.sim.simulator.answer_tables", lambda market: [table] * len(market.tapes))


def run(folder, effort=SMALL, **settings):
    trainer = RidgeTrainer()
    trainer.effort_for = lambda plan: effort
    factory = Scripted("add_offset IMPROVE", "add_feature TRADE_FLOW", "set_lookback 50")
    return evolve(out=folder, data=SHORT, agent=trainer, factory=factory, **settings).result


def costs(gain, episodes=100):
    gains = dict.fromkeys(["gain_vs_start", "gain_vs_static"], Estimate(gain, 0.1, 20))
    return Costs(episodes=episodes, evolved_bps=0, **gains)


def reaction(rule, gain, charged=0.0):
    return Reaction(rules=(rule,), costs=costs(gain), static="JOIN", charged=charged)


@pytest.mark.parametrize(
    ("found", "verdict", "words"),
    [
        (reaction("played", 0.05), "improved", "Under reaction, its gain over a constant JOIN is +0.050"),
        (reaction("played", -0.2), "beats_start", "improved needs a gain under reaction"),
        (reaction("played", 0.0), "beats_start", "improved needs a gain under reaction"),
        (reaction("bounded", 3), "improved", "is not needed"),
        (reaction("bounded", 2, 0.02), "improved", "in 2% of episodes"),
        (reaction("bounded", -1, 0.4), "beats_start", "in 40% of episodes"),
        (reaction("task", 3), "improved", "The task has reaction on"),
        (reaction("unknown", 3), "beats_start", "an earlier release"),
    ],
)
def test_improved_and_a_target_need_a_gain_under_reaction(found, verdict, words):
    goal, risks = Goal(Harness(), Target(gain_bps=1)), [{"evolved": Risk(0, 0, None, None, 0, 0, 0, 0)}]
    judgement = verdict_of(goal, costs(3), risks, "IMPROVE", [Harness(book_levels=3)], 1, False, found)
    assert (judgement.verdict, judgement.target_met) == (
        verdict,
        verdict == "improved" and found.gain.mean >= 1,
    )
    assert words in judgement.summary
    for other in ("beats_start", "no_evidence", "worse"):
        assert under_reaction(other, found)[0] == other


@pytest.mark.parametrize(
    ("found", "gain", "under"),
    [
        (reaction("played", 5), 3, "plain replay"),
        (reaction("played", -2), -2, "reaction"),
        (reaction("bounded", 1, 0.1), 1, "reaction"),
        (reaction("task", 3), 3, "reaction"),
    ],
)
def test_a_verdict_leads_with_the_smaller_saving(found, gain, under):
    risks = [{"evolved": Risk(0, 0, None, None, 0, 0, 0, 0)}]
    judgement = verdict_of(Goal(Harness()), costs(3), risks, "MID", [Harness(book_levels=3)], 1, False, found)
    assert (judgement.saving.gain_bps.mean, judgement.saving.under) == (gain, under)
    assert judgement.summary.startswith(f"The saving over the best static policy is {gain:+.3f}")


def test_a_target_over_the_start_must_hold_under_reaction_too(tmp_path, harsh):
    result = run(tmp_path / "a", target={"gain_bps": 0, "over": "start"})
    plain = result.test.gain_vs_start.mean
    reacting = result.reaction.costs.gain_vs_start.mean
    assert reacting < plain and not mismatches(tmp_path / "a")
    result = run(tmp_path / "b", target={"gain_bps": max(reacting, 0) / 2 + plain / 2, "over": "start"})
    assert result.verdict == "improved" and result.target_met is False


@pytest.fixture
def dear_choices(monkeypatch):
    """Under any condition but the default task's, the choice of a static policy goes wrong."""

    def choose(*simulators, pegs=(), mapper=map):
        task = simulators[0].task
        usual = (task.reaction, task.queue, task.latency) == (False, Task().queue, Task().latency)
        return StaticPolicy({}, Static(Action.JOIN if usual else Action.CROSS))

    monkeypatch.setattr(StaticPolicy, "chosen_on", choose)


def test_a_dearer_comparator_under_another_condition_is_not_used(tmp_path, dear_choices):
    result = evolve(out=tmp_path, data=SHORT, agent="constant:JOIN", budget={"generations": 0}).result
    assert result.reaction.static == "JOIN"
    assert [found.gain_vs_static.mean for found in (result.reaction.costs, *result.stress.values())] == [0, 0]
    rows = evaluate(["constant:JOIN"], SHORT, starts=200, both_queues=True).rows
    assert {(row.vs_static.mean, row.reacting.mean) for row in rows} == {(0, 0)}


def test_a_cheaper_comparator_under_another_condition_is_used(tmp_path, dear_choices):
    settings = {"data": SHORT, "task": {"latency": 0.0001}}
    campaign = evolve(out=tmp_path, agent="constant:JOIN", budget={"generations": 0}, **settings)
    own, usual = campaign.sensitivity(latency=[Task().latency])["saving_bps"]
    assert own > 0 == usual


def test_folds_pool_their_gains_under_reaction():
    def pooled(*reactions):
        return _pool_reactions([SimpleNamespace(reaction=one, test=costs(3)) for one in reactions], "JOIN")

    mixed = pooled(reaction("played", -2), reaction("bounded", 1, 0.1))
    assert (mixed.gain.mean, mixed.charged) == pytest.approx((-0.5, 0.05))
    assert under_reaction("improved", mixed)[0] == "beats_start"
    assert under_reaction("improved", pooled(reaction("played", 1), None))[0] == "beats_start"
    assert pooled(None, None) is None


@pytest.mark.parametrize("folds", [0, 1])
def test_the_test_is_played_again_against_a_static_policy_chosen_under_reaction(tmp_path, harsh, folds):
    result = run(tmp_path, dataclasses.replace(SMALL, folds=folds))
    assert (
        result.reaction.rules == ("played",) and result.reaction.costs.evolved_bps > result.test.evolved_bps
    )
    assert result.reaction.costs.best_static_bps != result.test.best_static_bps
    assert result.rows[0].reacting == -result.reaction.gain
    assert not mismatches(tmp_path)


def test_a_task_with_reaction_is_not_played_again(tmp_path):
    result = run(tmp_path, task={"reaction": True})
    assert result.reaction.rules == ("task",) and result.reaction.costs == result.test
    latencies = [
        point for point in result.sensitivity.points if "latency" in point.setting and not point.as_given
    ]
    assert len(np.load(tmp_path / "answers" / "test.npz")) == 3 + len(latencies)


def test_a_gain_from_inside_the_spread_is_not_believed_where_reaction_cannot_be_fitted(tmp_path, monkeypatch):
    monkeypatch.setattr("lob_gym.sim.reaction.FEWEST_LEADS", 10**9)
    monkeypatch.setattr("lob_gym.sim.reaction._FITS", {})
    result = run(tmp_path)
    assert result.test.p_vs_static < 0.05 and result.reaction.charged > 0.1
    assert result.verdict == "beats_start" and "cannot be fitted" in result.summary
    assert not mismatches(tmp_path)


@rowwise
@dataclasses.dataclass
class Planned:
    plan: np.ndarray
    name = "planned"

    def act(self, observations, context):
        return self.plan[context.episodes % 2**32, np.rint(3 * (1 - observations[:, 0])).astype(int)]


@pytest.mark.parametrize(
    "guard",
    [None, "WHEN IMBALANCE > 0.5 THEN MID", "WHEN IMBALANCE < 0 THEN CANCEL", "WHEN SPREAD < 2 THEN 1"],
)
def test_reaction_changes_no_episode_that_is_not_charged(harsh, guard):
    plain = Simulator(Market(SHORT), Task(horizon=6, decisions=3))
    episodes, view = spread_episodes(plain, 3000), View(guards=(Guard.parse(guard),) if guard else ())
    agent = Planned(np.random.default_rng(0).integers(len(Action), size=(len(episodes), 3)))
    before, after = (Arena(one, view).run(agent, episodes) for one in (plain, plain.but(reaction=True)))
    inside, changed = maybe_inside(plain, view, before), before.costs != after.costs
    assert changed.any() and not (changed & ~inside).any() and not inside.all()
    charged = at_worst(plain, before, inside).costs
    assert (charged >= before.costs).all() and (charged[~inside] == before.costs[~inside]).all()
    assert charged.mean() > after.costs.mean()


@pytest.mark.parametrize(
    "guard", [None, "WHEN IMBALANCE > 0.5 THEN MID DOUBLE", "WHEN SPREAD > 0 THEN REPEG HALF"]
)
@pytest.mark.parametrize("kind", ["named", "graded"])
def test_reaction_changes_no_parent_order_that_is_not_charged(harsh, guard, kind):
    plain = Simulator(Market(SHORT), Task(size=600, horizon=6, decisions=3, parent=True))
    episodes = spread_episodes(plain, 1500)
    view = View(guards=(Guard.parse(guard),) if guard else ())
    random = np.random.default_rng(0)
    shape = len(episodes), 3
    plan = random.integers(len(ParentAction), size=shape)
    if kind == "graded":
        plan = graded(random.integers(Action.HOLD, size=shape), random.uniform(-1, 1, shape))
    before, after = (
        Arena(rules, view).run(Planned(plan), episodes) for rules in (plain, plain.but(reaction=True))
    )
    inside = maybe_inside(plain, view, before)
    changed = before.costs != after.costs
    assert changed.any() and not (changed & ~inside).any() and not inside.all()
    assert at_worst(plain, before, inside).costs.mean() > after.costs.mean()


@pytest.mark.parametrize(
    ("quantity", "guessed_bps", "verdict"),
    [(0.04, 0.4, "improved"), (0.04, 1.2, "no_evidence"), (0.3, 0, "no_evidence")],
)
def test_a_verdict_counts_both_the_quantity_and_the_cost_past_the_book(quantity, guessed_bps, verdict):
    risks = [{"evolved": Risk(2.0, 0, None, None, 0, 0, 0, quantity, guessed_bps)}]
    judgement = verdict_of(Goal(Harness()), costs(3), risks, "IMPROVE", [Harness(book_levels=3)], 1, False)
    assert judgement.verdict == verdict
    assert ("past the visible book" in judgement.summary) == (verdict == "no_evidence")
