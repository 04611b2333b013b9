"""Results as TensorBoard logs: a run for each agent, with the same tags for every command and kind of agent."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter
from tensorboardX.summary import Summary, hparams

from baselines.comparison.rows import POOLED, Row
from baselines.saved import SavedAgent

_RISKS = ("fill_ratio", "time_to_fill", "markout_bps", "tail_cost", "fallback_rate")
_METRICS = ("cost", "vs_static", "vs_static_margin", "vs_static_reaction", *_RISKS)


def write_tensorboard(
    folder: Path,
    split: str,
    rows: Sequence[Row],
    curves: Mapping[str, Mapping[int, float]],
    pages: Sequence[str],
    harness: str,
) -> None:
    """Write the logs of a comparison or a campaign.

    Args:
        folder: Where they go.
        split: The one that the rows were scored on.
        rows: Those of the task's own queue model come first.
        curves: For each agent that learnt, its validation cost by step or by generation.
        pages: Markdown, for the Text tab.
        harness: The harness's text.
    """
    main_rows = [row for row in rows if row.queue == rows[0].queue and row.ticker == POOLED]
    last_step = max((step for curve in curves.values() for step in curve), default=0)
    for main_row, run_name in zip(main_rows, _name_runs([row.title for row in main_rows]), strict=True):
        curve = curves.get(main_row.agent, {})
        with SummaryWriter(str(folder / run_name)) as writer:
            for row in rows:
                if row.agent == main_row.agent:
                    scope = [word for word in (row.queue, row.ticker) if word not in (main_row.queue, POOLED)]
                    _write_row(writer, "_".join([split, *scope]), row)
            _write_settings(writer, split, main_row, max(curve, default=0))
            if last_step:
                # On validation, what does not learn is a level line against the curves of what does.
                level = main_row.cost.mean if split == "validation" else None
                points: Mapping[int, float | None] = curve or {0: level, last_step: level}
                for step, cost in points.items():
                    _write_scalar(writer, "training/validation_cost", cost, step)
    with SummaryWriter(str(folder)) as writer:
        writer.add_text("comparison", "\n\n".join(pages), 0)
        writer.add_text("harness", f"<pre>{html.escape(harness)}</pre>", 0)


def _write_settings(writer: SummaryWriter, split: str, row: Row, train_steps: int) -> None:
    """Fill the HParams tab. The settings are few and short, so that the scores fit on the screen."""
    settings = {
        "agent": row.title.removeprefix("constant:"),
        "seeds": len(row.seed_costs),
        "train_steps": train_steps,
    }
    # `add_hparams` would make a second run for each agent.
    for summary in hparams(settings, {f"{split}/{metric}": 0 for metric in _METRICS}):
        writer.file_writer.add_summary(summary)


def _write_scalar(writer: SummaryWriter, tag: str, value: float | None, step: int) -> None:
    """Write a figure. One that does not exist keeps its tag, as NaN, of which ``add_scalar`` would complain."""
    summary = Summary(value=[{"tag": tag, "simple_value": np.nan if value is None else value}])
    writer.file_writer.add_summary(summary, step)


def _write_row(writer: SummaryWriter, prefix: str, row: Row) -> None:
    figures = row.figures
    for metric in _METRICS:
        _write_scalar(writer, f"{prefix}/{metric}", figures[metric], 0)
    for block, (cost, excess) in enumerate(zip(row.block_costs, row.block_vs_static, strict=True)):
        _write_scalar(writer, f"{prefix}_by_block/cost", cost, block)
        _write_scalar(writer, f"{prefix}_by_block/vs_static", excess, block)


def write_seed_curves(folder: Path, seeds_by_agent: Mapping[str, Sequence[SavedAgent]]) -> None:
    """Write a run for each seed that was trained in rounds, with its validation cost and its training return."""
    named = [
        (f"{name} seed {saved.origin.seed}", saved)
        for name, seeds in seeds_by_agent.items()
        for saved in seeds
    ]
    for (_, saved), run_name in zip(named, _name_runs([title for title, _ in named]), strict=True):
        if saved.curve:
            with SummaryWriter(str(folder / "seeds" / run_name)) as writer:
                for point in saved.curve:
                    _write_scalar(writer, "training/validation_cost", point.cost, point.steps)
                    _write_scalar(writer, "training/return", point.round_return, point.steps)


def mean_curve(seeds: Sequence[SavedAgent]) -> dict[int, float]:
    """Average the seeds' validation costs at each number of steps."""
    costs_by_steps: dict[int, list[float]] = {}
    for saved in seeds:
        for point in saved.curve:
            costs_by_steps.setdefault(point.steps, []).append(point.cost)
    return {steps: float(np.mean(costs)) for steps, costs in sorted(costs_by_steps.items())}


def _name_runs(titles: Sequence[str]) -> Iterator[str]:
    """Yield a name for each title that is safe as a folder's, and differs from the others in any letter case."""
    taken: set[str] = set()
    for title in titles:
        name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[:80] or "agent"
        while name.lower() in taken:
            name += "-2"
        taken.add(name.lower())
        yield name
