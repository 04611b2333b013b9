"""The Factory that every other should beat."""

import numpy as np

from harness_factory.campaign.experience import Experience
from harness_factory.campaign.protocols import Proposal


class RandomFactory:
    """Any legal mutation of the best harness so far, with equal chance, that leads somewhere new."""

    name = "random"

    def propose(self, experience: Experience) -> Proposal | None:
        untried = [
            mutation
            for mutation in experience.legal()
            if experience.classic or mutation.apply(experience.harness).hash not in experience.tried
        ]
        if not untried:
            return None
        random = np.random.default_rng([experience.seed, len(experience.lineage)])
        return Proposal(untried[random.integers(len(untried))], "Chosen at random.")
