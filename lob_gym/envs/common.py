"""What the single, vector and multi-agent environments share: spaces, seeds, reset options and infos."""

import operator
from typing import Any, SupportsIndex

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import SettingError
from lob_gym.sim import Records, Simulator, kernels
from lob_gym.sim.layout import ACTIONS, EPISODE, LANE, SLOT_BOUND
from lob_gym.sim.simulator import SIGNS

Observation = NDArray[np.float32]

FIGURES = (
    "passive_filled",
    "fill_ratio",
    "time_to_fill",
    "signed_markout",
    "shortfall_bps",
    "at_deadline",
    "beyond_book",
    "mean_price",
    "fees",
)
"""The fields of an outcome that a step's info holds."""
OPTIONS = ("time", "side", "tape")


def box(slots: int) -> spaces.Box[Any]:
    return spaces.Box(-SLOT_BOUND, SLOT_BOUND, (slots,), np.float32)


def checked_action(action: SupportsIndex) -> int:
    try:
        number = operator.index(action)
    except TypeError:
        number = -1
    if not 0 <= number < ACTIONS:
        raise SettingError(f"the action is {action!r}; it must be a whole number from 0 to {ACTIONS - 1}")
    return number


def new_lanes(count: int) -> Records:
    """Lanes with no episode, seeded from the system's entropy."""
    lanes = np.zeros(count, LANE)
    lanes["random"] = np.random.default_rng().integers(2**63, size=count)
    lanes["done"], lanes["position"] = 1, -1
    return lanes


def seed_lanes(lanes: Records, seed: int) -> None:
    """Lane k draws the episodes of a single environment seeded with ``seed + k``."""
    lanes["random"] = (np.arange(len(lanes), dtype=np.uint64) + np.uint64(seed % 2**64)).view(np.int64)
    lanes["position"] = -1


def start_lanes(
    simulator: Simulator, lanes: Records, sights: Records, rows: Observation, options: dict[str, Any] | None
) -> None:
    """Begin an episode in each lane. What ``options`` leaves open is drawn."""
    if not options:
        kernels.start(simulator.worlds, lanes, sights, rows, True)
        return
    if unknown := [key for key in options if key not in OPTIONS]:
        raise SettingError(f"unknown reset option {unknown[0]!r}; the options are {', '.join(OPTIONS)}")
    if "tape" in options and "time" not in options:
        raise SettingError("the reset option 'tape' needs a 'time' too")
    sides = np.asarray(options.get("side", "buy"))
    if not np.isin(sides, list(SIGNS)).all():
        raise SettingError(f"side is {options['side']!r}; it must be 'buy' or 'sell'")
    given = simulator.episodes(options["time"], tapes=options.get("tape", 0)) if "time" in options else None
    if {sides.size, 1 if given is None else len(given)} - {1, len(lanes)}:
        raise SettingError(f"give one time and side, or one for each of the {len(lanes)} environments")

    kernels.start(simulator.worlds, lanes, sights, rows, True)
    if given is not None:
        lanes["tape"], lanes["start_ns"] = given["tape"], given["start_ns"]
        lanes["position"] = simulator.positions_of(given)
    if "side" in options:
        lanes["sign"] = np.where(sides == "buy", 1, -1)
    kernels.start(simulator.worlds, lanes, sights, rows, False)


def episodes_of(records: Records) -> Records:
    """The ``EPISODE`` rows that lanes, sights or outcomes belong to."""
    episodes = np.zeros(len(records), EPISODE)
    for name in ("tape", "sign", "start_ns"):
        episodes[name] = records[name]
    return episodes


def start_info(sight: Any, labels: list[str]) -> dict[str, Any]:
    """Which episode has begun, in the words of the reset options."""
    tape, sign, start_ns, _, _ = sight.item()
    return {"time": start_ns / NS, "side": "buy" if sign > 0 else "sell", "tape": tape, "data": labels[tape]}


def step_result(outcome: Any) -> tuple[float, bool, dict[str, Any]]:
    """The reward, whether the episode has ended, and the info. A figure that does not exist yet is None."""
    *_, done, _, passive, at_deadline, beyond, _, reward, _, cost, ratio, wait, markout, price, fees = (
        outcome.item()
    )
    info = {
        "passive_filled": passive,
        "fill_ratio": ratio,
        "time_to_fill": wait if passive else None,
        "signed_markout": markout if passive and done else None,
        "shortfall_bps": cost,
        "at_deadline": at_deadline,
        "beyond_book": beyond,
        "mean_price": price if price > 0 else None,
        "fees": fees,
    }
    return reward, done == 1, info
