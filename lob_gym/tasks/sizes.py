"""Order sizes that are relative to each instrument, so that one task suits instruments of any price."""

import re
from typing import Literal, NamedTuple

_FORM = re.compile(r"(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})\s*(lots?|%)")


class RelativeSize(NamedTuple):
    """A number of an instrument's lots, or a percentage of its usual volume over the horizon.

    Attributes:
        amount: The number, which is above 0.
        unit: ``lot`` or ``%``.
    """

    amount: float
    unit: Literal["lot", "%"]

    @classmethod
    def parse(cls, text: str) -> "RelativeSize | None":
        """Read a text such as ``2 lots`` or ``5%``, or give ``None`` if it is no such size."""
        match = _FORM.fullmatch(text.strip().lower())
        if not match or not float(match[1]):
            return None
        return cls(float(match[1]), "%" if match[2] == "%" else "lot")

    def __str__(self) -> str:
        amount = f"{self.amount:.9f}".rstrip("0").rstrip(".")
        if self.unit == "%":
            return f"{amount}%"
        return "1 lot" if self.amount == 1 else f"{amount} lots"


ONE_LOT = RelativeSize(1, "lot")
TWENTIETH_OF_THE_VOLUME = RelativeSize(5, "%")
