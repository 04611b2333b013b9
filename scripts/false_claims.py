"""Counts how often a campaign claims a gain where none exists, and how often it finds one that does.

In a null campaign the observations come from an unrelated tape, the actions are frozen, and the best
candidate is delivered even if it lost to the start. A guard can still follow the touch, which truly beats
the start. So the learner is run with guards frozen, and again with them free, where only `improved` is a false claim.
A last null dredges the queries, and tunes guards on whatever noise looks best.
"""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import typer
from numpy.typing import NDArray

from harness_factory import Harness, HarnessError, Mutation
from harness_factory.agents.trained import Trained
from harness_factory.campaign.assembly import conclude, run_search
from harness_factory.campaign.brief import Brief, make_brief
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.results.result import Result
from harness_factory.factories.evidence import EvidenceFactory
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Score
from harness_factory.factories.operations import Operations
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
_DREDGED_GUARDS = 6
EFFORT = Effort(train_starts=2_000, validation_starts=1_500, ablations=0, latencies=0)
"""A smaller search than the default, and the same test."""


class BestCandidateGate:
    """Promotes the first candidate, and after it any that costs less."""

    def __init__(self) -> None:
        self.first = True

    def objections(self, candidate: Score, incumbent: Score, pruned: bool = False) -> list[str]:
        is_promoted = self.first or candidate.cost < incumbent.cost
        self.first = False
        return [] if is_promoted else ["costs more"]


@functools.cache
def _draw_weights(seed: int, size: int) -> NDArray[np.float64]:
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
        names = []
        if self.follows:
            names = [slot.name for slot in context.view.feature_slots if slot.directional]
        signals = np.column_stack([sizes[:, 0] - sizes[:, 1], observations[:, context.columns(names)]])
        score = signals @ _draw_weights(self.seed, signals.shape[1])
        # The sign is symmetric, so every harness rests near as often as far. Ties alternate, to keep it so.
        near = np.where(score == 0, context.episodes % 2 == 0, score > 0)
        return np.where(near, int(Action.IMPROVE), int(Action.BEHIND_2))


class Gambler(LearnerTrainer):
    """A trainer whose agent always acts on noise.

    The default learner mostly ignores noise and plays a constant, which makes false claims too easy to avoid.
    """

    full_information = False  # or the static policy would be delivered in its place

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return NoiseFollower(int(harness.hash, 16))


class RowReader(NoiseFollower):
    """Crosses if a row from a later start, in this call or remembered from another, shows the price moving away."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed, follows=False)
        vars(self)["momentum"] = {}  # the base class is frozen, so assignment is refused

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        momentum_by_episode = vars(self)["momentum"]
        episodes = context.episodes.tolist()
        momentum = observations[:, context.columns(["momentum"])[0]]
        momentum_by_episode.update(zip(episodes, momentum, strict=True))
        later = np.array([momentum_by_episode.get(episode + _ROWS_AHEAD, 0) for episode in episodes])
        otherwise = super().act(observations, context)
        return np.select([later > 0, later < 0], [Action.CROSS, Action.BEHIND_4], otherwise)


class Peeker(Gambler):
    """A trainer whose agent reads other rows once it is shown momentum.

    The starting harness does not show it. So if other rows leaked the future, the campaign would claim a gain.
    """

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return RowReader(0) if "MOMENTUM" in harness.features else NoiseFollower(0)


def add_momentum(experience: Experience) -> Mutation | None:
    """Propose the one mutation that lets the peeker read other rows."""
    return Mutation("add_feature", "MOMENTUM") if len(experience.lineage) == 1 else None


def run_peeking_campaign(seed: int, seconds: float) -> Result:
    """Run the peeker on a tape with no signal. It has no placebo, as other rows would then reveal nothing."""
    brief = make_brief(seed=seed, harness=Harness(lookback=100, offsets=tuple(OFFSETS)))
    data = Dataset(Synthetic(seed, signal=0.0, seconds=seconds).generate())
    held_out = HeldOut(data, brief.task, Trained(Peeker()), EFFORT, brief.goal, seed)
    return search_and_test(brief, held_out, OwnFactory(add_momentum), null=True)


class Dredger:
    """Starts from the best static policy, and tunes a guard on each of the tails that look best in the queries."""

    def drive(self, search: Operations) -> None:
        parent = search.submit(search.scoreboard().static.harness).generation
        tails = {}
        for operand in ("IMBALANCE", "ORDER_FLOW", "TRADE_FLOW", "MOMENTUM", "CANCEL_SKEW", "MID_FORECAST"):
            for action in ("CROSS", "BEHIND_1", "MID"):
                bins = search.gains(operand, action, parent).bins
                tails[f"WHEN {operand} < ? THEN {action}"] = bins[0].gain.mean
                tails[f"WHEN {operand} > ? THEN {action}"] = bins[-1].gain.mean
        for guard in sorted(tails, key=lambda guard: -tails[guard])[:_DREDGED_GUARDS]:
            with contextlib.suppress(HarnessError):  # there is no room for it
                search.submit(f"insert_guard 1 {guard}")


def run_dredging_campaign(seed: int, seconds: float) -> Result:
    """Deliver the dredger's best candidate whatever its margin, so that only the test stands before a claim."""
    market = Synthetic(seed, seconds=seconds)
    placebo = Dataset(dataclasses.replace(market, seed=seed + 10**6).generate())
    brief = make_brief(seed=seed, harness=Harness(offsets=("0",)))
    effort = dataclasses.replace(EFFORT, delivery_errors=-1e9)
    data = Dataset(market.generate())
    held_out = HeldOut(data, brief.task, Trained(LearnerTrainer()), effort, brief.goal, seed, placebo=placebo)
    return search_and_test(brief, held_out, OwnFactory(Dredger()), null=True)


def search_and_test(brief: Brief, held_out: HeldOut, factory: Factory, null: bool) -> Result:
    """Search, and then test. A null campaign delivers its best candidate, however poor."""
    if null:
        held_out.gate = BestCandidateGate()
    search = GatedSearch(brief, held_out, factory)
    lineage: list[Generation] = []
    return conclude(search, lineage, run_search(search, lineage))


def run_campaign(seed: int, seconds: float, null: bool, agent: Trainer, guards: bool = True) -> Result:
    """Run one campaign on a synthetic day.

    Args:
        seed: The seed of the day and of the search.
        seconds: The day's length.
        null: Whether to show an unrelated tape and freeze the actions, so that there is nothing to gain.
        agent: The trainer.
        guards: Whether a null campaign may add guards.
    """
    market = Synthetic(seed, seconds=seconds)
    settings: dict[str, Any] = {}
    placebo = None
    if null:
        placebo = Dataset(dataclasses.replace(market, seed=seed + 10**6).generate())
        settings["harness"] = Harness(offsets=tuple(OFFSETS))
        settings["frozen"] = ["offsets"] if guards else ["offsets", "guards"]

    factory: Factory
    if isinstance(agent, Gambler):  # no evidence can guide an agent that acts on noise
        factory = RandomFactory()
        budget = {"generations": 5}
    else:
        factory = EvidenceFactory()
        budget = {}

    brief = make_brief(seed=seed, budget=budget, **settings)
    data = Dataset(market.generate())
    held_out = HeldOut(data, brief.task, Trained(agent), EFFORT, brief.goal, seed, placebo=placebo)
    return search_and_test(brief, held_out, factory, null)


def run_quoting_campaign(seed: int, seconds: float, null: bool) -> Result:
    """Search for a market maker, on a minute's episodes. A null shows it an unrelated tape."""
    market = Synthetic(seed, seconds=seconds)
    placebo = Dataset(dataclasses.replace(market, seed=seed + 10**6).generate()) if null else None
    brief = make_brief(seed=seed, env="LOBMarketMaking-v0", task={"horizon": 60.0, "decisions": 20}).checked()
    data = Dataset(market.generate())
    held_out = HeldOut(data, brief.task, Trained(LearnerTrainer()), EFFORT, brief.goal, seed, placebo=placebo)
    return search_and_test(brief, held_out, EvidenceFactory(), null)


def tally(name: str, count: int, run: Callable[[int], Result], over_start: bool = True) -> None:
    """Run a campaign for each seed, and print the verdicts. With ``over_start``, beating the start is a claim too."""
    results = [run(seed) for seed in range(count)]
    verdicts = Counter(result.verdict for result in results)
    claims = verdicts["improved"]
    if over_start:
        claims += verdicts["beats_start"]
    guarded = sum("GUARD" in (result.harness or "") for result in results)
    print(
        f"{name}: {count} campaigns, {claims} claimed a gain, {guarded} had guards; {dict(verdicts)}",
        flush=True,
    )


def main(nulls: int = 200, signals: int = 50, seconds: float = 23_400, quoting: bool = False) -> None:
    """Run `nulls` campaigns with no gain for each of five set-ups, and `signals` with the default signal.

    With `quoting`, the campaigns are of a market maker, which has one set-up.
    """
    if quoting:
        tally(
            "default signal",
            signals,
            lambda seed: run_quoting_campaign(seed, seconds, False),
            over_start=False,
        )
        tally("no signal", nulls, lambda seed: run_quoting_campaign(seed, seconds, True), over_start=False)
        return
    learner = LearnerTrainer()
    gambler = Gambler()
    tally("default signal", signals, lambda seed: run_campaign(seed, seconds, null=False, agent=learner))
    tally(
        "no gain, the learner",
        nulls,
        lambda seed: run_campaign(seed, seconds, null=True, agent=learner, guards=False),
    )
    tally(
        "no signal, the learner with guards",
        nulls,
        lambda seed: run_campaign(seed, seconds, null=True, agent=learner),
        over_start=False,
    )
    tally(
        "no gain, a noise follower", nulls, lambda seed: run_campaign(seed, seconds, null=True, agent=gambler)
    )
    tally("no gain, an agent that reads other rows", nulls, lambda seed: run_peeking_campaign(seed, seconds))
    tally(
        "no signal, queries and tuning",
        nulls,
        lambda seed: run_dredging_campaign(seed, seconds),
        over_start=False,
    )


if __name__ == "__main__":
    typer.run(main)
