"""Where an agent loses: its cost against the best static policy, in groups of episodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from baselines.comparison.rows import BEST_STATIC, PARTS
from baselines.comparison.table import Table, printable
from lob_gym import SettingError
from lob_gym.evaluation import Estimate, estimate
from lob_gym.evaluation.sampling import BLOCKS
from lob_gym.evaluation.statistics import over_seeds

By: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr] | None
MAX_GROUPS = 10_000
_EPISODE_KEY = ("episode", "ticker", "time", "side")
"""The columns that two agents' rows share if they are of the same episode."""
_NEEDED = ("agent", *_EPISODE_KEY, "block", "stretch", "cost_bps", "vs_static_bps", *PARTS)
_FIGURES = ("episodes", "blocks", *PARTS, "cost_bps", "vs_static_bps", "margin_bps")
"""The answer comes last, as polars leaves out the middle of a wide frame when it shows one."""


class _Key(NamedTuple):
    """One thing to group by. For each row, ``ranks`` orders its group and ``labels`` names it."""

    name: str
    ranks: pl.Series
    labels: pl.Series


def breakdown(
    episodes: pl.DataFrame,
    by: By = "hour",
    agent: str | None = None,
    bins: int = 3,
    against: str = BEST_STATIC,
) -> pl.DataFrame:
    """Give each agent's cost less the best static policy's, in each group of episodes.

    Args:
        episodes: A frame from ``episodes()``, with any rows left out and any columns added.
        by: A column or a polars expression, several, or ``None`` for one group. One of fractions is cut into
            ``bins`` of about equal size, in which equal values stay together. Any other has a group for each value.
        agent: The agent's name. By default, each but ``against``.
        bins: From 1 to 100.
        against: Another agent of the table, in the static policy's place. The column is then ``vs_other_bps``.

    Returns:
        A row for each agent and group. Above zero, ``vs_static_bps`` is a loss. ``margin_bps`` is half its 95%
        interval over blocks of time and over seeds, or null with fewer than 10 blocks.

    Raises:
        SettingError: If a column or an agent is missing, or there would be over 10,000 groups.

    Example:
        >>> from baselines.comparison import breakdown
        >>> from harness_factory import evaluate
        >>> from lob_gym import Synthetic
        >>> episodes = evaluate(["constant:CROSS"], Synthetic(seconds=2000), starts=50).episodes()
        >>> breakdown(episodes, by="side").select("side", "episodes").rows()
        [('buy', 50), ('sell', 50)]
    """
    _check_arguments(episodes, bins)
    agents = _choose_agents(episodes, agent, against)
    if "seed" not in episodes.columns:
        episodes = episodes.with_columns(seed=0)
    rows = episodes.filter(pl.col("agent").is_in(agents))
    keys = [_cut(column, bins) for column in _select_keys(rows, by)]

    ranks = {f"rank {number}": key.ranks for number, key in enumerate(keys)}
    labels = {f"label {number}": key.labels for number, key in enumerate(keys)}
    agent_order = pl.col("agent").replace_strict(agents, range(len(agents)), return_dtype=pl.Int64)
    table = rows.select(*_NEEDED, "seed").with_columns(order=agent_order, **ranks, **labels)
    group_count = table.n_unique(["order", *ranks])
    if group_count > MAX_GROUPS:
        raise SettingError(f"that makes {group_count:,} groups, and the most is {MAX_GROUPS:,}")
    rival = None
    if against != BEST_STATIC:
        rival = episodes.filter(agent=against)
        table = _pair_with(table, rival)

    lines = []
    for group in table.sort("order", *ranks, nulls_last=True).partition_by("order", *ranks):
        names = group.select("agent", *labels).row(0)
        lines.append((*names, *_sum_up(group, None if names[0] == against else rival)))
    result = pl.DataFrame(lines, _schema_of(keys), orient="row")
    return result if rival is None else result.rename({"vs_static_bps": "vs_other_bps"})


def _check_arguments(episodes: object, bins: object) -> None:
    if not isinstance(episodes, pl.DataFrame):
        raise SettingError(
            f"breakdown takes a polars DataFrame from episodes(), not a {type(episodes).__name__}"
        )
    for name in _NEEDED:
        if name not in episodes.columns:
            raise SettingError(f"the table lacks the column {name}; give one from episodes()")
    if not (isinstance(bins, int | np.integer) and 1 <= bins <= 100):
        raise SettingError(f"bins is {bins!r}; it must be a whole number from 1 to 100")


def _choose_agents(episodes: pl.DataFrame, agent: str | None, against: str) -> list[str]:
    present = episodes["agent"].unique(maintain_order=True).to_list()
    for name in (agent, against):
        if name not in (*present, None, BEST_STATIC):
            raise SettingError(f"no agent is named {name!r}; there are {', '.join(present)}")
    if agent:
        return [agent]
    return [name for name in present if name not in (against, BEST_STATIC)]


def _select_keys(rows: pl.DataFrame, by: By) -> list[pl.Series]:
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


def _cut(column: pl.Series, bins: int) -> _Key:
    """Cut a column of fractions into bins. Any other column is its own ranks and labels."""
    if not column.dtype.is_float():
        return _Key(column.name, column, column)
    values = column.fill_nan(None).alias("value")
    ranks = values.rank("dense")
    if values.drop_nulls().n_unique() > bins:
        ranks = ((values.rank("average") - 0.5) * bins / values.count()).floor().cast(pl.Int64)
    ends = values.to_frame().group_by(rank=ranks).agg(low=pl.min("value"), high=pl.max("value")).drop_nulls()
    names = [_name_range(low, high) for _, low, high in ends.rows()]
    labels = ranks.replace_strict(ends["rank"], names, default=None, return_dtype=pl.String)
    return _Key(column.name, ranks, labels)


def _name_range(low: float, high: float) -> str:
    start, end = (
        f"{value + 0.0:.6g}" if abs(value) >= 100 else f"{value + 0.0:.3g}" for value in (low, high)
    )
    return start if start == end else f"{start} to {end}"


def _pair_with(table: pl.DataFrame, rival: pl.DataFrame) -> pl.DataFrame:
    """Put another agent's cost in each episode, as a mean over its seeds, in the static policy's place."""
    rival_costs = rival.group_by(_EPISODE_KEY).agg(other=pl.mean("cost_bps"))
    table = table.join(rival_costs, _EPISODE_KEY, "left")
    if table["other"].has_nulls():
        raise SettingError(
            f"{rival['agent'][0]} did not play all of these episodes: use the same data, split, task, starts and seed"
        )
    return table.with_columns(vs_static_bps=pl.col("cost_bps") - pl.col("other"))


def _sum_up(group: pl.DataFrame, rival: pl.DataFrame | None) -> tuple[Any, ...]:
    """Give a group's ``_FIGURES``. The margin allows for the agent's seeds, and for any rival's."""
    excess = over_seeds(_estimate_excess(group), _seed_means(group, "vs_static_bps"))
    if rival is not None:
        same_episodes = rival.join(group, _EPISODE_KEY, "semi")
        excess = over_seeds(excess, _seed_means(same_episodes, "cost_bps"))
    means = group.select(pl.col(*PARTS, "cost_bps").mean()).row(0)
    return group["episode"].n_unique(), excess.blocks, *means, excess.mean, excess.margin


def _seed_means(rows: pl.DataFrame, column: str) -> list[float]:
    return rows.group_by("seed", maintain_order=True).agg(pl.mean(column))[column].to_list()


def _estimate_excess(group: pl.DataFrame) -> Estimate:
    """Use the result's own blocks. A group that lies in too few, as an hour does, is cut into blocks of its own."""
    values = group["vs_static_bps"].to_numpy()
    on_own_blocks = estimate(values, group["block"].to_numpy())
    if on_own_blocks.margin is not None:
        return on_own_blocks
    stretches, places = np.unique(group["stretch"].to_numpy(), return_inverse=True)
    return estimate(values, places * min(BLOCKS, len(stretches)) // len(stretches))


def _schema_of(keys: Sequence[_Key]) -> dict[str, Any]:
    schema: dict[str, Any] = {"agent": pl.String}
    for key in keys:
        name = f"{key.name}_group" if key.name in ("agent", *_FIGURES) else key.name
        schema[name] = key.labels.dtype
    for name in _FIGURES:
        schema[name] = pl.Float64 if name.endswith("_bps") else pl.Int64
    return schema


def table_of(groups: pl.DataFrame, against: str = BEST_STATIC) -> Table:
    """Lay out what :func:`breakdown` gave. One column names each row, as a narrow terminal repeats only that."""
    names = groups.columns[: -len(_FIGURES)]
    lines = []
    for row in groups.rows():
        label = printable(", ".join(str(value) for value in row[: len(names)]))
        episodes, _, *parts, cost, excess, margin = row[len(names) :]
        shown_margin = "?" if margin is None else f"{margin:.3f}"
        costs = [f"{figure:z.3f}" for figure in (cost, *parts)]
        lines.append([label, f"{episodes:,}", f"{excess:+z.3f} ± {shown_margin}", *costs])
    title = (
        "Costs in bps. Above zero is a loss. ± is a 95% interval for each row alone; ? marks too few blocks."
    )
    return Table(title, [", ".join(names), "episodes", f"vs {against}", "cost", *PARTS.values()], lines)
