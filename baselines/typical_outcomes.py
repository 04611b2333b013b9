"""How each price did on earlier data. A learner finds this out in training, and a language model must be told."""

from lob_gym import Action, Simulator
from lob_gym.evaluation.sampling import thinned
from lob_gym.sim import Records
from lob_gym.storage import Model

TYPICAL_STARTS = 1_000
"""About this many start times are played, each as a buy and a sell."""
_FEWEST_EPISODES = 100


class TypicalOutcome(Model):
    """The mean outcome of choosing one price at every decision, with no guard.

    Attributes:
        fill_ratio: The fraction of the order that filled passively.
        cost: The cost, in the task's unit.
    """

    fill_ratio: float
    cost: float


def measure_typical_outcomes(simulator: Simulator, episodes: Records) -> dict[str, TypicalOutcome]:
    """Play each price throughout some episodes, which must all be earlier than those that the agent will play.

    Returns:
        An outcome for each price, by name. There are none if the episodes are too few to be typical.
    """
    if len(episodes) < _FEWEST_EPISODES:
        return {}
    sample = thinned(episodes, max(1, len(episodes) // (2 * TYPICAL_STARTS)))
    outcomes = {}
    for price in Action:
        played = simulator.play(sample, simulator.task.kind.usual_action(price))
        outcomes[price.name] = TypicalOutcome(
            fill_ratio=float(played["fill_ratio"].mean()), cost=float(-played["episode_return"].mean())
        )
    return outcomes
