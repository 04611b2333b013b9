"""Puts a brief's search together, and turns a finished search into its result."""

from collections.abc import Callable

from harness_factory.agents.source import AgentSource
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.classic import ClassicEvaluator, ClassicSearch
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.held_out.operations import SearchOperations
from harness_factory.campaign.results.findings import Findings
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.search.evaluator import KeepPolicy
from harness_factory.campaign.search.loop import Search
from harness_factory.factories.lineage import Generation, Lineage, Status
from harness_factory.factories.proposal import Factory
from harness_factory.llm.meter import Meter
from harness_factory.trainers.effort import Effort
from lob_gym import Dataset, Market


def assemble_search(
    brief: Brief,
    dataset: Dataset,
    source: AgentSource,
    effort: Effort,
    factory: Factory,
    meter: Meter | None = None,
) -> Search:
    """Make the loop and the evaluator of a brief's kind of campaign."""
    settings = (dataset, brief.task, source, effort, brief.goal, brief.seed)
    if brief.classic:
        return ClassicSearch(brief, ClassicEvaluator(*settings), factory, meter)
    return GatedSearch(brief, HeldOut(*settings), factory, meter)


def run_search(
    search: Search, lineage: list[Generation], keep: Callable[[Generation], None] = lambda record: None
) -> str:
    """Let a search's Factory extend ``lineage``, hand each new record to ``keep``, and say why it stopped."""
    if isinstance(search, GatedSearch):
        return SearchOperations(search, lineage, keep).run(search.factory)
    return search.run(lineage, keep)


def conclude(
    search: Search, lineage: Lineage, stopped: str, keep: KeepPolicy = lambda policy: None
) -> Result:
    """Deliver a harness, and judge it.

    Args:
        search: One that has ended.
        lineage: Its records.
        stopped: Why it ended.
        keep: Is handed each policy with which the campaign ends.
    """
    evaluator = search.evaluator
    delivered = None
    if lineage[0].status == Status.VOID:
        summary = f"The starting harness failed its audit, so nothing was scored: {lineage[0].leak}."
        findings = Findings(verdict="void", summary=summary)
    else:
        chosen = evaluator.deliver(lineage, search.brief.frozen)
        findings = evaluator.conclude(chosen, lineage, keep)
        if findings.verdict != "void":
            delivered = chosen
    return Result(
        harness=delivered.text if delivered else None,
        hash=delivered.hash if delivered else None,
        data=Market(evaluator.dataset, "all").label,
        terms=evaluator.simulator.terms,
        agent=evaluator.source.name,
        factory=search.factory.name,
        full_information=evaluator.source.full_information,
        stopped=stopped,
        spend=search.meter.spend if search.meter else None,
        **dict(findings),
    )
