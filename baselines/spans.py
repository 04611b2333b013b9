"""The stretches of data that a model has seen, and whether a market is clear of them."""

import re
from collections.abc import Iterable

import xxhash

from lob_gym import Market, Tape
from lob_gym.data.venues import SYNTHETIC
from lob_gym.storage import Model

_ENDING_DATE = re.compile(r"\d{4}-\d\d-\d\d$")
_ENDING_HASH = re.compile(r" [0-9a-f]{16}$")


class Span(Model):
    """A stretch of one ticker's day.

    Attributes:
        day: The day's name, from :func:`day_of`.
        from_ns: The start, on that day's clock.
        until_ns: The end.
    """

    day: str
    from_ns: int
    until_ns: int

    @property
    def date(self) -> str | None:
        """The date of a real day. A synthetic one has none, as its date means nothing."""
        match = _ENDING_DATE.search(self.day)
        return match[0] if match else None


def day_of(tape: Tape) -> str:
    """Name a tape's day.

    A real day goes by its ticker and date, so that another depth or packing of it counts as the same day. The name
    of a synthetic or undated day ends in a hash of its first times.
    """
    day = tape.info.label.upper()
    if tape.info.venue == SYNTHETIC or not tape.info.date:
        day += " " + xxhash.xxh3_64_hexdigest(tape.events["time"][:64].tobytes())
    return day


def spans_of(market: Market) -> tuple[Span, ...]:
    """Give the span of each of a market's segments."""
    return tuple(
        Span(day=day_of(segment.tape), from_ns=segment.from_ns, until_ns=segment.until_ns)
        for segment in market.segments
    )


def overlap(spans: Iterable[Span], market: Market) -> bool:
    """Tell whether any of these shares time with a market. A day that lacks its hash stands for any such day."""
    market_spans: dict[str, list[Span]] = {}
    for span in spans_of(market):
        for day in {span.day, _ENDING_HASH.sub("", span.day)}:
            market_spans.setdefault(day, []).append(span)
    for span in spans:
        for other in market_spans.get(span.day, ()):
            if span.from_ns < other.until_ns and other.from_ns < span.until_ns:
                return True
    return False


def reaches(spans: Iterable[Span], market: Market) -> bool:
    """Tell whether any of these ends after a market begins, whatever its ticker. Only real days count."""
    starts = [(span.date, span.from_ns) for span in spans_of(market) if span.date]
    ends = [(span.date, span.until_ns) for span in spans if span.date]
    return bool(starts and ends) and max(ends) > min(starts)
