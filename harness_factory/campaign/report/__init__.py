"""``report.html``: one page that needs nothing else."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from harness_factory.campaign import explain
from harness_factory.campaign.folder import Campaign
from harness_factory.campaign.records import Record, Status, incumbent_of
from harness_factory.campaign.report import charts
from lob_gym.files import write_text

_DEEPEST_INDENT = 6


@dataclass(frozen=True)
class _Node:
    record: Record
    parent: int | None
    depth: int
    """0 on the way to the delivered harness; otherwise how far off that way."""


def write_report(campaign: Campaign) -> None:
    result, lineage = campaign.finished(), campaign.lineage
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters.update(figure=explain.figure, p_value=explain.p_value)
    effects = [record.effect for record in lineage if record.effect]
    page = templates.get_template("report.html.jinja").render(
        result=result,
        manifest=campaign.manifest,
        settings=json.dumps(campaign.manifest.brief, indent=1, ensure_ascii=False),
        explain=explain,
        notes=list(explain.notes(campaign)),
        tree=list(_tree(lineage)),
        effect_reach=max((abs(effect.mean) + (effect.margin or 0) for effect in effects), default=0) or 1,
        cost_chart=charts.cost_by_generation(lineage, classic=bool(result.classic)),
        regret_chart=charts.regret_by_state(result),
    )
    write_text(campaign.folder.report, page)


def _tree(lineage: Sequence[Record]) -> Iterator[_Node]:
    """Each record under its parent, side branches first, so that the trunk needs no indent."""
    parents = [explain.parent_generation(record, lineage) for record in lineage]
    trunk = set()
    link = None if lineage[0].status == Status.VOID else incumbent_of(lineage).generation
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
