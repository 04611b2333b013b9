"""A brief: all that defines a campaign, from a TOML file, flags or Python."""

from __future__ import annotations

import dataclasses
import datetime
import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, ValidationError, field_validator, model_validator

from baselines.saved import Origin
from harness_factory.budget import Budget
from harness_factory.campaign.classic import Classic
from harness_factory.campaign.evaluator import Evaluator
from harness_factory.campaign.held_out import HeldOut
from harness_factory.campaign.verdict import Goal, Target
from harness_factory.factories.lineage import Limits
from harness_factory.language import SETTINGS, Harness, as_harness
from harness_factory.language.harness import is_text
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with, file_of
from harness_factory.registry import CONTINUOUS, canonical
from harness_factory.trainers.sb3_checkpoint import CAUTION, zip_files
from lob_gym import Dataset, SettingError, Synthetic, Task
from lob_gym.data import Data, as_dataset
from lob_gym.sim import Features
from lob_gym.storage import Model
from lob_gym.tasks.task import env_settings

MAX_CHARACTERS = 1_000_000


class Brief(Model):
    """Making or reading one runs nothing. Asking for its features, or for its start, runs its Python files."""

    format: int = Field(1, ge=1, le=1)
    objective: str = Field("Lower the cost of placing the order.", max_length=2000)
    data: tuple[str, ...] = ()
    synthetic: Synthetic | None = None
    """The tape to use when there is no ``data``, if not the built-in one."""
    dates: tuple[str, str] | None = None
    """The first and last date of ``data`` to use."""
    days: tuple[int, int] | None = None
    """How many dates go to train and to validation."""
    task: Task = Task()
    plugins: tuple[str, ...] = ()
    """Python files that register features."""
    features: tuple[str, ...] | None = None
    """Those of your own that the search may use; by default, all that are registered or in a plugin."""
    harness: str = Harness().text
    frozen: tuple[str, ...] = ()
    """Fields of the harness that the Factory may not change."""
    agent: str = "learner"
    factory: str = "evidence"
    training_reward: str | None = None
    """``FILE.py:NAME``, or the label of a function that was passed in Python."""
    classic: bool = False
    seed: int = Field(0, ge=0, lt=2**32)
    target: Target | None = None
    limits: Limits = Limits()
    budget: Budget = Budget()
    llm: LLMSettings = LLMSettings()

    @field_validator("dates", mode="before")
    @classmethod
    def _iso_dates(cls, dates: Any) -> Any:
        if isinstance(dates, list | tuple):
            return [datetime.date.fromisoformat(str(date)).isoformat() for date in dates]
        return dates

    @model_validator(mode="after")
    def _consistent(self) -> Brief:
        if self.data and self.synthetic:
            raise ValueError("give data or a [synthetic] table, not both")
        if unknown := set(self.frozen) - SETTINGS.keys():
            raise ValueError(f"frozen names {min(unknown)!r}; a harness's fields are {', '.join(SETTINGS)}")
        return self

    @property
    def trial(self) -> type[Evaluator]:
        return Classic if self.classic else HeldOut

    @property
    def code_files(self) -> list[str]:
        named = map(file_of, (self.agent, self.factory, self.training_reward))
        return list(dict.fromkeys([*self.plugins, *filter(None, named)]))

    @property
    def saved_agent(self) -> bool:
        """Whether the agent is one that a campaign or a training stored."""
        return (path := Path(self.agent)).is_absolute() and path.exists() and not zip_files(self.agent)

    @property
    def feature_set(self) -> Features:
        known = features_with(self.code_files)
        return known if self.features is None else known.only(self.features)

    @property
    def start(self) -> Harness:
        return as_harness(self.harness, self.feature_set)

    @property
    def goal(self) -> Goal:
        return Goal(self.start, self.target, self.limits, (CAUTION,) if zip_files(self.agent) else ())

    def data_or(self, data: Data) -> Data:
        return (list(self.data) or self.synthetic) if data is None else data

    def dataset(self, data: Data = None) -> Dataset:
        """The brief's data, or ``data`` in its place, within its dates."""
        dataset = as_dataset(self.data_or(data))
        first, last = self.dates or ("", "9")
        if not (sources := [source for source in dataset.sources if first <= source.date <= last]):
            raise SettingError(f"the data has no date from {first} to {last}")
        return dataset.part(sources, self.days or (dataset.days if len(sources) == len(dataset) else None))

    def checked(self) -> Brief:
        """With the starting harness read, and in its canonical form."""
        self.trial.check(self.task, goal := self.goal)
        return self.model_copy(update={"harness": goal.start.on(self.task).text})


BriefLike = Brief | Mapping[str, Any] | str | os.PathLike[str] | None


def make_brief(base: BriefLike = None, /, **settings: Any) -> Brief:
    """Make and check a brief. This runs its Python files.

    Args:
        base: a TOML file, or another brief.
        settings: keys that override it. A setting of ``None`` changes nothing.
    """
    return merged(base, settings).checked()


def merged(base: BriefLike, settings: Mapping[str, Any], saved: Origin | None = None) -> Brief:
    """As :func:`make_brief`, before anything is run. A ``saved`` agent's harness and task replace the defaults."""
    where = ""
    if isinstance(base, str | os.PathLike):
        values, where = _with_paths(_read(Path(base)), Path(base).parent), f"{base}: "
    else:
        values = base.model_dump() if isinstance(base, Brief) else dict(base or {})
    changes = _with_paths(settings, Path())
    env = changes.pop("env", values.pop("env", None))
    if env and isinstance(base, Brief) and isinstance(task := changes.get("task", {}), dict):
        changes["task"] = (
            env_settings(env) | task
        )  # such a base has every setting, so none would show through
    if "data" in changes or "synthetic" in changes:
        values = {key: value for key, value in values.items() if key not in ("data", "synthetic")}
    for key, value in changes.items():
        if not isinstance(value, dict) or values.get(key) is None:
            values[key] = value
        elif isinstance(values[key], dict):  # anything else stays, to be refused as not a table
            values[key] = values[key] | value
    if saved:
        values.setdefault("harness", saved.harness)
    try:
        if isinstance(task := values.get("task", {}), dict):
            usual = Brief(**values | {"task": {}}).trial.task_defaults
            saved_task = vars(saved.task) if saved else {}
            values["task"] = {**saved_task, **usual, **(env_settings(env) if env else {}), **task}
        brief = Brief(**values)
        if brief.task.parent and "harness" not in values and not zip_files(brief.agent):
            start = Harness(quantities=("SLICE",))
            if brief.agent in CONTINUOUS:  # or it could play only the fallback
                start = Harness(offsets=("0", "IMPROVE", "MID", "CROSS"), quantities=("SLICE", "ALL"))
            return brief.model_copy(update={"harness": start.text})
        return brief
    except ValidationError as error:
        raise SettingError(where + "; ".join(_explain(problem) for problem in error.errors())) from None


def _read(path: Path) -> dict[str, Any]:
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


def _with_paths(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Drop what is unset, fold the keys' case, and make paths absolute, as seen from ``folder``."""

    def absolute(key: str, path: Any) -> str:
        if not isinstance(path, str | os.PathLike):
            raise SettingError(f"{key} must be a path, not {path!r}")
        return os.path.normpath((folder / Path(path).expanduser()).absolute())

    tidy: dict[str, Any] = {}
    for key, value in ((key.lower(), value) for key, value in values.items() if value is not None):
        if isinstance(value, dict) and key not in ("data", "plugins", "harness"):
            value = {
                name.lower(): _word(name.lower(), inner) for name, inner in value.items() if inner is not None
            }
            if key == "llm" and value.get("prompts"):
                from harness_factory.llm.templates import read_prompts  # jinja imports slowly

                value["prompts"] = read_prompts(value["prompts"], folder)
        elif key in ("agent", "factory", "training_reward") and isinstance(value, str):
            value = canonical(value, folder)
        elif key in ("frozen", "features"):
            names = value if isinstance(value, list | tuple | Features) else [value]
            value = [str(name).lower() if key == "frozen" else str(name).upper() for name in names]
        elif key in ("data", "plugins"):
            value = [absolute(key, path) for path in (value if isinstance(value, list | tuple) else [value])]
        elif key == "harness":
            value = str(value) if isinstance(value, Harness) or is_text(value) else absolute(key, value)
        tidy[key] = value
    return tidy


def _word(key: str, value: Any) -> Any:
    """Keywords take any letter case, and a date needs no quotes."""
    return str(value).lower() if key in ("queue", "reward", "over", "carrier", "date") else value


def _keys() -> Iterator[str]:
    yield "env"
    for key, field in Brief.model_fields.items():
        yield key
        for kind in (field.annotation, *get_args(field.annotation)):
            if dataclasses.is_dataclass(kind):
                yield from (f"{key}.{inner.name}" for inner in dataclasses.fields(kind))
            yield from (f"{key}.{inner}" for inner in getattr(kind, "model_fields", ()))


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
        message = str(problem["msg"]).removeprefix("Value error, ")
        return f"{key}: {message}" if key else message
    table, _, name = key.rpartition(".")
    # The same table comes last, so it wins where two tables have a key of one name.
    known = sorted(_keys(), key=lambda other: other.rpartition(".")[0] == table)
    by_name = {other.rpartition(".")[2]: other for other in known}
    if close := difflib.get_close_matches(name, by_name, 1, 0.7):
        return f"unknown key {key!r}: did you mean {by_name[close[0]]!r}?"
    siblings = (other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == table)
    return f"unknown key {key!r}: the keys here are {', '.join(siblings)}"
