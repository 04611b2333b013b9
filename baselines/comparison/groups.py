"""Where an agent loses: its cost against the best static policy, in groups of episodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from baselines.comparison.rows import BEST_STATIC, PARTS
from baselines.comparison.table import Table
from lob_gym import SettingError
from lob_gym.evaluation import Estimate, estimate
from lob_gym.evaluation.sampling import BLOCKS
from lob_gym.evaluation.statistics import over_seeds

By: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr] | None
MAX_GROUPS = 10_000
_SAME_ORDER = ("episode", "ticker", "time", "side")
_NEEDED = ("agent", *_SAME_ORDER, "block", "stretch", "cost_bps", "vs_static_bps", *PARTS)
_FIGURES = ("episodes", "blocks", *PARTS, "cost_bps", "vs_static_bps", "margin_bps")
"""The answer comes last, as polars leaves out the middle of a wide frame when it shows one."""


def breakdown(
    episodes: pl.DataFrame,
    by: By = "hour",
    agent: str | None = None,
    bins: int = 3,
    against: str = BEST_STATIC,
) -> pl.DataFrame:
    """Each agent's cost less the best static policy's, in each group of episodes.

    Args:
        episodes: from ``episodes()``, with any rows left out and any columns added.
        by: a column or a polars expression, several, or ``None`` for one group. One of fractions is cut into
            ``bins`` of about equal size, in which equal values stay together. Any other has a group for each value.
        agent: by default, each but ``against``.
        bins: from 1 to 100.
        against: another agent of the table, in the static policy's place. The column is then ``vs_other_bps``.

    Returns:
        A row for each agent and group. Above zero, ``vs_static_bps`` is a loss. ``margin_bps`` is half its 95%
        interval over blocks of time and over seeds, or null with fewer than 10 blocks.
    """
    if not isinstance(episodes, pl.DataFrame):
        raise SettingError(
            f"breakdown takes a polars DataFrame from episodes(), not a {type(episodes).__name__}"
        )
    if missing := [name for name in _NEEDED if name not in episodes.columns]:
        raise SettingError(f"the table lacks the column {missing[0]}; give one from episodes()")
    if not (isinstance(bins, int | np.integer) and 1 <= bins <= 100):
        raise SettingError(f"bins is {bins!r}; it must be a whole number from 1 to 100")
    agents = episodes["agent"].unique(maintain_order=True).to_list()
    if unknown := {agent, against} - {*agents, None, BEST_STATIC}:
        raise SettingError(f"no agent is named {unknown.pop()!r}; there are {', '.join(agents)}")
    if "seed" not in episodes.columns:
        episodes = episodes.with_columns(seed=0)
    chosen = [agent] if agent else [name for name in agents if name not in (against, BEST_STATIC)]
    rows = episodes.filter(pl.col("agent").is_in(chosen))
    keys = _keys(rows, by)
    grouped = [_grouped(column, bins) for column in keys]
    ranks = {f"rank {k}": rank for k, (rank, _) in enumerate(grouped)}
    table = rows.select(*_NEEDED, "seed").with_columns(
        order=pl.col("agent").replace_strict(chosen, range(len(chosen)), return_dtype=pl.Int64),
        **ranks,
        **{f"label {k}": label for k, (_, label) in enumerate(grouped)},
    )
    if (count := table.n_unique(["order", *ranks])) > MAX_GROUPS:
        raise SettingError(f"that makes {count:,} groups, and the most is {MAX_GROUPS:,}")
    rival = None if against == BEST_STATIC else episodes.filter(agent=against)
    if rival is not None:
        table = _paired(table, rival)
    found: list[tuple[Any, ...]] = []
    for part in table.sort("order", *ranks, nulls_last=True).partition_by("order", *ranks):
        excess = over_seeds(_excess(part), _seed_means(part, "vs_static_bps"))
        if rival is not None and part["agent"][0] != against:
            excess = over_seeds(excess, _seed_means(rival.join(part, _SAME_ORDER, "semi"), "cost_bps"))
        first = part.row(0, named=True)
        labels = (first[f"label {k}"] for k in range(len(keys)))
        means = part.select(pl.col(*PARTS, "cost_bps").mean()).row(0)
        sizes = part["episode"].n_unique(), excess.blocks
        found.append((first["agent"], *labels, *sizes, *means, excess.mean, excess.margin))
    schema: dict[str, Any] = {"agent": pl.String}
    for key, (_, label) in zip(keys, grouped, strict=True):
        schema[f"{key.name}_group" if key.name in ("agent", *_FIGURES) else key.name] = label.dtype
    schema |= {name: pl.Float64 if name.endswith("_bps") else pl.Int64 for name in _FIGURES}
    result = pl.DataFrame(found, schema, orient="row")
    return result if against == BEST_STATIC else result.rename({"vs_static_bps": "vs_other_bps"})


def _keys(rows: pl.DataFrame, by: By) -> list[pl.Series]:
    if by is None:
        return []
    try:
        keys = rows.select(by)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].partition(";")[0]
        raise SettingError(
            f"cannot group by that: {cause}. The columns are {', '.join(rows.columns)}"
        ) from None
    if not keys.width or len(keys) != len(rows):
        raise SettingError("by must give a value for each episode")
    return keys.get_columns()


def _paired(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """With another agent's cost in each episode, over its seeds, in the static policy's place."""
    table = table.join(other.group_by(_SAME_ORDER).agg(other=pl.mean("cost_bps")), _SAME_ORDER, "left")
    if table["other"].has_nulls():
        raise SettingError(
            f"{other['agent'][0]} did not play all of these episodes: use the same data, split, task, starts and seed"
        )
    return table.with_columns(vs_static_bps=pl.col("cost_bps") - pl.col("other"))


def _grouped(values: pl.Series, bins: int) -> tuple[pl.Series, pl.Series]:
    """For each value, what orders its group and what names it."""
    if not values.dtype.is_float():
        return values, values
    values = values.fill_nan(None).alias("value")
    ranks = values.rank("dense")
    if values.drop_nulls().n_unique() > bins:
        ranks = ((values.rank("average") - 0.5) * bins / values.count()).floor().cast(pl.Int64)
    ends = values.to_frame().group_by(rank=ranks).agg(low=pl.min("value"), high=pl.max("value")).drop_nulls()
    labels = [
        " to ".join(
            dict.fromkeys(f"{end + 0.0:.6g}" if abs(end) >= 100 else f"{end + 0.0:.3g}" for end in pair)
        )
        for _, *pair in ends.rows()
    ]
    return ranks, ranks.replace_strict(ends["rank"], labels, default=None, return_dtype=pl.String)


def _seed_means(rows: pl.DataFrame, column: str) -> list[float]:
    return rows.group_by("seed", maintain_order=True).agg(pl.mean(column))[column].to_list()


def _excess(part: pl.DataFrame) -> Estimate:
    """On the result's own blocks. A group that lies in too few, as an hour does, is cut as a split of its length is."""
    values = part["vs_static_bps"].to_numpy()
    if (found := estimate(values, part["block"].to_numpy())).margin is not None:
        return found
    stretches, places = np.unique(part["stretch"].to_numpy(), return_inverse=True)
    return estimate(values, places * min(BLOCKS, len(stretches)) // len(stretches))


def table_of(found: pl.DataFrame, against: str = BEST_STATIC) -> Table:
    """What :func:`breakdown` gave, for printing. One column names each row, as a narrow terminal repeats only that."""
    names, lines = found.columns[: -len(_FIGURES)], []
    for row in found.rows():
        episodes, _, *parts, cost, excess, margin = row[len(names) :]
        label = "".join(one if one.isprintable() else " " for one in ", ".join(map(str, row[: len(names)])))
        interval = f"{excess:+z.3f} ± {'?' if margin is None else format(margin, '.3f')}"
        lines.append([label, f"{episodes:,}", interval, *(f"{one:z.3f}" for one in (cost, *parts))])
    title = (
        "Costs in bps. Above zero is a loss. ± is a 95% interval for each row alone; ? marks too few blocks."
    )
    return Table(title, [", ".join(names), "episodes", f"vs {against}", "cost", *PARTS.values()], lines)
