"""Between an agent and the simulator: checking its answers, and what a vector environment tells it."""

from lob_gym.data.layout import NS
from lob_gym.jit import Array, direct, inline, kernel
from lob_gym.sim.kernels.children import listed
from lob_gym.sim.kernels.layout import ACTIONS

FLAGS = ("playing", "done", "filled", "filled at end", "priced", "priced at end", "against vwap", "begun")


@inline
def _is_allowed(action: int, mask: Array) -> bool:
    """Tell whether a mask allows an action. A graded one goes by its price."""
    return bool(action >= 0 and mask[action if action < len(mask) else action % ACTIONS])


@kernel
def allow_all(actions: Array, mask: Array, fallback: int) -> None:
    """Put the fallback in place of each action that is forbidden or negative."""
    for number, action in enumerate(actions):
        if not _is_allowed(action, mask):
            actions[number] = fallback


@direct
@kernel
def allow(actions: Array, lanes: Array, masks: Array, tallies: Array, replaced: Array) -> None:
    """Put each lane's fallback in place of an action that is forbidden or negative.

    ``tallies`` is [fallback | times replaced | actions played, lane]; the last has six bits each, the latest lowest.
    """
    for number, k in enumerate(lanes):
        action = actions[number]
        replaced[number] = not _is_allowed(action, masks[k])
        if replaced[number]:
            actions[number] = tallies[0, k]
            tallies[1, k] += 1
        tallies[2, k] = tallies[2, k] << 6 | listed(actions[number])


@direct
@kernel
def summarise(
    outcomes: Array, states: Array, same_step: bool, flags: Array, reals: Array, wholes: Array
) -> int:
    """Write a step's ``FLAGS``, rewards and start times, signs and tapes, a row each. Returns how many have begun.

    Rows of ``flags`` after those are whether each has terminated and been truncated, and then more of ``begun``.
    """
    count = 0
    for k, outcome in enumerate(outcomes):
        playing, done = outcome.sign != 0, outcome.done == 1
        begun = done if same_step else not playing
        flags[0, k], flags[1, k], flags[2, k] = playing, done, outcome.passive_filled > 0
        flags[4, k], flags[7, k] = outcome.mean_price > 0, begun
        flags[6, k] = done & (outcome.vwap_slippage_bps == outcome.vwap_slippage_bps)
        reals[0, k], reals[1, k] = outcome.reward, states[k].start_ns / NS
        wholes[0, k], wholes[1, k] = states[k].sign, states[k].tape
        count += begun
    # Apart from that loop: more than eight rows, written side by side, can evict each other from the cache.
    for row, one, other in ((3, 2, 1), (5, 4, 1), (8, 1, 1)):
        for k in range(len(outcomes)):
            flags[row, k] = flags[one, k] & flags[other, k]
    for row in range(9, len(flags)):
        for k in range(len(outcomes)):
            flags[row, k] = flags[7, k] & (row > 9)
    return count
