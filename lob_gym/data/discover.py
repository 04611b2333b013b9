"""Find the ticker-days that paths hold."""

from pathlib import Path

from lob_gym.data.source import Source


def discover(paths: list[Path]) -> list[Source]:
    raise NotImplementedError
