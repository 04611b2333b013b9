"""The saving under other latencies and fees, and the values at which it is gone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import polars as pl

from baselines.comparison.table import Table, p_value
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.statistics import ALPHA, SMALLEST_GAIN
from lob_gym.storage import Model

LATENCIES = ("latency", "feed_latency")
SETTING_NAMES = {
    "latency": "order latency",
    "feed_latency": "feed latency",
    "maker_fee": "maker fee",
    "maker_fee_bps": "maker fee",
    "taker_fee": "taker fee",
    "taker_fee_bps": "taker fee",
}
"""The settings of a task that can be varied, each with its name in a sentence."""
NOTHING_TO_LOSE = "There is no saving to lose at another latency or fee."
NOT_A_SEARCH = (
    "These figures describe the one delivered policy, on the test split's episodes. If you choose a policy or a "
    "setting by them, test that choice on later data."
)


class Point(Model):
    """The delivered policy's test, with one setting at one value and all others as the task has them.

    Attributes:
        setting: The name of the task's setting.
        value: Seconds for a latency. A fee is in its setting's unit.
        saving: How much less the policy cost than the best static policy there, in bps.
        cost_bps: The policy's own cost.
        static: The name of that static policy.
        as_given: Whether this is the task's own value. For a latency that is drawn, ``value`` is then the mean.
    """

    setting: str
    value: float
    saving: Estimate
    cost_bps: float
    static: str
    as_given: bool = False

    @property
    def saves(self) -> bool:
        """Whether any saving is left."""
        return self.saving.mean > SMALLEST_GAIN

    @property
    def value_text(self) -> str:
        """The value with its unit, as in ``30 ms``."""
        return format_value(self.setting, self.value)


def format_value(setting: str, value: float) -> str:
    """Write a setting's value for a reader. A fee in currency has no unit, as the currency is the instrument's."""
    if setting in LATENCIES:
        return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"
    return f"{value:.3g} bps" if setting.endswith("_bps") else f"{value:.3g}"


class Sensitivity(Model):
    """How the saving changes with each latency and each fee.

    Attributes:
        points: For each setting, the task's own value and some others.
    """

    points: tuple[Point, ...]

    @property
    def curves(self) -> dict[str, list[Point]]:
        """Each setting's points, by rising value."""
        curves = {}
        for setting in SETTING_NAMES:
            points = [point for point in self.points if point.setting == setting]
            if points:
                curves[setting] = sorted(points, key=lambda point: point.value)
        return curves

    def frame(self) -> pl.DataFrame:
        """Make a frame with a row for each point."""
        rows = [
            {
                "setting": point.setting,
                "value": point.value,
                "saving_bps": point.saving.mean + 0.0,  # which turns -0.0 into 0.0
                "margin_bps": point.saving.margin,
                "p": point.saving.p_gain,
                "cost_bps": point.cost_bps,
                "static": point.static,
                "as_given": point.as_given,
            }
            for curve in self.curves.values()
            for point in curve
        ]
        return pl.DataFrame(rows, schema_overrides={"margin_bps": pl.Float64})

    def table(self) -> Table:
        """Make a table with a line for each point."""
        lines = []
        for setting, curve in self.curves.items():
            for point in curve:
                name = f"{SETTING_NAMES[setting]} {point.value_text}"
                if point.as_given:
                    name += " (as tested)"
                lines.append((name, f"{point.saving:+.3f}", p_value(point.saving.p_gain), point.static))
        title = "The saving in bps, against the best static policy at each value"
        return Table(title, ("setting", "saving", "p", "best static policy"), lines)

    def limits(self) -> dict[str, str]:
        """Say for each setting where the saving ends, as in ``is gone between 10 ms and 30 ms``.

        It is empty if there is no saving at the task's own values.
        """
        limits = {}
        for setting, curve in self.curves.items():
            own = next((point for point in curve if point.as_given), None)
            if own is None or not own.saves:
                continue
            higher = [point for point in curve if point.value > own.value]
            lower = [point for point in reversed(curve) if point.value < own.value]
            if setting in LATENCIES and higher:
                limits[SETTING_NAMES[setting]] = _describe_latency_limit(own, higher)
            elif setting not in LATENCIES and len(curve) > 1:
                limits[SETTING_NAMES[setting]] = _describe_fee_limit(own, lower, higher)
        return limits

    def sentences(self) -> Iterator[str]:
        """Yield a sentence for each of :meth:`limits`."""
        if not any(point.saves for point in self.points if point.as_given):
            yield NOTHING_TO_LOSE
        for name, limit in self.limits().items():
            yield f"With another {name}, the saving {limit}."


def _find_loss(own: Point, outwards: Sequence[Point]) -> tuple[Point, Point] | None:
    """Going out from the task's own value, find the last point with a saving and the first without one."""
    previous = own
    for point in outwards:
        if not point.saves:
            return previous, point
        previous = point
    return None


def _describe_latency_limit(own: Point, higher: Sequence[Point]) -> str:
    """Give the two values between which it ends. Nothing says that the saving falls in a straight line there."""
    loss = _find_loss(own, higher)
    if loss:
        last, first_without = loss
        words = f"is gone between {last.value_text} and {first_without.value_text}"
    else:
        last = higher[-1]
        words = f"is still {last.saving.mean:+.3f} bps at {last.value_text}, the most tried"
    doubtful = [point for point in higher if point.value <= last.value and point.saving.p_gain >= ALPHA]
    if doubtful and own.saving.p_gain < ALPHA:
        words += f", and could be chance from {doubtful[0].value_text}"
    return words


def _describe_fee_limit(own: Point, lower: Sequence[Point], higher: Sequence[Point]) -> str:
    """Interpolate where it ends. Each policy's cost is linear in a fee, so only a change of the bar bends the line."""
    ends = []
    for direction, outwards in (("below", lower), ("above", higher)):
        loss = _find_loss(own, outwards)
        if loss:
            last, first_without = loss
            share = min(1.0, last.saving.mean / (last.saving.mean - first_without.saving.mean))
            value = last.value + share * (first_without.value - last.value)
            ends.append(f"{direction} about {format_value(own.setting, float(f'{value:.2g}'))}")
    if ends:
        return f"is gone {' and '.join(ends)}"
    least = lower[-1] if lower else own
    most = higher[-1] if higher else own
    return f"lasts from {least.value_text} to {most.value_text}, the range tried"
