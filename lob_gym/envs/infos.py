"""A vector environment's infos: an array for each key, and Gymnasium's mask of the lanes for which it is known."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.envs.common import FIGURES, Observation
from lob_gym.sim.lanes import FLAGS, Lanes

Flags = NDArray[np.bool_]
_SIDES = np.array(["sell", "sell", "buy"])
_KNOWN = {
    "time_to_fill": ("filled", "filled at end"),
    "signed_markout": ("filled at end", "filled at end"),
    "mean_price": ("priced", "priced at end"),
    "vwap_slippage_bps": ("against vwap", "against vwap"),
}
"""The flags under which a figure is known, at any step and at the last."""


class Labels(np.ndarray[Any, Any]):
    """An array of text. A tensor cannot hold that, so wrappers such as ``NumpyToTorch`` get ``numbers``."""

    numbers: NDArray[np.int64]

    @classmethod
    def of(cls, text: NDArray[Any], numbers: NDArray[np.int64]) -> "Labels":
        labels = text.view(cls)
        labels.numbers = numbers
        return labels

    def __dlpack__(self, **options: Any) -> Any:
        return self.numbers.__dlpack__(**options)


class Infos:
    """Of these lanes. With ``same_step``, one that ends begins anew in the same step."""

    def __init__(self, lanes: Lanes, same_step: bool) -> None:
        self._lanes, self._same_step = lanes, same_step
        self._labels = np.array(lanes.simulator.market.labels, object)
        self._figures: list[tuple[str, str, int, int]] = []
        for name in FIGURES + lanes.simulator.task.kind.figures:
            ever, at_end = _KNOWN.get(name, ("playing", "done"))
            self._figures.append((name, f"_{name}", FLAGS.index(ever), FLAGS.index(at_end)))

    def of_reset(self, begun: Flags) -> dict[str, Any]:
        _, _, reals, wholes = self._lanes.summary(self._same_step, 0)
        return self._of_starts(reals[1], wholes, [begun.copy() for _ in range(4)])

    def of_step(
        self, last_rows: Observation
    ) -> tuple[NDArray[np.float64], Flags, Flags, Flags, dict[str, Any]]:
        """The rewards; which lanes have terminated, been truncated and begun anew; and the info."""
        count, table, reals, wholes = self._lanes.summary(self._same_step, 3)
        outcomes, (*flags, terminated, truncated, second, third, fourth) = self._lanes.outcomes, table
        info, begun = dict[str, Any](), flags[-1]
        for name, mask, known, _ in self._figures:
            info[name], info[mask] = outcomes[name], flags[known]
        if count and self._same_step:
            final = info.copy()
            for _, mask, _, known in self._figures:
                final[mask] = flags[known]
            info["final_obs"], info["final_info"] = last_rows, final
            info["_final_obs"] = info["_final_info"] = flags[1]
        elif count:
            for name in _KNOWN:
                outcomes[name][begun] = np.nan
        if count:
            info |= self._of_starts(reals[1], wholes, [begun, second, third, fourth])
        return reals[0], terminated, truncated, begun, info

    def _of_starts(
        self, times: NDArray[np.float64], wholes: NDArray[np.int64], masks: list[Flags]
    ) -> dict[str, Any]:
        signs, tapes = wholes[0], wholes[1]
        return {
            "time": times,
            "side": Labels.of(_SIDES[signs + 1], signs),
            "tape": tapes,
            "data": Labels.of(self._labels[tapes], tapes),
            **dict(zip(("_time", "_side", "_tape", "_data"), masks, strict=True)),
        }
