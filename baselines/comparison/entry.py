"""Who takes part in a comparison."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from baselines.saved import SavedAgent
from lob_gym import View
from lob_gym.evaluation import Agent
from lob_gym.evaluation.agent import fresh

FULL_INFORMATION = "full-information"
OWN_REWARD = "own reward"
UNKNOWN_TRAINING = "training unknown"


@dataclass(frozen=True)
class Entry:
    """An agent's seeds and the view through which they play. It becomes one row of a comparison's table.

    Attributes:
        name: The name of its row.
        agents: One agent for each seed. An entry with none plays each episode's best constant action, in hindsight.
        view: What the agents see and may do, with the models of any fitted features.
        label: What a reader must know to compare it fairly, such as ``full-information``.
        saved: The files that the agents came from, which say on what data they learnt.
        portable: Whether the agents can be pickled and played in another process. Language models cannot, as they
            share a budget.
        made_for: The conditions that its agents were made for, in words, if it is scored under others.
    """

    name: str
    agents: tuple[Agent, ...]
    view: View
    label: str = ""
    saved: tuple[SavedAgent, ...] = ()
    portable: bool = True
    made_for: str = ""

    def copy(self) -> Entry:
        """Copy the agents, so that the copy will not remember what this entry plays from here on.

        Returns:
            The entry of the copies.
        """
        return dataclasses.replace(self, agents=tuple(fresh(agent) for agent in self.agents))
