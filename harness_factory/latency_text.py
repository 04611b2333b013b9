"""Reads a latency as it is written on the command line or in a brief."""

import re
from decimal import Decimal
from pathlib import Path

from lob_gym import SettingError
from lob_gym.tasks.latency import RECORDED

_UNITS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "\N{GREEK SMALL LETTER MU}s": 10**6, "ns": 10**9}
_TIME = re.compile(rf"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{{1,3}})?)\s*({'|'.join(_UNITS_A_SECOND)})?")


def parse_latency(text: str, folder: Path = Path()) -> float | tuple[float, ...] | str:
    """Turn ``0.02``, ``20ms``, ``10ms:50ms``, ``recorded`` or a table's path into a setting of a task.

    Args:
        text: A time with no unit is in seconds. In a range such as ``10:50ms``, one unit serves both ends.
        folder: Where a relative path starts.

    Raises:
        SettingError: If the text is none of those.
    """
    words = text.strip().casefold()
    if words == RECORDED:
        return RECORDED
    matches = [_TIME.fullmatch(part.strip()) for part in words.split(":")]
    times = [match.groups() for match in matches if match]
    if len(times) == len(matches) <= 2:
        last_unit = times[-1][1] or "s"
        # Decimal division makes 0.07ms the very float that 0.00007 is.
        seconds = [float(Decimal(number) / _UNITS_A_SECOND[unit or last_unit]) for number, unit in times]
        return seconds[0] if len(seconds) == 1 else tuple(seconds)
    path = (folder / Path(text.strip()).expanduser()).absolute()
    if not path.is_file():
        raise SettingError(
            f"the latency {text!r} is no time such as 0.02 or 20ms, no range such as 10ms:50ms, and no file ({path})"
        )
    return str(path)
