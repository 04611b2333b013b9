import pytest

from baselines.learners.trees import TreeTrainer
from harness_factory import Harness, evolve
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.verify import mismatches
from lob_gym import Market, SettingError, Simulator, Synthetic, Task
from lob_gym.evaluation import Arena, spread_episodes
from tests.campaign.conftest import Scripted

pytestmark = pytest.mark.usefixtures("small_samples")
SETTINGS = {
    "data": Synthetic(seconds=6000),
    "env": "LOBParentOrder-v0",
    "task": {"horizon": 40.0, "decisions": 8},
}
SLOW = {"horizon": 60.0, "decisions": 2}
"""With so few decisions, following the touch in between pays."""


@pytest.mark.slow
def test_the_default_search_finds_the_planted_signal_and_beats_the_best_schedule(tmp_path):
    campaign = evolve(
        out=tmp_path, budget={"generations": 7}, **SETTINGS | {"data": Synthetic(seconds=14_000)}
    )
    result = campaign.result
    assert campaign.verdict == "improved" and ":resting" in result.best_static
    assert (
        len(campaign.harness.quantities) > 1
        and campaign.harness.features
        and "constant" not in result.summary
    )
    half, twice = (result.stress[f"{how} the impact"] for how in ("half", "twice"))
    assert half.evolved_bps < result.test.evolved_bps < twice.evolved_bps < twice.best_static_bps
    assert not mismatches(tmp_path)


def test_a_guard_with_a_quantity_is_scored_against_pegged_schedules_too(tmp_path):
    guard = "WHEN BEHIND_SCHEDULE > 0.2 THEN IMPROVE QUADRUPLE"
    factory = Scripted(f"add_guard {guard}", "add_quantity NONE")
    campaign = evolve(out=tmp_path, agent="constant:JOIN", factory=factory, **SETTINGS | {"task": SLOW})
    assert campaign.harness.guards == (guard,) and campaign.result.best_static.startswith("lead-keeping")
    assert campaign.result.explanation.guards[0].episodes > 0.5 and not mismatches(tmp_path)


@pytest.mark.parametrize("env", ["LOBParentOrder-v0", "LOBMarketMaking-v0", "LOBExecution-v0"])
def test_a_later_sensitivity_starts_from_the_tested_saving(tmp_path, env):
    settings = SETTINGS | {"env": env, "task": SETTINGS["task"] | {"maker_fee": -0.008, "taker_fee": 0.009}}
    campaign = evolve(out=tmp_path, budget={"generations": 0}, **settings)
    tested = next(point for point in campaign.find_sensitivity(latency=[0.017]).points if point.as_given)
    assert tested.saving.mean == pytest.approx(campaign.result.saving.gain_bps.mean, abs=1e-9)


def test_a_brief_gives_a_parent_order_its_quantities_and_no_other_task_any():
    assert make_brief(env="lobparentorder-v0").start.quantities == ("SLICE",)
    assert len(make_brief(env="LOBParentOrder-v0", harness=Harness()).start.quantities) == 6
    with pytest.raises(SettingError, match="LOBParentOrder-v0"):
        make_brief(harness=Harness(quantities=("SLICE",)))


def test_the_learner_keeps_to_its_schedule_where_a_wrong_child_walks_far_past_the_book():
    task = Task(size=30_000, horizon=60.0, decisions=20, parent=True, refill=True)
    data = Synthetic(seconds=8000, signal=0, levels=1)
    train, later = (Simulator(Market(data, split), task) for split in ("train", "test"))
    fitter, episodes = TreeTrainer(train, spread_episodes(train, 150)), spread_episodes(later, 200)
    view = Harness(offsets=("0", "IMPROVE", "CROSS"), quantities=("SLICE", "QUADRUPLE", "ALL")).compile()
    learner, schedule = (
        Arena(later, view).run(one, episodes).costs.mean() for one in (fitter.fit(view), fitter.schedule)
    )
    assert learner < 1.02 * schedule
