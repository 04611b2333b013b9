"""Writes ``report.html``, one page that needs nothing else, and the same figures as TensorBoard logs."""

import base64
import io
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from baselines.comparison.table import figure as format_figure
from baselines.comparison.table import plain
from baselines.comparison.tensorboard import write_tensorboard
from harness_factory.campaign.report import charts
from harness_factory.campaign.report.styles import style_of
from harness_factory.campaign.report.summary import summarise
from harness_factory.campaign.report.text import note_lines
from harness_factory.campaign.results.findings import EVOLVED
from harness_factory.campaign.results.sensitivity import NOT_A_SEARCH
from harness_factory.campaign.store.contents import FolderContents
from harness_factory.factories.lineage import (
    Generation,
    Lineage,
    Status,
    incumbent_of,
    parent_generation,
    promotion_of,
)
from lob_gym.evaluation import Estimate
from lob_gym.files import write_text

_DEEPEST_INDENT = 6


@dataclass(frozen=True)
class _Node:
    """A record in the tree of generations."""

    record: Generation
    parent: int | None
    depth: int
    """It is 0 on the trunk, which leads to the delivered harness or else to the best. Otherwise, how far off that."""


def write_report(campaign: FolderContents) -> None:
    """Write the page and the logs of a campaign that has its result."""
    write_text(campaign.folder.report, _render_page(campaign))
    _write_logs(campaign)


def _render_page(campaign: FolderContents) -> str:
    result = campaign.finished()
    lineage = campaign.lineage
    explanation = result.explanation
    kind = campaign.manifest.brief.task.kind
    delivered = promotion_of(result.hash, lineage)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness_factory.campaign.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(figure=format_figure)
    return templates.get_template("report.html.jinja").render(
        result=result,
        summary=summarise(campaign),
        sensitivity_chart=_as_url(charts.draw_sensitivity(result.sensitivity))
        if result.sensitivity
        else None,
        not_a_search=NOT_A_SEARCH,
        manifest=campaign.manifest,
        settings=campaign.manifest.brief.model_dump_json(indent=1),
        style=style_of(campaign.manifest.brief),
        notes=list(note_lines(campaign)),
        delivered=delivered,
        tree=list(_walk_tree(lineage, delivered)),
        effect_reach=_measure_reach(record.effect for record in lineage),
        part_reach=_measure_reach(worth.gain for worth in explanation.parts) if explanation else 1,
        action_chart=_as_url(charts.draw_actions(explanation, kind)) if explanation else None,
        cost_chart=_as_url(charts.draw_search(campaign)),
        regret_chart=_as_url(charts.draw_regret(result)),
    )


def _write_logs(campaign: FolderContents) -> None:
    result = campaign.finished()
    curve = {
        record.generation: record.score.cost
        for record in campaign.lineage
        if record.score and record.status == Status.PROMOTED
    }
    tables = [*result.tables(), result.risk_table()]
    pages = [table.markdown() for table in tables if table]
    pages += [plain(sentence) for sentence in (result.summary, *note_lines(campaign))]
    folder = campaign.folder.tensorboard
    shutil.rmtree(folder, ignore_errors=True)  # a resumed campaign writes them afresh
    write_tensorboard(folder, "test", result.rows, {EVOLVED: curve}, pages, result.harness or "")


def _measure_reach(estimates: Iterable[Estimate | None]) -> float:
    """Find how far from zero these intervals go, to scale their pictures by."""
    reaches = [abs(estimate.mean) + (estimate.margin or 0) for estimate in estimates if estimate]
    return max(reaches, default=0) or 1


def _walk_tree(lineage: Lineage, delivered: Generation | None) -> Iterator[_Node]:
    """Yield each record under its parent, side branches first, so that the trunk needs no indent."""
    parents = [parent_generation(record, lineage) for record in lineage]
    trunk = set()
    ancestor = None if lineage[0].status == Status.VOID else (delivered or incumbent_of(lineage)).generation
    while ancestor is not None:
        trunk.add(ancestor)
        ancestor = parents[ancestor]
    children: dict[int, list[int]] = {}
    for generation, parent in enumerate(parents[1:], 1):
        children.setdefault(parent or 0, []).append(generation)

    stack = [(0, 0)]
    while stack:
        generation, depth = stack.pop()
        yield _Node(lineage[generation], parents[generation], min(depth, _DEEPEST_INDENT))
        last_first = sorted(children.get(generation, ()), key=lambda child: (child not in trunk, -child))
        for child in last_first:
            stack.append((child, 0 if child in trunk else depth + 1))


def _as_url(figure: Figure | None) -> str | None:
    """Encode a chart as an SVG data URL."""
    if figure is None:
        return None
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
