"""A vector environment's infos: an array for each key, and Gymnasium's mask of the lanes for which it is known."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.envs.common import FIGURES, Observation
from lob_gym.sim import step_results as rows
from lob_gym.sim.lanes import Lanes

Flags = NDArray[np.bool_]
_SIDES = np.array(["sell", "both", "buy"])
"""By the sign plus one."""
_START_MASKS = ("_time", "_side", "_tape", "_data")
_SOMETIMES_KNOWN = {
    "time_to_fill": (rows.FILLED, rows.FILLED_AT_END),
    "signed_markout": (rows.FILLED_AT_END, rows.FILLED_AT_END),
    "mean_price": (rows.PRICED, rows.PRICED_AT_END),
    "vwap_slippage_bps": (rows.HAS_VWAP, rows.HAS_VWAP),
}
"""The rows of flags that say where a figure is known, at any step and at an episode's last."""


class _Figure(NamedTuple):
    name: str
    mask_name: str
    known_row: int
    known_at_end_row: int


class Labels(np.ndarray[Any, Any]):
    """An array of text. A tensor cannot hold that, so wrappers such as ``NumpyToTorch`` get ``numbers``."""

    numbers: NDArray[np.int64]

    @classmethod
    def of(cls, text: NDArray[Any], numbers: NDArray[np.int64]) -> "Labels":
        """Pair an array of text with the numbers that stand for it."""
        labels = text.view(cls)
        labels.numbers = numbers
        return labels

    def __dlpack__(self, **options: Any) -> Any:
        return self.numbers.__dlpack__(**options)


class Infos:
    """Makes the infos of some lanes. With ``same_step``, a lane that ends begins anew in the same step."""

    def __init__(self, lanes: Lanes, same_step: bool) -> None:
        self._lanes = lanes
        self._same_step = same_step
        self._labels = np.array(lanes.simulator.market.labels, object)
        self._figures = [
            _Figure(name, f"_{name}", *_SOMETIMES_KNOWN.get(name, (rows.PLAYING, rows.DONE)))
            for name in FIGURES + lanes.simulator.task.kind.figures
        ]

    def of_reset(self, begun: Flags) -> dict[str, Any]:
        """Give the info of a reset that has begun these lanes."""
        _, _, reals, wholes = rows.summarise_step(self._lanes, self._same_step, 1)
        return self._of_starts(reals, wholes, [begun.copy() for _ in _START_MASKS])

    def of_step(
        self, last_rows: Observation
    ) -> tuple[NDArray[np.float64], Flags, Flags, Flags, dict[str, Any]]:
        """Give the rewards; which lanes have terminated, been truncated and begun anew; and the info."""
        begun_count, table, reals, wholes = rows.summarise_step(
            self._lanes, self._same_step, len(_START_MASKS)
        )
        flags = list(table)
        begun = flags[rows.BEGUN]
        outcomes = self._lanes.outcomes
        info: dict[str, Any] = {}
        for name, mask_name, known_row, _ in self._figures:
            info[name] = outcomes[name]
            info[mask_name] = flags[known_row]
        if begun_count and self._same_step:
            final_info = info.copy()
            for _, mask_name, _, known_at_end_row in self._figures:
                final_info[mask_name] = flags[known_at_end_row]
            info["final_obs"] = last_rows
            info["final_info"] = final_info
            info["_final_obs"] = flags[rows.DONE]
            info["_final_info"] = flags[rows.DONE]
        elif begun_count:
            for name in _SOMETIMES_KNOWN:
                outcomes[name][begun] = np.nan
        if begun_count:
            info |= self._of_starts(reals, wholes, flags[rows.BEGUN :])
        return reals[rows.REWARD], flags[rows.TERMINATED], flags[rows.TRUNCATED], begun, info

    def _of_starts(
        self, reals: NDArray[np.float64], wholes: NDArray[np.int64], masks: list[Flags]
    ) -> dict[str, Any]:
        """Say which episode each lane plays, in the words of the reset options."""
        signs = wholes[rows.SIGN]
        if self._lanes.simulator.task.kind.side_count > 1:
            signs = np.zeros_like(signs)
        tapes = wholes[rows.TAPE_NUMBER]
        return {
            "time": reals[rows.START_SECONDS],
            "side": Labels.of(_SIDES[signs + 1], signs),
            "tape": tapes,
            "data": Labels.of(self._labels[tapes], tapes),
            **dict(zip(_START_MASKS, masks, strict=True)),
        }
