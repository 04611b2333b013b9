"""Plays the delivered policy's test again at other latencies and fees, one setting at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from baselines.comparison import Entry
from baselines.comparison.conditions import AS_GIVEN, REACTION, Condition
from baselines.comparison.scoring import Bar, Player, QuickBar, Scored, score_policies
from harness_factory.campaign.held_out.players import RepeatingPlayer
from harness_factory.campaign.held_out.reaction_bound import charge_for_reaction
from harness_factory.campaign.results.findings import EVOLVED, ReactionRule
from harness_factory.campaign.results.sensitivity import LATENCIES, SETTING_NAMES, Point, Sensitivity
from lob_gym import SettingError, Simulator, Task
from lob_gym.tasks.latency import RECORDED
from lob_gym.tasks.task import FEE_SETTINGS

Values: TypeAlias = Mapping[str, Sequence[float]]
"""The values to try, by the name of a task's setting."""

_LADDER_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_RUNGS = 4
_FEE_STEP_BPS = 1.0
"""The step from fees that are both zero."""


def list_usual_values(simulator: Simulator, most_latencies: int) -> dict[str, list[float]]:
    """Choose the values that are tried unless the user gives some.

    Args:
        simulator: The split and the task.
        most_latencies: For how many latencies the agent may be asked again. Fees need no agent.
    """
    values: dict[str, list[float]] = {}
    for setting, seconds in _list_latencies(simulator.task)[:most_latencies]:
        values.setdefault(setting, []).append(seconds)
    return values | dict(_list_fees(simulator))


def _list_latencies(task: Task) -> list[tuple[str, float]]:
    """List the next rungs of a ladder above the task's own latencies, the most telling first."""
    order_rungs = _find_rungs(task.order_delays.mean, task.longest_latency - task.feed_delays.most)
    feed_rungs = _find_rungs(task.total_latency, task.longest_latency - task.order_delays.most)
    if task.feed_latency == RECORDED:  # it has no one value for a curve to start from
        feed_rungs = []
    # Every other rung comes first, and for the feed only those, as the two latencies have much the same effect.
    return [
        *(("latency", seconds) for seconds in order_rungs[1::2]),
        *(("feed_latency", seconds) for seconds in feed_rungs[1::2]),
        *(("latency", seconds) for seconds in order_rungs[::2]),
    ]


def _find_rungs(own_seconds: float, longest_seconds: float) -> list[float]:
    return [seconds for seconds in _LADDER_SECONDS if 1.5 * own_seconds < seconds <= longest_seconds][:_RUNGS]


def _list_fees(simulator: Simulator) -> Iterator[tuple[str, list[float]]]:
    """Move each fee up and down by one step, in the unit in which it is charged.

    The step is the gap between the two fees, or the larger fee if that is more. So the taker's fee comes down to the
    maker's, and the gap doubles, which spans the schedules of most venues.
    """
    own = _own_fees(simulator)
    in_bps = bool(own["maker_fee_bps"] or own["taker_fee_bps"]) or not any(own.values())
    suffix = "_bps" if in_bps else ""
    maker = own[f"maker_fee{suffix}"]
    taker = own[f"taker_fee{suffix}"]
    step = max(abs(taker - maker), abs(taker), abs(maker)) or _FEE_STEP_BPS
    for side, fee in (("maker", maker), ("taker", taker)):
        yield f"{side}_fee{suffix}", [float(f"{fee + change:.10g}") for change in (-step, step)]


def _own_fees(simulator: Simulator) -> dict[str, float]:
    return dict(zip(FEE_SETTINGS, simulator.fees[0], strict=True))


def check_values(given: Mapping[str, Any]) -> dict[str, list[float]]:
    """Check a user's values, which for each setting are one number or several."""
    values = {}
    for setting, numbers in given.items():
        if setting not in SETTING_NAMES:
            raise SettingError(f"{setting!r} cannot be varied; these can: {', '.join(SETTING_NAMES)}")
        array = np.atleast_1d(np.asarray(numbers, object))
        are_numbers = all(isinstance(number, int | float | np.number) for number in array)
        if not are_numbers or not len(array) or not all(map(math.isfinite, array)):
            raise SettingError(f"{setting} is {numbers!r}; give a list of numbers, such as [0.002, 0.02]")
        values[setting] = sorted({float(number) for number in array})
    return values


@dataclass(frozen=True)
class Sweep:
    """Scores one policy at each of some values. The best static policy is chosen again at every one.

    Attributes:
        simulator: The test split, and the task as it was given.
        evolved: The delivered policy. Only copies of it play, so it remembers no episode.
        player: Holds the test's episodes, and asks the agent.
        bar: What the policy is measured against.
        rule: How reaction is allowed for at every point. It is ``None`` if the campaign's saving is that of plain
            replay.
    """

    simulator: Simulator
    evolved: Entry
    player: Player
    bar: Bar
    rule: ReactionRule | None

    @property
    def _base(self) -> Condition:
        return REACTION if self.rule == "played" else AS_GIVEN

    def run(self, values: Values, as_given: Scored | None = None) -> Sensitivity:
        """Play at each value.

        Args:
            values: Those to try.
            as_given: The play at the task's own values under this rule, if there has been one.
        """
        conditions = [(setting, value) for setting in values for value in values[setting]]
        for setting, value in conditions:
            self._condition_of(setting, value).apply(
                self.simulator
            )  # refuses a bad one before any is paid for
        if as_given is None:
            as_given = self._score(self._base, self.player, self.bar)
        repeating = RepeatingPlayer(as_given.played_by(EVOLVED).runs[0])

        bar = QuickBar(self.bar, self.simulator)
        own_values = self._own_values()
        points = []
        for setting in values:
            if setting in own_values:
                own = self._make_point(setting, own_values[setting], as_given)
                points.append(own.model_copy(update={"as_given": True}))
        for setting, value in conditions:
            if not self._is_own(setting, value):
                player = self.player if setting in LATENCIES else repeating
                points.append(
                    self._make_point(
                        setting, value, self._score(self._condition_of(setting, value), player, bar)
                    )
                )
        return Sensitivity(points=tuple(points))

    def _own_values(self) -> dict[str, float]:
        task = self.simulator.task
        values = {"latency": task.order_delays.mean, **_own_fees(self.simulator)}
        if task.feed_latency != RECORDED:
            values["feed_latency"] = task.feed_delays.mean
        return values

    def _is_own(self, setting: str, value: float) -> bool:
        if setting in LATENCIES:
            return bool(getattr(self.simulator.task, setting) == value)
        return all(
            dict(zip(FEE_SETTINGS, fees, strict=True))[setting] == value for fees in self.simulator.fees
        )

    def _condition_of(self, setting: str, value: float) -> Condition:
        changes: dict[str, Any] = {setting: value}
        if setting not in LATENCIES:
            # A side may pay in both units. The other one stays, so that each curve passes through the task's own fee.
            side = setting.removesuffix("_bps")
            own = _own_fees(self.simulator)
            changes = {side: own[side], f"{side}_bps": own[f"{side}_bps"], **changes}
        return self._base | Condition(**changes)

    def _score(self, condition: Condition, player: Player, bar: Bar) -> Scored:
        (scored,) = score_policies([self.evolved.copy()], [condition], self.simulator, player, bar)
        return scored

    def _make_point(self, setting: str, value: float, scored: Scored) -> Point:
        if self.rule == "bounded":
            scored, _ = charge_for_reaction(scored, EVOLVED)
        row = next(row for row in scored.rows(risks=False) if row.agent == EVOLVED)
        assert row.vs_static
        static = scored.static.name(scored.simulator, scored.episodes, settings=False)
        return Point(
            setting=setting, value=value, saving=-row.vs_static, cost_bps=row.cost.mean, static=static
        )
