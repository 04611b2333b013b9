"""Parses dates and times that are spelled out, with the year first."""

import re

import polars as pl

_REGULAR = re.compile(
    r"(?P<century>19|20)\d\d-\d\d-\d\d(?P<separator>[T ])\d\d:\d\d:\d\d"
    r"(?:\.(?P<decimals>(?:\d{3}){1,3}))?(?P<zone>Z|[+-]\d\d:?\d\d|)",
    re.ASCII,
)


def normalise(cells: pl.Series) -> pl.Series:
    """Spell each time as in ``2025-01-02T09:30:00.123-05:00``."""
    text = cells.str.strip_chars().str.to_uppercase().str.replace(",", ".", literal=True)
    text = text.str.replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\S+) *", "$1-$2-${3}T$4")
    return text.str.replace("UTC", "Z")


def parse_datetimes(cells: pl.Series, zoned: bool) -> pl.Series:
    """Parse times, into UTC if they are ``zoned``. A cell that is no time, or differs in having a zone, gives null."""
    # polars reads one fixed spelling many times as fast, so that of the first cell is tried on all.
    first = _REGULAR.fullmatch(cells[0] or "")
    if not first or bool(first["zone"]) != zoned:
        return _parse_any_spelling(cells, zoned)
    if not cells.str.starts_with(
        first["century"]
    ).all():  # it would let a year that is out of range wrap round
        return _parse_any_spelling(cells, zoned)
    decimals = f".%{len(first['decimals'])}f" if first["decimals"] else ""
    spelling = f"%Y-%m-%d{first['separator']}%H:%M:%S{decimals}{first['zone']}"
    local_times = cells.str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
    first_time = _parse_any_spelling(cells[:1], zoned)
    if local_times[0] is None or first_time[0] is None:
        return _parse_any_spelling(cells, zoned)
    times_ns = local_times.to_physical()
    times_ns += first_time.to_physical()[0] - times_ns[0]  # the offset from UTC
    if times_ns.has_nulls():
        other_rows = times_ns.is_null().arg_true()
        times_ns.scatter(other_rows, _parse_any_spelling(cells[other_rows], zoned).to_physical())
    return pl.Series(times_ns).cast(first_time.dtype)


def _parse_any_spelling(cells: pl.Series, zoned: bool) -> pl.Series:
    spelling = "%Y-%m-%dT%H:%M:%S%.f%#z" if zoned else "%Y-%m-%dT%H:%M:%S%.f"
    return normalise(cells).str.to_datetime(spelling, time_unit="ns", strict=False)
