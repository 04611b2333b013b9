"""The static policies that have settings, as agents: a parent order's schedules, and a market maker's quoters."""

import math
import re
from collections.abc import Iterator, Sequence

from baselines.comparison import Entry
from baselines.feature_models.fitting import fit_models_on_train
from baselines.saved import Origin, SavedAgent
from harness_factory.agents.rules import Rule
from harness_factory.agents.source import ComparisonData
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Market, SettingError, Simulator, Task
from lob_gym.evaluation import Quoter, Schedule
from lob_gym.evaluation.static import RuleAgent, ScheduleTuner
from lob_gym.tasks.quoting import RULE_NAMES
from lob_gym.tasks.schedules import CURVES
from lob_gym.tasks.tuning import Alternatives, descend

RISK_AVERSE_NAME = re.compile(r"almgren-chriss(:resting)?:(\d{1,6}(\.\d*)?|\.\d+)(e-\d{1,2})?", re.IGNORECASE)
_FINE_PACES = (0.1, 0.5, 0.7, 1.4, 2.8, 5.5, 7.5, 14.0, 20.0, 40.0)
_LEAST_SHARE_FILLED = 0.5


class TunedRule(Rule):
    """A static policy with settings. Given data, it tunes them within the harness's offsets."""

    _finer_settings: Sequence[Alternatives] = ()

    def __init__(self, untuned: RuleAgent) -> None:
        super().__init__(untuned)
        self._untuned = untuned

    def fit(self, harness: Harness, data: TrainingData) -> RuleAgent:
        """Tune the schedule, if the whole of the data's split may be used."""
        if len(data.episodes) and data.whole_split:
            return self.tune(harness, [data.simulator])
        return self._untuned

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Tune the schedule where the best static policy is chosen. The entry holds its saved form."""
        schedule = self.tune(harness, data.tuned_on)
        view = harness.compile()
        first = data.tuned_on[0]
        second = data.tuned_on[1].market if len(data.tuned_on) > 1 else None
        origin = Origin.of(self.name, 0, 0, harness.text, first, second, view)
        saved = SavedAgent(origin=origin, policy=schedule, calculators=fit_models_on_train(view, first))
        return Entry(self.name, (schedule,), view, saved=(saved,))

    def tune(self, harness: Harness, splits: Sequence[Simulator]) -> RuleAgent:
        """Find the settings that cost least on these splits, among those whose prices the harness allows."""
        tuner = ScheduleTuner(*splits)
        fitted = harness.on(splits[0].task)

        def cost(schedule: RuleAgent) -> float:
            return self._objective(schedule, tuner) if self._may_play(schedule, fitted, tuner) else math.inf

        untuned = tuner.fitted(self._untuned) if isinstance(self._untuned, Quoter) else self._untuned
        return descend(untuned.tune(cost), self._finer_settings, cost)

    def _objective(self, schedule: RuleAgent, tuner: ScheduleTuner) -> float:
        return tuner.cost(schedule)

    def _may_play(self, schedule: RuleAgent, harness: Harness, tuner: ScheduleTuner) -> bool:
        return schedule.prices <= set(harness.actions)


class DeskSchedule(TunedRule):
    """One curve of a parent order, crossing or resting."""

    needs_quantities = True
    picks_any_size = True


class RiskAverseSchedule(DeskSchedule):
    """Almgren and Chriss's curve, at the pace that minimises the mean cost plus a multiple of its variance.

    That is their objective. It is measured on earlier data, in place of their formula for a linear model of impact.

    Args:
        name: Such as ``almgren-chriss:0.05`` or ``almgren-chriss:resting:0.05``. The number is in 1 / bps.
    """

    _finer_settings = ([{"pace": pace} for pace in _FINE_PACES],)

    def __init__(self, name: str) -> None:
        curve, _, number = name.rpartition(":")
        super().__init__(
            Schedule("almgren-chriss", Action.JOIN if curve.endswith("resting") else Action.CROSS)
        )
        self.name = name
        self.spec = name
        self._risk_aversion = float(number)

    def _objective(self, schedule: RuleAgent, tuner: ScheduleTuner) -> float:
        mean, variance = tuner.mean_and_variance(schedule)
        return mean + self._risk_aversion * variance


class QuoterRule(TunedRule):
    """One of the textbook market makers."""

    def require(self, task: Task) -> None:
        """Refuse any task but market making."""
        if not task.quoting:
            raise SettingError(f"{self.name} makes a market: use --env LOBMarketMaking-v0 (in Python, env=)")

    def _may_play(self, schedule: RuleAgent, harness: Harness, tuner: ScheduleTuner) -> bool:
        """It must still trade. Where a rule loses, tuning would otherwise turn it into ``no-quotes``."""
        allowed = {OFFSETS[offset] for offset in harness.offsets}
        return schedule.prices <= allowed and tuner.share_filled(schedule) >= _LEAST_SHARE_FILLED


DESK = [DeskSchedule(Schedule(curve, price)) for curve in CURVES for price in (Action.CROSS, Action.JOIN)]
QUOTERS = [QuoterRule(Quoter(name)) for name in RULE_NAMES]


def note_schedules(entries: Sequence[Entry], market: Market) -> Iterator[str]:
    """Say what tuning chose, and where a schedule is not what its name says."""
    rules = [agent for entry in entries for agent in entry.agents if isinstance(agent, RuleAgent)]
    schedules = [rule for rule in rules if isinstance(rule, Schedule)]
    tuned = [str(rule) for rule in rules if rule.settings]
    if tuned:
        yield f"Tuned settings: {'; '.join(tuned)}."
    all_resting = [
        schedule.name
        for schedule in schedules
        if schedule.resting and schedule.lead == schedule.patience == 1
    ]
    if all_resting:
        names = ", ".join(all_resting)
        yield f"With lead 1 and patience 1 the whole order rests, so the curve has no part in {names}."
    if any(schedule.curve == "vwap" for schedule in schedules):
        yield from _note_flat_volume(market)


def _note_flat_volume(market: Market) -> Iterator[str]:
    first_days = []
    for tape in market.tapes:
        train_dates = [segment.tape.info.date for segment in market.train_segments_of(tape)]
        if all(date >= tape.info.date for date in train_dates):
            first_days.append(tape.info.label)
    if first_days:
        others = f" and {len(first_days) - 1} more" if len(first_days) > 1 else ""
        yield (
            f"vwap equals twap on {first_days[0]}{others}: the train split has no earlier day to take a volume "
            "curve from."
        )
