"""One run of a comparison: agents of any kind, trained and scored through one harness, on the same episodes."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines.comparison import Comparison, Entry, Mapper, score
from baselines.comparison.exposure import refuse_leak
from baselines.comparison.running import list_conditions
from baselines.comparison.scoring import CHOSEN_ON
from baselines.feature_models.fitting import fit_models_on_train
from baselines.network import Network
from baselines.rewards import TrainingReward
from baselines.rules import AdviceFollower
from baselines.sb3.recipes import require_sb3
from baselines.spans import spans_of
from baselines.training_job import OnRound, TrainingJob, train_agent
from harness_factory.agents.pretrained import Pretrained
from harness_factory.agents.rules import ADVICE_RULE
from harness_factory.agents.saving import can_save, choose_folder, describe_origin, read_harness, save_agent
from harness_factory.agents.sb3_checkpoint import SB3Checkpoint
from harness_factory.agents.schedules import note_schedules
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.agents.trained import SB3Algorithm
from harness_factory.audit import Audit, unaudited
from harness_factory.budget import Budget, BudgetExhaustedError
from harness_factory.campaign.store.folder import Folder, run_path, unused_path
from harness_factory.language import Harness, HarnessLike, as_harness, wide_harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.models import MOST_STARTS, Models
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with, file_of, load_plugin, paths_of
from harness_factory.policies.checks import choose_task, require_fit, require_no_look_ahead
from harness_factory.policies.fitting import OnTrainSplit
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.registry import (
    AgentLike,
    Registry,
    RewardLike,
    built_in_names,
    references_for,
    reward_of,
)
from lob_gym import Market, SettingError, Simulator, Tape, Task, View
from lob_gym.data import Data, Split, as_dataset
from lob_gym.errors import whole_number
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.sampling import MAX_STARTS, coarse_to_fine
from lob_gym.features.built_in import ADVICE
from lob_gym.features.external import pins_of
from lob_gym.sim import Features, Records
from lob_gym.storage import settings_of

MAX_SEEDS = 100
STARTS = 6_000
REFERENCES = "references"
"""The name that stands for a task's reference policies."""
ALGORITHMS = "algorithms"
"""The name that stands for what ``compare`` trains on a task."""


class ComparisonRun:
    """A comparison that has been checked, and has not yet trained or played anything.

    Args:
        agents: Names, paths of saved agents or campaigns, objects with ``act``, or functions.
        data: As for :class:`lob_gym.Dataset`.
        split: The one to score.
        harness: By default that of a saved agent, or else all that the data supports, with the plugins' features.
        plugins: Python files of features, which join those registered.
        env: An environment's id, whose settings ``task`` then changes.
        task: A task, or the settings that differ from a saved agent's or from the defaults. A saved agent plays
            unchanged under any size, latency, fees, queue model and footprint.
        seed: That of the episodes, and of the first training.
        seeds: How many of each agent to train, from ``seed`` up.
        steps: The steps of each training by reinforcement. By default, the algorithm's own.
        starts: The start times to play, each as a buy and a sell; fewer if a language model's budget is less.
        both_queues: Whether to score under the other queue model too.
        training_reward: A function of a step, or ``FILE.py:NAME``, for the agents that learn. No score uses it.
        llm: The keys of a brief's ``[llm]`` table.
        budget: The keys of a brief's ``[budget]`` table, for language models.
        out: By default a folder under ``runs``, named for the data, the task and the harness.

    Attributes:
        code_files: The Python files that a worker must run first.
        folder: Where agents and results go.
        sources: The agents, but for those that ``jobs`` train.
        jobs: Each training by reinforcement.
        missing: Those of the jobs that the folder does not hold yet.
    """

    def __init__(
        self,
        agents: Iterable[AgentLike],
        data: Data = None,
        *,
        split: Split = "validation",
        harness: HarnessLike | None = None,
        plugins: Sequence[str | Path] = (),
        env: str | None = None,
        task: Task | Mapping[str, Any] | None = None,
        seed: int = 0,
        seeds: int = 1,
        steps: int | None = None,
        starts: int = STARTS,
        both_queues: bool = False,
        training_reward: RewardLike | None = None,
        llm: LLMSettings | Mapping[str, Any] | None = None,
        budget: Budget | Mapping[str, Any] | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        if split not in CHOSEN_ON:
            raise SettingError(f"split is {split!r}; it must be one of {', '.join(CHOSEN_ON)}")
        seeds = whole_number(seeds, "the number of seeds", 1, MAX_SEEDS)
        seed = whole_number(seed, "the seed", 0, 2**32 - 1)
        self.seeds = range(seed, seed + seeds)
        self.starts = whole_number(starts, "the number of start times", 1, MAX_STARTS)
        self.both_queues = both_queues

        agents = as_list(agents)
        feature_files = [*paths_of(plugins), *filter(None, map(file_of, agents))]
        self.code_files = [*feature_files, *filter(None, [file_of(training_reward)])]
        features = features_with(feature_files)
        budget = settings_of(Budget, budget, "budget")
        reward = reward_of(training_reward)
        registry = Registry(features, budget, LLMSettings.of(llm), reward=reward)
        sources = _find_sources(agents, registry, task, env)
        self._models = registry.models_in_use
        task = choose_task(task, env, sources)
        for source in sources:
            source.require(task)

        dataset = as_dataset(data)
        self.train = Simulator(Market(dataset, "train"), task)
        self.validation = Simulator(Market(dataset, "validation"), task)
        self.scored = Simulator(Market(dataset, split), task)
        simulators = (self.train, self.validation, self.scored)
        for simulator in simulators:
            simulator.require_fees()

        self._harness_given = bool(harness)
        self._named = built_in_names(agents)
        self._unnamed_references = built_in_names(references_for(task)) - self._named
        self.harness = self._choose_harness(harness, sources, features, feature_files).on(task)
        self._check_agents(sources)
        self.episodes = spread_episodes(self.scored, self.starts, seed)
        self.folder = self._usual_folder() if out is None else Path(out)
        if Folder(self.folder).manifest.exists():
            raise SettingError(f"{self.folder} holds a campaign; write the comparison to another folder")

        self.sources = [source for source in sources if not isinstance(source, SB3Algorithm)]
        algorithms = [source.name for source in sources if isinstance(source, SB3Algorithm)]
        self.jobs = self._plan_jobs(algorithms, steps, reward)
        self.missing = [job for job in self.jobs if not job.finished()]
        for job in self.missing:
            require_sb3(job.algorithm)
        self._audit = Audit(*(simulator.market for simulator in simulators), seed=seed)
        require_no_look_ahead(self.harness.compile(), self._audit)
        self._policies: list[Policy] = []
        """One for each of ``sources``, once :meth:`run` has made them."""

    @property
    def _tapes(self) -> list[Tape]:
        return [*self.train.market.tapes, *self.validation.market.tapes, *self.scored.market.tapes]

    def _choose_harness(
        self,
        given: HarnessLike | None,
        sources: Sequence[AgentSource],
        features: Features,
        feature_files: Sequence[str | Path],
    ) -> Harness:
        if given:
            return as_harness(given, features)
        for source in sources:
            if isinstance(source, SB3Checkpoint):
                source.require_bare()
        for source in sources:
            if source.saved:
                return read_harness(source.saved[0], features)
        wide = wide_harness(self._tapes)
        own = [feature.name for path in feature_files for feature in load_plugin(path).features]
        return as_harness(
            dataclasses.replace(wide, features=(*wide.features, *own), known=features), features
        )

    def _harness_of(self, source: AgentSource) -> Harness:
        """An agent that the user named plays the harness that the user gave. Any other rule plays as a reference."""
        if self._harness_given and source.name in self._named:
            return self.harness
        return source.harness_as_reference(self.harness, self.scored.task)

    def _check_agents(self, sources: Sequence[AgentSource]) -> None:
        """Refuse, before any training, whatever :func:`make_policy` would, and data that cannot serve."""
        for feature in self.harness.compile().used_features:
            feature.require(self._tapes)
        for source in sources:
            require_fit(source, source.harness_for(self._harness_of(source)), self.scored)
            refuse_leak(source.saved, self.scored.market)

    def _usual_folder(self) -> Path:
        """Name a folder for the data, task and harness, so that a later command finds the agents trained before."""
        train = self.train
        setting = repr((spans_of(train.market), train.terms, train.task.reward, self.harness.text))
        pins = pins_of(self.harness.compile().used_features, self.validation.market.tapes)
        if pins:
            setting += repr(pins)
        return run_path(train.market.dataset, f"agents-{hashlib.sha256(setting.encode()).hexdigest()[:8]}")

    def _plan_jobs(
        self, algorithms: Sequence[str], steps: int | None, reward: TrainingReward | None
    ) -> list[TrainingJob]:
        view = self.harness.compile()
        root = self.folder.absolute() / "agents"
        return [
            TrainingJob(name, seed, self.train, self.validation, view, self.harness.text, root, steps, reward)
            for name in algorithms
            for seed in self.seeds
        ]

    def prepare(self, mapper: Mapper = map, on_round: OnRound | None = None) -> list[Entry]:
        """Train what is missing, audit every agent, and give their entries. The arguments are as for :meth:`run`."""
        fitting = OnTrainSplit(self._training_data())
        self._policies = [
            make_policy(source, self._harness_of(source), self.scored, fitting=fitting, audit=self._audit)
            for source in self.sources
        ]
        for policy in self._policies:
            leak = policy.audit_memory(self.train)
            if leak:
                raise SettingError(f"{policy.agent.name} looks ahead: {leak}")
        networks = [
            make_policy(source, self.harness, self.scored, fitting=fitting, audit=self._audit)
            for source in self._train_networks(mapper, on_round)
        ]
        return [policy.entry for policy in (*self._policies, *networks)]

    def run(self, mapper: Mapper = map, on_round: OnRound | None = None) -> Comparison:
        """Train what is missing, and score.

        Args:
            mapper: Runs each training, and then each tape.
            on_round: Is told of each round of a training by reinforcement.
        """
        entries = self.prepare(mapper, on_round)
        rounds = self._afford_rounds(self._models) if self._models else [self.episodes]
        advised = self._find_advised_view()
        if advised and ADVICE_RULE not in self.sources:
            entries.append(Entry(ADVICE_RULE.name, (AdviceFollower(),), advised, portable=False))
        comparison = score(self.scored, entries, rounds, self.harness.text, self.both_queues, mapper)

        notes = [*note_schedules(entries, self.scored.market), *self._note_agents()]
        if self._models:
            notes += self._note_language_models(self._models, rounds)
        cautions = unaudited([self.harness.compile()], "comparison")
        return dataclasses.replace(comparison, notes=(*notes, *comparison.notes, *cautions))

    def _training_data(self) -> ComparisonData:
        sealed = Simulator(self.train.market.sealed(), self.train.task)
        by_split = {"train": self.train, "validation": self.validation}
        tuned_on = [by_split[split] for split in CHOSEN_ON[self.scored.market.split]]
        return ComparisonData(sealed, tuned_on, self.seeds, scores_train=self.scored.market.split == "train")

    def _train_networks(self, mapper: Mapper, on_round: OnRound | None) -> Iterator[Pretrained]:
        """Finish every job, and yield each algorithm's seeds."""
        if mapper is not map and len(self.missing) > 1:
            for job, saved in zip(self.missing, mapper(train_agent, self.missing), strict=True):
                if on_round:  # it cannot follow into another process, so it is told only of the end
                    on_round(job, saved)
        for algorithm, jobs in itertools.groupby(self.jobs, lambda job: job.algorithm):
            seeds = [train_agent(job, on_round) for job in jobs]
            networks = [saved.policy for saved in seeds if isinstance(saved.policy, Network)]
            yield Pretrained(algorithm, networks, seeds)

    def save_agents(self) -> None:
        """Save each agent that the user named and :meth:`run` fitted. A network is saved as it trains."""
        for policy in self._fitted_policies():
            source = policy.source
            for seed, agent in zip(source.seeds_to_save(self.seeds), policy.entry.agents, strict=True):
                if can_save(source, agent):
                    origin = describe_origin(source, seed, policy.harness, self.train)
                    folder = choose_folder(origin, self.folder / "agents")
                    feature_models = fit_models_on_train(policy.harness.compile(), self.train)
                    save_agent(source, agent, policy.harness, origin, folder, feature_models)

    def _fitted_policies(self) -> list[Policy]:
        """List the named agents that were fitted, less the schedules, which are saved with the results."""
        return [
            policy
            for policy in self._policies
            if policy.source.seeds_to_save(self.seeds) and policy.name not in self._unnamed_references
        ]

    def _note_agents(self) -> Iterator[str]:
        """Say who does not play the harness's guards, and which trained agent cannot be saved."""
        guards = set(self.harness.compile().guards)
        unguarded = [policy.name for policy in self._policies if not guards <= set(policy.view.guards)]
        if unguarded:
            yield f"These are references, and play without the harness's guards: {', '.join(unguarded)}."
        for policy in self._fitted_policies():
            if not all(can_save(policy.source, agent) for agent in policy.entry.agents):
                yield (
                    f"{policy.name} cannot be saved: its trainer needs save(agent, harness, folder) and "
                    "load(harness, folder)."
                )

    def _language_agents(self) -> list[tuple[LLMAgent, View]]:
        return [
            (agent, policy.view)
            for policy in self._policies
            for agent in policy.entry.agents
            if isinstance(agent, LLMAgent)
        ]

    def _find_advised_view(self) -> View | None:
        """Find the view in which a language model is shown ``ADVICE``. Its bar must follow the very same advice."""
        return next((view for _, view in self._language_agents() if ADVICE in view.features), None)

    def _afford_rounds(self, models: Models) -> list[Records]:
        """Let the language models play growing rounds of episodes while the budget lasts, and give those finished.

        Scoring then asks the same prompts, which cost nothing. The rounds do not depend on the budget, so a larger
        one pays only for what it adds.
        """
        earlier_calls = self.folder / "llm"
        if earlier_calls.exists():  # they would stand in for a cache that was cleared
            earlier_calls.rename(unused_path(self.folder / "llm-earlier"))
        models.record_in(self.folder)

        plays = [
            (Arena(condition.apply(self.scored), view), agent)
            for condition in list_conditions(self.scored, self.both_queues)
            for agent, view in self._language_agents()
        ]
        episodes = coarse_to_fine(spread_episodes(self.scored, min(self.starts, MOST_STARTS), self.seeds[0]))
        rounds = []
        starts_played = 0
        with contextlib.suppress(BudgetExhaustedError):
            while True:
                affordable = models.affordable_starts(self.harness, self.scored.task, len(plays))
                starts = min(affordable, 1 + starts_played // 4)
                group = episodes[2 * starts_played :][: 2 * starts]
                if not len(group):
                    break
                for arena, agent in plays:
                    arena.run(agent, group)
                rounds.append(group)
                starts_played += len(group) // 2
        for agent, _ in self._language_agents():
            agent.bad_replies.clear()  # scoring counts them again
        if not rounds:
            raise SettingError("the budget is too small for a buy and a sell by each language model")
        return rounds

    def _note_language_models(self, models: Models, rounds: Sequence[Records]) -> Iterator[str]:
        yield f"Language models used {models.spend}; not from the cache: {models.paid}."
        for agent, _ in self._language_agents():
            if agent.bad_replies:
                yield (
                    f"Bad replies of {agent.name}: {dict(agent.bad_replies)}, counted in every play of an episode. "
                    f"The last: {agent.bad_sample}"
                )
        if self._find_advised_view():
            yield f"The agent {ADVICE_RULE.name} only follows ADVICE, so it is the bar for a model that is shown that."
        starts = sum(len(group) for group in rounds) // 2
        if starts < self.starts:
            yield f"Every agent played the {starts:,} start times that the budget allowed."


def as_list(entrants: Any) -> list[Any]:
    """Let one agent, or one Factory, stand for a list of it."""
    if isinstance(entrants, Iterable) and not isinstance(entrants, str):
        return list(entrants)
    return [entrants]


def _find_sources(
    agents: Sequence[AgentLike], registry: Registry, task: Task | Mapping[str, Any] | None, env: str | None
) -> list[AgentSource]:
    """Find the agents, with the members of any group. Those depend on the task, which a saved agent may give."""
    named = []
    groups = set()
    for agent in agents:
        if isinstance(agent, str) and agent.strip().lower() in (REFERENCES, ALGORITHMS):
            groups.add(agent.strip().lower())
        else:
            named.append(agent)

    def list_members(found: Sequence[AgentSource]) -> list[str]:
        played = choose_task(task, env, found)
        members = []
        if ALGORITHMS in groups:
            members += ["ppo", "a2c", "dqn"]
            if played.kind.has_continuous_actions:
                members.append("sac")
        if REFERENCES in groups:
            members += references_for(played)
        return members

    sources = registry.sources(named, list_members)
    if registry.budget.model_dump(exclude_unset=True, exclude_none=True) and not registry.models_in_use:
        raise SettingError("the caps of a budget are for language models; --steps bounds training")
    if registry.llm.prompts and not any(source.prompts for source in sources):
        raise SettingError("prompts are for a language model; a saved agent keeps its own")
    return sources
