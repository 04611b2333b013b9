"""An agent cannot gain from other episodes' rows, nor a search from the test split."""

import dataclasses
import pickle

import numpy as np
import pytest

from baselines.constant import Constant
from harness_factory import Harness, evolve
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from harness_factory.language import OFFSETS
from harness_factory.trainers.built_in import LearnerTrainer
from lob_gym import Action, Market, SettingError, Simulator, Synthetic, Task, View
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.arena import EPISODES_A_RUN
from tests.campaign.conftest import SHORT

pytestmark = pytest.mark.usefixtures("small_samples")
FLAT = Synthetic(5, signal=0.0)
MOMENTUM = Harness(lookback=100, features=("MOMENTUM",), offsets=tuple(OFFSETS))


@pytest.mark.parametrize("history", [0, 10])
@pytest.mark.parametrize("decisions", [1, 7])
def test_rows_come_one_at_a_time_in_the_order_of_the_clock_and_cost_the_same(decisions, history):
    tapes = [
        Synthetic(k, seconds=400, ticker=f"SYNTH{k % 2}", date=f"2000-01-0{3 + k // 2}") for k in range(4)
    ]
    simulator, asked = Simulator(Market(tapes, "all"), Task(decisions=decisions)), []
    arena, episodes = Arena(simulator, View(history=history)), spread_episodes(simulator, 300)

    class Spy(Constant):
        def act(self, observations, context):
            assert observations.shape[0] == 1
            episode = episodes[context.episodes[0] % EPISODES_A_RUN]
            asked.append(
                (episode["tape"] // 2, episode["start_ns"] / 1e9 + 30 * (1 - float(observations[0, 0])))
            )
            return super().act(observations, context)

    one_by_one, at_once = (arena.run(kind(Action.JOIN), episodes, trace=True) for kind in (Spy, Constant))
    clock = np.array([day * 1e5 + time for day, time in asked])
    assert len(clock) >= len(episodes) and np.diff(clock).min() > -1e-4
    np.testing.assert_array_equal(one_by_one.costs, at_once.costs)
    seen = [
        {
            (e, step.decision): row.tobytes()
            for step in run.steps
            for e, row in zip(step.episodes, step.observations, strict=True)
        }
        for run in (one_by_one, at_once)
    ]
    assert seen[0] == seen[1]


def by_later(later):
    return np.select([later > 0, later < 0], [Action.CROSS, Action.BEHIND_4], Action.IMPROVE)


def test_frame_stacking_with_a_slipped_sign_earns_nothing():
    def stacked(shift):
        return lambda rows, context: by_later(np.roll(rows[:, context.columns(["momentum"])[0]], shift))

    slipped, plain = (evaluate([stacked(shift)], FLAT, harness=MOMENTUM)["<lambda>"] for shift in (-24, 0))
    assert slipped.cost == plain.cost and slipped.vs_static.mean - slipped.vs_static.margin > 0


class Remembers:
    """Knows a row again, and what came 24 rows after it the last time."""

    name = "remembers"

    def __init__(self, memory):
        self.memory, self.recent = memory, []

    def act(self, observations, context):
        row = observations[0]
        self.recent = [*self.recent[-24:], row.tobytes()]
        later = self.memory().get(self.recent[-1], 0)
        if len(self.recent) > 24:
            self.memory()[self.recent[0]] = row[context.columns(["momentum"])[0]]
        return by_later(np.array([later]))


def test_an_agent_that_gains_from_an_earlier_run_is_refused_and_void(tmp_path):
    memory, harness = {}, dataclasses.replace(MOMENTUM, book_levels=10)
    with pytest.raises(SettingError, match="gains from remembering"):
        evaluate([Remembers(lambda: memory)], FLAT, harness=harness)
    memory.clear()
    campaign = evolve(
        out=tmp_path, data=FLAT, agent=Remembers(lambda: memory), harness=harness, budget={"generations": 0}
    )
    assert campaign.verdict == "void" and campaign.seal.test_openings == 0 and not mismatches(tmp_path)


def test_an_honestly_random_agent_passes(tmp_path):
    random = np.random.default_rng(0)
    campaign = evolve(
        out=tmp_path,
        data=SHORT,
        agent=lambda rows: random.integers(3, size=len(rows)),
        budget={"generations": 1},
    )
    assert "VOID" not in [record.status for record in campaign.lineage] and not mismatches(tmp_path)


def test_a_trainer_cannot_reach_past_its_own_data(tmp_path):
    ends = []

    class Curious(LearnerTrainer):
        def prepare(self, harness, data):
            for market in (
                data.simulator.market,
                pickle.loads(pickle.dumps(data.simulator.but(size=5))).market,
            ):
                ends.extend(
                    tape.span_ns[1]
                    for split in ("all", "test")
                    for tape in Market(market.dataset, split).tapes
                )
            assert max(ends[-4:]) <= data.simulator.market.segments[0].until_ns
            return super().prepare(harness, data)

    evaluate([Curious()], SHORT, starts=10)
    assert len(ends) == 4 and max(ends) <= Market(SHORT, "train").segments[0].until_ns
    evolve(out=tmp_path, data=SHORT, agent=Curious(), budget={"generations": 0})
    assert len(ends) == 20 and max(ends) < Market(SHORT, "test").segments[0].from_ns


def test_a_campaign_that_cannot_reach_ten_blocks_is_refused_before_it_begins(tmp_path):
    with pytest.raises(SettingError, match=r"counts as \d of the 10 blocks"):
        evolve(out=tmp_path / "run", data=SHORT, task={"horizon": 120})
    assert not (tmp_path / "run").exists()
