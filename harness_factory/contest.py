"""``train``, ``evaluate`` and ``compare``: agents of any kind, through one harness, on the same episodes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.comparison import Comparison, Entry, Mapper, score
from baselines.comparison.entries import reference_entries, trained_entry
from baselines.comparison.scoring import CHOSEN_ON, STARTS, queues_of, refuse_leak
from baselines.saved import spans_of
from baselines.sb3.recipes import require_sb3
from baselines.training import Listener, TrainingJob, train_agent
from harness_factory.agents import WIDE_HARNESS, Lineup, Named, harness_of
from harness_factory.campaign.audit import Audit
from harness_factory.campaign.brief import Budget, read_harness
from harness_factory.campaign.folder import Folder, run_path, unused_path
from harness_factory.campaign.protocols import BudgetExhaustedError
from harness_factory.language import Harness
from harness_factory.llm.settings import LLMSettings
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Data, Split, as_dataset
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.sampling import coarse_to_fine
from lob_gym.sim import Records

if TYPE_CHECKING:
    from harness_factory.llm.agent import LLMAgent
    from harness_factory.llm.models import Models

MAX_SEEDS = 100


@dataclass(frozen=True)
class Contest:
    """A comparison that has been checked, and has not yet trained or played anything."""

    lineup: Lineup
    harness: Harness
    train: Simulator
    validation: Simulator
    scored: Simulator
    seeds: Sequence[int]
    steps: int | None
    starts: int
    both_queues: bool
    llm: LLMSettings | None
    budget: Budget | None
    folder: Path

    @classmethod
    def plan(
        cls,
        agents: Iterable[Named],
        data: Data = None,
        *,
        split: Split = "validation",
        harness: Harness | str | os.PathLike[str] | None = None,
        task: Task | Mapping[str, Any] | None = None,
        seed: int = 0,
        seeds: int = 1,
        steps: int | None = None,
        starts: int = STARTS,
        both_queues: bool = False,
        llm: LLMSettings | None = None,
        budget: Budget | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> Contest:
        """
        Args:
            agents: names, paths of saved agents, or objects with ``name`` and ``act``.
            harness: by default that of a saved agent, or else ``WIDE_HARNESS``.
            task: a task, or the settings that differ from a saved agent's or from the defaults.
            seeds: how many of each agent to train, from ``seed`` up.
            starts: start times to play, each as a buy and a sell; fewer if a language model's budget is less.
            out: by default a folder under ``runs`` named for the data, task and harness.
        """
        if split not in CHOSEN_ON:
            raise SettingError(f"split is {split!r}; it must be one of {', '.join(CHOSEN_ON)}")
        if not (1 <= seeds <= MAX_SEEDS and 0 <= seed < 2**32):
            raise SettingError(f"the number of seeds must be from 1 to {MAX_SEEDS}, and the first below 2^32")
        lineup = Lineup.of([agents] if isinstance(agents, str) else agents)
        if budget and budget != Budget() and not lineup.models:
            raise SettingError(
                "caps on calls, tokens, dollars and minutes are for language models; --steps bounds training"
            )
        first = lineup.saved[0][1][0] if lineup.saved else None
        usual = harness_of(first) if first and harness is None else WIDE_HARNESS
        worn = usual if harness is None else read_harness(harness)
        if not isinstance(task, Task):
            task = dataclasses.replace(first.origin.task if first else Task(), **(task or {}))
        dataset = as_dataset(data)
        splits: tuple[Split, ...] = ("train", "validation", split)
        train, validation, scored = (Simulator(Market(dataset, name), task) for name in splits)
        lineup.require_fit(worn, scored)
        spread_episodes(scored, starts)
        folder = _usual_folder(train, worn) if out is None else Path(out)
        if Folder(folder).manifest.exists():
            raise SettingError(f"{folder} holds a campaign; write the comparison to another folder")
        contest = cls(
            lineup,
            worn,
            train,
            validation,
            scored,
            range(seed, seed + seeds),
            steps,
            starts,
            both_queues,
            llm,
            budget,
            folder,
        )
        for entry in contest._saved_entries:
            refuse_leak(entry, scored.market)
        for job in contest.missing:
            require_sb3(job.algorithm)
        if leak := Audit(train, seed).of_view(worn.compile()):
            raise SettingError(f"the harness looks ahead: {leak}")
        return contest

    @functools.cached_property
    def jobs(self) -> list[TrainingJob]:
        root = self.folder.absolute() / "agents"
        where = self.train, self.validation, self.harness.compile(), self.harness.text, root
        return [
            TrainingJob(algorithm, seed, *where, self.steps)
            for algorithm in self.lineup.algorithms
            for seed in self.seeds
        ]

    @functools.cached_property
    def missing(self) -> list[TrainingJob]:
        """The trainings that the folder does not hold yet."""
        return [job for job in self.jobs if not job.finished()]

    @functools.cached_property
    def _saved_entries(self) -> list[Entry]:
        trainings = self.lineup.saved
        names = [*self.lineup.algorithms, *(seeds[0].origin.algorithm for _, seeds in trainings)]
        entries = []
        for path, seeds in trainings:
            name, steps = seeds[0].origin.algorithm, seeds[0].origin.steps
            name = name if names.count(name) == 1 else f"{name} {steps:,} steps, {path}"
            entries.append(trained_entry(name, seeds, self.harness.compile()))
        return entries

    def run(self, mapper: Mapper = map, listener: Listener | None = None) -> Comparison:
        """Train what is missing, and score. ``mapper`` runs each training, and then each tape."""
        view, models = self.harness.compile(), None
        rounds: list[Records] = []
        entries = [Entry(agent.name, (agent,), view, portable=False) for agent in self.lineup.objects]
        if self.lineup.models:
            from harness_factory.llm.models import Models

            if (record := self.folder / "llm").exists():  # or it would stand in for a cache that was cleared
                record.rename(unused_path(self.folder / "llm-earlier"))
            models = Models(self.llm, self.budget, self.folder)
            speakers = [models.agent(spec, self.harness) for spec in self.lineup.models]
            entries += [Entry(agent.name, (agent,), view, portable=False) for agent in speakers]
            if not (rounds := self._afforded(models, speakers)):
                raise SettingError("the budget is too small for a buy and a sell by each language model")

        if mapper is not map and len(self.missing) > 1:
            for job, saved in zip(self.missing, mapper(train_agent, self.missing), strict=True):
                if listener:  # it cannot follow into another process, so it hears only the end
                    listener(job, saved)
        trained = [train_agent(job, listener) for job in self.jobs]
        for algorithm in self.lineup.algorithms:
            seeds = [saved for saved in trained if saved.origin.algorithm == algorithm]
            entries.append(trained_entry(algorithm, seeds, view))
        entries += self._saved_entries
        for name in self.lineup.references:
            entries += reference_entries(name, self.train, view, self.seeds)

        comparison = score(
            self.scored,
            entries,
            harness=self.harness.text,
            starts=self.starts,
            rounds=rounds,
            seed=self.seeds[0],
            both_queues=self.both_queues,
            mapper=mapper,
        )
        if models:
            notes = [f"Language models used {models.spend}; not from the cache: {models.paid}."]
            notes += [
                f"Bad replies of {one.name}: {dict(one.bad_replies)}." for one in speakers if one.bad_replies
            ]
            if (starts := sum(map(len, rounds)) // 2) < self.starts:
                notes.append(f"Every agent played the {starts:,} start times that the budget allowed.")
            comparison = dataclasses.replace(comparison, notes=(*notes, *comparison.notes))
        return comparison

    def _afforded(self, models: Models, speakers: Sequence[LLMAgent]) -> list[Records]:
        """Let the models play growing rounds of episodes while the budget lasts, and give those that all finished.

        Scoring then asks the same prompts, which cost nothing. The rounds do not depend on the budget, so a larger
        one pays only for what it adds.
        """
        from harness_factory.llm.models import MOST_STARTS

        queues, view = queues_of(self.scored, self.both_queues), self.harness.compile()
        arenas = [Arena(self.scored.but(queue=queue), view) for queue in queues]
        episodes = coarse_to_fine(spread_episodes(self.scored, min(self.starts, MOST_STARTS), self.seeds[0]))
        rounds, done = [], 0
        with contextlib.suppress(BudgetExhaustedError):
            while room := models.affordable_starts(
                self.harness, self.scored.task, len(speakers) * len(arenas)
            ):
                if not len(group := episodes[2 * done :][: 2 * min(room, 1 + done // 4)]):
                    break
                for arena, speaker in itertools.product(arenas, speakers):
                    arena.run(speaker, group)
                rounds.append(group)
                done += len(group) // 2
        for speaker in speakers:
            speaker.bad_replies.clear()  # scoring counts them again
        return rounds


def evaluate(
    agents: Iterable[Named], data: Data = None, *, mapper: Mapper = map, **settings: Any
) -> Comparison:
    """Score agents, with the settings of :meth:`Contest.plan`. Results are written only if ``out`` is given."""
    contest = Contest.plan(agents, data, **settings)
    comparison = contest.run(mapper)
    if settings.get("out") is not None:
        from baselines.comparison.files import write_comparison

        write_comparison(comparison, contest.folder)
    return comparison


def _usual_folder(train: Simulator, harness: Harness) -> Path:
    """The same for the same data, task and harness, so that a later command finds the agents trained before."""
    setting = repr((spans_of(train.market), train.terms, train.task.reward, harness.text))
    return run_path(train.market.dataset, f"agents-{hashlib.sha256(setting.encode()).hexdigest()[:8]}")
