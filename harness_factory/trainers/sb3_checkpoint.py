"""A user's Stable-Baselines3 zip as an agent."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from baselines.comparison.results import UNKNOWN_TRAINING, Entry
from baselines.sb3.recipes import require_sb3
from harness_factory.language import OFFSETS, Harness
from harness_factory.plugins import file_of, plugin_hash
from harness_factory.trainers.trainer import Effort, Plan, Trainer, TrainingData
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.envs.common import action_space_of
from lob_gym.evaluation import Agent
from lob_gym.sim import Features
from lob_gym.tasks import KINDS
from lob_gym.tasks.parent_order import PARENT_ORDER
from lob_gym.tasks.slots import BARE_NAMES, BOOK_LEVELS

CAUTION = (
    "A zip does not say on what data it learnt. If on the test split's times, this verdict is flattered."
)
BARE = Harness(book_levels=BOOK_LEVELS, offsets=tuple(OFFSETS))
"""What the bare environment shows and allows."""


def zip_files(name: object, folder: Path = Path()) -> list[Path]:
    """Those in ``MODEL.zip`` or ``MODEL.zip#NORMALISER``, if any. The second is looked for beside the first, too."""
    if not (found := isinstance(name, str) and re.fullmatch(r"(.+\.zip)(?:#(.+))?", name, re.I)):
        return []
    model, other = folder / Path(found[1]).expanduser(), found[2] and Path(found[2]).expanduser()
    if not other:
        return [model]
    return [model, model.parent / other if (model.parent / other).exists() else folder / other]


def source_hash(name: object) -> str | None:
    """Of the files that an agent's name stands for: Python, or a zip and its normaliser."""
    file = file_of(name)
    return "+".join(map(plugin_hash, [file] if file else zip_files(name))) or None


class SB3Checkpoint(Trainer):
    """A fixed agent. The zip does not say under which harness, task or data it was trained."""

    uses = frozenset({"offsets", "quantities", "fallback", "guards"})
    """It can make nothing of other slots than it had."""

    trains = False

    def __init__(self, features: Features, model: Path, normaliser: Path | None = None) -> None:
        require_sb3(model.name)
        from baselines.sb3.zips import load_zip

        if not model.is_file():
            raise SettingError(f"there is no file {model}")
        layouts = [kind.with_own_slots(names) for names in (BARE_NAMES, features.slots) for kind in KINDS]
        self.agent = load_zip(model, normaliser, layouts)
        self.name, self.path = self.agent.name, model
        self.harnessed = len(self.agent.slots) >= len(features.slots)
        """Whether it was trained under a wrapper."""
        self.spec = "#".join(str(one.absolute()) for one in (model, normaliser) if one)
        self.continuous = self.agent.continuous
        # It may have learnt from the train split, and so cannot be scored there.
        self.effort = dataclasses.replace(self.effort, folds=0)

    def require_bare(self) -> None:
        """For when no harness is given."""
        if self.harnessed:
            raise SettingError(f"{self.path} was trained under a harness, and does not say which; give it")

    def effort_for(self, plan: Plan) -> Effort:
        self._view(plan.start, plan.task)
        return super().effort_for(plan)

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return self.agent

    def load(self, harness: Harness, folder: Path) -> Agent:
        return self.agent

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        return Entry(
            self.name, (self.agent,), self._view(harness, train.task), UNKNOWN_TRAINING, portable=False
        )

    def _view(self, harness: Harness, task: Task) -> View:
        """It refuses another environment, and a harness that hides what the model read."""
        view, space = harness.compile().on(task), self.agent.model.action_space
        fitting = [action_space_of(task, continuous) for continuous in {False, task.parent}]
        if (PARENT_ORDER.slot_names[0] in self.agent.slots) != task.parent or space not in fitting:
            raise SettingError(
                f"{self.path} was trained in another environment: it has {len(self.agent.slots)} slots and the "
                f"actions {space}. Name that one, with --env"
            )
        needed = self.agent.slots_in_use(view) if self.harnessed else self.agent.slots
        if hidden := [name for name in needed if name not in view.shown]:
            raise SettingError(
                f"{self.path} was trained with the slot {hidden[0]}, which this harness hides; give the one that it had"
            )
        return view
