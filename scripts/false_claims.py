"""How often does a campaign claim a gain where none exists, and find one that does?

In a null campaign the observations come from an unrelated tape, the actions are frozen, and the best
candidate is delivered even if it lost to the start. A guard can still follow the touch, which truly beats
the start. So the learner is run with guards frozen, and again with them free, where only `improved` is a false claim.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import typer
from numpy.typing import NDArray

from harness_factory import Harness, Mutation
from harness_factory.agents.trained import Trained
from harness_factory.campaign.assembly import conclude
from harness_factory.campaign.brief import Brief, make_brief
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.results.result import Result
from harness_factory.factories.evidence import EvidenceFactory
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Score
from harness_factory.factories.proposal import Factory, OwnFactory
from harness_factory.factories.random import RandomFactory
from harness_factory.language import OFFSETS
from harness_factory.trainers.built_in import LearnerTrainer
from harness_factory.trainers.effort import Effort
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym import Action, Dataset, Synthetic
from lob_gym.evaluation import Agent, Context
from lob_gym.evaluation.agent import rowwise

_ROWS_AHEAD = 24
EFFORT = Effort(train_starts=2_000, validation_starts=1_500, ablations=0)
"""A smaller search than the default, and the same test."""


class BestCandidateGate:
    """Promotes the first candidate, and after it any that costs less."""

    def __init__(self) -> None:
        self.first = True

    def objections(self, candidate: Score, incumbent: Score, pruned: bool = False) -> list[str]:
        better, self.first = self.first or candidate.cost < incumbent.cost, False
        return [] if better else ["costs more"]


@functools.cache
def _mix(seed: int, size: int) -> NDArray[np.float64]:
    return np.random.default_rng(seed).normal(size=size)


@rowwise
@dataclass(frozen=True)
class NoiseFollower:
    """Rests near or far by the sign of a random mix of slots that a buyer and a seller see negated."""

    seed: int
    follows: bool = True
    """Whether the features are in the mix."""
    name = "noise follower"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        sizes = observations[:, context.columns(["same_size_1", "opposite_size_1"])]
        leans = observations[
            :,
            context.columns(
                [slot.name for slot in context.view.feature_slots if slot.directional and self.follows]
            ),
        ]
        lean = np.column_stack([sizes[:, 0] - sizes[:, 1], leans])
        mix = _mix(self.seed, lean.shape[1])
        # Any harness then rests near as often as far. So do ties, by alternating.
        score = lean @ mix
        near = np.where(score == 0, context.episodes % 2 == 0, score > 0)
        return np.where(near, int(Action.IMPROVE), int(Action.BEHIND_2))


class Gambler(LearnerTrainer):
    """The learner mostly sees through noise and plays a constant, which flatters the test. This never does."""

    full_information = False  # or the static policy would be delivered in its place

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return NoiseFollower(int(harness.hash, 16))


class RowReader(NoiseFollower):
    """Crosses if a row from a later start, in this call or remembered from another, shows the price moving away."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed, follows=False)
        vars(self)["momentum"] = {}

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        seen, numbers = vars(self)["momentum"], context.episodes.tolist()
        seen.update(zip(numbers, observations[:, context.columns(["momentum"])[0]], strict=True))
        later = np.array([seen.get(number + _ROWS_AHEAD, 0) for number in numbers])
        return np.select(
            [later > 0, later < 0], [Action.CROSS, Action.BEHIND_4], super().act(observations, context)
        )


class Peeker(Gambler):
    """The start has nothing to peek at but noise, so a gain from reading other rows would be claimed."""

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return RowReader(0) if "MOMENTUM" in harness.features else NoiseFollower(0)


def add_momentum(experience: Experience) -> Mutation | None:
    return Mutation("add_feature", "MOMENTUM") if len(experience.lineage) == 1 else None


def peeking_campaign(seed: int, seconds: float) -> Result:
    """The observations are the tape's own, or other rows would say nothing. The tape has no signal."""
    brief = make_brief(seed=seed, harness=Harness(lookback=100, offsets=tuple(OFFSETS)))
    data = Dataset(Synthetic(seed, signal=0.0, seconds=seconds).generate())
    return finished(
        brief,
        HeldOut(data, brief.task, Trained(Peeker()), EFFORT, brief.goal, seed),
        OwnFactory(add_momentum),
        True,
    )


def finished(brief: Brief, trial: HeldOut, factory: Factory, null: bool) -> Result:
    trial.gate = BestCandidateGate() if null else trial.gate
    search, lineage = GatedSearch(brief, trial, factory), list[Generation]()
    return conclude(search, lineage, search.run(lineage))


def campaign(seed: int, seconds: float, null: bool, agent: Trainer, guards: bool = True) -> Result:
    market = Synthetic(seed, seconds=seconds)
    placebo = Dataset(dataclasses.replace(market, seed=seed + 10**6).generate()) if null else None
    fixed = ["offsets"] if guards else ["offsets", "guards"]
    frozen = {"harness": Harness(offsets=tuple(OFFSETS)), "frozen": fixed} if null else {}
    # No evidence can guide an agent that acts on noise, so its harness is mutated at random.
    factory, budget = (
        (RandomFactory(), {"generations": 5}) if isinstance(agent, Gambler) else (EvidenceFactory(), {})
    )
    brief = make_brief(seed=seed, budget=budget, **frozen)
    trial = HeldOut(
        Dataset(market.generate()), brief.task, Trained(agent), EFFORT, brief.goal, seed, placebo=placebo
    )
    return finished(brief, trial, factory, null)


def tally(name: str, count: int, run: Callable[[int], Result], over_start: bool = True) -> None:
    results = [run(seed) for seed in range(count)]
    verdicts = Counter(result.verdict for result in results)
    claims = verdicts["improved"] + verdicts["beats_start"] * over_start
    guarded = sum("GUARD" in (result.harness or "") for result in results)
    print(
        f"{name}: {count} campaigns, {claims} claimed a gain, {guarded} had guards; {dict(verdicts)}",
        flush=True,
    )


def main(nulls: int = 200, signals: int = 50, seconds: float = 23_400) -> None:
    """Run `nulls` campaigns with no gain for each of four set-ups, and `signals` with the default signal."""
    learner, gambler = LearnerTrainer(), Gambler()
    tally("default signal", signals, lambda seed: campaign(seed, seconds, False, learner))
    tally("no gain, the learner", nulls, lambda seed: campaign(seed, seconds, True, learner, guards=False))
    tally(
        "no signal, the learner with guards",
        nulls,
        lambda seed: campaign(seed, seconds, True, learner),
        False,
    )
    tally("no gain, a noise follower", nulls, lambda seed: campaign(seed, seconds, True, gambler))
    tally("no gain, an agent that reads other rows", nulls, lambda seed: peeking_campaign(seed, seconds))


if __name__ == "__main__":
    typer.run(main)
