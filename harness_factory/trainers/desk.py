"""An execution desk's schedules as agents, for a parent order."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from baselines.comparison.results import Entry
from baselines.feature_models.fitting import train_chains
from baselines.saved import Origin, SavedAgent
from harness_factory.language import Harness
from harness_factory.trainers.built_in import Reference
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Market, Simulator
from lob_gym.evaluation import Schedule
from lob_gym.evaluation.static import ScheduleTuner
from lob_gym.tasks.schedules import CURVES, Curve


class DeskTrainer(Reference):
    """Tunes one curve, crossing or resting. It keeps to the harness's offsets."""

    parent_only = continuous = True

    def __init__(self, curve: Curve, resting: bool) -> None:
        self._curve, self._untuned = curve, Schedule(curve, Action.JOIN if resting else Action.CROSS)
        self.name = self.spec = self._untuned.name

    def prepare(self, harness: Harness, data: TrainingData) -> Schedule:
        if not (len(data.episodes) and data.whole_split):
            return self._untuned
        return self._tuned([data.simulator], harness)

    def _tuned(self, simulators: Sequence[Simulator], harness: Harness) -> Schedule:
        desk = ScheduleTuner(*simulators)
        allowed = set(harness.on(simulators[0].task).actions)
        return self._untuned.tune(
            lambda schedule: desk.cost(schedule) if schedule.prices <= allowed else math.inf,
        )

    def load(self, harness: Harness, folder: Path) -> Schedule:
        return self._untuned

    def tuned_on(self, simulators: Sequence[Simulator], harness: Harness) -> Entry:
        """Its row in a comparison, tuned on the train split, the validation split, or both in that order."""
        schedule = self._tuned(simulators, harness)
        view = harness.compile()
        later = simulators[1].market if len(simulators) > 1 else None
        origin = Origin.of(self.name, 0, 0, harness.text, simulators[0], later, view)
        saved = SavedAgent(origin=origin, policy=schedule, calculators=train_chains(view, simulators[0]))
        return Entry(self.name, (schedule,), view, saved=(saved,))


def desk_notes(entries: Sequence[Entry], market: Market) -> Iterator[str]:
    """What tuning chose, and where a schedule is not what its name says."""
    schedules = [agent for entry in entries for agent in entry.agents if isinstance(agent, Schedule)]
    if chosen := [str(one) for one in schedules if one.settings]:
        yield f"Tuned settings: {'; '.join(chosen)}."
    if whole := [one.name for one in schedules if one.resting and one.lead == one.patience == 1]:
        yield f"With lead 1 and patience 1 the whole order rests, so the curve has no part in {', '.join(whole)}."
    if any(one.curve == "vwap" for one in schedules):
        first = [
            tape.info.label
            for tape in market.tapes
            if all(one.tape.info.date >= tape.info.date for one in market.train_segments_of(tape))
        ]
        if first:
            yield (
                f"vwap equals twap on {first[0]}{f' and {len(first) - 1} more' * (len(first) > 1)}: the train split "
                "has no earlier day to take a volume curve from."
            )


DESK = [DeskTrainer(curve, resting) for curve in CURVES for resting in (False, True)]
