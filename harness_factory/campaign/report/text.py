"""A campaign as text, for the terminal and for ``Campaign.explain``."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from baselines.comparison.table import printable
from harness_factory.campaign.report.styles import Style, style_of
from harness_factory.campaign.report.summary import summarise
from harness_factory.campaign.results.explanation import Explanation, percent
from harness_factory.campaign.results.findings import Costs
from harness_factory.campaign.results.yardstick import WEAKER_YARDSTICK, Yardstick
from harness_factory.campaign.search.gate import NO_GAIN, WITHIN_NOISE
from harness_factory.campaign.store.contents import FolderContents
from harness_factory.factories.lineage import Generation, Lineage, Status, parent_generation
from lob_gym.tasks.task import REPLAY_CAVEAT

Lines = Iterable[RenderableType]
_WIDTH = 110
_MUTATION_WIDTH = 30
_LONGEST_MUTATION = 200
_MOST_PARTS = 6
_COLOURS = {Status.PROMOTED: "green", Status.REJECTED: "dim", Status.INVALID: "yellow", Status.VOID: "red"}


def as_text(lines: Lines) -> str:
    """Render lines as plain text, without colours."""
    text = io.StringIO()
    console = Console(
        file=text,
        width=_WIDTH,
        markup=False,
        highlight=False,
        emoji=False,
        force_jupyter=False,  # in a notebook, rich would display the lines and write nothing
        color_system=None,
    )
    for line in lines:
        console.print(line)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def lineage_lines(campaign: FolderContents, first: int = 0, hypotheses: bool = False) -> Lines:
    """Yield a line for each generation from the ``first``, and if asked its hypothesis and risk line below it."""
    style = style_of(campaign.manifest.brief)
    if first == 0 and campaign.lineage:
        yield Text(f"gen from  {'mutation':<{_MUTATION_WIDTH}} {'status':<8} {style.heading}", "bold")
    for record in campaign.lineage[first:]:
        yield from _generation_lines(record, campaign.lineage, style, hypotheses)


def _generation_lines(record: Generation, lineage: Lineage, style: Style, hypotheses: bool) -> Lines:
    colour = _COLOURS[record.status]
    parent = parent_generation(record, lineage)
    numbers = f"{record.generation:>3} {'' if parent is None else parent:>4}"
    if record.mutations:
        *earlier, mutation = (str(step)[:_LONGEST_MUTATION] for step in record.mutations)
        for step in earlier:
            yield Text(f"{numbers}  {step}", colour)
            numbers = " " * len(numbers)
    else:
        mutation = "(unreadable)" if record.generation else "start"
    if len(mutation) > _MUTATION_WIDTH:  # it gets a line of its own, so that the columns hold
        yield Text(f"{numbers}  {mutation}", colour)
        numbers = " " * len(numbers)
        mutation = ""

    figures, detail = style.describe(record) if record.score else ("", "")
    reason = "" if record.reason in (NO_GAIN, WITHIN_NOISE) else record.reason
    line = f"{numbers}  {mutation:<{_MUTATION_WIDTH}} {record.status:<8} {figures}  {reason}"
    yield Text(line.rstrip(), colour)
    if hypotheses and record.generation and record.hypothesis:
        yield _indented(Text(record.hypothesis, "italic"))
    if hypotheses and detail:
        yield _indented(Text(detail, "dim"))


def _indented(text: Text) -> Padding:
    return Padding(text, (0, 0, 0, 10), expand=False)


def outcome_lines(campaign: FolderContents, width: int = _WIDTH, in_full: bool = False) -> Lines:
    """Yield the delivered harness, its tables, the notes, the verdict and the summary; or else how to go on.

    Args:
        campaign: What its folder holds.
        width: The most characters in a line of a table.
        in_full: Whether to add the risk figures, and the saving at each other latency and fee.
    """
    result = campaign.result
    if result is None:
        yield f"This campaign has not finished. To go on: lob-gym evolve --resume {campaign.folder.path}"
        return
    yield f"The search ended: {result.stopped}."
    if result.harness:
        yield ""
        yield Text(f"Delivered harness {result.hash}", "bold")
        yield Text(result.harness)
        yield ""
    tables = result.tables()
    risks = result.risk_table()
    if in_full and risks:
        tables.append(risks)
    if in_full and result.sensitivity:
        tables.append(result.sensitivity.table())
    for table in tables:
        yield Text(f"{table.text(width)}\n")
    if result.explanation:
        yield from map(Text, _explanation_lines(result.explanation))
        yield Text("")
    yield from map(Text, note_lines(campaign))
    yield ""
    yield Text.assemble((f"Verdict: {result.verdict}. ", "bold"), result.summary)
    if result.test.episodes:
        yield ""
        yield from summary_lines(campaign)


def summary_lines(campaign: FolderContents) -> Lines:
    """Yield the ten lines, at most, with which a finished campaign ends."""
    summary = summarise(campaign)
    yield Text(printable(summary.title), "bold")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column()
    for label, words in summary.lines():
        grid.add_row(Text(label), Text(printable(words)))
    yield grid


def _explanation_lines(explanation: Explanation) -> Iterator[str]:
    commonest_first = sorted(explanation.overall.items(), key=lambda pair: -pair[1])
    actions = ", ".join(f"{name} {percent(share)}" for name, share in commonest_first)
    yield f"Actions on the test split: {actions}."
    for use in explanation.guards:
        yield f"Guard {use.guard} fired in {percent(use.episodes)} of episodes."
    parts = explanation.ranked
    if parts:
        yield "Cost of taking a part away, in bps, before the test split (searched):"
    for part, gain in parts[:_MOST_PARTS]:
        yield f"  {gain:+.3f}  {part}"
    if len(parts) > _MOST_PARTS:
        yield f"  report.html has {len(parts) - _MOST_PARTS} more."


def note_lines(campaign: FolderContents) -> Iterator[str]:
    """Yield what a reader needs in order to weigh a finished campaign's verdict."""
    result = campaign.finished()
    brief = campaign.manifest.brief
    yield f"Data: {result.data}. Task: {result.terms}."
    label = " (full-information: it learns from every action's reward)" if result.full_information else ""
    yield f"Agent: {result.agent}{label}. Factory: {result.factory}."
    if brief.training_reward:
        reward = Path(brief.training_reward).name
        yield f"The agent learnt from your training reward {reward}, which is no part of any score."
    if brief.llm.prompts:
        yield f"Prompts of your own: {', '.join(brief.llm.prompts)}."
    if result.gain_vs_advice:
        yield f"The model saves {result.gain_vs_advice:+.3f} bps over an agent that only follows ADVICE."
    if result.spend:
        yield f"Spend: {result.spend}."
    if result.forecast:
        yield str(result.forecast)
    yield from _note_power(result.test)
    openings = campaign.seal.test_openings if campaign.seal else 0
    if openings:
        times = "once" if openings == 1 else f"{openings} times, and each opening weakens its p-values"
        yield f"This data's test split has been opened {times}."
    yield REPLAY_CAVEAT
    if campaign.manifest.yardstick is Yardstick.CONSTANTS and result.test.episodes:
        yield WEAKER_YARDSTICK


def _note_power(test: Costs) -> Iterator[str]:
    gain = test.gain_vs_static
    if not gain or not gain.detectable:
        return
    note = (
        f"With {test.episodes:,} episodes in {gain.blocks} blocks, the test would detect, four times in "
        f"five, a gain of {gain.detectable:.3f} bps over the best static policy"
    )
    if test.gain_vs_start and test.gain_vs_start.detectable:
        note += f" and {test.gain_vs_start.detectable:.3f} over the start"
    yield f"{note}."
