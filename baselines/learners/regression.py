"""Ridge regression whose strength is chosen by cross-validation over stretches of time."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator


def _to_finite_array(values: Any, dtype: type[np.floating]) -> NDArray[np.floating]:
    array = np.array(values, dtype)
    if not np.isfinite(array).all():
        raise ValueError("every number must be finite")
    return array


_AS_LIST = PlainSerializer(np.ndarray.tolist)
_AS_FLOAT64 = PlainValidator(lambda values: _to_finite_array(values, np.float64))
_AS_FLOAT32 = PlainValidator(lambda values: _to_finite_array(values, np.float32))
Matrix = Annotated[NDArray[np.float64], _AS_FLOAT64, _AS_LIST]
"""An array of any shape that is stored as JSON lists, so that a policy saves as data."""
Matrix32 = Annotated[NDArray[np.float32], _AS_FLOAT32, _AS_LIST]
"""The same in single precision."""

_FOLDS = 5
_FEWEST_ROWS = 10
_CLIP_DEVIATIONS = 4.0
_ROWS_FOR_QUANTILES = 2000
_PENALTIES = np.array([1e9, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3])
"""Each is per row, on standardised inputs. The first leaves only the intercept."""


@dataclass(frozen=True)
class Ridge:
    """A linear map of clipped inputs. The clipping keeps a freak book from dominating.

    Attributes:
        low: The least value of each input.
        high: The greatest value of each input.
        weights: As [input, output].
        intercept: One for each output.
    """

    low: Matrix
    high: Matrix
    weights: Matrix
    intercept: Matrix

    def __call__(self, inputs: NDArray[np.floating]) -> Matrix:
        """Map [row, input] to [row, output]."""
        outputs: Matrix = inputs.clip(self.low, self.high) @ self.weights + self.intercept
        return outputs


def fit_ridge(inputs: NDArray[np.floating], targets: Matrix, penalty: float | None = None) -> Ridge:
    """Fit a ridge regression.

    Args:
        inputs: As [row, input].
        targets: As [row, output].
        penalty: Per row, on standardised inputs. By default it is cross-validated, and the rows must then be in
            time order: neighbours overlap, so each fold is one unbroken stretch.

    Returns:
        The regression. With fewer than ten rows, it gives the targets' mean.
    """
    row_count, width = inputs.shape
    if row_count < _FEWEST_ROWS:
        intercept = targets.sum(axis=0) / max(row_count, 1)
        return Ridge(np.zeros(width), np.zeros(width), np.zeros((width, targets.shape[1])), intercept)

    mean = inputs.mean(axis=0, dtype=np.float64)
    deviation = inputs.std(axis=0, dtype=np.float64)
    # Where a few outliers make the deviation wider than the range of all the rest, clip to that range instead.
    bottom, top = np.quantile(inputs[:: 1 + row_count // _ROWS_FOR_QUANTILES], [0.02, 0.98], axis=0)
    has_outliers = (bottom < top) & (top - bottom < deviation)
    low = np.where(has_outliers, bottom, mean - _CLIP_DEVIATIONS * deviation)
    high = np.where(has_outliers, top, mean + _CLIP_DEVIATIONS * deviation)
    clipped = np.clip(inputs, low, high)
    deviation[has_outliers] = clipped[:, has_outliers].std(axis=0)

    centre = clipped.mean(axis=0)
    scale = np.where(deviation > 1e-6, deviation, np.inf)  # a constant input gets no weight
    design = np.column_stack([(clipped - centre) / scale, np.ones(row_count)])
    solution = _solve(design, targets, penalty)
    weights = solution[:-1] / scale[:, None]
    return Ridge(low, high, weights, solution[-1] - centre @ weights)


def _solve(design: Matrix, targets: Matrix, penalty: float | None) -> Matrix:
    """Solve the normal equations. The design's last column is the intercept's, which is not penalised."""
    row_count, width = design.shape
    folds = list(zip(np.array_split(design, _FOLDS), np.array_split(targets, _FOLDS), strict=True))
    fold_grams = np.array([x.T @ x for x, _ in folds])
    fold_moments = np.array([x.T @ y for x, y in folds])
    gram = fold_grams.sum(axis=0)
    moment = fold_moments.sum(axis=0)
    unit_penalty = row_count * np.diag(np.append(np.ones(width - 1), 0.0))

    def measure_held_out_error(candidate: float) -> float:
        """Sum the squared errors of each fold under the others' fit, less a constant."""
        weights = np.linalg.solve(gram - fold_grams + candidate * unit_penalty, moment - fold_moments)
        return float(np.sum(weights * (fold_grams @ weights - 2 * fold_moments)))

    chosen = penalty or min(_PENALTIES, key=measure_held_out_error)
    return np.asarray(np.linalg.solve(gram + chosen * unit_penalty, moment))
