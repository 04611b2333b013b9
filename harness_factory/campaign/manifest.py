"""The manifest pins what a campaign ran on, so that a resume or a check can name whatever has changed."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lob_gym
from harness_factory.campaign.brief import Brief, Model
from harness_factory.campaign.protocols import CampaignAgent, Effort
from harness_factory.campaign.records import FORMAT
from harness_factory.language import SETTINGS, spec
from harness_factory.plugins import plugin_hash
from lob_gym import Dataset
from lob_gym.data.layout import NS
from lob_gym.sim import FEATURES

_SEARCH_BUDGETS = (f"budget.{name}" for name in ("generations", "minutes", "calls", "tokens", "dollars"))
_MAY_CHANGE = ("data", "plugins", *_SEARCH_BUDGETS, "llm.concurrency", "llm.timeout", "llm.retries")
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
    splits: dict[str, tuple[float, float]]
    """From and until, in seconds after midnight."""


class PinnedAgent(Model):
    name: str
    uses: tuple[str, ...]
    full_information: bool
    effort: Effort

    @classmethod
    def of(cls, agent: CampaignAgent) -> PinnedAgent:
        uses = tuple(sorted(agent.uses))
        return cls(name=agent.name, uses=uses, full_information=agent.full_information, effort=agent.effort)


class Manifest(Model):
    format: int = FORMAT
    id: str
    package_version: str
    language_version: int
    features: tuple[str, ...]
    plugins: dict[str, str]
    """Each file's name and hash."""
    tapes: tuple[PinnedTape, ...]
    agent: PinnedAgent
    brief: dict[str, Any]
    """The task, the models, the seed and all other settings."""

    def differences(self, now: Manifest) -> Iterator[str]:
        """What stops ``now`` from continuing or reproducing this campaign, each by name."""
        old, new = _flat(self.brief), _flat(now.brief)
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
        yield from self.changed_features(now.plugins)

    def changed_features(self, plugins: dict[str, str]) -> Iterator[str]:
        for name in sorted(self.plugins.keys() | plugins.keys()):
            if self.plugins.get(name) != plugins.get(name):
                yield f"the plugin {name} has changed"
        if missing := set(self.features) - FEATURES.keys():
            yield f"the feature {min(missing)} is no longer registered"

    @property
    def days(self) -> set[tuple[str, str]]:
        """The pinned tickers and dates. Others that have since joined the data's folder are no part of it."""
        return {(tape.ticker, tape.date) for tape in self.tapes}


def pinned_plugins(brief: Brief) -> dict[str, str]:
    return {Path(path).name: plugin_hash(path) for path in brief.plugins}


def pin(brief: Brief, dataset: Dataset, agent: PinnedAgent) -> Manifest:
    splits: dict[str, dict[str, tuple[float, float]]] = {}
    for split in brief.splits:
        for segment in dataset.segments(split):
            splits.setdefault(segment.tape.info.label, {})[split] = (
                segment.from_ns / NS,
                segment.until_ns / NS,
            )
    tapes = []
    for tape in (dataset[number] for number in range(len(dataset))):
        maker, taker = brief.task.fees(tape.info)
        name = tape.info.label
        sizes = {"events": len(tape), "levels": tape.levels, "maker_fee": maker, "taker_fee": taker}
        tapes.append(
            PinnedTape(
                name=name,
                ticker=tape.info.ticker,
                date=tape.info.date,
                hash=tape.digest,
                splits=splits.get(name, {}),
                **sizes,
            )
        )
    return Manifest(
        id=uuid.uuid4().hex,
        package_version=lob_gym.__version__,
        language_version=spec.FORMAT,
        features=tuple(SETTINGS["features"].values()),
        plugins=pinned_plugins(brief),
        tapes=tuple(tapes),
        agent=agent,
        brief=brief.model_dump(mode="json"),
    )


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
