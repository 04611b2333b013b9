"""A campaign's short table of results. It speaks of savings, as the verdict does, so that above zero is good."""

from collections.abc import Sequence

from baselines.comparison.rows import BEST_STATIC, Row
from baselines.comparison.table import Table, figure, p_value, printable

_HEADERS = ("cost", "saving", "p", "under reaction", "filled", "wait s")


def saving_table(title: str, first_header: str, rows: Sequence[Row]) -> Table:
    """Lay out each row's cost and its saving over the best static policy, leaving out any empty column."""
    return Table(title, (first_header, *_HEADERS), [_cells_of(row) for row in rows]).without_empty_columns()


def _cells_of(row: Row) -> list[str]:
    saving = -row.vs_static if row.vs_static and row.agent != BEST_STATIC else None
    p = ""
    if saving and saving.margin is not None and not row.searched:
        p = p_value(saving.p_gain)
    return [
        printable(row.agent),
        figure(row.cost if row.cost.blocks else row.cost.mean, ".3f"),
        figure(saving, "+.3f"),
        p,
        figure(-row.reacting if row.reacting else None, "+.3f"),
        figure(row.risk.fill_ratio if row.risk else None, ".0%"),
        figure(row.risk.time_to_fill if row.risk else None, ".1f"),
    ]
