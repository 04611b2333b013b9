"""A comparison's folder."""

import csv
import dataclasses
import io
import itertools
import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from baselines.comparison.details import EPISODES, FILLS, write_parquet
from baselines.comparison.results import Comparison
from baselines.comparison.rows import Row
from baselines.comparison.table import plain
from baselines.comparison.tensorboard import mean_curve, write_tensorboard
from baselines.saved import FILE
from lob_gym.evaluation import Schedule
from lob_gym.figures import save_figure
from lob_gym.files import write_text

FORMAT = 1
CSV, JSON, TENSORBOARD = "results.csv", "results.json", "tensorboard"
SCHEDULES = "schedules"
PLOTS = ("comparison.png", "comparison.pdf", "comparison.svg")
OUTPUTS = (CSV, JSON, EPISODES, FILLS, *PLOTS, TENSORBOARD, SCHEDULES)


def write_comparison(comparison: Comparison, folder: Path, fills: bool = False) -> None:
    """Earlier results in the folder move to ``earlier/1``, ``earlier/2`` and so on. ``fills`` can be many."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".results.lock"):
        if present := [name for name in OUTPUTS if (folder / name).exists()]:
            numbered = (folder / "earlier" / str(number) for number in itertools.count(1))
            (archive := next(path for path in numbered if not path.exists())).mkdir(parents=True)
            for name in present:
                (folder / name).rename(archive / name)
        write_text(folder / JSON, as_json(comparison) + "\n")
        write_text(folder / CSV, as_csv(comparison))
        write_parquet(comparison.episodes(), folder / EPISODES)
        if fills:
            write_parquet(comparison.fills(), folder / FILLS)
        write_schedules(comparison, folder)
        figure = comparison.plot()
        for name in PLOTS:
            save_figure(figure, folder / name, dpi=120)
            figure.set_layout_engine("none")  # most of the time goes to the layout, so it is made once
        curves = {entry.name: mean_curve(entry.saved) for entry in comparison.entries if entry.saved}
        pages = [*(table.markdown() for table in comparison.printed), *map(plain, comparison.notes)]
        write_tensorboard(
            folder / TENSORBOARD, comparison.split, comparison.rows, curves, pages, comparison.harness
        )


def write_schedules(comparison: Comparison, folder: Path) -> None:
    """Save each tuned schedule in a folder of its own."""
    for saved in (saved for entry in comparison.entries for saved in entry.saved):
        if isinstance(saved.policy, Schedule):
            own = folder / SCHEDULES / saved.policy.name.replace(":", "-")
            own.mkdir(parents=True, exist_ok=True)
            saved.save(own / FILE)


def _record(row: Row) -> dict[str, Any]:
    names = {name: getattr(row, name) for name in ("agent", "label", "ticker", "queue", "episodes")}
    return names | {"blocks": row.cost.blocks, "seeds": len(row.seed_costs)} | row.figures


def as_json(comparison: Comparison) -> str:
    trainings = [
        {"agent": entry.name, "seed": saved.origin.seed}
        | saved.model_dump(include={"curve", "cpu_seconds", "wall_seconds"})
        for entry in comparison.entries
        for saved in entry.saved
    ]
    stored = {
        "format": FORMAT,
        **{
            name: getattr(comparison, name)
            for name in ("data", "split", "terms", "harness", "test_openings", "notes")
        },
        "task": dataclasses.asdict(comparison.task),
        "unit": comparison.task.unit,
        "rows": [
            _record(row) | {"seed_costs": row.seed_costs, "block_costs": row.block_costs}
            for rows in comparison.tables.values()
            for row in rows
        ],
        "trainings": trainings,
    }
    return json.dumps(stored, indent=1, allow_nan=False)


def as_csv(comparison: Comparison) -> str:
    records = [
        _record(row)
        | {"data": comparison.data, "split": comparison.split, "terms": comparison.terms[row.queue]}
        for rows in comparison.tables.values()
        for row in rows
    ]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([records[0], *(map(_cell, record.values()) for record in records)])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it
    return f"{value:.6g}" if isinstance(value, float) else value
