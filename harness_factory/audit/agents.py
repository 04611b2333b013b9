"""Audits a user's agent. Within a run it is shown only the past, but it may remember later rows from an earlier run."""

import numpy as np

from harness_factory.audit.leak import AGENT, Leak
from lob_gym.data.layout import NS
from lob_gym.evaluation import Agent, Arena, estimate, spread_episodes
from lob_gym.evaluation.agent import fresh, is_rowwise
from lob_gym.evaluation.sampling import BLOCKS

_FEWEST_STARTS = 100
_MOST_STARTS = 6_000
_MOST_DECISIONS = 60_000
"""The limit on the decisions of all the episodes together. Each start time has a buy and a sell."""
_SCREENING_EPISODES = 600
"""An agent that plays this many episodes in the same way twice passes at once."""
_ALPHA_IF_RANDOM = 1e-4
_ALPHA_IF_SETTLED = 0.02
"""An agent that changes its actions once and never again is not random, so less evidence is needed against it."""


def audit_agent(arena: Arena, agent: Agent) -> Leak | None:
    """Let an agent play some episodes again. It may act differently the second time, but must not do better.

    Args:
        arena: Where it plays.
        agent: The agent. A copy of it plays, if one can be made.

    Returns:
        The evidence, if it gains from having seen the episodes before; otherwise ``None``.
    """
    if is_rowwise(agent):
        return None
    agent = fresh(agent)
    simulator = arena.simulator
    starts = _MOST_DECISIONS // 2 // simulator.task.decisions
    episodes = spread_episodes(simulator, min(_MOST_STARTS, max(_FEWEST_STARTS, starts)))
    quarter = len(episodes) // 4

    screening = episodes[: min(_SCREENING_EPISODES, quarter)]
    if np.array_equal(arena.run(agent, screening).actions, arena.run(agent, screening).actions):
        return None

    # The first quarter lets an agent that learns as it goes settle down.
    arena.run(agent, episodes[len(screening) : quarter])
    tested = episodes[quarter:]
    first_costs = arena.run(agent, tested).costs
    second_costs = arena.run(agent, tested).costs
    third_costs = arena.run(agent, tested).costs

    alpha = _ALPHA_IF_SETTLED if np.array_equal(second_costs, third_costs) else _ALPHA_IF_RANDOM
    blocks = np.arange(len(tested)) * BLOCKS // len(tested)
    if estimate(first_costs - second_costs, blocks).p_gain > alpha:
        return None
    return Leak(
        tape=simulator.market.label,
        time=tested["start_ns"][0] / NS,
        slot=AGENT,
        real=first_costs.mean(),
        scrambled=second_costs.mean(),
    )
