"""A comparison as a table, for a terminal and as Markdown."""

import io
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from baselines.comparison.entries import BEST_STATIC
from baselines.comparison.results import Comparison, Row

_HEADERS = ("agent", "cost", "seeds", "vs static", "filled", "wait s", "markout", "worst 5%", "fallback")
_WIDEST = 200


def _cells(row: Row) -> tuple[str, ...]:
    risk, seeds = row.risk, row.seed_costs
    return (
        "".join(letter if letter.isprintable() else " " for letter in row.title),
        f"{row.cost:.3f}",
        f"{min(seeds):.3f} to {max(seeds):.3f}" if len(seeds) > 1 else "",
        "" if row.agent == BEST_STATIC else f"{row.vs_static:+.3f}",
        f"{risk.fill_ratio:.0%}",
        "" if risk.time_to_fill is None else f"{risk.time_to_fill:.1f}",
        "" if risk.markout_bps is None else f"{risk.markout_bps:+.2f}",
        f"{risk.tail_cost:.2f}",
        f"{risk.fallback_rate:.0%}",
    )


def _table(rows: Sequence[Row], columns: Sequence[int]) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    lines = [_cells(row) for row in rows]
    columns = [column for column in columns if any(cells[column] for cells in lines)]
    for column in columns:
        table.add_column(_HEADERS[column], justify="right" if column else "left")
    for cells in lines:
        table.add_row(*(Text(cells[column]) for column in columns))
    Console(file=(text := io.StringIO()), width=_WIDEST, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _parts(comparison: Comparison, width: int) -> Iterator[str]:
    for (queue, ticker), rows in comparison.tables.items():
        yield f"{comparison.heading(queue, ticker)}\n{comparison.terms[queue]}"
        whole = _table(rows, range(len(_HEADERS)))
        if max(map(len, whole.splitlines())) <= width:
            yield whole
        else:
            yield from (_table(rows, range(4)), _table(rows, [0, *range(4, len(_HEADERS))]))
    yield "\n".join(comparison.notes)


def as_text(comparison: Comparison, width: int = _WIDEST) -> str:
    """A table that is wider than ``width`` is cut in two, so that no figure is lost or wrapped."""
    return "\n\n".join(_parts(comparison, width))


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return "".join(f"&#{ord(letter)};" if letter in "\\`*_[]<>&|!#" else letter for letter in text)


def as_markdown(rows: Sequence[Row]) -> str:
    lines = [_HEADERS, (":--", *["--:"] * (len(_HEADERS) - 1)), *(map(plain, _cells(row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
