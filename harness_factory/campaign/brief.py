"""A brief: all that defines a campaign, from a TOML file, flags or Python."""

from __future__ import annotations

import dataclasses
import datetime
import difflib
import os
import tomllib
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from harness_factory.language import SETTINGS, Harness
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import load_plugins
from lob_gym import Dataset, SettingError, Synthetic, Task
from lob_gym.data import Data, Split, as_dataset
from lob_gym.evaluation import Risk

FORMAT = 1
MAX_CHARACTERS = 1_000_000
CLASSIC_TASK = {"reward": "markout", "maker_fee": 0.0, "taker_fee": 0.0}
CLASSIC_OFFSETS = ("0", "1", "2")

Share = Annotated[float, Field(ge=0, le=1)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Budget(Model):
    """The search stops at whichever comes first. Calls, tokens and dollars apply to language models."""

    generations: int = Field(30, ge=0, le=10_000)
    minutes: float | None = Field(None, gt=0)
    calls: int | None = Field(None, ge=1)
    tokens: int | None = Field(None, ge=1)
    dollars: float | None = Field(None, gt=0)
    train_steps: int | None = Field(None, ge=1)
    """For each harness, when the agent is trained by reinforcement."""


class Target(Model):
    gain_bps: float = Field(ge=0)
    over: Literal["best_static", "start"] = "best_static"


class Limits(Model):
    """Bounds on the risk line. The gate promotes no harness that breaks one."""

    max_cost: float | None = None
    min_fill_ratio: Share | None = None
    max_time_to_fill: float | None = None
    min_markout_bps: float | None = None
    max_tail_cost: float | None = None
    max_tie_rate: Share | None = None
    max_fallback_rate: Share | None = None
    max_beyond_book: Share | None = None

    def broken(self, risk: Risk) -> list[str]:
        """Each limit that this risk line breaks, in words. A figure that does not exist breaks none."""
        found = []
        for name, limit in self.model_dump(exclude_none=True).items():
            kind, _, figure = name.partition("_")
            value = getattr(risk, figure)
            if value is not None and (value > limit if kind == "max" else value < limit):
                found.append(f"{figure} {value:.3g} breaks {name} {limit:g}")
        return found


class Brief(Model):
    format: int = Field(FORMAT, ge=1, le=FORMAT)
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
    harness: str = Harness().text
    frozen: tuple[str, ...] = ()
    """Fields of the harness that the Factory may not change."""
    agent: str = "learner"
    factory: str = "evidence"
    classic: bool = False
    seed: int = Field(0, ge=0, lt=2**32)
    target: Target | None = None
    limits: Limits = Limits()
    budget: Budget = Budget()
    llm: LLMSettings = LLMSettings()

    @model_validator(mode="before")
    @classmethod
    def _classic_task(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("classic") and isinstance(values.get("task", {}), dict):
            return values | {"task": CLASSIC_TASK | values.get("task", {})}
        return values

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
        if self.task.reward != ("markout" if self.classic else "shortfall"):
            raise ValueError("a classic campaign uses the markout reward, and every other the shortfall")
        if self.classic and (self.target or self.limits != Limits()):
            raise ValueError(
                "a classic campaign promotes every valid proposal, so it takes no target or limits"
            )
        if unknown := set(self.frozen) - SETTINGS.keys():
            raise ValueError(f"frozen names {min(unknown)!r}; a harness's fields are {', '.join(SETTINGS)}")
        if self.classic and not set(self.start.offsets) <= set(CLASSIC_OFFSETS):
            raise ValueError("a classic campaign allows only the offsets 0, 1 and 2")
        return self

    @property
    def start(self) -> Harness:
        return Harness.parse(self.harness)

    @property
    def splits(self) -> tuple[Split, ...]:
        return ("all",) if self.classic else ("train", "validation", "test")

    def dataset(self, data: Data = None, only: Container[tuple[str, str]] | None = None) -> Dataset:
        """The brief's data, or ``data`` in its place, within its dates; ``only`` keeps those tickers and dates."""
        dataset = as_dataset((list(self.data) or self.synthetic) if data is None else data)
        first, last = self.dates or ("", "9")
        if not (sources := [source for source in dataset.sources if first <= source.date <= last]):
            raise SettingError(f"the data has no date from {first} to {last}")
        sources = [
            source for source in sources if only is None or (source.ticker, source.date) in only
        ] or sources
        return dataset.part(sources, self.days or dataset.days)


def make_brief(
    base: Brief | dict[str, Any] | str | os.PathLike[str] | None = None, /, **settings: Any
) -> Brief:
    """A brief from a file or another brief, with ``settings`` on top. A setting of ``None`` changes nothing."""
    where = ""
    if isinstance(base, str | os.PathLike):
        values, where = _with_paths(_read(Path(base)), Path(base).parent), f"{base}: "
    else:
        values = base.model_dump() if isinstance(base, Brief) else dict(base or {})
    changes = _with_paths(settings, Path())
    if "data" in changes or "synthetic" in changes:
        values = {key: value for key, value in values.items() if key not in ("data", "synthetic")}
    for key, value in changes.items():
        if not isinstance(value, dict) or values.get(key) is None:
            values[key] = value
        elif isinstance(values[key], dict):  # anything else stays, to be refused as not a table
            values[key] = values[key] | value
    load_plugins(values.get("plugins", ()))
    if "harness" in values:
        values["harness"] = read_harness(values["harness"]).text
    try:
        return Brief(**values)
    except ValidationError as error:
        raise SettingError(where + "; ".join(_explain(problem) for problem in error.errors())) from None


def read_harness(harness: Harness | str | os.PathLike[str]) -> Harness:
    """A harness from itself, its text or its file."""
    if isinstance(harness, Harness):
        return harness
    return Harness.parse(str(harness)) if _is_text(harness) else Harness.load(harness)


def _is_text(harness: object) -> bool:
    return isinstance(harness, str) and ("\n" in harness or "OBSERVE" in harness.upper().split())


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
        elif key in ("agent", "factory") and isinstance(value, str):
            kind, colon, model = value.partition(":")
            value = kind.lower() + colon + model
        elif key == "frozen":
            value = [str(name).lower() for name in (value if isinstance(value, list | tuple) else [value])]
        elif key in ("data", "plugins"):
            value = [absolute(key, path) for path in (value if isinstance(value, list | tuple) else [value])]
        elif key == "harness" and not (isinstance(value, Harness) or _is_text(value)):
            value = absolute(key, value)
        tidy[key] = value
    return tidy


def _word(key: str, value: Any) -> Any:
    """Keywords take any letter case, and a date needs no quotes."""
    return str(value).lower() if key in ("queue", "reward", "over", "carrier", "date") else value


def _keys() -> Iterator[str]:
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
