"""How many episodes a campaign plays, and what a trainer is told in order to choose that."""

from collections.abc import Collection
from dataclasses import dataclass

from baselines.feature_models.fitting import MOST_STARTS
from harness_factory.language import Harness
from lob_gym import Task


@dataclass(frozen=True)
class Effort:
    """A campaign's sample sizes. Each start time is two episodes, a buy and a sell.

    The agent plays the validation episodes once a harness. It plays the test episodes with the start, and with the
    delivered harness: as given, under the other queue model, under reaction, and at other latencies. With impact, it
    plays them at half and at twice that too. A target over the start adds a play of the start under reaction.

    Attributes:
        train_starts: The start times that an agent learns from.
        validation_starts: The start times on which each harness is scored.
        test_starts: The start times of the final test.
        generations: The most that the agent can afford. The brief may ask for fewer.
        drop_early: Whether to give up a candidate that is behind after half of the blocks.
        folds: The data before the test split is cut into one part more than this. Each later part is scored by an
            agent made from those before it. With 0, the agent learns on the train split and is scored on the
            validation split.
        ablations: The budget for scoring the delivered harness without each of its parts, where the ledger has no
            such score. A feature counts as 1, a guard or the best constant offset as 4, and another offset as a
            quarter.
        promotion_errors: By how many standard errors a candidate must beat the best so far, to be promoted.
        delivery_errors: By how many a promoted one must beat the best static policy, to be delivered. Both are low, as
            scores are forward in time, and only the test claims a gain.
        latencies: At how many other latencies the test is played, if it shows a saving. Six is all that are usual.
    """

    train_starts: int = MOST_STARTS
    validation_starts: int = 4_000
    test_starts: int = 6_000
    generations: int = 10_000
    drop_early: bool = False
    folds: int = 3
    ablations: int = 20
    promotion_errors: float = 0.5
    delivery_errors: float = 0.0
    latencies: int = 6


@dataclass(frozen=True)
class Plan:
    """What is known of a campaign when its samples are sized.

    Attributes:
        task: The task.
        start: The starting harness.
        frozen: The fields of the harness that may not change.
        factory: The Factory's name.
        test_runs: How many times the agent will play the test's episodes. It is 0 if nothing is held out.
        train_steps: The steps of reinforcement learning for each harness, if the user gave none.
        effort: That of a campaign which has begun. Other episodes would not pair with those already scored.
    """

    task: Task
    start: Harness
    frozen: Collection[str] = ()
    factory: str = ""
    test_runs: int = 0
    train_steps: int = 0
    effort: Effort | None = None
