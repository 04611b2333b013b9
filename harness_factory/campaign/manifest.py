"""The manifest pins what a campaign ran on, so that a resume or a check can name whatever has changed."""

from __future__ import annotations

import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

import lob_gym
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.held_out import HeldOut
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.language import spec
from harness_factory.plugins import file_of, plugin_hash
from harness_factory.trainers.sb3_checkpoint import zip_files
from harness_factory.trainers.trainer import Effort, Trainer
from lob_gym import Dataset
from lob_gym.data import Data, as_dataset
from lob_gym.data.layout import NS
from lob_gym.features.external import Pin, pins_of
from lob_gym.revisions import REVISED_FIGURES, REVISIONS
from lob_gym.storage import Model, Stored
from lob_gym.tasks.task import FEE_SETTINGS

_MAY_CHANGE = {"data", "plugins", "features", "llm.concurrency", "llm.timeout", "llm.retries"}
_MAY_CHANGE |= {f"budget.{name}" for name in ("generations", "minutes", "calls", "tokens", "dollars")}
"""Paths may move, because their content is pinned. A budget may be raised."""


class PinnedTape(Model):
    name: str
    ticker: str
    date: str
    hash: str
    events: int
    levels: int
    maker_fee: float
    taker_fee: float
    maker_fee_bps: float = 0.0
    taker_fee_bps: float = 0.0
    splits: dict[str, tuple[float, float]]
    """From and until, in seconds after midnight."""


class PinnedAgent(Model):
    name: str
    uses: tuple[str, ...]
    full_information: bool
    effort: Effort

    @classmethod
    def of(cls, trainer: Trainer, effort: Effort) -> PinnedAgent:
        uses = tuple(sorted(trainer.uses))
        return cls(name=trainer.name, uses=uses, full_information=trainer.full_information, effort=effort)


class Manifest(Stored):
    format: int = 3
    """Since format 2 the folder's answers are stored by episode, and every agent has an ``agent.json``. Format 3
    names its yardstick, and pins each of several plugins with one name."""
    yardstick: Yardstick = Yardstick.SIGNAL_FREE
    id: str
    package_version: str = lob_gym.__version__
    revision: int = 0
    """How many of ``lob_gym.revisions`` it began under."""
    language_version: int = spec.FORMAT
    features: tuple[str, ...]
    plugins: dict[str, str]
    """Each file's name and hash."""
    tables: dict[str, Pin] = Field(default_factory=dict)
    """For each feature that is a table, the hash of its rows up to the end of the data."""
    tapes: tuple[PinnedTape, ...]
    agent: PinnedAgent
    brief: Brief
    """The task, the models, the seed and all other settings."""

    @classmethod
    def migrated(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Both older formats had a weaker yardstick.

        Format 1 also scored on the validation split alone, and its ``learner`` is now ``ridge``.
        """
        if values["format"] == 1:
            values["agent"]["effort"].update(folds=0, ablations=0)
            if values["brief"]["agent"] == "learner":
                values["brief"]["agent"] = "ridge"
        return values | {"yardstick": Yardstick.CONSTANTS}

    def differences(self, now: Manifest) -> Iterator[str]:
        """What stops ``now`` from continuing or reproducing this campaign, each by name."""
        old, new = (_flat(manifest.brief.model_dump(mode="json")) for manifest in (self, now))
        for key in sorted(old.keys() | new.keys()):
            if old.get(key) != new.get(key) and key not in _MAY_CHANGE:
                yield f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for pinned, found in itertools.zip_longest(self.tapes, now.tapes):
            if not found or (pinned and pinned.name != found.name):
                yield f"the data {pinned.name} is gone"
                break
            if not pinned or pinned.hash != found.hash:
                yield f"the data {found.name} has changed"
            elif pinned != found:
                yield f"the splits or fees of {found.name} have changed"

    @property
    def outdated_figures(self) -> set[str]:
        """The figures that have been added or mended since it began, so that its own cannot come out again."""
        return {REVISED_FIGURES[rule] for rule in REVISIONS[self.revision :] if rule in REVISED_FIGURES}

    def explained(self, differences: list[str]) -> list[str]:
        """Any differences, and after them the rules that have changed since the campaign began."""
        rules = [
            f"since this campaign began, a rule has changed: {rule}" for rule in REVISIONS[self.revision :]
        ]
        return differences and differences + rules

    def changed_plugins(self, brief: Brief) -> list[str]:
        """It runs none of them."""
        now = pinned_plugins(brief)
        if self.format < 3:  # it pinned only the last of several files with one name
            now = {name: digest for name, digest in now.items() if "/" not in name}
        return [
            f"the {'plugin' if name.lower().endswith('.py') else 'file'} {name} has changed"
            for name in self.plugins | now
            if self.plugins.get(name) != now.get(name)
        ]

    def dataset(self, brief: Brief, data: Data = None) -> Dataset:
        """The pinned tickers and dates, split as they were. Others that have joined their folder are no part of it."""
        dataset = as_dataset(brief.data_or(data))
        days = {(tape.ticker, tape.date) for tape in self.tapes}
        if {(source.ticker, source.date) for source in dataset.sources} >= days:
            sources = [source for source in dataset.sources if (source.ticker, source.date) in days]
            train, validation, test = (
                {tape.date for tape in self.tapes if name in tape.splits} for name in HeldOut.splits
            )
            whole_days = len(train) + len(validation) + len(test) == len(train | validation | test) > 0
            counts = (len(train), len(validation)) if whole_days else None
            return dataset.part(sources, brief.days or counts)
        return brief.dataset(dataset)


def pinned_plugins(brief: Brief) -> dict[str, str]:
    """Hash each file under its name. Of several with one name, all but the last are numbered, as in ``1/name.py``."""
    paths = [*map(Path, brief.code_files), *zip_files(brief.agent)]
    names = [path.name for path in paths]
    pinned = {}
    for place, path in enumerate(paths):
        number = names[: place + 1].count(path.name)
        last = number == names.count(path.name)
        pinned[path.name if last else f"{number}/{path.name}"] = plugin_hash(path)
    return pinned


def pin(brief: Brief, dataset: Dataset, agent: PinnedAgent) -> Manifest:
    splits: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for split in brief.trial.splits:
        for part in dataset.segments(split):
            splits[part.tape.info.label][split] = part.from_ns / NS, part.until_ns / NS
    tapes = []
    for tape in (dataset[number] for number in range(len(dataset))):
        info, fees = tape.info, brief.task.fees(tape.info)
        names = {"name": info.label, "ticker": info.ticker, "date": info.date, "hash": tape.digest}
        sizes = {"events": len(tape), "levels": tape.levels}
        costs = dict(zip(FEE_SETTINGS, fees, strict=True))
        tapes.append(PinnedTape(**names, **sizes, **costs, splits=splits[info.label]))
    code = {"features": tuple(brief.feature_set), "plugins": pinned_plugins(brief)}
    tables = pins_of(brief.feature_set.own, [dataset[number] for number in range(len(dataset))])
    return Manifest(
        id=uuid.uuid4().hex,
        tables=tables,
        tapes=tuple(tapes),
        agent=agent,
        brief=brief,
        revision=len(REVISIONS),
        **code,
    )


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        value = Path(value).name if file_of(value) else value  # the file is pinned by its content
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
