"""The arrays that a vector environment returns beside its observations, made in one call."""

import math

from lob_gym.data.layout import NS
from lob_gym.jit import Array, step_kernel

# The rows of flags. Those after BEGUN are copies of it, as each of Gymnasium's masks must be an array of its own.
PLAYING, DONE, FILLED, FILLED_AT_END, PRICED, PRICED_AT_END, HAS_VWAP, TERMINATED, TRUNCATED, BEGUN = range(
    10
)
REWARD, START_SECONDS = range(2)
SIGN, TAPE_NUMBER = range(2)


@step_kernel
def summarise(
    outcomes: Array, states: Array, same_step: bool, flags: Array, reals: Array, wholes: Array
) -> int:
    """Write a step's flags, real numbers and whole numbers as [row, lane]. Return how many lanes have begun anew."""
    begun_count = 0
    for k, outcome in enumerate(outcomes):
        playing = outcome.sign != 0
        done = outcome.done == 1
        begun = done if same_step else not playing
        flags[PLAYING, k] = playing
        flags[DONE, k] = done
        flags[FILLED, k] = outcome.passive_filled > 0
        flags[PRICED, k] = outcome.mean_price > 0
        flags[HAS_VWAP, k] = done & (not math.isnan(outcome.vwap_slippage_bps))
        flags[BEGUN, k] = begun
        reals[REWARD, k] = outcome.reward
        reals[START_SECONDS, k] = states[k].start_ns / NS
        wholes[SIGN, k] = states[k].sign
        wholes[TAPE_NUMBER, k] = states[k].tape
        begun_count += begun
    # The rest is apart from that loop, as more than eight rows, written side by side, evict each other from the cache.
    for row, source in ((FILLED_AT_END, FILLED), (PRICED_AT_END, PRICED), (TERMINATED, DONE)):
        for k in range(len(outcomes)):
            flags[row, k] = flags[source, k] & flags[DONE, k]
    for k in range(len(outcomes)):
        flags[TRUNCATED, k] = False
    for row in range(BEGUN + 1, len(flags)):
        for k in range(len(outcomes)):
            flags[row, k] = flags[BEGUN, k]
    return begun_count
