"""What the built-in Factory finds, and the reference policy that it must beat."""

import dataclasses

import numpy as np
import pytest

import lob_gym
from harness_factory import Harness, Mutation, evaluate, evolve, open_search
from harness_factory.language.drafts import forecast_draft, lay_over
from lob_gym import SettingError
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED
from lob_gym.tasks import KINDS
from tests.campaign.conftest import SHORT, Scripted
from tests.campaign.test_open_search import warned_tape

pytestmark = pytest.mark.usefixtures("small_samples")


@pytest.mark.parametrize("kind", KINDS)
def test_a_kinds_templates_are_in_the_language(kind):
    knowledge = kind.knowledge
    reference = forecast_draft(kind)
    peg = REPEGGED if kind.side_count > 1 else KEEP_THE_LEAD
    assert reference.compile().guards[1:] == peg.guards and reference.compile().kind == kind
    unguarded = dataclasses.replace(reference, guards=())
    for template in (*knowledge.reflexes, knowledge.choices, knowledge.advice):
        assert lay_over(template.lines, unguarded) != unguarded


def test_it_tunes_guards_that_beat_the_static_policy_and_a_second_run_adds_nothing(tmp_path):
    search = open_search(data=warned_tape(0), out=tmp_path, agent="ridge")
    search.run()
    board = search.scoreboard()
    delivered = board.candidates[board.delivers]
    assert delivered.saving.p_gain < 0.001 and delivered.tuned
    assert all(delivered.fired.values()) and board.generations_left > 10
    search.run()
    assert search.scoreboard() == board


@pytest.mark.usefixtures("own_features")
def test_the_queries_lead_it_to_a_users_telling_feature(tmp_path):
    @lob_gym.feature("HINTS", "mine", directional=True)
    def hints(tape, lookback):
        signs = tape.events["side"] * (tape.events["kind"] == lob_gym.data.layout.HIDDEN)
        return np.convolve(signs, np.ones(30))[: len(signs)]

    lob_gym.feature("NOISE", "mine")(lambda tape, lookback: tape.events["time"] % 7)
    search = open_search(data=SHORT, out=tmp_path, agent="ridge", frozen=["guards"])
    search.run()
    shown = search.experience().harness.features
    assert "HINTS" in shown and "NOISE" not in shown
    assert not any("GUARD" in record.text for record in search.lineage)


def test_an_agent_that_does_not_learn_is_offered_advice_first(tmp_path):
    search = open_search(
        data=SHORT, out=tmp_path, agent=lambda rows: [0] * len(rows), budget={"generations": 1}
    )
    assert search.run() == "its one generation was used"
    assert Mutation("add_feature", "ADVICE") in search.lineage[1].mutations


def test_a_static_policy_that_nothing_beats_is_delivered_and_forecast_is_shown(tmp_path):
    factory = Scripted("add_offset IMPROVE", "add_guard WHEN TIME_LEFT > 0.5 THEN IMPROVE")
    campaign = evolve(out=tmp_path, data=dataclasses.replace(SHORT, signal=0.0), factory=factory)
    test = campaign.result.test
    assert [record.status for record in campaign.lineage] == ["PROMOTED"] * 3
    assert campaign.harness.guards and test.evolved_bps == pytest.approx(test.best_static_bps)
    forecast = campaign.result.forecast
    assert forecast.cost.mean == pytest.approx(test.evolved_bps + forecast.evolved_gain.mean)
    assert "MID_FORECAST" in Harness.parse(forecast.harness).guards[0]
    assert "was not shown to beat forecast" in " ".join(campaign.notes())


def test_forecast_is_an_agent_of_comparisons_alone(tmp_path):
    rows = evaluate(["forecast", "keep-the-lead"], warned_tape(0), starts=200, task={"decisions": 10})
    assert rows["forecast"].cost.mean < rows["keep-the-lead"].cost.mean - 1
    with pytest.raises(SettingError, match="only a comparison"):
        evolve(data=SHORT, out=tmp_path, agent="forecast")
