"""The Factory that proposes at random, which every other should beat."""

import numpy as np

from harness_factory.factories.experience import Experience
from harness_factory.factories.proposal import Proposal


class RandomFactory:
    """Proposes any legal mutation of the best harness so far that leads somewhere new, with equal chance."""

    name = "random"

    def propose(self, experience: Experience) -> Proposal | None:
        """Draw a mutation, from the campaign's seed and the generation's number, unless none is left."""
        untried = experience.untried()
        if not untried:
            return None
        random = np.random.default_rng([experience.seed, len(experience.lineage)])
        return Proposal(untried[random.integers(len(untried))], "Chosen at random.")
