"""The reference policy ``forecast``, as an agent of a comparison."""

import dataclasses
from pathlib import Path

from baselines.comparison import Entry
from baselines.constant import Constant
from baselines.feature_models.fitting import starts_to_learn_from
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import Harness
from harness_factory.language.drafts import forecast_draft
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.rehearsal import Rehearsal
from harness_factory.trainers.tuning import ThresholdTuner
from lob_gym import SettingError
from lob_gym.evaluation import Agent

_EARLIER_PARTS = 3
_NEEDS_TUNING = (
    "forecast is tuned on data, so only a comparison takes it as an agent. Every campaign shows it, and an open "
    "search's scoreboard has its harness"
)


class ForecastRule(AgentSource):
    """Keeps the lead, and crosses when the forecast of the mid passes one tuned threshold. It has its own harness."""

    name = "forecast"
    spec = name

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Refuse, as there is nothing to tune it on."""
        raise SettingError(_NEEDS_TUNING)

    def effort_for(self, plan: Plan) -> Effort:
        """Refuse any campaign."""
        raise SettingError(_NEEDS_TUNING)

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Tune the threshold on the train split, once, whatever the seeds."""
        task = data.train.task
        draft = forecast_draft(task.kind)
        action = draft.compile().fallback
        sample = data.sample(starts_to_learn_from(task), seed=0)
        rehearsal = Rehearsal(sample, sample.parts(_EARLIER_PARTS))
        *_, guards = ThresholdTuner(rehearsal).tune(draft, rehearsal.choose_bases(draft, action))
        view = dataclasses.replace(draft, guards=tuple(guards)).compile()
        return Entry(self.name, (Constant(action),), view)
