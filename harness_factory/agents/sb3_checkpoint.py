"""A user's Stable-Baselines3 zip as an agent."""

import dataclasses
import re
from pathlib import Path

from baselines.comparison.entry import UNKNOWN_TRAINING, Entry
from baselines.sb3.recipes import require_sb3
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import Trainer
from lob_gym import SettingError, Task, View
from lob_gym.envs.common import action_space_of
from lob_gym.evaluation import Agent
from lob_gym.sim import Features
from lob_gym.tasks import KINDS
from lob_gym.tasks.slots import BARE_NAMES, BOOK_LEVELS

CAUTION = (
    "A zip does not say on what data it learnt. If on the test split's times, this verdict is flattered."
)
BARE = Harness(book_levels=BOOK_LEVELS, offsets=tuple(OFFSETS))
"""What the bare environment shows and allows."""


def zip_files(name: object, folder: Path = Path()) -> list[Path]:
    """List the files in a name of the form ``MODEL.zip`` or ``MODEL.zip#NORMALISER``. Any other name has none.

    Args:
        name: An agent's name.
        folder: Where relative paths start. The normaliser is first looked for beside the model.
    """
    if not isinstance(name, str):
        return []
    found = re.fullmatch(r"(.+\.zip)(?:#(.+))?", name, re.I)
    if not found:
        return []
    model = folder / Path(found[1]).expanduser()
    if not found[2]:
        return [model]
    normaliser = Path(found[2]).expanduser()
    if (model.parent / normaliser).exists():
        return [model, model.parent / normaliser]
    return [model, folder / normaliser]


class SB3Checkpoint(AgentSource):
    """A model in a zip, which does not say under which harness, task or data it was trained.

    Args:
        features: Those that a wrapper around its environment would have known.
        model: The zip.
        normaliser: The file of its ``VecNormalize``, if it had one.
    """

    uses = frozenset({"offsets", "quantities", "fallback", "guards"})
    """It can make nothing of other slots than it was trained with."""

    def __init__(self, features: Features, model: Path, normaliser: Path | None = None) -> None:
        require_sb3(model.name)
        from baselines.sb3.zips import load_zip  # torch imports slowly

        if not model.is_file():
            raise SettingError(f"there is no file {model}")
        self._shared_slots = (BARE_NAMES, features.slots)
        """The slots of a bare environment and of a wrapper, before those that a kind of task adds."""
        layouts = [kind.with_own_slots(names) for names in self._shared_slots for kind in KINDS]
        self._agent = load_zip(model, normaliser, layouts)
        self._path = model
        self._had_harness = len(self._agent.slots) >= len(features.slots)
        self.name = self._agent.name
        self.spec = "#".join(str(path.absolute()) for path in (model, normaliser) if path)
        self.picks_any_size = self._agent.continuous

    def require_bare(self) -> None:
        """Refuse a model that was trained under a harness, for when the user has given none."""
        if self._had_harness:
            raise SettingError(f"{self._path} was trained under a harness, and does not say which; give it")

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Give the model's agent."""
        return self._agent

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter the model, with a label that warns of its unknown training."""
        view = self._check_view(harness, data.train.task)
        return Entry(self.name, (self._agent,), view, UNKNOWN_TRAINING, portable=False)

    def effort_for(self, plan: Plan) -> Effort:
        """Score it on the validation split alone, as it may have learnt from the train split."""
        self._check_view(plan.start, plan.task)
        return plan.effort or dataclasses.replace(Trainer.effort, folds=0)

    def _check_view(self, harness: Harness, task: Task) -> View:
        """Compile a harness. Refuse another environment than the model's, and a harness that hides what it read."""
        view = harness.compile().on(task)
        slots = tuple(self._agent.slots)
        space = self._agent.model.action_space
        spaces = [action_space_of(task, False)]
        if task.kind.has_continuous_actions:
            spaces.append(action_space_of(task, True))
        layouts = [task.kind.with_own_slots(names) for names in self._shared_slots]
        if slots not in layouts or space not in spaces:
            raise SettingError(
                f"{self._path} was trained in another environment: it has {len(slots)} slots and the "
                f"actions {space}. Name that one, with --env"
            )
        needed = self._agent.slots_in_use(view) if self._had_harness else slots
        for name in needed:
            if name not in view.shown:
                raise SettingError(
                    f"{self._path} was trained with the slot {name}, which this harness hides; give the one that it had"
                )
        return view
