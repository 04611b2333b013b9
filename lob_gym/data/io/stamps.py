"""Dates and times that are spelled out, with the year first."""

import re

import polars as pl

_REGULAR = re.compile(
    r"(19|20)\d\d-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.((?:\d{3}){1,3}))?(Z|[+-]\d\d:?\d\d|)", re.ASCII
)


def tidied(cells: pl.Series) -> pl.Series:
    """The same times, as in ``2025-01-02T09:30:00.123-05:00``."""
    text = cells.str.strip_chars().str.to_uppercase().str.replace(",", ".", literal=True)
    text = text.str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\S+) *", "$1-$2-${3}T$4")
    return text.str.replace("UTC", "Z")


def datetimes(cells: pl.Series, zoned: bool) -> pl.Series:
    """The times, in UTC if they are ``zoned``. A cell that is no time, or differs in having a zone, gives null."""
    first = _REGULAR.fullmatch(cells[0] or "")
    # polars reads one fixed spelling many times as fast, but lets a year that is out of range wrap round.
    if not (first and bool(first[4]) == zoned and cells.str.starts_with(first[1]).all()):
        return _however_spelled(cells, zoned)
    decimals = f".%{len(first[3])}f" if first[3] else ""
    spelling = f"%Y-%m-%d{first[2]}%H:%M:%S{decimals}{first[4]}"
    times = cells.str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
    known = _however_spelled(cells[:1], zoned)
    if times[0] is None or known[0] is None:
        return _however_spelled(cells, zoned)
    times_ns = times.to_physical()
    times_ns += known.to_physical()[0] - times_ns[0]  # the offset from UTC
    if times_ns.has_nulls():
        others = times_ns.is_null().arg_true()
        times_ns.scatter(others, _however_spelled(cells[others], zoned).to_physical())
    return pl.Series(times_ns).cast(known.dtype)


def _however_spelled(cells: pl.Series, zoned: bool) -> pl.Series:
    spelling = "%Y-%m-%dT%H:%M:%S%.f" + "%#z" * zoned
    return tidied(cells).str.to_datetime(spelling, time_unit="ns", strict=False)
