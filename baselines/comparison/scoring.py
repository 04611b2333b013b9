"""Plays every entry on the same episodes, a tape at a time, and pairs it with the best static policy."""

import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from baselines.comparison.details import Details
from baselines.comparison.results import FULL_INFORMATION, OWN_REWARD, UNKNOWN_TRAINING, Comparison, Entry
from baselines.comparison.rows import BEST_STATIC, BOUND, Played, Row, rows_of
from baselines.saved import SavedAgent
from baselines.spans import overlap, reaches
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Split
from lob_gym.evaluation import Arena, Run
from lob_gym.evaluation.agent import fresh, is_rowwise
from lob_gym.evaluation.openings import note_opening
from lob_gym.evaluation.risk import guessed_and_dearest
from lob_gym.evaluation.static import StaticPolicy, run_of
from lob_gym.evaluation.statistics import FEWEST_BLOCKS
from lob_gym.sim import Records
from lob_gym.sim.reaction import why_no_reaction
from lob_gym.tasks.task import REPLAY_CAVEAT

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like ``map``, or a pool's: it gives the results in order."""

CHOSEN_ON: dict[str, tuple[Split, ...]] = {
    "train": ("validation",),
    "validation": ("train",),
    "test": ("train", "validation"),
}
"""For each split that can be scored, those on which the best static policy is chosen."""
_BEYOND_BOOK = 0.05


def _score_tape(simulator: Simulator, entries: Sequence[Entry], episodes: Records) -> list[list[Run]]:
    """For each entry, a run of each of its agents. Hindsight has none, and plays each episode's best constant."""
    return [
        [Arena(simulator, entry.view).run(agent, episodes) for agent in entry.agents]
        or [run_of(simulator, episodes, simulator.counterfactuals(episodes).argmax(axis=1))]
        for entry in entries
    ]


def score(
    simulator: Simulator,
    entries: Sequence[Entry],
    rounds: Sequence[Records],
    harness: str,
    both_queues: bool = False,
    mapper: Mapper = map,
) -> Comparison:
    """Score the entries, and the best static policy, on the simulator's split, and again in each of its variants.

    Args:
        rounds: the episodes, in groups that each have a feedback history of their own.
        both_queues: whether to play the same agents again under the other queue model.
    """
    market, task = simulator.market, simulator.task
    names = [BEST_STATIC, *(entry.name for entry in entries)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise SettingError(f"two agents are named {twice[0]!r}")
    others = [Market(market.dataset, split) for split in CHOSEN_ON[market.split]]
    variants = variants_of(simulator, both_queues)
    # Copied before any play, so that none remembers these episodes.
    copies = [
        [dataclasses.replace(one, agents=tuple(map(fresh, one.agents))) for one in entries]
        for _ in variants[1:]
    ]
    rows: list[Row] = []
    again: dict[str, list[Row]] = {}
    details = []
    usual = StaticPolicy.chosen_on(*(Simulator(other, task) for other in others))
    for variant, playing in zip(variants, (entries, *copies), strict=True):
        episodes, played = _played(variant, rounds, playing, mapper)
        static = usual
        if variant is not simulator:
            chosen_there = StaticPolicy.chosen_on(*(Simulator(other, variant.task) for other in others))
            static = usual.or_cheaper(chosen_there, variant, episodes)
        column = _column_of(variant.task, task)
        found = again.setdefault(column, []) if column else rows
        found += rows_of(variant, episodes, static, played, risks=not column)
        details.append(Details(variant, episodes, static, played))
    for column, found in again.items():
        for number, row in enumerate(found):
            rows[number] = dataclasses.replace(rows[number], **{column: row.vs_static})  # type: ignore[arg-type]
    best = usual.name(simulator, np.concatenate(rounds))
    openings = note_opening(market.dataset, uuid.uuid4().hex) if market.split == "test" else None
    return Comparison(
        data=market.label,
        split=market.split,
        task=task,
        terms={one.task.queue: one.terms for one in variants if not _column_of(one.task, task)},
        harness=harness,
        entries=tuple(entries),
        rows=tuple(rows),
        notes=tuple(_notes(simulator, entries, rows, again, best, openings)),
        test_openings=openings,
        details=tuple(details),
    )


def variants_of(simulator: Simulator, both_queues: bool) -> list[Simulator]:
    """All that a comparison plays: the task under each queue model, and then each under reaction, if that fits, and
    at half and twice any impact.
    """
    plain = [simulator, *([simulator.but(queue=simulator.other_queue)] if both_queues else [])]
    changes: list[dict[str, Any]] = [
        {"impact": impact}
        for impact in simulator.task.other_impacts.values()
        if impact != simulator.task.impact
    ]
    if not (simulator.task.reaction or why_no_reaction(simulator.market)):
        changes.insert(0, {"reaction": True})
    return [*plain, *(one.but(**change) for change in changes for one in plain)]


def _column_of(variant: Task, task: Task) -> str:
    """The field of a row that holds a variant's result; none, if the variant has rows of its own."""
    if variant.impact != task.impact:
        return "half_impact" if variant.impact < task.impact else "twice_impact"
    return "reacting" * (variant.reaction != task.reaction)


def refuse_leak(agents: Sequence[SavedAgent], market: Market) -> None:
    """Refuse a test split that an agent, or one of its calculators, has seen."""
    for saved in agents:
        if market.split == "test" and overlap(saved.seen, market):
            origin = saved.origin
            raise SettingError(
                f"{origin.algorithm} was trained or chosen on part of this test split (on {origin.data}), so it "
                "cannot be tested there; give it later data"
            )


def _played(
    simulator: Simulator,
    rounds: Sequence[Records],
    entries: Sequence[Entry],
    mapper: Mapper,
) -> tuple[Records, list[Played]]:
    parts = [group[group["tape"] == tape] for group in rounds for tape in np.unique(group["tape"])]
    episodes, runs = np.concatenate(parts), {}
    for entry in (entry for entry in entries if not all(map(is_rowwise, entry.agents))):
        runs[entry.name] = _score_tape(simulator, [entry], episodes)[0]  # in one pass over the clock
    for portable, over in ((True, mapper), (False, map)):
        group = [
            dataclasses.replace(e, saved=()) for e in entries if e.portable == portable and e.name not in runs
        ]
        tapes = list(over(functools.partial(_score_tape, simulator, group), parts)) if group else []
        for number, entry in enumerate(group):
            runs[entry.name] = [
                Run.joined(seed) for seed in zip(*(tape[number] for tape in tapes), strict=True)
            ]

    labels = [", ".join(filter(None, (one.label, _exposure(one, simulator.market)))) for one in entries]
    played = [
        Played(one.name, runs[one.name], one.view, label) for one, label in zip(entries, labels, strict=True)
    ]
    return episodes, played


_TRAINED_HERE, _CHOSEN_HERE, _SAW_LATER = "trained here", "chosen here", "saw later data"


def _exposure(entry: Entry, market: Market) -> str:
    origins = [saved.origin for saved in entry.saved]
    if any(overlap(origin.trained_on, market) for origin in origins):
        return _TRAINED_HERE
    if any(overlap(origin.selected_on, market) for origin in origins):
        return _CHOSEN_HERE
    return (
        _SAW_LATER
        if any(reaches(origin.trained_on + origin.selected_on, market) for origin in origins)
        else ""
    )


def _notes(
    simulator: Simulator,
    entries: Sequence[Entry],
    rows: Sequence[Row],
    again: Mapping[str, Sequence[Row]],
    best: str,
    openings: int | None,
) -> Iterator[str]:
    market, labels = simulator.market, {label for row in rows for label in row.label.split(", ")}
    yield (
        f"Costs are in {simulator.task.unit}; lower is better. ± is a 95% interval over blocks of time, for "
        f"each row alone. The best static policy was chosen on {' and '.join(CHOSEN_ON[market.split])}."
    )
    if any(len(row.seed_costs) > 1 for row in rows):
        yield (
            "With several seeds, an interval and its p-value include the variance between them. Few seeds say little "
            "about that, so the interval is wide."
        )
    if simulator.task.parent:
        yield (
            f"It is {best}. To VWAP: the mean price, with fees, against the horizon's VWAP, in bps. Of volume: the "
            "order's part of all that traded until it was done."
        )
    if cap := simulator.task.participation:
        yield (
            f"The cap of {100 * cap:g}% of the volume limits each child. What is left at the deadline still crosses, "
            "so an order can exceed it."
        )
    if costs := [
        f"{again[name][0].cost.mean:.3f}" for name in ("half_impact", "twice_impact") if name in again
    ]:
        yield (
            "Half and twice impact: vs static again, as impact is fitted to public flow, and ours may differ. No agent "
            f"was retrained or told. The best static policy there costs {' and '.join(costs)}."
        )
    if reacting := again.get("reacting"):
        yield (
            "Under reaction: vs static again, with others answering orders inside the spread as they did in the "
            f"train split. No agent was retrained or told; the best static policy there is {reacting[0].label}."
        )
    elif not simulator.task.reaction and (reason := why_no_reaction(market)):
        yield f"One column is left out, as {reason}."
    if again or len({row.queue for row in rows}) > 1:
        yield (
            "Under each other condition, the best static policy is the cheaper of two: the one chosen for the task, "
            "and the one chosen for that condition."
        )
    if FULL_INFORMATION in labels:
        yield "Full-information: it learnt from the reward of every action, which only a replay can give."
    if OWN_REWARD in labels:
        yield "Own reward: it learnt from a training reward of yours, which is no part of these figures."
    if UNKNOWN_TRAINING in labels:
        yield "Training unknown: a zip does not say on what data or task it learnt. If on these times, it is flattered."
    if BOUND in labels:
        yield (
            "Hindsight plays each episode's best constant action, knowing the future: a bound, not a policy."
            + (" An agent that changes its action can pass it." if simulator.task.decisions > 1 else "")
            + (" Guards can pass it." if any(row.risk and row.risk.guard_messages for row in rows) else "")
        )
    if _CHOSEN_HERE in labels:
        yield "Chosen here: it was kept for being the best on this split, which flatters it."
    if _SAW_LATER in labels:
        yield "Saw later data: it was trained or chosen on times after this split begins, which can flatter it."
    if _TRAINED_HERE in labels or market.split == "train":
        yield "Whatever was trained on these episodes is flattered by them."
    trained: dict[str, list[str]] = {}
    for entry in entries:
        if data := {saved.origin.data for saved in entry.saved} - {market.label}:
            trained.setdefault("; ".join(sorted(data)), []).append(entry.name)
    for label, names in trained.items():
        yield f"{', '.join(names)} {'were' if len(names) > 1 else 'was'} trained on {label}."
    if any(row.cost.margin is None for row in rows):
        yield (
            f"± ? marks fewer than {FEWEST_BLOCKS} blocks: too few to show that one agent beats another, so those rows "
            "are not ranked. Episodes that overlap are not independent, and a block spans at least two horizons "
            f"({2 * simulator.task.horizon:g} s) and holds a start time. More data or a shorter horizon gives more."
        )
    if (beyond := max(row.risk.beyond_book for row in rows if row.risk)) > _BEYOND_BOOK:
        yield f"Up to {beyond:.0%} of an agent's quantity was priced past the levels that the data shows."
    guessed_bps, dearest_bps = guessed_and_dearest([row.risk for row in rows if row.risk])
    if simulator.task.reward == "shortfall" and guessed_bps > _BEYOND_BOOK * dearest_bps:
        yield f"Up to {guessed_bps:.2f} bps of an agent's cost is a guess at the levels that the data does not show."
    if len({tape.info.date for tape in market.tapes}) == 1:
        yield "These results hold within this day."
    if openings:
        yield f"This test split has now been opened {'once' if openings == 1 else f'{openings} times'} on this machine."
    yield REPLAY_CAVEAT
