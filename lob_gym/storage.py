"""Versioned JSON: the one way in which campaigns, agents and model calls are stored and read back."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from lob_gym.errors import SettingError, StorageError
from lob_gym.files import write_text

MAX_BYTES = 100 * 2**20


class Model(BaseModel):
    """A frozen record that allows no unknown field and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


_Settings = TypeVar("_Settings", bound=Model)


def settings_of(kind: type[_Settings], given: _Settings | Mapping[str, Any] | None, name: str) -> _Settings:
    """Check a table of settings that a user gave.

    Args:
        kind: The class of the settings.
        given: An instance of it, a plain dictionary, or ``None`` for the defaults.
        name: What an error message calls the table.

    Raises:
        SettingError: If a key is unknown, or a value is not allowed.
    """
    try:
        return kind.model_validate({} if given is None else given)
    except ValidationError as error:
        problem = error.errors()[0]
    key = ".".join(str(part) for part in (name, *problem["loc"]))
    if problem["type"] == "extra_forbidden":
        raise SettingError(f"unknown key {key!r}: the keys here are {', '.join(kind.model_fields)}")
    raise SettingError(f"{key}: {problem['msg'].removeprefix('Value error, ')}")


class Stored(Model):
    """A record that is stored as a file, or as a line of one.

    A subclass whose shape changes raises the default of ``format``, and points :meth:`upgrade` at a function of
    :mod:`lob_gym.older_formats`.
    """

    format: int = 1
    indent: ClassVar[int | None] = 1

    @classmethod
    def upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give values that any release stored the shape of the current one."""
        return values

    @classmethod
    def parse(cls, content: str | bytes, where: object) -> Self:
        """Read JSON of this format or an older one. ``where`` names it in a :class:`StorageError`."""
        newest = cls.model_fields["format"].default
        try:
            values = json.loads(content)
            if values["format"] > newest:
                raise StorageError(
                    f"{where} has format {values['format']}, newer than this lob-gym's {newest}"
                )
            return cls.model_validate(cls.upgrade(values))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        except (ValueError, TypeError, RecursionError) as error:
            cause = str(error)
        except KeyError as error:
            cause = f"it lacks {error}"
        raise StorageError(f"{where} is damaged: {cause}")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file. Nothing in it is run."""
        if path.stat().st_size > MAX_BYTES:
            raise StorageError(f"{path} is not lob-gym's: it is over {MAX_BYTES >> 20} MB")
        return cls.parse(path.read_bytes(), path)

    def save(self, path: Path) -> None:
        """Replace a file, atomically."""
        write_text(path, self.model_dump_json(indent=self.indent) + "\n")

    @classmethod
    def load_lines(cls, path: Path) -> list[Self]:
        """Read a file of lines, if it exists. A last line with no line end was cut off, and does not count."""
        if not path.exists():
            return []
        lines = path.read_bytes().split(b"\n")[:-1]
        return [cls.parse(line, f"{path}, line {number},") for number, line in enumerate(lines, 1)]

    def append_to(self, path: Path) -> None:
        """Add a line to a file, in place of any that was cut off, and wait for the disk."""
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            was_cut_off = file.read(1) not in (b"", b"\n")
            if was_cut_off:
                file.truncate(path.read_bytes().rfind(b"\n") + 1)
            file.write(self.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
