"""Trains and scores the entrants of the benchmark, a case at a time."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from baselines.comparison import Entry
from baselines.comparison.scoring import choose_static
from baselines.sb3.recipes import PARENT_RECIPES
from harness_factory.bench.bound import find_bound
from harness_factory.bench.results import FILE, BenchResult, BenchScore, CaseResult, Role
from harness_factory.bench.suite import STEPS, Case, choose_cases
from harness_factory.campaign.assembly import run_search
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.run import Objects, brief_with_agent_defaults, fit_brief_to_data, search_of
from harness_factory.comparison_run import MAX_SEEDS, ComparisonRun, as_list
from harness_factory.factories.lineage import Generation, Status
from harness_factory.language import HarnessLike
from harness_factory.plugins import file_of, paths_of
from harness_factory.registry import AgentLike, FactoryLike
from harness_factory.workers import spread
from lob_gym import Market, SettingError, Simulator
from lob_gym.errors import StorageError, whole_number
from lob_gym.evaluation import Arena, estimate, spread_episodes
from lob_gym.evaluation.statistics import over_seeds

_USUAL_AGENTS = ("forecast", "learner")


def run_bench(
    agents: Sequence[AgentLike] = (),
    factories: Sequence[FactoryLike] = (),
    *,
    suite: str = "quick",
    cases: Sequence[str] = (),
    seeds: int = 3,
    steps: int = STEPS,
    harness: HarnessLike | None = None,
    plugins: Sequence[str | Path] = (),
    llm: Mapping[str, Any] | None = None,
    budget: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = 1,
    ray: str | None = None,
    listener: Callable[[CaseResult], None] | None = None,
) -> BenchResult:
    """Score agents and Factories on the benchmark, against the best static policy and the bound.

    Args:
        agents: As for :func:`evaluate`. Each is trained afresh on every case. With no agents and no Factories, they
            are ``forecast`` and ``learner``.
        factories: As for :func:`evolve`. Each searches for the learner's harness, and what it delivers is scored.
        suite: ``quick`` or ``full``.
        cases: In place of a suite, names such as ``placement/nothing``, ``quoting`` or ``slow-trader``.
        seeds: How many times each agent is trained, and each Factory searches.
        steps: The steps of each training by reinforcement.
        harness: What the agents see and may do. By default, every feature and every action.
        plugins: Python files of features.
        llm: The keys of a brief's ``[llm]`` table.
        budget: The keys of a brief's ``[budget]`` table, for each search, or else for the agents of each case.
        out: A folder for the result and the trained networks. If it is stopped, the same call keeps those networks.
        workers: The number of local processes, each of which takes whole cases. ``None`` is one for each core.
        ray: In their place, the address of a Ray cluster.
        listener: Is called with each case's result.

    Returns:
        The scores.

    Raises:
        SettingError: If there is no such suite, case, agent or Factory.
        StorageError: If ``out`` holds a result already.

    Example:
        >>> from harness_factory.bench import run_bench
        >>> result = run_bench(["constant:CROSS"], cases=["placement/nothing"])
        >>> result["placement/nothing"]["constant:CROSS"].saving_bps.mean < 0
        True
    """
    chosen = choose_cases(suite, [cases] if isinstance(cases, str) else cases)
    seeds = whole_number(seeds, "the number of seeds", 1, MAX_SEEDS)
    agents = as_list(agents)
    factories = as_list(factories)
    if not agents and not factories:
        agents = _USUAL_AGENTS
    if out is not None and Path(out, FILE).exists():
        raise StorageError(f"{out} holds a result already; choose another folder")
    code_files = [*paths_of(plugins), *filter(None, map(file_of, [*agents, *factories]))]
    results = []
    with tempfile.TemporaryDirectory() as scratch, spread(workers, ray, code_files) as mapper:
        folder = Path(scratch if out is None else out).absolute()
        entrants = _Entrants(agents, factories, seeds, steps, harness, plugins, llm, budget, folder)
        for result in mapper(entrants.score, chosen):
            results.append(result)
            if listener:
                listener(result)
    bench = BenchResult(cases=tuple(results))
    if out is not None:
        folder.mkdir(parents=True, exist_ok=True)
        bench.write(folder)
    return bench


@dataclass(frozen=True)
class _Entrants:
    """The agents and the Factories, with all that their training needs."""

    agents: Sequence[AgentLike]
    factories: Sequence[FactoryLike]
    seeds: int
    steps: int
    harness: HarnessLike | None
    plugins: Sequence[str | Path]
    llm: Mapping[str, Any] | None
    budget: Mapping[str, Any] | None
    folder: Path

    def score(self, case: Case) -> CaseResult:
        """Prepare every entrant on the data before a case's test, and then play the test."""
        entries = self._train_agents(case)
        searches = [list(self._search(case, factory)) for factory in self.factories]
        test = _Test(case)
        bound = find_bound(case.data, test.simulator, test.episodes, test.static)
        scores = [test.score([bound], "bound", "\n".join(f"GUARD {guard}" for guard in bound.view.guards))]
        scores += [test.score([entry], "agent") for entry in entries]
        scores += [test.score([entry for entry, _ in found], "factory", found[0][1]) for found in searches]
        return CaseResult(
            name=case.name,
            data_hash=case.data.open().digest,
            terms=test.simulator.terms,
            static=str(test.static),
            static_cost_bps=estimate(test.static_costs, test.episodes["block"]),
            scores=tuple(scores),
        )

    def _train_agents(self, case: Case) -> list[Entry]:
        agents = [agent for agent in self.agents if _can_play(agent, case)]
        if not agents:
            return []
        run = ComparisonRun(
            agents,
            case.data,
            split="test",
            task=case.task,
            harness=self.harness,
            plugins=self.plugins,
            seeds=self.seeds,
            steps=self.steps,
            llm=self.llm,
            budget=None if self.factories else self.budget,
            out=self.folder / case.name,
        )
        entries = run.prepare()
        if any(not entry.agents for entry in entries):
            raise SettingError("hindsight is no agent; the benchmark has a bound of its own")
        return entries

    def _search(self, case: Case, factory: FactoryLike) -> Iterator[tuple[Entry, str]]:
        """Yield the policy that each seed's search delivers, with its harness. No search reads the test split."""
        for seed in range(self.seeds):
            settings = {"data": case.data, "task": vars(case.task), "factory": factory, "seed": seed}
            settings |= {"plugins": list(self.plugins), "llm": self.llm, "budget": self.budget}
            objects = Objects.take_from(settings)
            brief = brief_with_agent_defaults(None, settings).checked()
            dataset = brief.dataset()
            search = search_of(fit_brief_to_data(brief, dataset), dataset, objects)
            lineage: list[Generation] = []
            run_search(search, lineage)
            evaluator = search.evaluator
            assert isinstance(evaluator, HeldOut) and lineage[0].status != Status.VOID
            delivered = evaluator.deliver(lineage, brief.frozen)
            policy = evaluator.final_policy(delivered, lineage)
            yield Entry(search.factory.name, (policy.agent,), policy.view), delivered.text


def _can_play(agent: AgentLike, case: Case) -> bool:
    """Tell whether an agent belongs in a case. One for continuous actions sits out the tasks that have none."""
    recipe = PARENT_RECIPES.get(agent.lower()) if isinstance(agent, str) else None
    return case.task.kind.has_continuous_actions or not (recipe and recipe.continuous)


class _Test:
    """A case's test episodes, and what the best static policy costs in them."""

    def __init__(self, case: Case) -> None:
        self.simulator = Simulator(Market(case.data, "test"), case.task)
        self.episodes = spread_episodes(self.simulator, case.starts)
        policy = choose_static(self.simulator).or_idle(self.simulator, self.episodes)
        ((self.static, _),) = policy.parts(self.simulator, self.episodes)
        self.static_costs = self.static.run(self.simulator, self.episodes).costs

    def score(self, entries: Sequence[Entry], role: Role, harness: str = "") -> BenchScore:
        """Score one entrant, whose seeds are all the agents of these entries."""
        runs = [
            Arena(self.simulator, entry.view).run(agent, self.episodes)
            for entry in entries
            for agent in entry.agents
        ]
        savings = self.static_costs - np.array([run.costs for run in runs])
        by_seed = tuple(savings.mean(axis=1).tolist())
        return BenchScore(
            name=entries[0].name,
            role=role,
            saving_bps=over_seeds(estimate(savings.mean(axis=0), self.episodes["block"]), by_seed),
            seed_savings_bps=by_seed,
            steps=max((saved.origin.steps for saved in entries[0].saved), default=0),
            harness=harness,
        )
