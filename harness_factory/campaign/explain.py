"""A campaign as text, for the terminal and for ``Campaign.explain``."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness_factory.campaign.folder import Campaign
from harness_factory.campaign.gate import NO_GAIN, WITHIN_NOISE
from harness_factory.campaign.records import ClassicSummary, Comparison, Record, Result, Status
from lob_gym.sim.task import REPLAY_CAVEAT

_COLOURS = {Status.PROMOTED: "green", Status.REJECTED: "dim", Status.INVALID: "yellow", Status.VOID: "red"}
ROLES = {"evolved": "evolved", "start": "start", "best_static": "best static"}


def explanation(campaign: Campaign) -> str:
    console = Console(file=(text := io.StringIO()), width=110, markup=False, highlight=False, emoji=False)
    for part in (*lineage_lines(campaign, hypotheses=True), "", *outcome(campaign)):
        console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def parent_generation(record: Record, lineage: Sequence[Record]) -> int | None:
    """The generation that made the record's parent: the latest to promote it, or else the first to score it."""
    makers = [
        other for other in lineage[: record.generation] if other.harness and other.harness == record.parent
    ]
    promoted = [other for other in makers if other.status == Status.PROMOTED]
    return promoted[-1].generation if promoted else makers[0].generation if makers else None


def heading(classic: bool) -> Text:
    figures = f"{'reward':>8}  played" if classic else f"{'cost':>8}  gain (validation, bps)"
    return Text(f"gen from  {'mutation':<28} {'status':<8} {figures}", "bold")


def record_line(record: Record, lineage: Sequence[Record], classic: bool) -> Text:
    parent = parent_generation(record, lineage)
    change = str(record.mutation or ("start" if record.generation == 0 else "(unreadable)"))[:40]
    line = f"{record.generation:>3} {'' if parent is None else parent:>4}  {change:<28} {record.status:<8}"
    if record.score and classic:
        line += f" {0 - record.score.cost:>8.4f}  {' '.join(record.score.samples[0].actions)}"
    elif record.score:
        line += f" {record.score.cost:>8.3f}" + (f"  {record.gain:+.3f}" if record.gain else "")
    routine = record.reason in (NO_GAIN, WITHIN_NOISE)
    return Text(line if routine else f"{line}  {record.reason}".rstrip(), _COLOURS[record.status])


def lineage_lines(campaign: Campaign, first: int = 0, hypotheses: bool = False) -> Iterator[RenderableType]:
    classic = campaign.manifest.brief["classic"]
    if first == 0 and campaign.lineage:
        yield heading(classic)
    for record in campaign.lineage[first:]:
        yield record_line(record, campaign.lineage, classic)
        if hypotheses and record.generation and record.hypothesis:
            yield Padding(Text(record.hypothesis, "italic"), (0, 0, 0, 10), expand=False)
        if hypotheses and record.score and not classic:
            yield Padding(Text(str(record.score.risk), "dim"), (0, 0, 0, 10), expand=False)


def outcome(campaign: Campaign) -> Iterator[RenderableType]:
    result = campaign.result
    if result is None:
        yield f"This campaign has not finished. To go on: lob-gym evolve --resume {campaign.folder.path}"
        return
    yield f"The search ended: {result.stopped}."
    if result.harness:
        yield from ("", Text(f"Delivered harness {result.hash}", "bold"), Text(result.harness), "")
    if result.classic:
        yield from _classic(result.classic)
    elif result.test.episodes:
        yield cost_table(comparisons(result), str(result.best_static), result.test)
        yield _risks(result)
    yield from (Text(note) for note in notes(campaign))
    yield from ("", Text.assemble((f"Verdict: {result.verdict}. ", "bold"), result.summary))


def notes(campaign: Campaign) -> Iterator[str]:
    """What a reader needs in order to weigh the verdict."""
    result = campaign.finished()
    yield f"Data: {result.data}. Task: {result.terms}."
    label = " (full-information: it learns from every action's reward)" if result.full_information else ""
    yield f"Agent: {result.agent}{label}. Factory: {result.factory}."
    if result.spend:
        yield f"Spend: {result.spend}."
    if (gain := result.test.gain_vs_static) and gain.detectable:
        over_start = result.test.gain_vs_start and result.test.gain_vs_start.detectable
        yield (
            f"With {result.test.episodes:,} episodes in {gain.blocks} blocks, the test would detect, four times in "
            f"five, a gain of {gain.detectable:.3f} bps over the best static policy"
            + (f" and {over_start:.3f} over the start." if over_start else ".")
        )
    if campaign.seal and (count := campaign.seal.test_openings):
        times = "once" if count == 1 else f"{count} times, and each opening weakens its p-values"
        yield f"This data's test split has been opened {times}."
    yield REPLAY_CAVEAT


def comparisons(result: Result) -> dict[str, Comparison]:
    """The rows of the table of costs."""
    tickers = result.by_ticker if len(result.by_ticker) > 1 else {}
    extra = {f"test, {name}": row for name, row in (tickers | result.stress).items()}
    return {"test": result.test, **extra, "validation (searched)": result.validation}


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for number, header in enumerate(headers):
        table.add_column(Text(header), justify="right" if number else "left", overflow="fold")
    return table


def cost_table(rows: dict[str, Comparison], static: str, test: Comparison) -> RenderableType:
    table = _table("cost, bps", "evolved", "start", static, "gain vs start", "gain vs static")
    for name, row in rows.items():
        costs = (row.evolved_bps, row.start_bps, row.best_static_bps)
        gains = (row.gain_vs_start, row.gain_vs_static)
        table.add_row(
            Text(name), *(figure(cost, ".3f") for cost in costs), *(figure(g, "+.3f") for g in gains)
        )
    table.add_row("test p-value", "", "", "", *(p_value(p) for p in (test.p_vs_start, test.p_vs_static)))
    return Padding(table, (0, 0, 1, 0), expand=False)


RISK_COLUMNS = {
    "tail_cost": ("worst 5%", ".2f"),
    "fill_ratio": ("passive", ".0%"),
    "time_to_fill": ("wait, s", ".1f"),
    "markout_bps": ("markout", "+.2f"),
    "tie_rate": ("ties", ".0%"),
    "fallback_rate": ("fallback", ".0%"),
    "beyond_book": ("past book", ".1%"),
}


def _risks(result: Result) -> RenderableType:
    table = _table("test risk", *(title for title, _ in RISK_COLUMNS.values()))
    for name, risk in result.risk.items():
        table.add_row(
            ROLES[name], *(figure(getattr(risk, key), spec) for key, (_, spec) in RISK_COLUMNS.items())
        )
    return Padding(table, (0, 0, 1, 0), expand=False)


def _classic(counts: ClassicSummary) -> Iterator[RenderableType]:
    yield classic_counts(counts)
    table = _table("policy", "mean reward, currency a share")
    for name, reward in classic_rewards(counts).items():
        table.add_row(name, f"{reward:.4f}")
    yield Padding(table, (1, 0), expand=False)


def classic_counts(counts: ClassicSummary) -> str:
    return (
        f"{counts.episodes} episodes: {counts.ties} ties (all three offsets earned the same), {counts.fills} fills. "
        f"Proposals: {counts.promoted} promoted, {counts.invalid} invalid."
    )


def classic_rewards(counts: ClassicSummary) -> dict[str, float]:
    constants = {f"constant {name}": reward for name, reward in counts.constant_rewards.items()}
    return {"agent": counts.reward, **constants, "best in hindsight (a bound)": counts.hindsight_reward}


def figure(value: object, spec: str) -> str:
    return "" if value is None else format(value, spec)


def p_value(p: float | None) -> str:
    return "" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
