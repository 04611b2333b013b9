"""The Factory that every other should beat."""

import numpy as np

from harness_factory.factories.experience import Experience
from harness_factory.factories.proposal import Proposal


class RandomFactory:
    """Any legal mutation of the best harness so far, with equal chance, that leads somewhere new."""

    name = "random"

    def propose(self, experience: Experience) -> Proposal | None:
        if not (untried := experience.untried()):
            return None
        random = np.random.default_rng([experience.seed, len(experience.lineage)])
        return Proposal(untried[random.integers(len(untried))], "Chosen at random.")
