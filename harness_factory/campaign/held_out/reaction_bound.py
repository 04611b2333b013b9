"""What reaction could do to a run, on data that has too few real quotes inside the spread to fit it on."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from baselines.comparison.scoring import Scored
from lob_gym import Simulator, Tape, Task, View
from lob_gym.data.receive_times import measure_delays
from lob_gym.evaluation import NO_ACTION, Run
from lob_gym.tasks.actions import INSIDE
from lob_gym.tasks.latency import RECORDED


def charge_for_reaction(scored: Scored, name: str) -> tuple[Scored, float]:
    """Charge one entry the worst in each episode that reaction could change, and give the share of such episodes."""
    played = scored.played_by(name)
    inside = maybe_inside(scored.simulator, played.view, played.runs[0])
    charged = dataclasses.replace(played, runs=[at_worst(scored.simulator, played.runs[0], inside)])
    return dataclasses.replace(scored, played=[charged]), float(inside.mean())


def maybe_inside(simulator: Simulator, view: View, run: Run) -> NDArray[np.bool_]:
    """Find every episode in which an order may have been priced inside the spread. Reaction changes no other."""
    task = simulator.task
    aimed = task.kind.aims_inside(run.actions) & (run.actions != NO_ACTION)
    offsets_ns = task.horizon_ns * np.arange(task.decisions + 1) // task.decisions
    times_ns = run.episodes["start_ns"][:, None] + offsets_ns
    steps_played = (run.actions != NO_ACTION).sum(axis=1)
    # A guard sends its own action, or the agent's again, at any time up to the end of the last step played.
    has_inside_guard = any(guard.action == price.name for guard in view.guards for price in INSIDE)
    aimed_at_any_time = (aimed.any(axis=1) | has_inside_guard) & (run.outcomes["guard_messages"] > 0)

    found = np.zeros(len(run.episodes), np.bool_)
    for number in np.unique(run.episodes["tape"]):
        tape = simulator.market.tapes[number]
        on_tape = run.episodes["tape"] == number
        is_wide = _has_room_inside(tape)
        events = np.searchsorted(tape.events["time"], times_ns[on_tape], "right") - 1
        # Under a feed latency, the book that was seen is any from so long before.
        earliest_ns = times_ns[on_tape] - _longest_feed_delay_ns(task, tape)
        earliest = np.maximum(np.searchsorted(tape.events["time"], earliest_ns, "right") - 1, 0)
        wide_so_far = np.append(0, np.cumsum(is_wide))
        was_seen_wide = wide_so_far[events + 1] > wide_so_far[earliest]
        at_a_decision = (aimed[on_tape] & was_seen_wide[:, :-1]).any(axis=1)

        last_event = events[np.arange(len(events)), steps_played[on_tape]]
        was_ever_wide = wide_so_far[last_event + 1] > wide_so_far[earliest[:, 0]]
        found[on_tape] = at_a_decision | (aimed_at_any_time[on_tape] & was_ever_wide)
    return found


def _longest_feed_delay_ns(task: Task, tape: Tape) -> int:
    recorded = measure_delays(tape) if task.feed_latency == RECORDED else None
    return recorded.most_ns if recorded else int(task.feed_delays.values_ns[-1])


def _has_room_inside(tape: Tape) -> NDArray[np.bool_]:
    """Find the events after which an order can be priced inside the spread."""
    bids = tape.events["bid"]
    is_wide: NDArray[np.bool_] = tape.events["ask"] - bids > tape.ticks.at(bids)
    is_wide[:-1] &= np.diff(tape.events["time"]) > 0  # orders are priced after a time stamp's last event
    return is_wide


def at_worst(simulator: Simulator, run: Run, chosen: NDArray[np.bool_]) -> Run:
    """Charge each chosen episode of a run as its dearest constant action in hindsight, if that is more."""
    worst_returns = simulator.counterfactuals(run.episodes).min(axis=1)
    outcomes = run.outcomes.copy()
    outcomes["episode_return"][chosen] = np.minimum(outcomes["episode_return"], worst_returns)[chosen]
    return dataclasses.replace(run, outcomes=outcomes)
