"""Errors that a user can cause and mend. The command line prints these without a traceback."""

from numbers import Real
from typing import Any


class LobGymError(Exception):
    """Base of every error whose message is meant for the user."""


class DataError(LobGymError, ValueError):
    """Market data is missing, malformed or too short for the task."""


class DataWarning(UserWarning):
    """Market data was found and left out, as a copy or for having nothing to replay."""


class SettingError(LobGymError, ValueError):
    """A setting, option or action is outside what is allowed."""


class StorageError(LobGymError):
    """A stored file or folder is missing, damaged, in use, or does not match what is asked of it."""


class CacheError(StorageError):
    """The cache folder is unknown, or cannot be written."""


class MissingExtraError(LobGymError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, what: str, extra: str) -> None:
        super().__init__(f'{what} needs the "{extra}" extra. In a clone, run: pip install ".[{extra}]"')


def whole_number(value: object, name: str, least: int, most: int) -> int:
    """A setting that counts something. A float such as ``1e4`` will do."""
    number: Any = value
    if isinstance(value, bool) or not (
        isinstance(value, Real) and least <= number <= most and number % 1 == 0
    ):
        raise SettingError(f"{name} is {value!r}; it must be a whole number from {least:,} to {most:,}")
    return int(number)
