"""Runs a comparison: which conditions it covers, how it spreads the tapes over workers, and which rows it makes."""

import dataclasses
import functools
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.comparison.conditions import AS_GIVEN, REACTION, Condition
from baselines.comparison.entry import Entry
from baselines.comparison.exposure import label_exposure
from baselines.comparison.made_for import label_conditions
from baselines.comparison.notes import write_notes
from baselines.comparison.results import Comparison
from baselines.comparison.rows import BEST_STATIC, Played, Row
from baselines.comparison.scoring import Bar, Scored, choose_static, score_policies
from lob_gym import SettingError, Simulator, Task
from lob_gym.evaluation import Arena, Run
from lob_gym.evaluation.agent import is_rowwise
from lob_gym.evaluation.openings import note_opening
from lob_gym.evaluation.static import Mapper, run_of
from lob_gym.sim import Records
from lob_gym.sim.reaction import why_no_reaction


def score(
    simulator: Simulator,
    entries: Sequence[Entry],
    rounds: Sequence[Records],
    harness: str,
    both_queues: bool = False,
    mapper: Mapper = map,
) -> Comparison:
    """Score entries beside the best static policy, under the task and under the conditions that a table shows.

    Those are reaction, where it can be fitted, and half and twice any impact.

    Args:
        simulator: The split to score, and the task.
        entries: Who plays.
        rounds: The episodes, in groups that each have a feedback history of their own.
        harness: The harness's text, which is stored with the results.
        both_queues: Whether to play the same agents again under the other queue model.
        mapper: A pool's ``map``, which then plays each tape.

    Returns:
        A row for each entry, and for the best static policy.

    Raises:
        SettingError: If two entries have one name.

    Example:
        >>> from baselines.comparison import Entry, score
        >>> from baselines.constant import Constant
        >>> from lob_gym import Action, Market, Simulator, Synthetic, View
        >>> from lob_gym.evaluation import spread_episodes
        >>> simulator = Simulator(Market(Synthetic(seconds=2000), "validation"))
        >>> entry = Entry("cross", (Constant(Action.CROSS),), View())
        >>> score(simulator, [entry], [spread_episodes(simulator, 50)], harness="")["cross"].episodes
        100
    """
    names = [BEST_STATIC, *(entry.name for entry in entries)]
    for name in names:
        if names.count(name) > 1:
            raise SettingError(f"two agents are named {name!r}")

    entries = [
        dataclasses.replace(entry, made_for=label_conditions(entry.saved, simulator)) for entry in entries
    ]
    market = simulator.market
    bar = Bar(choose_static(simulator))
    conditions = list_conditions(simulator, both_queues)
    scored = score_policies(entries, conditions, simulator, TapeByTape(rounds, mapper), bar)
    rows, by_column = _tabulate(scored, simulator.task)
    static_name = scored[0].static.name(simulator, np.concatenate(rounds))
    openings = note_opening(market.dataset, uuid.uuid4().hex) if market.split == "test" else None
    tabled = [part.simulator for part in scored if _column_of(part.condition, simulator.task) is None]
    return Comparison(
        data=market.label,
        split=market.split,
        task=simulator.task,
        terms={played.task.queue: played.terms for played in tabled},
        harness=harness,
        entries=tuple(entries),
        rows=tuple(rows),
        notes=tuple(write_notes(simulator, entries, rows, by_column, static_name, openings)),
        test_openings=openings,
        details=tuple(part.details() for part in scored),
    )


def list_conditions(simulator: Simulator, both_queues: bool) -> list[Condition]:
    """List all that a comparison plays.

    Each queue model comes first. Then each comes under reaction, if that can be fitted, and at half and twice any
    impact.
    """
    task = simulator.task
    queues = [AS_GIVEN]
    if both_queues:
        queues.append(Condition(queue=simulator.other_queue))
    footprints = []
    if not task.reaction and not why_no_reaction(simulator.market):
        footprints.append(REACTION)
    for impact in task.other_impacts.values():
        if impact != task.impact:
            footprints.append(Condition(impact=impact))
    return queues + [queue | footprint for footprint in footprints for queue in queues]


def _column_of(condition: Condition, task: Task) -> str | None:
    """Name the field of a row that holds the result under a condition. A queue model has rows of its own instead."""
    if condition.impact is not None:
        return "half_impact" if condition.impact < task.impact else "twice_impact"
    if condition.reaction:
        return "reacting"
    return None


def _tabulate(scored: Sequence[Scored], task: Task) -> tuple[list[Row], dict[str, list[Row]]]:
    """Make the rows of each queue model, with a column for each other condition. Give those conditions' rows too."""
    rows: list[Row] = []
    by_column: dict[str, list[Row]] = {}
    for part in scored:
        column = _column_of(part.condition, task)
        if column is None:
            rows += part.rows()
        else:
            by_column.setdefault(column, []).extend(part.rows(risks=False))
    for column, column_rows in by_column.items():
        for number, row in enumerate(column_rows):
            cell: dict[str, Any] = {column: row.vs_static}
            rows[number] = dataclasses.replace(rows[number], **cell)
    return rows, by_column


class TapeByTape:
    """Plays each tape of each round as a job of its own, for the agents that allow it.

    Args:
        rounds: The episodes, in groups that each have a feedback history of their own.
        mapper: Runs the jobs.
    """

    def __init__(self, rounds: Sequence[Records], mapper: Mapper = map) -> None:
        self._mapper = mapper
        self._jobs = [group[group["tape"] == tape] for group in rounds for tape in np.unique(group["tape"])]
        self.episodes: Records = np.concatenate(self._jobs)

    def play(self, simulator: Simulator, entries: Sequence[Entry]) -> list[Played]:
        """Play every agent of every entry. An entry's label says if it has seen this data before."""
        runs: dict[str, list[Run]] = {}
        portable = []
        local = []
        for entry in entries:
            if not all(is_rowwise(agent) for agent in entry.agents):
                # It may remember what it saw, so it plays all tapes in one pass over the clock.
                runs[entry.name] = _play_entries(simulator, [entry], self.episodes)[0]
            elif entry.portable:
                portable.append(entry)
            else:
                local.append(entry)
        runs |= self._play_jobs(simulator, portable, self._mapper)
        runs |= self._play_jobs(simulator, local, map)

        played = []
        for entry in entries:
            labels = [entry.label, label_exposure(entry.saved, simulator.market), entry.made_for]
            label = ", ".join(filter(None, labels))
            played.append(Played(entry.name, runs[entry.name], entry.view, label, entry.made_for))
        return played

    def _play_jobs(
        self, simulator: Simulator, entries: Sequence[Entry], mapper: Mapper
    ) -> dict[str, list[Run]]:
        """Give each entry's runs, one for each seed, by its name."""
        if not entries:
            return {}
        light = [dataclasses.replace(entry, saved=()) for entry in entries]  # they are sent with every job
        by_job = list(mapper(functools.partial(_play_entries, simulator, light), self._jobs))
        runs = {}
        for number, entry in enumerate(entries):
            by_seed = zip(*(job[number] for job in by_job), strict=True)
            runs[entry.name] = [Run.joined(parts) for parts in by_seed]
        return runs


def _play_entries(simulator: Simulator, entries: Sequence[Entry], episodes: Records) -> list[list[Run]]:
    """Give a run for each agent of each entry. Hindsight has no agent, and plays each episode's best constant."""
    runs = []
    for entry in entries:
        if entry.agents:
            runs.append([Arena(simulator, entry.view).run(agent, episodes) for agent in entry.agents])
        else:
            best_actions = simulator.counterfactuals(episodes).argmax(axis=1)
            runs.append([run_of(simulator, episodes, best_actions)])
    return runs
