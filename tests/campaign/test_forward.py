"""Harnesses are scored forward in time, and a campaign delivers the static policy when nothing beats it."""

import contextlib
import dataclasses

import numpy as np
import pytest

from harness_factory import Harness, evolve, resume
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.protocols import Effort
from harness_factory.campaign.run import Objects, search_of
from harness_factory.campaign.verify import mismatches
from harness_factory.language import OFFSETS
from harness_factory.trainers.built_in import LearnerTrainer
from lob_gym import Action, Dataset, Market, Synthetic, Tape
from tests.campaign.conftest import SHORT, Scripted
from tests.campaign.test_resume import interrupted, stored

pytestmark = pytest.mark.usefixtures("small_samples")
INFORMED = Harness(features=("TRADE_FLOW",), offsets=("0", "2", "IMPROVE"))


def evaluator_on(data, agent=None, **settings):
    return search_of(make_brief(**settings), Dataset(data), Objects(agent=agent)).evaluator


def altered(tape, after_ns):
    messages, book, kept = tape.messages(), tape.book.copy(), len(tape.until(after_ns))
    messages.size[kept:] *= 7
    messages.side[kept:] *= -1
    book[kept:, :, :, 1] *= 3
    return Tape.build(tape.info, messages, book)


@pytest.mark.parametrize(
    ("agent", "harness", "decisions"),
    [
        ("learner", dataclasses.replace(INFORMED, guards=("WHEN IMBALANCE > 0.9 THEN CROSS",)), 3),
        ("ridge", dataclasses.replace(INFORMED, features=("ADVICE",)), 1),
    ],
)
def test_what_follows_a_fold_changes_nothing_in_it(agent, harness, decisions):
    def runs(tape):
        evaluator, played = evaluator_on(tape, agent, task={"decisions": decisions}), []
        evaluator.recorder.play = lambda arena, agent, episodes: (
            played.append(arena.run(agent, episodes)) or played[-1]
        )
        evaluator.assess(harness, ())
        return evaluator, played

    evaluator, (first, *_, last) = runs(tape := SHORT.open())
    end_ns = evaluator.episodes["start_ns"][len(first.costs) - 1] + evaluator.task.span_ns
    _, (again, *_, changed) = runs(altered(tape, int(end_ns)))
    assert len(np.unique(first.actions[:, 0])) > 1 and not np.array_equal(last.costs, changed.costs)
    np.testing.assert_array_equal(first.actions, again.actions)
    np.testing.assert_array_equal(first.costs, again.costs)


@pytest.mark.parametrize(("days", "tickers"), [(1, 1), (1, 2), (4, 1), (4, 2)])
def test_every_episode_is_played_by_an_agent_that_learnt_before_it_began(days, tickers):
    def moments(market, tapes, times_ns):
        return [(market.tapes[k].info.date, time) for k, time in zip(tapes, times_ns, strict=True)]

    class Dated(LearnerTrainer):
        def prepare(self, harness, data):
            market = data.simulator.market
            ends = [tape.span_ns[1] for tape in market.tapes]
            learnt[id(agent := super().prepare(harness, data))] = max(moments(market, range(len(ends)), ends))
            return agent

    def play(arena, agent, episodes):
        begins.append(min(moments(arena.simulator.market, episodes["tape"], episodes["start_ns"])))
        return arena.run(agent, episodes)

    data = [
        Synthetic(
            10 * day + k, seconds=900 - 100 * k, levels=1, ticker=f"SYNTH{k}", date=f"2000-01-0{3 + day}"
        )
        for day in range(days)
        for k in range(tickers)
    ]
    evaluator, learnt, begins = evaluator_on(data, Dated()), {}, []
    evaluator.recorder.play = play
    assert evaluator.assess(Harness(offsets=("0",)), ()).episodes == len(evaluator.episodes)
    assert len(begins) == 3 and all(end < begin for end, begin in zip(learnt.values(), begins, strict=True))


@pytest.mark.parametrize("folds", [0, 3])
def test_a_factory_is_handed_nothing_that_holds_the_test_split(folds, tmp_path):
    class Trainer(LearnerTrainer):
        effort = Effort(200, 200, 200, folds=folds)

    def curious(experience):
        simulators.append(experience.replays._arena.simulator)

    simulators = []
    evolve(out=tmp_path, data=SHORT, agent=Trainer(), factory=curious)
    ends = [tape.span_ns[1] for one in simulators for tape in Market(one.market.dataset, "all").tapes]
    assert ends and max(ends) < Market(SHORT, "test").segments[0].from_ns


def test_with_no_signal_the_static_policy_is_delivered(tmp_path):
    flat = dataclasses.replace(SHORT, signal=0.0)
    campaign = evolve(out=tmp_path, data=flat, budget={"generations": 6})
    (offset,), test = campaign.harness.offsets, campaign.result.test
    assert OFFSETS[offset].name in str(campaign.result.best_static) and campaign.verdict != "improved"
    assert test.evolved_bps == pytest.approx(test.best_static_bps) and not mismatches(tmp_path)


def test_frozen_guards_are_not_delivered_and_do_not_lower_the_bar(tmp_path):
    flat = dataclasses.replace(SHORT, signal=0.0)
    campaign = evolve(out=tmp_path, data=flat, frozen=["guards"], factory=Scripted("add_offset 4"))
    assert campaign.harness.offsets == ("IMPROVE",) and not campaign.harness.guards
    assert campaign.result.test.evolved_bps > campaign.result.test.best_static_bps
    assert "best static policy without guards" in campaign.result.passed_over
    assert not mismatches(tmp_path)


@pytest.mark.parametrize("settings", [{"frozen": ["offsets"]}, {"agent": "constant:JOIN"}])
def test_the_static_policy_replaces_only_a_learner_whose_offsets_may_change(settings, tmp_path):
    flat = dataclasses.replace(SHORT, signal=0.0)
    campaign = evolve(out=tmp_path, data=flat, factory=Scripted("add_feature IMBALANCE"), **settings)
    assert campaign.harness.offsets == Harness().offsets


def test_a_guard_that_only_follows_the_touch_gains_nothing_over_its_bar():
    evaluator = evaluator_on(SHORT, "constant:JOIN")
    plain = Harness(offsets=tuple(OFFSETS))
    guarded = dataclasses.replace(plain, guards=("WHEN TIME_LEFT > -1 THEN IMPROVE",))
    bars = [
        evaluator.static(one).run(evaluator.simulator, evaluator.episodes).costs.mean()
        for one in (plain, guarded)
    ]
    assert evaluator.static(guarded).pooled.peg.guards and bars[1] == bars[0]
    score = evaluator.assess(guarded, ())
    assert evaluator.gain_over_static(guarded, score).mean == pytest.approx(bars[1] - score.cost)
    assert evaluator.gain_over_static(guarded, score).mean < 1e-6


def test_a_part_is_pruned_if_that_costs_nothing(tmp_path):
    start = dataclasses.replace(INFORMED, guards=("WHEN TIME_LEFT > 2 THEN CROSS",))
    factory = Scripted("remove_feature TRADE_FLOW", f"remove_guard {start.guards[0]}")
    campaign = evolve(out=tmp_path, data=SHORT, harness=start, factory=factory)
    assert [record.status for record in campaign.lineage[1:]] == ["REJECTED", "PROMOTED"]
    assert campaign.harness == INFORMED and not mismatches(tmp_path)


@pytest.mark.parametrize("decisions", [3, 60])
def test_the_learner_finds_the_signal_at_any_number_of_decisions(decisions):
    evaluator = evaluator_on(SHORT, task={"decisions": decisions})
    blind, informed = (
        evaluator.assess(one, ()) for one in (dataclasses.replace(INFORMED, features=()), INFORMED)
    )
    assert informed.cost < blind.cost and informed.actions[Action.CROSS.name].chosen == 0


@pytest.mark.slow
def test_a_whole_search_ends_alike_when_it_is_broken_off_again_and_again(tmp_path):
    def every_fourth(campaign, generations):
        if len(campaign.lineage) % 4 == 0 and len(campaign.lineage) not in broken:
            broken.append(len(campaign.lineage))
            raise KeyboardInterrupt

    settings, broken = {"budget": {"generations": 30}, "task": {"decisions": 2}}, []
    whole = evolve(out=tmp_path / "a", data=SHORT, **settings)
    interrupted(tmp_path / "b", **settings)
    while not (tmp_path / "b" / "result.json").exists():
        with contextlib.suppress(KeyboardInterrupt):
            resume(tmp_path / "b", listener=every_fourth)
    assert broken and "nothing more" in whole.result.stopped
    assert stored(tmp_path / "a") == stored(tmp_path / "b") and not mismatches(tmp_path / "b")
