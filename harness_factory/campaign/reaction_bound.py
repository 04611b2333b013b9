"""What reaction could do to a run, on data that has too few real quotes inside the spread to fit it on."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from lob_gym import Action, Quantity, Simulator, View
from lob_gym.evaluation import NO_ACTION, Run

_INSIDE = (Action.IMPROVE, Action.MID)
"""Only these can be priced inside the spread, and only while it is wider than a tick."""


def _aimed_inside(actions: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Find the actions with such a price. A parent order's number holds a quantity too, which may be nothing."""
    quantities, prices = np.divmod(actions, len(Action))
    return np.asarray(np.isin(prices, _INSIDE) & (quantities != Quantity.NONE) & (actions != NO_ACTION))


def maybe_inside(simulator: Simulator, view: View, run: Run) -> NDArray[np.bool_]:
    """Every episode in which an order may have been priced inside the spread. Reaction changes no other."""
    task = simulator.task
    aimed = _aimed_inside(run.actions)
    times = (
        run.episodes["start_ns"][:, None] + task.horizon_ns * np.arange(task.decisions + 1) // task.decisions
    )
    # A guard sends its own action, or the agent's again, at any time up to the end of the last step played.
    any_time = aimed.any(axis=1) | any(guard.action == one.name for guard in view.guards for one in _INSIDE)
    any_time &= run.outcomes["guard_messages"] > 0
    steps, found = (run.actions != NO_ACTION).sum(axis=1), np.zeros(len(times), np.bool_)
    for number in np.unique(run.episodes["tape"]):
        tape, own = simulator.market.tapes[number], run.episodes["tape"] == number
        bid, ask, ticks = tape.events["bid"], tape.events["ask"], tape.ticks
        wide = ask - bid > ticks.at(bid)
        wide[:-1] &= np.diff(tape.events["time"]) > 0  # orders are priced after a time stamp's last event
        events = np.searchsorted(tape.events["time"], times[own], "right") - 1
        first, last = events[:, 0], events[np.arange(len(events)), steps[own]]
        wide_before = np.append(0, np.cumsum(wide))
        ever_wide = wide_before[last + 1] > wide_before[first]
        found[own] = (aimed[own] & wide[events[:, :-1]]).any(axis=1) | (any_time[own] & ever_wide)
    return found


def at_worst(simulator: Simulator, run: Run, chosen: NDArray[np.bool_]) -> Run:
    """The run, with each chosen episode charged as its dearest constant action in hindsight, if that is more."""
    outcomes, worst = run.outcomes.copy(), simulator.counterfactuals(run.episodes).min(axis=1)
    outcomes["episode_return"][chosen] = np.minimum(outcomes["episode_return"], worst)[chosen]
    return dataclasses.replace(run, outcomes=outcomes)
