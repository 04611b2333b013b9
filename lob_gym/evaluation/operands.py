"""Reads, in agent states, the values that a guard's conditions would see."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation.arena import Arena
from lob_gym.sim import Records, Simulator, View

_SAMPLED_DECISIONS = 10

FitModels: TypeAlias = Callable[[View], View]
"""It gives a view the models of its fitted features."""


def read_operand(arena: Arena, operand: str, states: Records, fit: FitModels) -> NDArray[np.float32]:
    """Give the values that a guard's condition would read.

    Args:
        arena: Its view gives the window and the set of features.
        operand: A slot or an expression.
        states: The agent states in which to read it.
        fit: Gives a view its feature models.

    Returns:
        A value for each state, in the unit of a guard's threshold.
    """
    feature, slot_number = arena.view.operand(operand)
    if feature is None:
        return states["own"][:, slot_number]
    view = View(1, arena.view.lookback, features=(feature.name,), known=arena.view.known)
    rows = Arena(arena.simulator, fit(view)).observe(states)
    values = rows[:, view.shown.index(feature.slots[slot_number].name)]
    # An observation shows an expression through asinh, and a guard reads it as it is.
    return np.sinh(values) if feature.expressions else values


def sample_states(simulator: Simulator, episodes: Records) -> Records:
    """Collect the agent states at up to about ten decisions of each episode, under a constant ``JOIN``."""
    batch = simulator.begin(episodes)
    every = max(1, simulator.task.decisions // _SAMPLED_DECISIONS)
    states = []
    for decision in range(simulator.task.decisions):
        if decision % every == 0:
            states.append(batch.agent_states[batch.live])
        batch.step(np.full(len(batch), simulator.task.kind.action_named("JOIN")))
    return np.concatenate(states, dtype=batch.agent_states.dtype)
