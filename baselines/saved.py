"""A trained agent on disk: one JSON file that says how it was made and holds its network."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from baselines.network import Network, StoredNetwork
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data.tape import SYNTHETIC
from lob_gym.files import write_text

FORMAT = 1
FILE = "agent.json"
MAX_BYTES = 100 * 2**20


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Span(_Model):
    """A stretch of one ticker-day."""

    day: str
    from_ns: int
    until_ns: int


def spans_of(market: Market) -> tuple[Span, ...]:
    """Real days go by ticker and date, so that another depth or packing of a day counts as that day."""
    spans = []
    for segment in market.segments:
        info, day = segment.tape.info, segment.tape.info.label.upper()
        if info.venue == SYNTHETIC or not info.date:
            day += " " + xxhash.xxh3_64_hexdigest(segment.tape.events["time"][:64].tobytes())
        spans.append(Span(day=day, from_ns=segment.from_ns, until_ns=segment.until_ns))
    return tuple(spans)


def overlap(spans: Iterable[Span], market: Market) -> bool:
    others = {span.day: span for span in spans_of(market)}
    return any(
        (other := others.get(span.day)) and span.from_ns < other.until_ns and other.from_ns < span.until_ns
        for span in spans
    )


def reaches(spans: Iterable[Span], market: Market) -> bool:
    """Whether any of these ends after the market begins, whatever its ticker. Synthetic dates mean nothing."""

    def dated(some: Iterable[Span]) -> list[tuple[str, Span]]:
        return [(found[0], span) for span in some if (found := re.search(r"\d{4}-\d\d-\d\d$", span.day))]

    begins = min(((date, span.from_ns) for date, span in dated(spans_of(market))), default=None)
    return begins is not None and any((date, span.until_ns) > begins for date, span in dated(spans))


class Origin(_Model):
    """All that a training depends on."""

    algorithm: str = Field(pattern=r"^[a-z0-9-]{1,40}$")
    seed: int
    steps: int
    harness: str
    """As text, which this package does not read."""
    task: Task
    fees: tuple[tuple[float, float], ...]
    """The maker and taker fees that applied, whether given or the venue's usual."""
    data: str
    trained_on: tuple[Span, ...]
    selected_on: tuple[Span, ...] = ()

    @classmethod
    def of(
        cls,
        algorithm: str,
        seed: int,
        steps: int,
        harness: str,
        train: Simulator,
        validation: Market | None = None,
    ) -> Origin:
        return cls(
            algorithm=algorithm,
            seed=seed,
            steps=steps,
            harness=harness,
            task=train.task,
            fees=tuple(train.fees),
            data=train.market.label,
            trained_on=spans_of(train.market),
            selected_on=spans_of(validation) if validation else (),
        )

    def task_differences(self, task: Task, fees: Iterable[tuple[float, float]]) -> Iterator[str]:
        for name, value in dataclasses.asdict(self.task).items():
            if not name.endswith("_fee") and value != getattr(task, name):
                yield f"{name} was {value}, and is now {getattr(task, name)}"
        if unknown := sorted(set(fees) - set(self.fees)):
            for name, then, now in zip(("maker_fee", "taker_fee"), self.fees[0], unknown[0], strict=True):
                if then != now:
                    yield f"{name} was {then:g}, and is now {now:g}"

    def differences(self, now: Origin) -> Iterator[str]:
        yield from self.task_differences(now.task, now.fees)
        for name in ("algorithm", "seed", "steps"):
            if getattr(self, name) != getattr(now, name):
                yield f"{name} was {getattr(self, name)}, and is now {getattr(now, name)}"
        if self.harness != now.harness:
            yield "the harness is another"
        if (self.trained_on, self.selected_on) != (now.trained_on, now.selected_on):
            yield f"the data was other ({self.data})"


class Point(_Model):
    """The validation cost after a round."""

    steps: int
    cost: float


class SavedAgent(_Model):
    format: int = Field(FORMAT, ge=1, le=FORMAT)
    origin: Origin
    curve: tuple[Point, ...] = ()
    """The network is that of its lowest point or, without a curve, the last."""
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    network: StoredNetwork

    @property
    def agent(self) -> Network:
        return self.network.network(self.origin.algorithm)

    def save(self, folder: Path) -> None:
        write_text(folder / FILE, self.model_dump_json() + "\n")

    @classmethod
    def load(cls, path: Path) -> SavedAgent:
        """From the file, or its folder. Nothing in it is run."""
        path = path / FILE if path.is_dir() else path
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"{path} is not a saved agent: it is over {MAX_BYTES >> 20} MB")
        try:
            stored = json.loads(path.read_bytes())
            if isinstance(stored, dict) and stored.get("format", FORMAT) != FORMAT:
                raise ValueError(f"it has format {stored['format']!r}, and this lob-gym reads {FORMAT}")
            saved = cls.model_validate(stored)
            saved.network.network(saved.origin.algorithm)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            raise SettingError(f"{path} cannot be read as a saved agent: {cause}") from None
        except (ValueError, RecursionError) as error:
            raise SettingError(f"{path} cannot be read as a saved agent: {error}") from None
        return saved
