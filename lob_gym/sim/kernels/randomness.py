"""Random numbers by SplitMix64 (Steele, Lea and Flood, 2014)."""

import numpy as np

from lob_gym.jit import Record, inline

_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@inline
def scrambled(state: int) -> int:
    """Give the 64 bits that follow a state."""
    bits = np.uint64(state) + _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> np.uint64(31))))


@inline
def random_below(draws: Record, bound: int) -> int:
    """Draw a lane's next number, from 0 to ``bound - 1``."""
    bits = np.uint64(scrambled(draws.random))
    draws.random = np.int64(np.uint64(draws.random) + _GAMMA)
    return int(np.int64(bits % np.uint64(bound)))
