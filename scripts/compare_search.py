"""Give the built-in Factory, Optuna's TPE and random search the same CPU time, and score what each delivers.

All three use the default learner and the same forward scoring, and the rivals may write any harness that the learner
can use, guards included. Each searches as if its market's train split were all the data. What it delivers is scored on
the validation split, so no test split is read. Needs the "rivals" extra.
"""

import time
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import optuna
import typer
from numpy.typing import NDArray

from harness_factory import Harness
from harness_factory.campaign.assembly import run_search
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.run import fit_brief_to_data, search_of
from harness_factory.factories.lineage import Generation, Score
from harness_factory.language import SETTINGS
from harness_factory.language.schema import SOURCES, TIMES
from lob_gym import Dataset, Market, Simulator, Synthetic
from lob_gym.data.synthetic import Carrier
from lob_gym.evaluation import Arena, estimate, spread_episodes
from lob_gym.features.expressions import SIDES
from lob_gym.sim.guards import GUARD_ACTIONS, MAX_CONDITIONS, MAX_GUARDS, Condition
from lob_gym.tasks.slots import OWN_NAMES

CARRIERS: tuple[Carrier, ...] = ("trades", "cancels", "momentum")
RIVALS = {"Optuna TPE": optuna.samplers.TPESampler, "random search": optuna.samplers.RandomSampler}
TASK = {"decisions": 10}
_LATER_STARTS = 4_000


class Outcome(NamedTuple):
    """What one search came to on one market."""

    costs_bps: NDArray[np.float64]
    evaluations: int
    cpu_seconds: float


class Problem:
    """One market: its train split to search, and its validation split to judge on."""

    def __init__(self, data: Any, seed: int) -> None:
        whole = Dataset(data)
        self.seed = seed
        self._searched = Dataset(Market(whole, "train").tapes)
        self._brief = fit_brief_to_data(make_brief(task=TASK, seed=seed), self._searched)
        self._later = Simulator(Market(whole, "validation"), self._brief.task)
        self.episodes = spread_episodes(self._later, _LATER_STARTS)

    def new_search(self) -> GatedSearch:
        search = search_of(self._brief, self._searched)
        assert isinstance(search, GatedSearch)
        return search

    def judge(self, evaluator: ExpandingWindow, harness: Harness) -> NDArray[np.float64]:
        policy = evaluator.final_policy(harness)
        return Arena(self._later, policy.view).run(policy.agent, self.episodes).costs


def by_factory(problem: Problem) -> Outcome:
    search = problem.new_search()
    search.evaluator.assess(search.evaluator.goal.start, ())  # so that no kernel compiles on anyone's time
    began = time.process_time()
    lineage: list[Generation] = []
    run_search(search, lineage)
    delivered = search.evaluator.deliver(lineage, ())
    seconds = time.process_time() - began
    return Outcome(problem.judge(search.evaluator, delivered), len(lineage) - 1, seconds)


def by_optuna(problem: Problem, sampler: optuna.samplers.BaseSampler, seconds: float) -> Outcome:
    """The trial that is under way when the time runs out still counts."""
    evaluator = problem.new_search().evaluator
    space = Language(evaluator)
    study = optuna.create_study(sampler=sampler)
    costs = {evaluator.goal.start: _score(evaluator, evaluator.goal.start)}
    began = time.process_time()
    while time.process_time() - began < seconds:
        trial = study.ask()
        harness = space.suggest(trial)
        costs[harness] = _score(evaluator, harness)
        study.tell(trial, costs[harness])
    used = time.process_time() - began
    best = min(costs, key=costs.__getitem__)
    return Outcome(problem.judge(evaluator, best), len(study.trials), used)


def _score(evaluator: ExpandingWindow, harness: Harness) -> float:
    score = evaluator.assess(harness, ())
    assert isinstance(score, Score)
    return score.cost


class Language:
    """The harness language as a space for Optuna. A threshold is a step on the grid that our own tuning has."""

    def __init__(self, evaluator: ExpandingWindow) -> None:
        self._evaluator = evaluator
        features = evaluator.goal.start.feature_set
        self._features = list(features.offered(evaluator.train.market.tapes))
        self._terms = sorted(
            {
                form.format(side=side, time=scale)
                for form in SOURCES.values()
                for side in SIDES
                for scale in TIMES
            }
        )
        readable = [feature for feature in features.operands if feature.name in self._features]
        self._slots = [*OWN_NAMES, *(slot.name for feature in readable for slot in feature.slots)]

    def suggest(self, trial: optuna.Trial) -> Harness:
        fields: dict[str, Any] = {}
        for field in ("book_levels", "lookback", "raw_events"):
            fields[field] = trial.suggest_categorical(field, list(SETTINGS[field].values()))
        features = _suggest_some(trial, "feature", self._features)
        for number in range(trial.suggest_int("expressions", 0, 2)):
            features.append(self._suggest_expression(trial, f"expression {number}"))
        offsets = _suggest_some(trial, "offset", list(SETTINGS["offsets"].values())) or ["0"]
        count = trial.suggest_int("guards", 0, MAX_GUARDS)
        guards = [self._suggest_guard(trial, f"guard {number}") for number in range(count)]
        return Harness(
            **fields,
            features=tuple(features),
            offsets=tuple(offsets),
            fallback=offsets[0],
            guards=tuple(guards),
        )

    def _suggest_expression(self, trial: optuna.Trial, name: str) -> str:
        first = str(trial.suggest_categorical(f"{name} term", self._terms))
        if not trial.suggest_categorical(f"{name} is a ratio", [False, True]):
            return first
        second = trial.suggest_categorical(f"{name} divisor", self._terms)
        return first if first == second else f"RATIO({first}, {second})"

    def _suggest_guard(self, trial: optuna.Trial, name: str) -> str:
        count = trial.suggest_int(f"{name} conditions", 1, MAX_CONDITIONS)
        conditions = [self._suggest_condition(trial, f"{name} condition {number}") for number in range(count)]
        action = trial.suggest_categorical(f"{name} action", GUARD_ACTIONS)
        return f"WHEN {' AND '.join(conditions)} THEN {action}"

    def _suggest_condition(self, trial: optuna.Trial, name: str) -> str:
        if trial.suggest_categorical(f"{name} reads a slot", [False, True]):
            operand = str(trial.suggest_categorical(f"{name} slot", self._slots))
        else:
            operand = self._suggest_expression(trial, name)
        above = bool(trial.suggest_categorical(f"{name} above", [False, True]))
        grid = self._evaluator.tuner.make_grid(self._evaluator.goal.start, Condition(operand, above, None))
        step = round(trial.suggest_float(f"{name} step", 0, 1) * (len(grid) - 1))
        return str(Condition(operand, above, grid[step]))


def _suggest_some(trial: optuna.Trial, name: str, values: Sequence[str]) -> list[str]:
    return [value for value in values if trial.suggest_categorical(f"{name} {value}", [False, True])]


def main(
    data: Annotated[list[str] | None, typer.Argument()] = None,
    markets: int = 9,
    seconds: float = 23_400,
    rival_time: float = 1,
) -> None:
    """Search each of `data`, and `markets` synthetic days of `seconds`. Rivals get `rival_time` times our time."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    synthetic = [Synthetic(seed, carrier=CARRIERS[seed % 3], seconds=seconds) for seed in range(markets)]
    outcomes: dict[str, list[Outcome]] = {name: [] for name in ("built-in Factory", *RIVALS)}
    for seed, market in enumerate([*(data or []), *synthetic]):
        problem = Problem(market, seed)
        ours = by_factory(problem)
        outcomes["built-in Factory"].append(ours)
        for name, sampler in RIVALS.items():
            rival = by_optuna(problem, sampler(seed=seed), rival_time * ours.cpu_seconds)
            outcomes[name].append(rival)
            excess = estimate(rival.costs_bps - ours.costs_bps, problem.episodes["block"])
            typer.echo(
                f"market {seed}: ours {ours.costs_bps.mean():.3f} bps in {ours.cpu_seconds:.0f} s; {name} "
                f"{excess:+.3f} after {rival.evaluations} trials",
                err=True,
            )

    print("| Search | Later cost, bps | More than ours | Dearer than ours on | Harnesses scored | CPU, s |")
    print("|---|---|---|---|---|---|")
    our_costs = np.array([outcome.costs_bps.mean() for outcome in outcomes["built-in Factory"]])
    for name, found in outcomes.items():
        costs = np.array([outcome.costs_bps.mean() for outcome in found])
        cells = [name, f"{costs.mean():.3f}", "", ""]
        if name in RIVALS:
            cells[2] = f"{estimate(costs - our_costs, np.arange(len(costs))):+.3f}"
            cells[3] = f"{(costs > our_costs).sum()} of {len(costs)}"
        cells.append(f"{np.mean([outcome.evaluations for outcome in found]):.1f}")
        cells.append(f"{np.mean([outcome.cpu_seconds for outcome in found]):.0f}")
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
