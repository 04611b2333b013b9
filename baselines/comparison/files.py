"""Writes a comparison's folder: its tables, its pictures, its logs and its tuned schedules."""

import csv
import dataclasses
import io
import itertools
import json
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from baselines.comparison.details import EPISODES, FILLS, write_parquet
from baselines.comparison.results import Comparison
from baselines.comparison.rows import Row
from baselines.comparison.table import plain
from baselines.comparison.tensorboard import mean_curve, write_seed_curves, write_tensorboard
from baselines.saved import FILE
from lob_gym.evaluation.static import RuleAgent
from lob_gym.figures import save_figure
from lob_gym.files import write_text

FORMAT = 2
CSV = "results.csv"
JSON = "results.json"
TENSORBOARD = "tensorboard"
SCHEDULES = "schedules"
PLOTS = ("comparison.png", "comparison.pdf", "comparison.svg")
_PARENT_CHARTS: tuple[Literal["frontier", "curves"], ...] = ("frontier", "curves")
OUTPUTS = (
    CSV,
    JSON,
    EPISODES,
    FILLS,
    *PLOTS,
    *(f"{chart}.png" for chart in _PARENT_CHARTS),
    TENSORBOARD,
    SCHEDULES,
)


def write_comparison(comparison: Comparison, folder: Path, fills: bool = False) -> None:
    """Write every output, and ``fills``, which can be many, if asked. Earlier results are moved aside."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".results.lock"):
        _archive_outputs(folder)
        write_text(folder / JSON, as_json(comparison) + "\n")
        write_text(folder / CSV, as_csv(comparison))
        write_parquet(comparison.episodes(), folder / EPISODES)
        if fills:
            write_parquet(comparison.fills(), folder / FILLS)
        write_schedules(comparison, folder)
        _write_plots(comparison, folder)
        _write_logs(comparison, folder / TENSORBOARD)


def _archive_outputs(folder: Path) -> None:
    """Move any outputs that are in the folder to the first free one of ``earlier/1``, ``earlier/2`` and so on."""
    present = [name for name in OUTPUTS if (folder / name).exists()]
    if not present:
        return
    numbered = (folder / "earlier" / str(number) for number in itertools.count(1))
    archive = next(path for path in numbered if not path.exists())
    archive.mkdir(parents=True)
    for name in present:
        (folder / name).rename(archive / name)


def _write_plots(comparison: Comparison, folder: Path) -> None:
    figure = comparison.plot()
    for name in PLOTS:
        save_figure(figure, folder / name, dpi=120)
        figure.set_layout_engine("none")  # most of the time goes to the layout, so it is made once
    if comparison.task.kind.follows_volume:
        for chart in _PARENT_CHARTS:
            save_figure(comparison.plot(chart), folder / f"{chart}.png", dpi=120)


def _write_logs(comparison: Comparison, folder: Path) -> None:
    curves = {entry.name: mean_curve(entry.saved) for entry in comparison.entries if entry.saved}
    pages = [table.markdown() for table in comparison.printed]
    pages += [plain(note) for note in comparison.notes]
    write_tensorboard(folder, comparison.split, comparison.rows, curves, pages, comparison.harness)
    write_seed_curves(folder, {entry.name: entry.saved for entry in comparison.entries})


def write_schedules(comparison: Comparison, folder: Path) -> None:
    """Save each tuned schedule in a folder of its own."""
    for entry in comparison.entries:
        for saved in entry.saved:
            if isinstance(saved.policy, RuleAgent):
                own_folder = folder / SCHEDULES / entry.name.replace(":", "-")
                own_folder.mkdir(parents=True, exist_ok=True)
                saved.save(own_folder / FILE)


def as_json(comparison: Comparison) -> str:
    """Write the text of ``results.json``."""
    rows = [
        _record_of(row) | {"seed_costs": row.seed_costs, "block_costs": row.block_costs}
        for row in _ranked_rows(comparison)
    ]
    trainings = []
    for entry in comparison.entries:
        for saved in entry.saved:
            progress = saved.model_dump(include={"curve", "cpu_seconds", "wall_seconds"})
            trainings.append({"agent": entry.name, "seed": saved.origin.seed, **progress})
    stored = {
        "format": FORMAT,
        "data": comparison.data,
        "split": comparison.split,
        "terms": comparison.terms,
        "harness": comparison.harness,
        "test_openings": comparison.test_openings,
        "notes": comparison.notes,
        "task": dataclasses.asdict(comparison.task),
        "unit": comparison.task.unit,
        "rows": rows,
        "trainings": trainings,
    }
    return json.dumps(stored, indent=1, allow_nan=False)


def as_csv(comparison: Comparison) -> str:
    """Write the text of ``results.csv``."""
    records = []
    for row in _ranked_rows(comparison):
        setting = {"data": comparison.data, "split": comparison.split, "terms": comparison.terms[row.queue]}
        records.append(_record_of(row) | setting)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0].keys())
    for record in records:
        writer.writerow(_csv_cell(value) for value in record.values())
    return text.getvalue()


def _ranked_rows(comparison: Comparison) -> list[Row]:
    return [row for rows in comparison.tables.values() for row in rows]


def _record_of(row: Row) -> dict[str, Any]:
    return {
        "agent": row.agent,
        "label": row.label,
        "ticker": row.ticker,
        "queue": row.queue,
        "episodes": row.episodes,
        "blocks": row.cost.blocks,
        "seeds": len(row.seed_costs),
        **row.figures,
    }


def _csv_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it
    return f"{value:.6g}" if isinstance(value, float) else value
