"""Holds the consoles that commands print to: ``console`` for standard output, and ``errors`` for standard error.

Text from files and language models is printed as plain text, so it cannot restyle or control the terminal.
"""

import codecs
import io
import re
import sys
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""The characters that a terminal acts on, apart from tab and line feed. They include those that reorder text."""
_ASCII_STAND_INS = {
    "±": "+/-",
    "×": "x",
    "−": "-",
    "–": "-",
    "…": "...",
    "≤": "<=",
    "≥": ">=",
    "→": "->",
    "─": "-",
}


class _PlainConsole(Console):
    """A console that ignores markup and drops control characters from text. Styles given in code still apply."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, stderr=stderr)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            if segment.control:  # Rich's own codes, such as those that redraw a progress bar
                yield segment
            else:
                yield Segment(_CONTROL_CHARACTERS.sub("", segment.text), segment.style, segment.control)


console = _PlainConsole()
errors = _PlainConsole(stderr=True)


def tolerate_any_encoding() -> None:
    """Make standard output and error write a stand-in for a character that their encoding lacks."""
    codecs.register_error("lob-gym", _replace_with_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="lob-gym")


def _replace_with_ascii(error: UnicodeError) -> tuple[str, int]:
    """Give a codec the text to write in place of what it cannot encode, and the position to go on from."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    characters = error.object[error.start : error.end]
    replacement = "".join(_ASCII_STAND_INS.get(character, "?") for character in characters)
    return replacement, error.end
