"""The one table of results, for a terminal, for Markdown, for LaTeX and for a page."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box, console, table, text

from baselines.comparison.rows import BEST_STATIC, PARTS, START, Row
from lob_gym import display
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.profit import MARKOUTS, Profit

WIDEST = 200
_COLUMN_GAP = 2
_RISKS = {
    "lasting": ("lasting_impact_bps", ".3f"),
    "filled": ("fill_ratio", ".0%"),
    "wait s": ("time_to_fill", ".1f"),
    "markout": ("markout_bps", "+.2f"),
    "worst 5%": ("tail_cost", ".2f"),
    "ties": ("tie_rate", ".0%"),
    "fallback": ("fallback_rate", ".0%"),
    "past book": ("beyond_book", ".1%"),
    "to VWAP": ("vwap_slippage_bps", "+.2f"),
    "of volume": ("participation", ".1%"),
}
"""For each header, the figure of the risk line that it shows, and its format."""
_PROFITS = {
    "profit": "pnl",
    "spread": "spread_pnl",
    "inventory": "inventory_pnl",
    "fees": "fees",
    "rebates": "rebates",
    "drift": "drift",
    "drawdown": "drawdown",
    "volume": "volume",
}
_PROFIT_TITLE = "Each episode's mean profit and its parts, in currency"
_MARKOUT_TITLE = (
    "The maker's fee at which the profit is 0, and the mid's move in our favour after a fill, in bps"
)
_LATEX_LETTERS = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[*"},  # after the end of a line, either would be an option
    **{letter: f"${letter}$" for letter in "<>|"},
    "±": r"$\pm$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}
_HEADERS = (
    *("agent", "cost", "seeds"),
    *("vs static", "p", "under reaction", "half impact", "twice impact"),
    *("vs start", "p"),
    *PARTS.values(),
    *_RISKS,
)


def figure(value: object, spec: str) -> str:
    """Format a figure. One that does not exist is left blank."""
    return "" if value is None else format(value, spec)


def p_value(p: float) -> str:
    """Write a p-value to three places."""
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def printable(words: str) -> str:
    """Blank out what a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in words)


def plain(words: str) -> str:
    """Escape text, so that Markdown shows it as it is."""
    return "".join(f"&#{ord(letter)};" if letter in "\\`*_[]<>&|!#" else letter for letter in words)


def _as_latex(words: str) -> str:
    """Escape text, so that LaTeX shows it as it is."""
    return "".join(_LATEX_LETTERS.get(letter, letter) for letter in printable(words))


def _cells_of(row: Row) -> list[str]:
    """Write a cell for each of ``_HEADERS``. Nothing is set against itself."""
    seeds = row.seed_costs
    cells = [
        printable(row.title),
        figure(row.cost if row.cost.blocks else row.cost.mean, ".3f"),
        f"{min(seeds):.3f} to {max(seeds):.3f}" if len(seeds) > 1 else "",
    ]
    is_static = row.agent == BEST_STATIC
    cells += _difference_cells(None if is_static else row.vs_static, row.searched)
    for under_condition in (row.reacting, row.half_impact, row.twice_impact):
        cells.append(figure(None if is_static else under_condition, "+.3f"))
    cells += _difference_cells(None if is_static or row.agent == START else row.vs_start, row.searched)
    cells += [figure(row.parts.get(name), "z.3f") for name in PARTS]
    cells += [figure(getattr(row.risk, name, None), spec) for name, spec in _RISKS.values()]
    return cells


def _difference_cells(excess: Estimate | None, searched: bool) -> list[str]:
    """Write a difference of costs, and the p-value of its being a gain where that means something."""
    if excess is None or excess.margin is None or searched:
        return [figure(excess, "+.3f"), ""]
    return [figure(excess, "+.3f"), p_value((-excess).p_gain)]


def _profit_cells(profit: Profit) -> list[str]:
    return [figure(getattr(profit, name), "z,.4g") for name in _PROFITS.values()]


def _markout_cells(profit: Profit) -> list[str]:
    in_bps = [profit.break_even_maker_fee_bps, *(profit.markouts_bps.get(horizon) for horizon in MARKOUTS)]
    return [figure(value, "+z.2f") for value in in_bps]


@dataclass(frozen=True)
class Table:
    """A title, headers, and lines of cells that are already text. The first column names each line."""

    title: str
    headers: Sequence[str]
    lines: Sequence[Sequence[str]]

    @classmethod
    def of(cls, title: str, rows: Sequence[Row]) -> Table:
        """Lay out rows of results, leaving out any column that would be empty."""
        return cls(title, _HEADERS, [_cells_of(row) for row in rows]).without_empty_columns()

    @classmethod
    def of_profits(cls, rows: Sequence[Row]) -> list[Table]:
        """Lay out where market makers' profits came from, and their markouts. Any other rows give no table."""
        profits = {printable(row.agent): row.risk.profit for row in rows if row.risk and row.risk.profit}
        parts = [[name, *_profit_cells(profit)] for name, profit in profits.items()]
        markouts = [
            [name, *_markout_cells(profit)] for name, profit in profits.items() if profit.markouts_bps
        ]
        tables = [
            cls(_PROFIT_TITLE, ("agent", *_PROFITS), parts),
            cls(_MARKOUT_TITLE, ("agent", "break-even fee", *MARKOUTS), markouts),
        ]
        return [each for each in tables if each.lines]

    def without_empty_columns(self) -> Table:
        """Leave out each column that has no figure."""
        columns = range(len(self.headers))
        return self._keep_columns([column for column in columns if any(line[column] for line in self.lines)])

    def _keep_columns(self, columns: Sequence[int]) -> Table:
        headers = [self.headers[column] for column in columns]
        lines = [[line[column] for column in columns] for line in self.lines]
        return Table(self.title, headers, lines)

    def text(self, width: int = WIDEST) -> str:
        """Write it for a terminal. One that is wider than ``width`` is cut into parts, so that no figure is wrapped."""
        parts = [self._keep_columns(columns)._draw() for columns in self._split_columns(width)]
        return "\n\n".join([self.title, *parts])

    def _split_columns(self, width: int) -> list[list[int]]:
        """Group the columns into parts that fit. Each part begins with the first column."""
        widths = [_COLUMN_GAP + max(map(len, cells)) for cells in zip(self.headers, *self.lines, strict=True)]
        parts = [[0]]
        for column in range(1, len(self.headers)):
            together = 2 if self.headers[column].startswith("vs ") else 1  # a p-value stays with its gain
            needed = sum(widths[column : column + together])
            used = sum(widths[placed] for placed in parts[-1])
            if len(parts[-1]) > 1 and used + needed > width + _COLUMN_GAP:
                parts.append([0])
            parts[-1].append(column)
        return parts

    def _draw(self) -> str:
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for number, header in enumerate(self.headers):
            grid.add_column(header, justify="right" if number else "left")
        for line in self.lines:
            grid.add_row(*map(text.Text, line))
        drawn = io.StringIO()
        console.Console(file=drawn, width=WIDEST, color_system=None, force_jupyter=False).print(grid)
        return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())

    def html(self) -> display.Html:
        """Write it for a notebook."""
        return display.grid(self.headers, self.lines, self.title)

    def markdown(self) -> str:
        """Write it in Markdown."""
        alignments = [":--"] + ["--:"] * (len(self.headers) - 1)
        escaped = [[plain(cell) for cell in line] for line in self.lines]
        lines = [f"| {' | '.join(cells)} |" for cells in (self.headers, alignments, *escaped)]
        return f"{plain(self.title)}\n\n" + "\n".join(lines)

    def latex(self) -> str:
        """Write it in LaTeX, for the package ``booktabs``."""
        header, *lines = (" & ".join(map(_as_latex, cells)) + r" \\" for cells in (self.headers, *self.lines))
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering\small",
                rf"\caption{{{_as_latex(self.title)}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.headers) - 1)}}}",
                r"\toprule",
                header,
                r"\midrule",
                *lines,
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]
        )
