"""Defines the errors that a user can cause and mend. The command line prints these without a traceback."""

from numbers import Real
from typing import Any


class LobGymError(Exception):
    """The base class of every error whose message is meant for the user.

    Catch it to handle any fault in data, settings or stored files. The message says what is wrong and how to mend it.

    Example:
        >>> from lob_gym import LobGymError, Synthetic
        >>> try:
        ...     Synthetic(levels=0)
        ... except LobGymError as error:
        ...     print(error)
        levels is 0; it must be from 1 to 50
    """


class DataError(LobGymError, ValueError):
    """Market data is missing, malformed or too short for the task.

    The message names the file and the row at fault, where there is one. It is also a ``ValueError``.
    """


class DataWarning(UserWarning):
    """Market data was found and left out, as a copy or for having nothing to replay.

    The message has a line for each file or day. The rest of the data is loaded as usual.
    """


class SettingError(LobGymError, ValueError):
    """A setting, option or action is outside what is allowed.

    The message names the setting, and says what it may be. It is also a ``ValueError``.
    """


class StorageError(LobGymError):
    """A stored file or folder is missing, damaged, in use, or does not match what is asked of it."""


class CacheError(StorageError):
    """The cache folder is unknown, or cannot be written."""


class MissingExtraError(LobGymError, ImportError):
    """An optional dependency is not installed.

    Args:
        what: The feature that needs it, as the subject of a sentence.
        extra: The name of the extra that installs it.
    """

    def __init__(self, what: str, extra: str) -> None:
        super().__init__(f'{what} needs the "{extra}" extra. In a clone, run: pip install ".[{extra}]"')


def whole_number(value: object, name: str, least: int, most: int) -> int:
    """Check a setting that counts something, and return it as an integer.

    Args:
        value: What the user gave. A float such as ``1e4`` will do.
        name: The setting's name, for the message.
        least: The smallest value allowed.
        most: The largest value allowed.

    Raises:
        SettingError: If the value is not a whole number in that range.
    """
    number: Any = value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= number <= most and number % 1 == 0):
        raise SettingError(f"{name} is {value!r}; it must be a whole number from {least:,} to {most:,}")
    return int(number)
