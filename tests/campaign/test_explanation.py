"""A result says where its gain comes from."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

from baselines.constant import Constant
from harness_factory import Harness, evolve
from harness_factory.campaign.held_out.ablation import worth_of_parts
from harness_factory.campaign.held_out.behaviour import action_shares
from harness_factory.campaign.held_out.concluding import _say_passed_over
from harness_factory.campaign.report.page import _walk_tree
from harness_factory.campaign.verify import mismatches
from harness_factory.trainers.built_in import RidgeTrainer
from lob_gym import Action, Market, Simulator, Task, View
from lob_gym.evaluation import Arena, Estimate, spread_episodes
from lob_gym.evaluation.static import Static, StaticPolicy
from tests.campaign.conftest import SHORT, Scripted
from tests.campaign.test_verdict import SMALL

GUARDS = ("WHEN IMBALANCE > 0.9 THEN CROSS", "WHEN SPREAD > 1000 THEN CANCEL")
START = Harness(lookback=50, features=("SPREAD",), offsets=("2", "IMPROVE"), fallback="2", guards=GUARDS)


def run(folder, ablations, *proposals, harness=START, **settings):
    trainer = RidgeTrainer()
    trainer.effort_for = lambda plan: dataclasses.replace(SMALL, ablations=ablations)
    return evolve(
        out=folder, data=SHORT, agent=trainer, factory=Scripted(*proposals), harness=harness, **settings
    )


def test_each_part_is_taken_away_and_verify_recomputes_it(tmp_path):
    campaign = run(tmp_path, 20, "add_feature TRADE_FLOW")
    found = campaign.result.explanation
    worth = {one.part: one.gain for one in found.parts}
    assert len(worth) == 7 and worth["feature TRADE_FLOW"] == campaign.lineage[1].effect
    assert worth["all features"].p_gain < 0.05 and worth["offset IMPROVE"].p_gain < 0.05
    assert worth[f"guard {GUARDS[1]}"].mean == pytest.approx(0, abs=1e-9)
    assert tuple(use.episodes for use in found.guards) == campaign.result.risk["evolved"].guard_rates
    assert found.guards[0].fires >= found.guards[0].episodes > 0 == found.guards[1].fires
    page = campaign.folder.report.read_text()
    for words in ("feature TRADE_FLOW", "WHEN SPREAD &gt; 1000", "forward in time", "What the policy does"):
        assert words in page
    assert "offset IMPROVE" in campaign.explain() and "fired in" in campaign.explain()

    assert not mismatches(tmp_path)
    stored = json.loads(campaign.folder.result.read_text())
    stored["explanation"]["parts"][0]["gain"]["mean"] += 1
    stored["reaction"]["costs"]["gain_vs_static"]["mean"] += 1
    campaign.folder.result.write_text(json.dumps(stored))
    assert [one.split()[1].split(".")[0] for one in mismatches(tmp_path)] == ["reaction", "explanation"]


def test_a_dear_agent_is_explained_from_the_ledger_alone(tmp_path):
    campaign = run(tmp_path, 0, "add_feature TRADE_FLOW")
    assert [part for part, _ in campaign.result.explanation.ranked] == ["feature TRADE_FLOW"]
    assert len(np.load(campaign.folder.answers("test"))) == 4 + campaign.manifest.agent.effort.latencies
    assert "Not scored" in campaign.folder.report.read_text()


def test_parts_are_scored_as_far_as_the_effort_goes():
    whole = SimpleNamespace(
        actions={"BEHIND_2": SimpleNamespace(cost=2), "IMPROVE": SimpleNamespace(cost=1)},
        gain_over=lambda other: Estimate(1, 1, 20),
    )
    evaluator = SimpleNamespace(
        source=RidgeTrainer(), effort=dataclasses.replace(SMALL, ablations=6), look_up_score=lambda *_: whole
    )
    scored = [one.part for one in worth_of_parts(evaluator, START, whole, []) if one.gain]
    assert scored == ["offset 2", f"guard {GUARDS[0]}", "feature SPREAD"]


def test_a_static_policy_that_is_delivered_is_named_as_such(tmp_path):
    campaign = run(tmp_path, 20, "add_offset 4", harness=Harness())
    assert campaign.result.hash not in {record.harness for record in campaign.lineage}
    assert campaign.result.summary.startswith("No promoted harness beat the best static policy")
    assert "that policy itself was delivered" in " ".join(campaign.explain().split())
    assert "which was not delivered" in campaign.folder.report.read_text()
    assert not mismatches(tmp_path)


def test_actions_are_set_against_the_state_at_their_own_decision():
    class Leaning:
        name = "leaning"

        def act(self, observations, context):
            return np.where(
                observations[:, context.columns(["imbalance"])[0]] > 0, Action.BEHIND_4, Action.HOLD
            )

    simulator = Simulator(Market(SHORT), Task(decisions=4))
    played = Arena(simulator, View(features=("IMBALANCE",))).run(Leaning(), spread_episodes(simulator, 60))
    shares = action_shares(simulator, played)
    low, _, high = shares["imbalance"]
    assert (low.actions, high.actions) == ({"HOLD": 1}, {"BEHIND_4": 1})
    assert {sum(one.decisions for one in groups) for groups in shares.values()} == {
        (played.actions >= 0).sum()
    }


def test_many_decisions_are_grouped_and_those_never_reached_are_left_out():
    simulator = Simulator(Market(SHORT), Task(decisions=100))
    for action, labels in ((Action.HOLD, ["1-10", "91-100"]), (Action.CROSS, ["1-10", "1-10"])):
        played = Arena(simulator).run(Constant(action), spread_episodes(simulator, 10))
        groups = action_shares(simulator, played)["decision"]
        assert [groups[0].label, groups[-1].label] == labels


def test_an_earlier_generation_that_is_delivered_is_named_and_ends_the_trunk(finished):
    promoted = [record for record in finished.lineage if record.status == "PROMOTED"]
    earlier, last = promoted[-2:]
    bar = StaticPolicy({}, Static(Action.JOIN))
    assert not _say_passed_over(Harness.parse(last.text), finished.lineage, bar, 1)
    sentence = _say_passed_over(Harness.parse(earlier.text), finished.lineage, bar, 1)
    assert sentence.endswith(f"generation {earlier.generation} was delivered.")
    trunk = [node.record for node in _walk_tree(finished.lineage, earlier) if not node.depth]
    assert trunk[-1] == earlier
