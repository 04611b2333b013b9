"""A contest: agents of any kind, trained and scored through one harness, on the same episodes."""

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
from baselines.comparison.scoring import CHOSEN_ON, refuse_leak, variants_of
from baselines.feature_models.fitting import fitted_on_train, train_chains
from baselines.network import Network
from baselines.saved import Origin
from baselines.sb3.recipes import require_sb3
from baselines.spans import spans_of
from baselines.training_job import OnRound, TrainingJob, train_agent
from harness_factory.audit import Audit, audit_agent, unaudited
from harness_factory.budget import Budget, BudgetExhaustedError
from harness_factory.campaign.folder import Folder, run_path, unused_path
from harness_factory.language import Harness, HarnessLike, as_harness, wide_harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.models import MOST_STARTS, Models
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with, file_of, load_plugin, paths_of
from harness_factory.registry import (
    AgentLike,
    Registry,
    RewardLike,
    built_in_names,
    references_for,
    reward_of,
)
from harness_factory.trainers.built_in import Reference, SB3Trainer
from harness_factory.trainers.custom import Pretrained
from harness_factory.trainers.desk import DeskTrainer, desk_notes
from harness_factory.trainers.sb3_checkpoint import SB3Checkpoint
from harness_factory.trainers.stored import can_save, folder_for, harness_of, require_fit, save_agent
from harness_factory.trainers.trainer import Trainer
from lob_gym import Market, SettingError, Simulator, Task, View
from lob_gym.data import Data, Split, as_dataset
from lob_gym.errors import whole_number
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.sampling import MAX_STARTS, coarse_to_fine
from lob_gym.features.external import pins_of
from lob_gym.sim import Records
from lob_gym.storage import settings_of
from lob_gym.tasks.task import env_settings

MAX_SEEDS = 100
STARTS = 6_000
REFERENCES, ALGORITHMS = "references", "algorithms"
"""Names that stand for the task's reference policies, and for what ``compare`` trains on it."""


class ComparisonRun:
    """A comparison that has been checked, and has not yet trained or played anything.

    Args:
        agents: names, paths of saved agents or campaigns, objects with ``act``, or functions.
        data: as for :class:`lob_gym.Dataset`.
        split: the one to score.
        harness: by default that of a saved agent, or else all that the data supports, with the plugins' features.
        plugins: Python files of features, which join those registered.
        env: an environment's id, whose settings ``task`` then changes.
        task: a task, or the settings that differ from a saved agent's or from the defaults.
        seeds: how many of each agent to train, from ``seed`` up, for ``steps`` each.
        starts: start times to play, each as a buy and a sell; fewer if a language model's budget is less.
        training_reward: a function of a step, or ``FILE.py:NAME``, for the agents that learn. No score uses it.
        llm, budget: the keys of those tables of a brief.
        out: by default a folder under ``runs`` named for the data, task and harness.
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
        seed, plugins = whole_number(seed, "the seed", 0, 2**32 - 1), paths_of(plugins)
        starts = whole_number(starts, "the number of start times", 1, MAX_STARTS)
        self.seeds, self.starts, self.both_queues = range(seed, seed + seeds), starts, both_queues
        agents = list(agents) if isinstance(agents, Iterable) and not isinstance(agents, str) else [agents]
        features = features_with(files := [*plugins, *filter(None, map(file_of, agents))])
        self.code_files = [*files, *filter(None, [file_of(training_reward)])]
        """The Python files that a worker must run first."""
        budget, reward = settings_of(Budget, budget, "budget"), reward_of(training_reward)
        registry = Registry(features, budget, llm := LLMSettings.of(llm), reward=reward)
        groups = [one.strip().lower() if isinstance(one, str) else "" for one in agents]

        def task_for(trainers: Sequence[Trainer]) -> Task:
            return task_of(
                task, env, next((one.saved[0].origin.task for one in trainers if one.saved), Task())
            )

        def members(trainers: Sequence[Trainer]) -> list[str]:
            algorithms = ["ppo", "a2c", "dqn", *["sac"] * (played := task_for(trainers)).parent]
            return algorithms * (ALGORITHMS in groups) + references_for(played) * (REFERENCES in groups)

        named = [
            one for one, word in zip(agents, groups, strict=True) if word not in (REFERENCES, ALGORITHMS)
        ]
        trainers, self.models = registry.trainers(named, members), registry.models_in_use
        if budget.model_dump(exclude_unset=True, exclude_none=True) and not self.models:
            raise SettingError("the caps of a budget are for language models; --steps bounds training")
        if llm.prompts and not any(trainer.prompts for trainer in trainers):
            raise SettingError("prompts are for a language model; a saved agent keeps its own")

        first = next((trainer.saved[0] for trainer in trainers if trainer.saved), None)
        task = task_for(trainers)
        for trainer in trainers:
            trainer.require(task)
        dataset, splits = as_dataset(data), list[Split](["train", "validation", split])
        self.train, validation, self.scored = (Simulator(Market(dataset, name), task) for name in splits)
        self._chosen_on = [{"train": self.train, "validation": validation}[one] for one in CHOSEN_ON[split]]
        for simulator in (self.train, validation, self.scored):
            simulator.require_fees()
        tapes = [*self.train.market.tapes, *validation.market.tapes, *self.scored.market.tapes]
        own = [one.name for path in files for one in load_plugin(path).features]
        usual = dataclasses.replace(
            wide := wide_harness(tapes), features=(*wide.features, *own), known=features
        )
        for one in trainers:
            if not harness and isinstance(one, SB3Checkpoint):
                one.require_bare()
        usual = harness_of(first, features) if first and not harness else usual
        self.harness = as_harness(harness or usual, features).on(task)
        self._named = built_in_names(named)
        self._unnamed = built_in_names(references_for(task)) - self._named
        self._harness_given = bool(harness)
        for feature in self.harness.compile().used_features:
            feature.require(tapes)
        for trainer in trainers:
            require_fit(trainer, self.scored, self.harness)
            refuse_leak(trainer.saved, self.scored.market)
            trainer.require_quantities(self._harness_of(trainer))
        self.episodes = spread_episodes(self.scored, starts, seed)
        self.folder = _usual_folder(self.train, validation, self.harness) if out is None else Path(out)
        if Folder(self.folder).manifest.exists():
            raise SettingError(f"{self.folder} holds a campaign; write the comparison to another folder")

        self.others = [trainer for trainer in trainers if not isinstance(trainer, SB3Trainer)]
        algorithms = [trainer.name for trainer in trainers if trainer not in self.others]
        view, root = self.harness.compile(), self.folder.absolute() / "agents"
        where = self.train, validation, view, self.harness.text, root, steps, reward
        self.jobs = [TrainingJob(name, seed, *where) for name in algorithms for seed in self.seeds]
        self._entries: list[Entry] = []
        """One for each of ``others``, once they have been fitted."""
        self.missing = [job for job in self.jobs if not job.finished()]
        """The trainings that the folder does not hold yet."""
        for job in self.missing:
            require_sb3(job.algorithm)
        if leak := Audit(self.train.market, validation.market, self.scored.market, seed=seed).of_view(view):
            raise SettingError(f"the harness looks ahead: {leak}")

    def run(self, mapper: Mapper = map, on_round: OnRound | None = None) -> Comparison:
        """Train what is missing, and score. ``mapper`` runs each training, and then each tape."""
        sealed = Simulator(self.train.market.sealed(), self.train.task)
        self._entries = [self._entry(trainer, sealed) for trainer in self.others]
        entries = list(self._entries)
        agents = [(agent, entry.view) for entry in entries for agent in entry.agents]
        for agent, view in agents:
            if leak := audit_agent(Arena(self.train, view), agent):
                raise SettingError(f"{agent.name} looks ahead: {leak}")
        speakers, rounds = [(agent, view) for agent, view in agents if isinstance(agent, LLMAgent)], []
        if models := self.models:
            if (record := self.folder / "llm").exists():  # or it would stand in for a cache that was cleared
                record.rename(unused_path(self.folder / "llm-earlier"))
            models.record_in(self.folder)
            if not (rounds := self._afforded(models, speakers)):
                raise SettingError("the budget is too small for a buy and a sell by each language model")

        if mapper is not map and len(self.missing) > 1:
            for job, saved in zip(self.missing, mapper(train_agent, self.missing), strict=True):
                if on_round:  # it cannot follow into another process, so it hears only the end
                    on_round(job, saved)
        for algorithm, jobs in itertools.groupby(self.jobs, lambda job: job.algorithm):
            seeds = [train_agent(job, on_round) for job in jobs]
            networks = [saved.policy for saved in seeds if isinstance(saved.policy, Network)]
            trained = Pretrained(algorithm, networks, seeds)
            entries.append(self._fitted(trained.entry(self.harness, self.train, self.seeds)))

        rounds = rounds or [self.episodes]
        comparison = score(self.scored, entries, rounds, self.harness.text, self.both_queues, mapper)
        notes = [*desk_notes(entries, self.scored.market), *self._notes()]
        if models:
            notes += [f"Language models used {models.spend}; not from the cache: {models.paid}."]
            notes += [
                f"Bad replies of {one.name}: {dict(one.bad_replies)}, counted in every play of an episode. "
                f"The last: {one.bad_sample}"
                for one, _ in speakers
                if one.bad_replies
            ]
            if (starts := sum(map(len, rounds)) // 2) < self.starts:
                notes.append(f"Every agent played the {starts:,} start times that the budget allowed.")
        cautions = unaudited([self.harness.compile()], "comparison")
        return dataclasses.replace(comparison, notes=(*notes, *comparison.notes, *cautions))

    def save_agents(self) -> None:
        """Save each agent that the user named and :meth:`run` fitted. A network is saved as it trains."""
        for trainer, entry in self._trained():
            harness = self._harness_of(trainer)
            view = harness.compile()
            seeds = [0] if isinstance(trainer, Reference) else self.seeds
            for seed, agent in zip(seeds, entry.agents, strict=False):
                if can_save(trainer, agent):
                    origin = Origin.of(
                        trainer.name,
                        seed,
                        trainer.steps,
                        harness.text,
                        self.train,
                        None,
                        view,
                        trainer.reward,
                    )
                    folder = folder_for(origin, self.folder / "agents")
                    save_agent(trainer, agent, harness, origin, folder, train_chains(view, self.train))

    def _trained(self) -> list[tuple[Trainer, Entry]]:
        """List the named agents that were fitted, less the schedules, which are saved with the results."""
        pairs = zip(self.others, self._entries, strict=True)
        return [
            (trainer, entry)
            for trainer, entry in pairs
            if trainer.trains and not entry.saved and trainer.name not in self._unnamed
        ]

    def _harness_of(self, trainer: Trainer) -> Harness:
        """An agent that the user named plays the harness that the user gave. Any other simple policy is a reference."""
        if self._harness_given and trainer.name in self._named:
            return trainer.harness_for(self.harness)
        return trainer.harness_for(trainer.harness_as_reference(self.harness, self.scored.task))

    def _entry(self, trainer: Trainer, train: Simulator) -> Entry:
        harness = self._harness_of(trainer)
        if isinstance(trainer, DeskTrainer):
            return self._fitted(trainer.tuned_on(self._chosen_on, harness))
        return self._fitted(trainer.entry(harness, train, self.seeds))

    def _notes(self) -> Iterator[str]:
        """Say who does not play the harness's guards, and which trained agent cannot be saved."""
        guards = set(self.harness.compile().guards)
        unguarded = [entry.name for entry in self._entries if not guards <= set(entry.view.guards)]
        if unguarded:
            yield f"These are references, and play without the harness's guards: {', '.join(unguarded)}."
        for trainer, entry in self._trained():
            if not all(can_save(trainer, agent) for agent in entry.agents):
                yield (
                    f"{trainer.name} cannot be saved: its trainer needs save(agent, harness, folder) and "
                    "load(harness, folder)."
                )

    def _fitted(self, entry: Entry) -> Entry:
        """A saved agent keeps its own calculators. All others share those of the train split."""
        view = entry.saved[0].view(entry.view, self.scored.market) if entry.saved else entry.view
        return dataclasses.replace(entry, view=fitted_on_train(view, self.scored))

    def _afforded(self, models: Models, speakers: Sequence[tuple[LLMAgent, View]]) -> list[Records]:
        """Let the models play growing rounds of episodes while the budget lasts, and give those that all finished.

        Scoring then asks the same prompts, which cost nothing. The rounds do not depend on the budget, so a larger
        one pays only for what it adds.
        """
        variants = variants_of(self.scored, self.both_queues)
        plays = [(Arena(variant, view), speaker) for variant in variants for speaker, view in speakers]
        episodes = coarse_to_fine(spread_episodes(self.scored, min(self.starts, MOST_STARTS), self.seeds[0]))
        rounds, done = [], 0
        with contextlib.suppress(BudgetExhaustedError):
            while room := models.affordable_starts(self.harness, self.scored.task, len(plays)):
                if not len(group := episodes[2 * done :][: 2 * min(room, 1 + done // 4)]):
                    break
                for arena, speaker in plays:
                    arena.run(speaker, group)
                rounds.append(group)
                done += len(group) // 2
        for speaker, _ in speakers:
            speaker.bad_replies.clear()  # scoring counts them again
        return rounds


def task_of(given: Task | Mapping[str, Any] | None, env: str | None, usual: Task) -> Task:
    """``usual``, changed by an environment's settings and then by those that are given."""
    if isinstance(given, Task):
        if env is not None:
            raise SettingError("a Task has every setting, so it goes without env")
        return given
    if not isinstance(given, Mapping | None):
        raise SettingError(
            f"task is {given!r}; it must be a Task or a dictionary. An environment's id goes in env="
        )
    changes = (env_settings(env) if env else {}) | dict(given or {})
    if env and usual.parent != changes.get("parent", False):  # nothing of such a task carries over
        usual = Task()
    keys = [field.name for field in dataclasses.fields(Task)]
    if unknown := [key for key in changes if key not in keys]:
        raise SettingError(f"unknown key 'task.{unknown[0]}': the keys here are {', '.join(keys)}")
    return dataclasses.replace(usual, **changes)


def _usual_folder(train: Simulator, validation: Simulator, harness: Harness) -> Path:
    """The same for the same data, task and harness, so that a later command finds the agents trained before."""
    setting = repr((spans_of(train.market), train.terms, train.task.reward, harness.text))
    if pins := pins_of(harness.compile().used_features, validation.market.tapes):
        setting += repr(pins)
    return run_path(train.market.dataset, f"agents-{hashlib.sha256(setting.encode()).hexdigest()[:8]}")
