"""Tells a played episode moment by moment: each decision, each firing of a guard, and each fill."""

from collections.abc import Iterator

import numpy as np

from harness_factory.factories.query_results import EpisodeTrace, Moment
from lob_gym.data.layout import NS
from lob_gym.evaluation import NO_ACTION, Arena, Run
from lob_gym.sim.trace import Trace, trace


def trace_episode(arena: Arena, run: Run, number: int, parent_cost: float | None) -> EpisodeTrace:
    """Play one episode of a run again, slowly, with the actions that the agent chose in it."""
    actions = [action for action in run.actions[number].tolist() if action != NO_ACTION]
    played = trace(arena.simulator, run.episodes[number : number + 1], actions, arena.view)
    list_events = _list_quoting_events if played.task.kind.side_count > 1 else _list_firings_and_fills
    moments = [*_list_decisions(played), *list_events(played)]
    return EpisodeTrace(
        cost=float(run.costs[number]),
        parent_cost=parent_cost,
        fill_ratio=float(run.outcomes["fill_ratio"][number]),
        moments=tuple(sorted(moments, key=lambda moment: moment.seconds)),
    )


def _list_decisions(played: Trace) -> Iterator[Moment]:
    task = played.task
    for decision, action in enumerate(played.actions):
        time_ns = played.start_ns + task.horizon_ns * decision // task.decisions
        yield _make_moment(played, time_ns, f"the agent plays {task.kind.action_name(action)}")


def _list_firings_and_fills(played: Trace) -> Iterator[Moment]:
    moments = played.moments
    changed = (np.diff(moments["guard"]) != 0) | (np.diff(moments["unfilled"]) != 0)
    for row in np.flatnonzero(changed):
        before = moments[row]
        after = moments[row + 1]
        time_ns = int(after["time_ns"])
        filled = int(before["unfilled"] - after["unfilled"])
        if filled:
            how = "passively" if after["passive"] > before["passive"] else "by crossing"
            yield _make_moment(played, time_ns, f"{filled / played.size:.0%} fills {how}")
        place = int(after["guard"])
        if place and place != before["guard"]:
            yield _make_moment(
                played, time_ns, f"guard {place} fires: {played.guards[place - 1].action}", place
            )
    left = int(moments["unfilled"][-1])
    if left:
        yield _make_moment(played, played.now_ns, f"{left / played.size:.0%} crosses at the deadline")


def _list_quoting_events(played: Trace) -> Iterator[Moment]:
    moments = played.moments
    inventories = moments["bought"] - moments["sold"]
    for side, guard_field, filled_field in (("bid", "guard", "bought"), ("ask", "ask_guard", "sold")):
        for row in 1 + np.flatnonzero(np.diff(moments[filled_field])):
            share = (moments[filled_field][row] - moments[filled_field][row - 1]) / played.size
            event = f"{share:.0%} of the {side} fills, to hold {inventories[row] / played.size:+.2g} quotes"
            yield _make_moment(played, int(moments["time_ns"][row]), event)
        for row in 1 + np.flatnonzero(np.diff(moments[guard_field])):
            place = int(moments[guard_field][row])
            if place:
                event = f"guard {place} fires on the {side}: {played.guards[place - 1].action}"
                yield _make_moment(played, int(moments["time_ns"][row]), event, place)
    if inventories[-1]:
        yield _make_moment(
            played, played.now_ns, f"{inventories[-1] / played.size:+.2g} quotes cross at the end"
        )


def _make_moment(played: Trace, time_ns: int, event: str, guard: int | None = None) -> Moment:
    tape = played.tape
    first, now = tape.events[[tape.count_until(played.start_ns) - 1, tape.count_until(time_ns) - 1]]
    tick = float(tape.ticks.at(now["bid"]))
    rise = (int(now["bid"]) + int(now["ask"]) - int(first["bid"]) - int(first["ask"])) / 2
    return Moment(
        seconds=(time_ns - played.start_ns) / NS,
        event=event,
        guard=guard,
        spread=round((int(now["ask"]) - int(now["bid"])) / tick, 2),
        mid_move=round(played.sign * rise / tick, 2) + 0.0,
    )
