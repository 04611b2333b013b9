"""Give five searches the same number of evaluations on synthetic markets, and score what each delivers.

An evaluation trains the ridge learner through one new harness and plays the validation split. What a search
delivers is then scored on a fresh day of the same market. Needs the "rivals" extra.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
import typer
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from harness_factory import Harness, legal_mutations
from harness_factory.agents.trained import Trained
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.results.verdict import Goal
from harness_factory.campaign.search.gate import Gate, OpenGate, StandardErrorGate
from harness_factory.factories.evidence import EvidenceFactory
from harness_factory.factories.lineage import Generation, Score, incumbent_of
from harness_factory.factories.proposal import Factory
from harness_factory.factories.random import RandomFactory
from harness_factory.language import SETTINGS
from harness_factory.trainers.built_in import RidgeTrainer
from harness_factory.trainers.effort import Effort
from lob_gym import Dataset, Market, Simulator, Synthetic, Task
from lob_gym.data.synthetic import Carrier
from lob_gym.evaluation import Arena, estimate, spread_episodes

CARRIERS: tuple[Carrier, ...] = ("trades", "cancels", "momentum")
NEAR_BPS = 0.05
AGENT = Trained(RidgeTrainer())
EFFORT = Effort(folds=0, latencies=0)
USES = set(AGENT.uses) - {"guards", "quantities"}
"""The fields of a harness that the searches may change."""


class Problem(HeldOut):
    """One market to search on, which scores each harness once for all the searches.

    On odd seeds the start allows only IMPROVE, so a feature pays only together with a new action.
    """

    def __init__(self, seed: int, budget: int, seconds: float) -> None:
        market = Synthetic(seed, carrier=CARRIERS[seed % 3], seconds=seconds)
        self.start = Harness(offsets=("IMPROVE",), fallback="IMPROVE") if seed % 2 else Harness()
        super().__init__(Dataset(market.generate()), Task(), AGENT, EFFORT, Goal(self.start), seed)
        self.budget = budget
        self._fresh = Simulator(Market(dataclasses.replace(market, seed=seed + 10**6).generate(), "all"))
        self._fresh_episodes = spread_episodes(self._fresh, 10_000)
        self.score = functools.cache(self._assessed)
        self.fresh_cost = functools.cache(self._fresh_cost)

    def _assessed(self, harness: Harness) -> Score:
        score = super().assess(harness, ())
        assert isinstance(score, Score)
        return score

    def assess(self, harness: Harness, lineage: Sequence[Generation], tuned: Sequence[object] = ()) -> Score:
        return self.score(harness)

    def _fresh_cost(self, harness: Harness) -> float:
        policy = self.final_policy(harness)
        run = Arena(self._fresh, policy.view).run(policy.agent, self._fresh_episodes)
        return float(run.costs.mean())

    def running_best(self, evaluated: Sequence[Harness]) -> list[Harness]:
        """Give the cheapest harness so far, after each evaluation."""
        return list(itertools.accumulate(evaluated, self._choose_cheaper))

    def _choose_cheaper(self, best: Harness, candidate: Harness) -> Harness:
        return candidate if self.score(candidate).cost < self.score(best).cost else best


# Each search returns what it would have delivered after 0, 1, 2 ... evaluations.


def by_factory(factory: Factory, gate: Gate, problem: Problem) -> list[Harness]:
    """Search with one of our Factories, behind a gate."""
    brief = make_brief(harness=problem.start, seed=problem.seed, budget={"generations": problem.budget})
    lineage: list[Generation] = []
    problem.gate = gate
    GatedSearch(brief, problem, factory).run(lineage)
    return [Harness.parse(incumbent_of(lineage[: k + 1]).text or "") for k in range(len(lineage))]


def by_tpe(problem: Problem) -> list[Harness]:
    """Search with Optuna's TPE, in which each field, or each member of a list, is a categorical choice."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=problem.seed))
    evaluated = {problem.start: None}  # a set that keeps its order
    while len(evaluated) <= problem.budget:
        trial = study.ask()
        fields: dict[str, Any] = {}
        for field in sorted(USES):
            values = list(SETTINGS[field].values())
            if SETTINGS[field].member:
                fields[field] = [value for value in values if trial.suggest_categorical(value, [False, True])]
            else:
                fields[field] = trial.suggest_categorical(field, values)
        fields["offsets"] = fields["offsets"] or problem.start.offsets
        harness = Harness(**fields, fallback=fields["offsets"][0])
        evaluated[harness] = None
        study.tell(trial, problem.score(harness).cost)
    return problem.running_best(list(evaluated))


class GepaAdapter:
    """Presents a problem to GEPA, with the validation blocks as its instances.

    There is no language model to reflect, so it mutates at random.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.evaluated = {problem.start: None}
        self.random = np.random.default_rng(problem.seed)

    def evaluate(self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        harness = Harness.parse(candidate["harness"])
        self.evaluated[harness] = None
        scores = [-self.problem.score(harness).block_costs[block] for block in batch]
        return EvaluationBatch(outputs=scores, scores=scores, trajectories=batch if capture_traces else None)

    def make_reflective_dataset(self, *_: Any, **__: Any) -> dict[str, list[dict[str, str]]]:
        return {"harness": [{}]}

    def propose_new_texts(self, candidate: Mapping[str, str], *_: Any, **__: Any) -> dict[str, str]:
        parent = Harness.parse(candidate["harness"])
        mutations = legal_mutations(parent, USES)
        return {"harness": mutations[self.random.integers(len(mutations))].apply(parent).text}

    def log(self, message: str) -> None:
        """Discard GEPA's messages. The adapter also serves as its logger."""


def by_gepa(problem: Problem) -> list[Harness]:
    """Search with GEPA. After the last evaluation, it delivers its own choice."""
    adapter: Any = GepaAdapter(problem)
    blocks = list(range(len(problem.score(problem.start).blocks)))
    result: Any = optimize(
        {"harness": problem.start.text},
        blocks,
        adapter=adapter,
        skip_perfect_score=False,
        reflection_minibatch_size=len(blocks),
        max_metric_calls=100 * problem.budget * len(blocks),
        stop_callbacks=lambda gepa_state: len(adapter.evaluated) > problem.budget,
        logger=adapter,
        seed=problem.seed,
    )
    return [
        *problem.running_best(list(adapter.evaluated))[:-1],
        Harness.parse(result.best_candidate["harness"]),
    ]


SEARCHES: dict[str, Callable[[Problem], list[Harness]]] = {
    "evidence (ours)": functools.partial(by_factory, EvidenceFactory(), StandardErrorGate()),
    "random mutation": functools.partial(by_factory, RandomFactory(), StandardErrorGate()),
    "promote everything": functools.partial(by_factory, RandomFactory(), OpenGate()),
    "Optuna TPE": by_tpe,
    "GEPA": by_gepa,
}


def count_evaluations_to_reach(cost_bps: float, path: Sequence[Harness], problem: Problem) -> float:
    """Count the evaluations before a search first held a harness this cheap. It is infinite if it never did."""
    for count, harness in enumerate(path):
        if problem.fresh_cost(harness) <= cost_bps:
            return count
    return np.inf


def main(markets: int = 20, first_seed: int = 0, evaluations: int = 30, seconds: float = 23_400) -> None:
    """Each search gets `evaluations` besides the start, on days that last `seconds`."""
    costs, used, needed = (np.zeros((len(SEARCHES), markets)) for _ in range(3))
    for column in range(markets):
        problem = Problem(first_seed + column, evaluations, seconds)
        for row, search in enumerate(SEARCHES.values()):
            path = search(problem)
            costs[row, column] = problem.fresh_cost(path[-1])
            used[row, column] = len(path) - 1
            our_cost_bps = costs[0, column]  # ours is the first search
            needed[row, column] = count_evaluations_to_reach(our_cost_bps + NEAR_BPS, path, problem)
        typer.echo(f"seed {problem.seed}: {costs[:, column].round(3)} {needed[:, column]}", err=True)

    print(
        f"| Search | Fresh cost, bps | More than ours | Evaluations used | Came within {NEAR_BPS} of ours | After |"
    )
    print("|---|---|---|---|---|---|")
    for row, name in enumerate(SEARCHES):
        excess = f"{estimate(costs[row] - costs[0], np.arange(markets)):+.3f}" if row else ""
        reached = np.isfinite(needed[row])
        after = np.minimum(needed[row], evaluations).mean()
        bound = "" if reached.all() else "over "
        figures = f"{costs[row].mean():.3f} | {excess} | {used[row].mean():.1f}"
        print(f"| {name} | {figures} | {reached.sum()} of {markets} | {bound}{after:.1f} |")


if __name__ == "__main__":
    typer.run(main)
