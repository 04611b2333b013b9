"""Ridge regression whose strength is chosen by cross-validation over stretches of time."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _finite(values: Any, dtype: type[np.floating]) -> NDArray[np.floating]:
    if not np.isfinite(array := np.array(values, dtype)).all():
        raise ValueError("every number must be finite")
    return array


_AS_LIST = PlainSerializer(np.ndarray.tolist)
Matrix = Annotated[NDArray[np.float64], PlainValidator(lambda values: _finite(values, np.float64)), _AS_LIST]
Singles = Annotated[NDArray[np.float32], PlainValidator(lambda values: _finite(values, np.float32)), _AS_LIST]
"""Both are stored as JSON lists, so that a policy saves as data."""

_FOLDS = 5
_FEWEST_ROWS = 10
_CLIP = 4.0
_PENALTIES = np.array([1e9, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3])
"""Per row, on standardised inputs. The first leaves only the intercept."""


@dataclass(frozen=True)
class Ridge:
    """A linear map. Inputs are clipped to four standard deviations, so a freak book cannot dominate."""

    low: Matrix
    high: Matrix
    weights: Matrix
    intercept: Matrix

    def __call__(self, inputs: NDArray[np.floating]) -> Matrix:
        outputs: Matrix = np.clip(inputs, self.low, self.high) @ self.weights + self.intercept
        return outputs


def fit_ridge(inputs: NDArray[np.floating], targets: Matrix, penalty: float | None = None) -> Ridge:
    """Without a ``penalty``, rows must be in time order: neighbours overlap, so each fold is one unbroken stretch."""
    rows, width = inputs.shape
    if rows < _FEWEST_ROWS:
        intercept = targets.sum(axis=0) / max(rows, 1)
        return Ridge(np.zeros(width), np.zeros(width), np.zeros((width, targets.shape[1])), intercept)
    centre, spread = inputs.mean(axis=0, dtype=np.float64), inputs.std(axis=0, dtype=np.float64)
    low, high = centre - _CLIP * spread, centre + _CLIP * spread
    # Where a few wild rows make the deviation wider than all the rest together, it is no guide.
    least, most = np.quantile(inputs[:: 1 + rows // 2000], [0.02, 0.98], axis=0)
    wild = (least < most) & (most - least < spread)
    low, high = np.where(wild, least, low), np.where(wild, most, high)
    x = np.clip(inputs, low, high)
    spread[wild] = x[:, wild].std(axis=0)
    centre, scale = x.mean(axis=0), np.where(spread > 1e-6, spread, np.inf)
    x = np.column_stack([(x - centre) / scale, np.ones(rows)])

    folds = list(zip(np.array_split(x, _FOLDS), np.array_split(targets, _FOLDS), strict=True))
    grams = np.array([part.T @ part for part, _ in folds])
    moments = np.array([part.T @ y for part, y in folds])
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)
    penalised = rows * np.diag(np.append(np.ones(width), 0.0))

    def held_out_error(penalty: float) -> float:
        weights = np.linalg.solve(gram - grams + penalty * penalised, moment - moments)
        return float(np.sum(weights * (grams @ weights - 2 * moments)))

    solution = np.linalg.solve(gram + (penalty or min(_PENALTIES, key=held_out_error)) * penalised, moment)
    weights = solution[:-1] / scale[:, None]
    return Ridge(low, high, weights, solution[-1] - centre @ weights)
