"""The ledger: one line of JSON a generation, only ever appended to."""

import os
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from harness_factory.campaign.records import FORMAT, Record
from lob_gym import LobGymError

Stored = TypeVar("Stored", bound=BaseModel)


class CampaignError(LobGymError):
    """A campaign folder is missing, damaged, in use, or does not match what is asked of it."""


class _Versioned(BaseModel):
    format: int


def parse_stored(kind: type[Stored], content: bytes, where: str) -> Stored:
    try:
        if (found := _Versioned.model_validate_json(content).format) > FORMAT:
            raise CampaignError(f"{where} has format {found}, newer than this lob-gym's {FORMAT}")
        return kind.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise CampaignError(
            f"{where} is damaged: {'.'.join(map(str, problem['loc']))} {problem['msg']}"
        ) from None


def read_ledger(path: Path) -> list[Record]:
    """Every whole record. A last line with no line end was cut off while it was written, and does not count."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    records = [parse_stored(Record, line, f"{path}, line {k},") for k, line in enumerate(lines, 1)]
    for number, record in enumerate(records):
        if record.generation != number:
            raise CampaignError(
                f"{path}, line {number + 1}, holds generation {record.generation}, not {number}"
            )
    return records


def drop_cut_off_line(path: Path) -> None:
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def append(path: Path, record: Record) -> None:
    with path.open("ab") as file:
        file.write(record.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
