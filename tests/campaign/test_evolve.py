import dataclasses

import numpy as np
import pytest

from harness_factory import Campaign, Harness, Mutation, evolve
from harness_factory.campaign.protocols import BudgetExhaustedError, Effort, Proposal
from harness_factory.campaign.results.findings import Costs
from harness_factory.campaign.results.verdict import judge
from harness_factory.trainers.built_in import LearnerTrainer
from lob_gym import DataError, Dataset, Synthetic, Tape
from lob_gym.evaluation import Estimate, Risk
from tests.campaign.conftest import QUICK, SHORT, Scripted

pytestmark = pytest.mark.usefixtures("small_samples")


def test_a_feature_and_an_action_that_pay_only_together_are_found(tmp_path):
    start = Harness(offsets=("IMPROVE",), fallback="IMPROVE")
    campaign = evolve(out=tmp_path, harness=start, budget={"generations": 3})
    together = campaign.lineage[2]
    assert {"add_feature", "add_offset"} <= {mutation.kind for mutation in together.mutations}
    assert campaign.verdict == "improved"


def test_no_search_step_reads_the_test_split(tmp_path):
    tape = SHORT.open()
    kept = len(Dataset(tape).segments("validation")[0].tape)
    messages, book = tape.messages(), tape.book.copy()
    messages.size[kept:] *= 7
    messages.side[kept:] *= -1
    book[kept:, :, :, 1] *= 3
    first, second = (
        evolve(out=tmp_path / name, data=data, budget={"generations": 8})
        for name, data in (("a", tape), ("b", Tape.build(tape.info, messages, book)))
    )
    assert first.folder.ledger.read_bytes() == second.folder.ledger.read_bytes()
    assert first.result.best_static == second.result.best_static
    assert first.result.test.evolved_bps != second.result.test.evolved_bps


@pytest.mark.parametrize("folds", [0, 3])
def test_bad_proposals_change_nothing_and_a_known_harness_is_not_trained_again(folds, tmp_path):
    prepared = []

    class Counting(LearnerTrainer):
        effort = dataclasses.replace(LearnerTrainer.effort, folds=folds)

        def prepare(self, harness, data):
            prepared.append(harness)
            return super().prepare(harness, data)

    factory = Scripted(
        Proposal(None, "cut off", error="not JSON"),
        "add_feature ASTROLOGY",
        "run_code os.system",
        "set_decide COMPARE_ACTIONS",
        Proposal(Mutation("add_offset", "MID"), "", Harness(book_levels=10)),
        "add_offset HOLD",
        "add_offset HOLD",
    )
    campaign = evolve(out=tmp_path, data=SHORT, agent=Counting(), factory=factory)
    statuses = [record.status for record in campaign.lineage[1:]]
    assert statuses == ["INVALID"] * 5 + ["REJECTED"] * 2
    assert "scored in generation 6" in campaign.lineage[7].reason
    assert sum("HOLD" in harness.offsets for harness in prepared) == max(1, folds)
    if folds:  # the start loses to the static policy, which is delivered in its place
        assert (campaign.harness.offsets, campaign.verdict) == (("IMPROVE",), "beats_start")
    else:
        assert campaign.harness == Harness() and len(prepared) == 2
        assert campaign.verdict == "no_evidence" and "No mutation was promoted" in campaign.result.summary


def test_a_spent_budget_ends_the_search_but_not_the_campaign(tmp_path):
    class Spent(Scripted):
        def propose(self, experience):
            if proposal := super().propose(experience):
                return proposal
            raise BudgetExhaustedError("the calls were spent")

    campaign = evolve(out=tmp_path, data=SHORT, factory=Spent("add_offset IMPROVE"))
    assert campaign.result.stopped == "the calls were spent" and "IMPROVE" in campaign.harness.offsets


def test_a_weak_candidate_is_dropped_after_half_of_the_blocks(tmp_path):
    class Dear(LearnerTrainer):
        effort = Effort(drop_early=True)

    lineage = evolve(
        out=tmp_path, agent=Dear(), factory=Scripted("remove_offset 0", "add_offset MID")
    ).lineage
    assert [(r.status, len(r.score.blocks)) for r in lineage] == [
        ("PROMOTED", 20),
        ("REJECTED", 10),
        ("PROMOTED", 20),
    ]
    assert f"{lineage[1].score.cost:.3f}" not in Campaign.open(tmp_path).explain()


def test_the_gate_enforces_limits_and_the_verdict_reports_the_target(tmp_path):
    campaign = evolve(
        out=tmp_path,
        limits={"max_time_to_fill": 3},
        target={"gain_bps": 0.1},
        factory=Scripted("add_offset MID"),
    )
    record = campaign.lineage[1]
    assert record.gain.p_gain < 0.01 and record.status == "REJECTED" and "max_time_to_fill" in record.reason
    assert campaign.result.target_met is False and "not met" in campaign.result.summary
    assert campaign.result.limits_broken


def test_the_result_is_also_shown_under_other_rules(finished):
    stress = finished.result.stress
    assert list(stress) == ["fifo fills"]
    assert stress["fifo fills"].evolved_bps != finished.result.test.evolved_bps


@pytest.mark.parametrize(
    ("over_start", "over_static", "blocks", "beyond", "verdict", "why"),
    [
        (3, 3, 20, 0, "improved", "less than a constant"),
        (3, 1, 20, 0, "beats_start", "does as well"),
        (3, -3, 20, 0, "beats_start", "more than a constant"),
        (1, 3, 20, 0, "no_evidence", "could be chance"),
        (-3, -3, 20, 0, "worse", "more than the start"),
        (3, 3, 9, 0, "no_evidence", "9 of the 10 blocks"),
        (3, 3, 20, 0.26, "no_evidence", "past the visible book"),
    ],
)
def test_verdicts(over_start, over_static, blocks, beyond, verdict, why):
    test = Costs(
        gain_vs_start=Estimate(over_start, 1, blocks), gain_vs_static=Estimate(over_static, 1, blocks)
    )
    found, summary = judge(test, [Risk(0, 0, None, None, 0, 0, 0, beyond)], "JOIN", unchanged=False)
    assert found == verdict and why in summary


def test_a_steady_gain_of_next_to_nothing_is_no_improvement():
    test = Costs(gain_vs_start=Estimate(3, 1, 20), gain_vs_static=Estimate(4e-4, 1e-5, 20))
    assert judge(test, [Risk(0, 0, None, None, 0, 0, 0, 0)], "JOIN", unchanged=False)[0] == "beats_start"


def test_openings_of_a_test_split_are_counted_across_campaigns(tmp_path):
    data = dataclasses.replace(SHORT, seed=77)
    counts = [evolve(out=tmp_path / name, data=data, budget={"generations": 0}) for name in "ab"]
    assert [campaign.seal.test_openings for campaign in counts] == [1, 2]
    assert "opened 2 times" in counts[1].folder.report.read_text()


def test_data_that_is_too_short_leaves_no_folder(tmp_path):
    with pytest.raises(DataError, match="too short"):
        evolve(out=tmp_path / "run", data=Synthetic(seconds=120))
    assert not (tmp_path / "run").exists()


def test_several_tickers_are_reported_apart_and_pooled(tmp_path):
    data = [dataclasses.replace(SHORT, seed=k, ticker=f"SYNTH{k}") for k in (1, 2)]
    result = evolve(out=tmp_path, **{**QUICK, "data": data}).result
    parts = result.by_ticker.values()
    assert list(result.by_ticker) == ["SYNTH1", "SYNTH2"]
    pooled = np.average([part.evolved_bps for part in parts], weights=[part.episodes for part in parts])
    assert pooled == pytest.approx(result.test.evolved_bps)


def test_a_classic_campaign_learns_only_from_finished_episodes(tmp_path):
    given = []

    class Watched(LearnerTrainer):
        def prepare(self, harness, data):
            given.append(data.episodes["start_ns"])
            return super().prepare(harness, data)

    factory = Scripted("add_offset CROSS", "remove_offset 2", "add_offset 2", "set_book_levels 3")
    campaign = evolve(out=tmp_path, classic=True, agent=Watched(), factory=factory)
    counts = campaign.result.classic
    assert (campaign.verdict, counts.episodes, counts.promoted, counts.invalid) == ("descriptive", 26, 3, 23)
    assert [len(starts) for starts in given[:26]] == list(range(26))
    assert (given[-1] == (34_260 + 900 * np.arange(26)) * 10**9).all()
    assert counts.hindsight_reward >= max(counts.reward, *counts.constant_rewards.values())
    assert counts.reward == pytest.approx(-np.mean([r.score.cost for r in campaign.lineage if r.score]))
    assert "maker fee 0, taker fee 0" in campaign.result.terms and f"{counts.ties} ties" in campaign.explain()
