"""A brief: all that defines a campaign, from a TOML file, flags or Python."""

from __future__ import annotations

import dataclasses
import datetime
import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, ValidationError, field_validator, model_validator

from baselines.comparison.conditions import override
from baselines.saved import Origin
from harness_factory.agents.sb3_checkpoint import CAUTION, zip_files
from harness_factory.budget import Budget
from harness_factory.campaign.kinds import CLASSIC, HELD_OUT, CampaignKind
from harness_factory.campaign.results.verdict import Goal, Target
from harness_factory.factories.lineage import Limits
from harness_factory.language import SETTINGS, Harness, as_harness
from harness_factory.language.harness import is_text
from harness_factory.latency_text import parse_latency
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with, file_of
from harness_factory.registry import canonical, picks_any_size
from lob_gym import Dataset, SettingError, Synthetic, Task
from lob_gym.data import Data, as_dataset
from lob_gym.data.panel import Holdout, Panel
from lob_gym.data.source import TapeSource
from lob_gym.sim import Features
from lob_gym.storage import Model
from lob_gym.tasks.task import env_settings

MAX_CHARACTERS = 1_000_000
_CASELESS_KEYS = ("task.queue", "task.reward", "target.over", "synthetic.carrier", "synthetic.date")
"""The values of these keys are read as text in lower case. So ``FIFO`` is ``fifo``, and a date needs no quotes."""
_LATENCY_KEYS = ("task.latency", "task.feed_latency")


class Brief(Model):
    """A campaign's settings.

    Making or reading one runs nothing. Asking for its features, or for its start, runs its Python files.

    Attributes:
        objective: What a language model is told to aim for.
        data: The paths of the market data.
        synthetic: The tape to use when there is no ``data``, if not the built-in one.
        dates: The first and the last date of ``data`` to use.
        days: How many dates go to the train split, and how many to the validation split.
        holdout_tickers: The tickers to test on, which the search never reads. ``days`` then counts their dates.
        panel: Whether several tickers count alike and share a forecast that is free of scale. If not, each counts by
            its hours.
        task: The task.
        plugins: Python files that register features.
        features: Those of your own that the search may use. By default, all that are registered or in a plugin.
        harness: The starting harness's text.
        frozen: The fields of the harness that the Factory may not change.
        agent: The agent's name.
        factory: The Factory's name.
        training_reward: ``FILE.py:NAME``, or the label of a function that was passed in Python.
        classic: Whether to play one episode a generation and keep every valid proposal, with no test split.
        seed: That of the episodes, the training and the Factory.
        target: The gain that is hoped for.
        limits: What a harness must keep to if it is to be promoted, such as the least share of passive fills.
        budget: When the search stops.
        llm: The language models' settings.
    """

    format: int = Field(1, ge=1, le=1)
    objective: str = Field("Lower the cost of placing the order.", max_length=2000)
    data: tuple[str, ...] = ()
    synthetic: Synthetic | None = None
    dates: tuple[str, str] | None = None
    days: tuple[int, int] | None = None
    holdout_tickers: tuple[str, ...] = ()
    panel: bool = True
    task: Task = Task()
    plugins: tuple[str, ...] = ()
    features: tuple[str, ...] | None = None
    harness: str = Harness().text
    frozen: tuple[str, ...] = ()
    agent: str = "learner"
    factory: str = "evidence"
    training_reward: str | None = None
    classic: bool = False
    seed: int = Field(0, ge=0, lt=2**32)
    target: Target | None = None
    limits: Limits = Limits()
    budget: Budget = Budget()
    llm: LLMSettings = LLMSettings()

    @field_validator("dates", mode="before")
    @classmethod
    def _write_iso_dates(cls, dates: Any) -> Any:
        if isinstance(dates, list | tuple):
            return [datetime.date.fromisoformat(str(date)).isoformat() for date in dates]
        return dates

    @model_validator(mode="after")
    def _require_consistent(self) -> Brief:
        if self.data and self.synthetic:
            raise ValueError("give data or a [synthetic] table, not both")
        if self.holdout_tickers and (self.classic or not self.panel):
            raise ValueError("holdout_tickers needs a test split and a panel")
        unknown = set(self.frozen) - SETTINGS.keys()
        if unknown:
            raise ValueError(f"frozen names {min(unknown)!r}; a harness's fields are {', '.join(SETTINGS)}")
        return self

    @property
    def kind(self) -> CampaignKind:
        """The kind of campaign."""
        return CLASSIC if self.classic else HELD_OUT

    @property
    def code_files(self) -> list[str]:
        """Its Python files: the plugins, and any that define the agent, the Factory or the reward."""
        named = [file_of(name) for name in (self.agent, self.factory, self.training_reward)]
        return list(dict.fromkeys([*self.plugins, *filter(None, named)]))

    @property
    def has_saved_agent(self) -> bool:
        """Whether the agent is one that a campaign or a training stored."""
        path = Path(self.agent)
        return path.is_absolute() and path.exists() and not zip_files(self.agent)

    @property
    def feature_set(self) -> Features:
        """The features that its harnesses may name."""
        known = features_with(self.code_files)
        return known if self.features is None else known.only(self.features)

    @property
    def start(self) -> Harness:
        """The starting harness."""
        return as_harness(self.harness, self.feature_set)

    @property
    def goal(self) -> Goal:
        """What it asks of the delivered harness."""
        cautions = (CAUTION,) if zip_files(self.agent) else ()
        return Goal(self.start, self.target, self.limits, cautions)

    def data_or(self, data: Data) -> Data:
        """Give ``data`` if there is any, or else the brief's own."""
        if data is not None:
            return data
        return list(self.data) or self.synthetic

    def dataset(self, data: Data = None) -> Dataset:
        """Open the brief's data, or ``data`` in its place, within its dates."""
        dataset = as_dataset(self.data_or(data))
        sources = list(dataset.sources)
        if self.dates:
            first, last = self.dates
            sources = [source for source in sources if first <= source.date <= last]
            if not sources:
                raise SettingError(f"the data has no date from {first} to {last}")
        days = self.days
        if not days and len(sources) == len(dataset) and not self.holdout_tickers:
            days = dataset.days
        return self.arrange(dataset, sources, days)

    def arrange(
        self, dataset: Dataset, sources: Sequence[TapeSource], days: tuple[int, int] | None
    ) -> Dataset:
        """Make the campaign's kind of dataset from some of another's tapes."""
        if self.holdout_tickers:
            return dataset.share_tapes_with(Holdout(sources, days, self.holdout_tickers))
        if self.panel and len({source.ticker for source in sources}) > 1:
            return dataset.share_tapes_with(Panel(sources, days))
        return dataset.part(sources, days)

    def checked(self) -> Brief:
        """Refuse what its kind of campaign cannot take, and write the starting harness in its canonical form."""
        goal = self.goal
        task = self.task
        if task.reward == "profit":  # in bps, as every figure of a campaign is, so that tickers weigh alike
            task = dataclasses.replace(task, reward="shortfall")
        self.kind.check(task, goal)
        return self.model_copy(update={"task": task, "harness": goal.start.on(task).text})


BriefLike = Brief | Mapping[str, Any] | str | os.PathLike[str] | None


def make_brief(base: BriefLike = None, /, **settings: Any) -> Brief:
    """Make and check a brief. This runs its Python files.

    Args:
        base: A TOML file, or another brief.
        settings: Keys that override it. A setting of ``None`` changes nothing.
    """
    return merge_brief(base, settings).checked()


def merge_brief(base: BriefLike, settings: Mapping[str, Any], saved: Origin | None = None) -> Brief:
    """Do as :func:`make_brief`, but run nothing. A ``saved`` agent's harness and task replace the defaults."""
    values = _values_of(base)
    changes = _tidy(settings, Path())
    env = changes.pop("env", values.pop("env", None))
    if env and isinstance(base, Brief) and isinstance(changes.get("task", {}), dict):
        # A Brief states its whole task, which would hide the environment's settings. So they count as changes.
        changes["task"] = env_settings(env) | changes.get("task", {})
    values = _override(values, changes)
    if saved:
        values.setdefault("harness", saved.harness)

    try:
        task = values.get("task", {})
        if isinstance(task, dict):
            kind = Brief(**values | {"task": {}}).kind
            of_saved_agent = vars(saved.task) if saved else {}
            of_env = env_settings(env) if env else {}
            values["task"] = override({**of_saved_agent, **kind.task_defaults, **of_env}, task)
        brief = Brief(**values)
    except ValidationError as error:
        where = f"{base}: " if isinstance(base, str | os.PathLike) else ""
        raise SettingError(where + "; ".join(_explain(problem) for problem in error.errors())) from None
    if brief.task.kind.quantities and "harness" not in values and not zip_files(brief.agent):
        return brief.model_copy(update={"harness": _start_with_quantities(brief.agent).text})
    return brief


def _start_with_quantities(agent: str) -> Harness:
    """Give the usual starting harness for a task whose actions have quantities."""
    if picks_any_size(agent):
        # Only ALL allows a child of any size. Without it, the fallback would replace each of this agent's actions.
        return Harness(offsets=("0", "IMPROVE", "MID", "CROSS"), quantities=("SLICE", "ALL"))
    return Harness(quantities=("SLICE",))


def _values_of(base: BriefLike) -> dict[str, Any]:
    if isinstance(base, str | os.PathLike):
        return _tidy(_read_toml(Path(base)), Path(base).parent)
    if isinstance(base, Brief):
        return base.model_dump()
    return dict(base or {})


def _override(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply changes. A table is changed key by key, and data of either sort replaces both."""
    if "data" in changes or "synthetic" in changes:
        values = {key: value for key, value in values.items() if key not in ("data", "synthetic")}
    for key, value in changes.items():
        if not isinstance(value, dict) or values.get(key) is None:
            values[key] = value
        elif isinstance(values[key], dict):  # anything else stays, to be refused as not a table
            values[key] = override(values[key], value) if key == "task" else values[key] | value
    return values


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise SettingError(f"{path}: a brief has at most {MAX_CHARACTERS:,} characters")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}") from None


def _tidy(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Drop what is unset, fold the keys' case, and make paths absolute, as seen from ``folder``."""
    return {
        key.lower(): _tidy_value(key.lower(), value, folder)
        for key, value in values.items()
        if value is not None
    }


def _tidy_value(key: str, value: Any, folder: Path) -> Any:
    if key in ("data", "plugins"):
        paths = value if isinstance(value, list | tuple) else [value]
        return [_absolute(key, path, folder) for path in paths]
    if key == "harness":
        return str(value) if isinstance(value, Harness) or is_text(value) else _absolute(key, value, folder)
    if isinstance(value, dict):
        return _tidy_table(key, value, folder)
    if key in ("agent", "factory", "training_reward") and isinstance(value, str):
        return canonical(value, folder)
    if key == "holdout_tickers":
        texts = value if isinstance(value, list | tuple | set) else [value]
        return sorted({ticker.upper() for text in texts for ticker in str(text).replace(",", " ").split()})
    if key in ("frozen", "features"):
        names = value if isinstance(value, list | tuple | Features) else [value]
        fold_case = str.lower if key == "frozen" else str.upper
        return [fold_case(str(name)) for name in names]
    return value


def _tidy_table(key: str, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    tidy: dict[str, Any] = {}
    for name, value in table.items():
        if value is None:
            continue
        full_key = f"{key}.{name.lower()}"
        if full_key in _CASELESS_KEYS:
            tidy[name.lower()] = str(value).lower()
        elif full_key in _LATENCY_KEYS and isinstance(value, str):
            tidy[name.lower()] = parse_latency(value, folder)
        else:
            tidy[name.lower()] = value
    if key == "llm" and tidy.get("prompts"):
        from harness_factory.llm.templates import read_prompts  # jinja imports slowly

        tidy["prompts"] = read_prompts(tidy["prompts"], folder)
    return tidy


def _absolute(key: str, path: Any, folder: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"{key} must be a path, not {path!r}")
    return os.path.normpath((folder / Path(path).expanduser()).absolute())


def _list_keys() -> Iterator[str]:
    """Yield every key of a brief. One within a table is written ``table.key``."""
    yield "env"
    for key, field in Brief.model_fields.items():
        yield key
        for kind in (field.annotation, *get_args(field.annotation)):
            if dataclasses.is_dataclass(kind):
                yield from (f"{key}.{inner.name}" for inner in dataclasses.fields(kind))
            yield from (f"{key}.{inner}" for inner in getattr(kind, "model_fields", ()))


def _explain(problem: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors. For an unknown key, suggest the nearest."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
        message = str(problem["msg"]).removeprefix("Value error, ")
        return f"{key}: {message}" if key else message

    table, _, name = key.rpartition(".")
    siblings = {}
    elsewhere = {}
    for known in _list_keys():
        known_table, _, known_name = known.rpartition(".")
        if known_table == table:
            siblings[known_name] = known
        else:
            elsewhere[known_name] = known
    by_name = elsewhere | siblings  # the same table wins, where two have a key of one name
    close = difflib.get_close_matches(name, by_name, 1, 0.7)
    if close:
        return f"unknown key {key!r}: did you mean {by_name[close[0]]!r}?"
    return f"unknown key {key!r}: the keys here are {', '.join(siblings)}"
