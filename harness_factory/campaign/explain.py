"""A campaign as text, for the terminal and for ``Campaign.explain``."""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from harness_factory.campaign.evaluator import Evaluator, Lineage
from harness_factory.campaign.explanation import Explanation, share
from harness_factory.campaign.gate import NO_GAIN, WITHIN_NOISE
from harness_factory.campaign.result import Result, Seal
from harness_factory.factories.lineage import Generation, Status
from lob_gym.tasks.task import REPLAY_CAVEAT

Lines = Iterable[RenderableType]
_MOST_PARTS, _CHANGE_WIDTH = 6, 30
_COLOURS = {Status.PROMOTED: "green", Status.REJECTED: "dim", Status.INVALID: "yellow", Status.VOID: "red"}


def as_text(lines: Lines) -> str:
    text = io.StringIO()
    # In a notebook, rich would otherwise display the lines and write nothing.
    console = Console(
        file=text,
        width=110,
        markup=False,
        highlight=False,
        emoji=False,
        force_jupyter=False,
        color_system=None,
    )
    for line in lines:
        console.print(line)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def parent_generation(record: Generation, lineage: Lineage) -> int | None:
    """The generation that made the record's parent: the latest to promote it, or else the first to score it."""
    makers = [
        other for other in lineage[: record.generation] if other.harness and other.harness == record.parent
    ]
    promoted = [other for other in makers if other.status == Status.PROMOTED]
    return promoted[-1].generation if promoted else makers[0].generation if makers else None


def promotion_of(harness: str | None, lineage: Lineage) -> Generation | None:
    """The latest record that promoted the harness with this hash. A delivered static policy has none."""
    promoted = (record for record in reversed(lineage) if record.status == Status.PROMOTED)
    return next((record for record in promoted if record.harness == harness), None)


def lineage_lines(
    lineage: Lineage, trial: type[Evaluator], first: int = 0, hypotheses: bool = False
) -> Lines:
    if first == 0 and lineage:
        yield Text(f"gen from  {'mutation':<{_CHANGE_WIDTH}} {'status':<8} {trial.heading}", "bold")
    for record in lineage[first:]:
        parent = parent_generation(record, lineage)
        change = str(record.mutation or ("start" if record.generation == 0 else "(unreadable)"))[:200]
        figures, detail = trial.figures(record) if record.score else ("", "")
        reason = "" if record.reason in (NO_GAIN, WITHIN_NOISE) else record.reason
        numbers = f"{record.generation:>3} {'' if parent is None else parent:>4}"
        if len(change) > _CHANGE_WIDTH:  # on a line of its own, so that the columns hold
            yield Text(f"{numbers}  {change}", _COLOURS[record.status])
            numbers, change = " " * len(numbers), ""
        line = f"{numbers}  {change:<{_CHANGE_WIDTH}} {record.status:<8}"
        yield Text(f"{line} {figures}  {reason}".rstrip(), _COLOURS[record.status])
        for text, style in ((record.hypothesis if record.generation else "", "italic"), (detail, "dim")):
            if hypotheses and text:
                yield Padding(Text(text, style), (0, 0, 0, 10), expand=False)


def outcome(result: Result, notes: Sequence[str], width: int) -> Lines:
    yield f"The search ended: {result.stopped}."
    if result.harness:
        yield from ("", Text(f"Delivered harness {result.hash}", "bold"), Text(result.harness), "")
    yield from (Text(f"{table.text(width)}\n") for table in result.tables())
    if result.explanation:
        yield from map(Text, (*_explained(result.explanation), ""))
    yield from map(Text, notes)
    yield from ("", Text.assemble((f"Verdict: {result.verdict}. ", "bold"), result.summary))


def _explained(found: Explanation) -> Iterator[str]:
    ranked = sorted(found.overall.items(), key=lambda one: -one[1])
    yield f"Actions on the test split: {', '.join(f'{name} {share(value)}' for name, value in ranked)}."
    for use in found.guards:
        yield f"Guard {use.guard} fired in {share(use.episodes)} of episodes."
    if found.ranked:
        yield "Cost of taking a part away, in bps, before the test split (searched):"
        yield from (f"  {gain:+.3f}  {part}" for part, gain in found.ranked[:_MOST_PARTS])
    if len(found.ranked) > _MOST_PARTS:
        yield f"  report.html has {len(found.ranked) - _MOST_PARTS} more."


def notes(result: Result, seal: Seal | None, reward: str | None, prompts: Collection[str]) -> Iterator[str]:
    yield f"Data: {result.data}. Task: {result.terms}."
    label = " (full-information: it learns from every action's reward)" if result.full_information else ""
    yield f"Agent: {result.agent}{label}. Factory: {result.factory}."
    if reward:
        yield f"The agent learnt from your training reward {Path(reward).name}, which is no part of any score."
    if prompts:
        yield f"Prompts of your own: {', '.join(prompts)}."
    if result.spend:
        yield f"Spend: {result.spend}."
    if (gain := result.test.gain_vs_static) and gain.detectable:
        over_start = result.test.gain_vs_start and result.test.gain_vs_start.detectable
        yield (
            f"With {result.test.episodes:,} episodes in {gain.blocks} blocks, the test would detect, four times in "
            f"five, a gain of {gain.detectable:.3f} bps over the best static policy"
            + (f" and {over_start:.3f} over the start." if over_start else ".")
        )
    if seal and (count := seal.test_openings):
        times = "once" if count == 1 else f"{count} times, and each opening weakens its p-values"
        yield f"This data's test split has been opened {times}."
    yield REPLAY_CAVEAT
