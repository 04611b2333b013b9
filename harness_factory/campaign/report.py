"""``report.html``, one page that needs nothing else, and the same figures as TensorBoard logs."""

import base64
import io
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jinja2
from matplotlib.figure import Figure

from baselines.comparison.table import figure as formatted
from baselines.comparison.table import plain
from baselines.comparison.tensorboard import write_tensorboard
from harness_factory.campaign import charts, explain
from harness_factory.campaign.evaluator import Lineage
from harness_factory.campaign.findings import EVOLVED
from harness_factory.campaign.folder import Campaign
from harness_factory.factories.lineage import Generation, Status, incumbent_of
from lob_gym.evaluation import Estimate
from lob_gym.files import write_text

_DEEPEST_INDENT = 6


@dataclass(frozen=True)
class _Node:
    record: Generation
    parent: int | None
    depth: int
    """0 on the way to the delivered harness, or else to the best; otherwise how far off that way."""


def write_report(campaign: Campaign) -> None:
    result, lineage, trial = campaign.finished(), campaign.lineage, campaign.manifest.brief.trial
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness_factory.campaign", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(figure=formatted)
    delivered = explain.promotion_of(result.hash, lineage)
    page = templates.get_template("report.html.jinja").render(
        result=result,
        manifest=campaign.manifest,
        settings=campaign.manifest.brief.model_dump_json(indent=1),
        trial=trial,
        notes=campaign.notes(),
        delivered=delivered,
        tree=list(_tree(lineage, delivered)),
        effect_reach=_reach(record.effect for record in lineage),
        part_reach=_reach(one.gain for one in result.explanation.parts) if result.explanation else 1,
        action_chart=result.explanation and _url(charts.actions(result.explanation)),
        cost_chart=_url(charts.cost_by_generation(lineage, trial, result)),
        regret_chart=_url(charts.regret_by_state(result)),
    )
    write_text(campaign.folder.report, page)

    shutil.rmtree(campaign.folder.tensorboard, ignore_errors=True)  # a resumed campaign writes them afresh
    curve = {
        record.generation: record.score.cost
        for record in lineage
        if record.score and record.status == Status.PROMOTED
    }
    pages = [
        *(table.markdown() for table in result.tables()),
        *map(plain, [result.summary, *campaign.notes()]),
    ]
    write_tensorboard(
        campaign.folder.tensorboard, "test", result.test_rows, {EVOLVED: curve}, pages, result.harness or ""
    )


def _reach(estimates: Iterable[Estimate | None]) -> float:
    """How far from zero their intervals go."""
    return max((abs(one.mean) + (one.margin or 0) for one in estimates if one), default=0) or 1


def _tree(lineage: Lineage, delivered: Generation | None) -> Iterator[_Node]:
    """Each record under its parent, side branches first, so that the trunk needs no indent."""
    parents = [explain.parent_generation(record, lineage) for record in lineage]
    trunk = set()
    link = None if lineage[0].status == Status.VOID else (delivered or incumbent_of(lineage)).generation
    while link is not None:
        trunk.add(link)
        link = parents[link]
    children: dict[int, list[int]] = {}
    for generation, parent in enumerate(parents[1:], 1):
        children.setdefault(parent or 0, []).append(generation)
    waiting = [(0, 0)]
    while waiting:
        generation, depth = waiting.pop()
        yield _Node(lineage[generation], parents[generation], min(depth, _DEEPEST_INDENT))
        for child in sorted(children.get(generation, ()), key=lambda child: (child not in trunk, -child)):
            waiting.append((child, 0 if child in trunk else depth + 1))


def _url(figure: Figure | None) -> str | None:
    """An SVG data URL."""
    if figure is None:
        return None
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
