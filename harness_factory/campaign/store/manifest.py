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
from harness_factory.agents.sb3_checkpoint import zip_files
from harness_factory.agents.source import AgentSource
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.kinds import HELD_OUT
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.language import spec
from harness_factory.plugins import file_of, plugin_hash
from harness_factory.trainers.effort import Effort
from lob_gym import Dataset, older_formats
from lob_gym.data import Data, as_dataset
from lob_gym.data.layout import NS
from lob_gym.features.external import Pin, pins_of
from lob_gym.revisions import REVISED_FIGURES, REVISIONS
from lob_gym.storage import Model, Stored
from lob_gym.tasks.task import FEE_SETTINGS

_MAY_CHANGE = {
    *("data", "plugins", "features"),
    *("llm.concurrency", "llm.timeout", "llm.retries"),
    *("budget.generations", "budget.minutes", "budget.calls", "budget.tokens", "budget.dollars"),
}
"""The keys of a brief that a resume may change. Paths may move, as their content is pinned."""


class PinnedTape(Model):
    """One tape of a campaign: which it is, the hash of its content, its fees, and where it is split."""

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
    """Each split's start and end, in seconds after midnight."""


class PinnedAgent(Model):
    """All of the agent that the search depends on, apart from its answers."""

    name: str
    uses: tuple[str, ...]
    full_information: bool
    effort: Effort

    @classmethod
    def of(cls, source: AgentSource, effort: Effort) -> PinnedAgent:
        """Pin an agent, with the sample sizes that were chosen for it."""
        uses = tuple(sorted(source.uses))
        return cls(name=source.name, uses=uses, full_information=source.full_information, effort=effort)


class Manifest(Stored):
    """What ``manifest.json`` holds.

    Attributes:
        yardstick: What the campaign's saving is measured against.
        id: Tells this campaign from every other, in the count of test openings.
        package_version: The release that began it.
        revision: How many of ``lob_gym.revisions`` it began under.
        language_version: That of the harness language.
        features: The names of the features that its harnesses may have.
        plugins: The hash of each Python file and zip, by its name.
        tables: For each feature that is a table, the hash of its rows up to the end of the data.
        tapes: The data.
        agent: The agent.
        brief: The task, the models, the seed and all other settings.
    """

    format: int = 3
    yardstick: Yardstick = Yardstick.SIGNAL_FREE
    id: str
    package_version: str = lob_gym.__version__
    revision: int = 0
    language_version: int = spec.FORMAT
    features: tuple[str, ...]
    plugins: dict[str, str]
    tables: dict[str, Pin] = Field(default_factory=dict)
    tapes: tuple[PinnedTape, ...]
    agent: PinnedAgent
    brief: Brief

    @classmethod
    def of(cls, brief: Brief, dataset: Dataset, agent: PinnedAgent) -> Manifest:
        """Pin a brief, its data and its files as they are at present."""
        tapes = _pin_tapes(brief, dataset)
        features = brief.feature_set
        return cls(
            id=uuid.uuid4().hex,
            revision=len(REVISIONS),
            features=tuple(features),
            plugins=_hash_files(brief),
            tables=pins_of(features.own, [dataset[number] for number in range(len(dataset))]),
            tapes=tapes,
            agent=agent,
            brief=brief,
        )

    @classmethod
    def upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give a manifest that an earlier release stored today's shape."""
        return older_formats.upgrade_manifest(values)

    def differences(self, now: Manifest) -> Iterator[str]:
        """Name each thing that stops ``now`` from continuing or reproducing this campaign."""
        old = _flatten(self.brief.model_dump(mode="json"))
        new = _flatten(now.brief.model_dump(mode="json"))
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

    def add_changed_rules(self, differences: list[str]) -> list[str]:
        """If there are any differences, list after them the rules that have changed since the campaign began."""
        if not differences:
            return []
        rules = REVISIONS[self.revision :]
        return differences + [f"since this campaign began, a rule has changed: {rule}" for rule in rules]

    def changed_plugins(self, brief: Brief) -> list[str]:
        """Name each file of a brief that is not as it was pinned. This runs none of them."""
        hashes = older_formats.keep_pinned_plugins(_hash_files(brief), self.format)
        changed = []
        for name in self.plugins | hashes:
            if self.plugins.get(name) != hashes.get(name):
                sort = "plugin" if name.lower().endswith(".py") else "file"
                changed.append(f"the {sort} {name} has changed")
        return changed

    def dataset(self, brief: Brief, data: Data = None) -> Dataset:
        """Open the pinned tickers and dates, split as they were. Others that have joined their folder are left out."""
        dataset = as_dataset(brief.data_or(data))
        pinned = {(tape.ticker, tape.date) for tape in self.tapes}
        present = {(source.ticker, source.date) for source in dataset.sources}
        if not pinned <= present:
            return brief.dataset(dataset)
        sources = [source for source in dataset.sources if (source.ticker, source.date) in pinned]
        days = brief.days if brief.days or brief.holdout_tickers else self._count_days()
        return brief.arrange(dataset, sources, days)

    def _count_days(self) -> tuple[int, int] | None:
        """Count the dates of the train and the validation split, if every split is made of whole days."""
        train, validation, test = (
            {tape.date for tape in self.tapes if split in tape.splits} for split in HELD_OUT.splits
        )
        dates = train | validation | test
        if dates and len(dates) == len(train) + len(validation) + len(test):
            return len(train), len(validation)
        return None


def _pin_tapes(brief: Brief, dataset: Dataset) -> tuple[PinnedTape, ...]:
    splits: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for split in brief.kind.splits:
        for segment in dataset.segments(split):
            splits[segment.tape.info.label][split] = (segment.from_ns / NS, segment.until_ns / NS)
    pinned = []
    for number in range(len(dataset)):
        tape = dataset[number]
        fees = dict(zip(FEE_SETTINGS, brief.task.fees(tape.info), strict=True))
        pinned.append(
            PinnedTape(
                name=tape.info.label,
                ticker=tape.info.ticker,
                date=tape.info.date,
                hash=tape.digest,
                events=len(tape),
                levels=tape.levels,
                splits=splits[tape.info.label],
                **fees,
            )
        )
    return tuple(pinned)


def _hash_files(brief: Brief) -> dict[str, str]:
    """Hash each file under its name. Of several with one name, all but the last are numbered, as in ``1/name.py``."""
    paths = [*map(Path, brief.code_files), *zip_files(brief.agent)]
    names = [path.name for path in paths]
    hashes = {}
    for place, path in enumerate(paths):
        number = names[: place + 1].count(path.name)
        is_last = number == names.count(path.name)
        hashes[path.name if is_last else f"{number}/{path.name}"] = plugin_hash(path)
    return hashes


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give nested settings under keys such as ``task.size``."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif file_of(value):
            flat[prefix + key] = Path(value).name  # the file is pinned by its content, and may move
        else:
            flat[prefix + key] = value
    return flat
