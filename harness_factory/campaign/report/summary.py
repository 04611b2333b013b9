"""What a head of trading asks of a campaign, in plain words: the first screen of its report and of the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from baselines.comparison.table import p_value
from harness_factory.campaign.report.wording import (
    can_fire,
    describe_actions,
    describe_guard,
    describe_static,
    never_trades,
)
from harness_factory.campaign.results.explanation import percent
from harness_factory.campaign.results.findings import EVOLVED, Saving
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.results.verdict import find_doubt, state_limits
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.store.contents import FolderContents
from harness_factory.campaign.store.manifest import Manifest
from lob_gym import Task
from lob_gym.data.venues import Fees
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.statistics import ALPHA, SMALLEST_GAIN
from lob_gym.tasks.latency import format_latency

_MOST_TICKERS = 4
_BPS = 1e-4
_MILLION = 1_000_000


@dataclass(frozen=True)
class KeyFigure:
    """A number that the page shows large, with its 95% interval and what it is of."""

    value: str
    interval: str
    caption: str


@dataclass(frozen=True)
class Summary:
    """A finished campaign in brief. A saving above zero is good, here as in all that follows it.

    A campaign that played no test has only a title and a headline.

    Attributes:
        title: The instrument and the order.
        headline: The finding, in a sentence.
        saving_bps: The saving over the best static policy.
        figures: The same as text: in bps, and then in money.
        profit: For a market maker, what it earned and how much of that took no skill.
        lasting: For a parent order, how much of the cost no policy avoids, and the saving as a part of the rest.
        agent: What the policy does at its decisions.
        guards: What it does between them, in the order in which they are checked.
        static: What the best static policy does.
        sureness: How sure the saving is, and on which days it was found.
        limits: When it stops holding, each under the name of its setting.
        conditions: The latency and the fees under which it was found.
    """

    title: str
    headline: str
    saving_bps: Estimate | None = None
    figures: Sequence[KeyFigure] = ()
    profit: str = ""
    lasting: str = ""
    agent: str = ""
    guards: Sequence[str] = ()
    static: str = ""
    sureness: str = ""
    limits: dict[str, str] = field(default_factory=dict)
    conditions: str = ""

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield at most nine labelled lines, which follow the title in a terminal."""
        if self.saving_bps is None:
            yield "Result", self.headline
            return
        yield "Policy", self.agent
        if self.guards:
            more = f" (1 of {len(self.guards)})" if len(self.guards) > 1 else ""
            yield f"Guard{more}", self.guards[0]
        money = ", ".join(f"{figure.value} {figure.caption}" for figure in self.figures[1:])
        yield "Saving", f"{self.saving_bps:+.3f} bps over the best static policy: {money}."
        if self.profit:
            yield "Profit", self.profit
        if self.lasting:
            yield "Impact", self.lasting
        yield "How sure", self.sureness
        yield "Assumes", self.conditions
        yield from self.limits.items()


def summarise(campaign: FolderContents) -> Summary:
    """Put a finished campaign into plain words. This needs no data, and runs no plugin."""
    result = campaign.finished()
    manifest = campaign.manifest
    title = _write_title(manifest, result)
    if not result.test.gain_vs_static:
        return Summary(title, result.summary)
    saving = result.saving or Saving.of(result.test, None)
    guards = result.explanation.guards if result.explanation else ()
    task = manifest.brief.task
    episodes = "episodes" if task.quoting else "orders"
    agent = _describe_agent(result, task)
    if task.quoting and never_trades([use.guard for use in guards]):
        agent = "It never quotes."
        guards = ()
    return Summary(
        title=title,
        headline=_write_headline(result, saving),
        saving_bps=saving.gain_bps,
        figures=list(_list_figures(result, saving, task)),
        profit=_describe_profit(result),
        lasting=_describe_lasting_impact(result, saving),
        agent=agent,
        guards=[
            f"It {describe_guard(use.guard, task.kind)} ({percent(use.episodes)} of {episodes})."
            for use in guards
            if can_fire(use.guard)
        ],
        static=_describe_bar(result, saving, manifest.yardstick),
        sureness=f"{_describe_sureness(result, saving)} {_describe_test_days(manifest)}",
        limits=_list_limits(result, saving),
        conditions=_describe_conditions(manifest, result),
    )


def _write_title(manifest: Manifest, result: Result) -> str:
    tickers = sorted({tape.ticker for tape in manifest.tapes})
    instruments = ", ".join(tickers[:_MOST_TICKERS])
    if len(tickers) > _MOST_TICKERS:
        instruments += f" and {len(tickers) - _MOST_TICKERS} more"
    task = manifest.brief.task
    size = task.size_text
    unit = f" {_unit_of(result)}s" if _unit_of(result) and not task.relative_size else ""
    if task.quoting:
        return f"{instruments}: quoting {size}{unit} on each side for {task.horizon:g} s"
    return f"{instruments}: buying or selling {size}{unit} within {task.horizon:g} s"


def _unit_of(result: Result) -> str | None:
    """Name what is traded, if that is known. Only a US stock's order is valued in dollars."""
    return "share" if result.order_value and result.order_value.symbol == "$" else None


def _chance_of(result: Result, saving: Saving) -> float:
    """Give the p-value of the saving. It must be shown in plain replay too, whichever figure is the smaller."""
    assert result.test.gain_vs_static
    return max(saving.gain_bps.p_gain, result.test.gain_vs_static.p_gain)


def _doubt_of(result: Result, saving: Saving) -> str | None:
    return find_doubt(saving.gain_bps.blocks, list(result.risk.values()))


def _write_headline(result: Result, saving: Saving) -> str:
    gain = saving.gain_bps
    if _doubt_of(result, saving):
        return "This test cannot show whether the policy saves anything over the best static policy."
    if (-gain).p_gain < ALPHA:
        return "The policy costs more than the best static policy."
    if gain.mean <= SMALLEST_GAIN:
        return "The policy saves nothing over the best static policy."
    if _chance_of(result, saving) < ALPHA:
        return f"The policy saves {gain.mean:.3f} bps over the best static policy."
    return f"The policy saved {gain.mean:.3f} bps over the best static policy, but that could be chance."


def _list_figures(result: Result, saving: Saving, task: Task) -> Iterator[KeyFigure]:
    gain = saving.gain_bps
    ends_bps = [] if gain.margin is None else [gain.mean - gain.margin, gain.mean + gain.margin]
    interval = " to ".join(f"{end:+z.3f}" for end in ends_bps)
    yield KeyFigure(f"{gain.mean:+z.3f} bps", interval, "over the best static policy")

    order = result.order_value
    symbol = order.symbol if order else ""
    traded = {f"per {symbol}1 million traded": float(_MILLION)}
    if order:
        traded = {f"per {_format_money(order.amount, symbol)} order": order.amount, **traded}
    if task.quoting:  # its figures are of one quote's value, however much it trades
        traded = {f"per {task.horizon:g} s": order.amount} if order else {}
    for caption, amount in traded.items():
        value, *ends = (_format_saving(bps * _BPS * amount, symbol) for bps in (gain.mean, *ends_bps))
        yield KeyFigure(value, " to ".join(ends), caption)


def _describe_profit(result: Result) -> str:
    profit = result.risk[EVOLVED].profit if EVOLVED in result.risk else None
    if profit is None:
        return ""
    if profit.break_even_maker_fee_bps is None:
        return "None: no quote filled."
    symbol = result.order_value.symbol if result.order_value else ""
    pnl, rebates, drift = (
        _format_saving(part, symbol) for part in (profit.pnl, profit.rebates, profit.drift)
    )
    return (
        f"{pnl} an episode in plain replay, of which rebates are {rebates} and the market's drift {drift}. "
        f"It breaks even at a maker's fee of {profit.break_even_maker_fee_bps:.2f} bps of the value traded. "
        "The saving is in bps of one quote's value."
    )


def _describe_lasting_impact(result: Result, saving: Saving) -> str:
    lasting_bps = result.risk[EVOLVED].lasting_impact_bps if EVOLVED in result.risk else None
    static_bps = result.test.best_static_bps if result.test else None
    if not lasting_bps or static_bps is None:
        return ""
    words = f"{lasting_bps:.3f} of the static policy's {static_bps:.3f} bps is lasting impact, which no policy avoids."
    if static_bps <= lasting_bps:
        return words
    return f"{words} The saving is {saving.gain_bps.mean / (static_bps - lasting_bps):z.0%} of the rest."


def _format_money(amount: float, symbol: str) -> str:
    if amount >= 100:
        return f"{symbol}{amount:,.0f}"
    return f"{symbol}{amount:.2f}" if amount >= 0.1 or not amount else f"{symbol}{amount:.2g}"


def _format_saving(amount: float, symbol: str) -> str:
    amount = round(amount, 9)
    return ("-" if amount < 0 else "+") + _format_money(abs(amount), symbol)


def _describe_agent(result: Result, task: Task) -> str:
    if not result.explanation:
        return f"It is {result.agent}, playing the delivered harness."
    when = "At the start" if task.decisions == 1 else f"Every {task.horizon / task.decisions:.3g} s"
    return f"{when} it {describe_actions(result.explanation.overall, task.kind)}."


def _describe_bar(result: Result, saving: Saving, yardstick: Yardstick) -> str:
    name = result.reaction.static if result.reaction and saving.under == "reaction" else result.best_static
    words = describe_static(name or "")
    sentences = ["The best static policy is the cheapest fixed rule that reads no signal."]
    sentences.append(f"Here it {words}: {name}." if words else f"Here it is {name}.")
    if saving.best_static_bps is not None:
        sentences.append(f"It costs {saving.best_static_bps:.3f} bps, fees included.")
    if yardstick is Yardstick.CONSTANTS:
        sentences.append("An earlier release chose it from fewer rules, which can flatter the saving.")
    return " ".join(sentences)


def _describe_sureness(result: Result, saving: Saving) -> str:
    doubt = _doubt_of(result, saving)
    if doubt:
        return f"Not at all. {doubt}."
    gain = saving.gain_bps
    if (-gain).p_gain < ALPHA:
        return f"The loss is unlikely to be chance ({_state_p((-gain).p_gain)})."
    chance = _chance_of(result, saving)
    if chance < ALPHA:
        return f"Unlikely to be chance ({_state_p(chance)})."
    if gain.mean <= SMALLEST_GAIN:
        return f"No saving was found ({gain:+.3f} bps)."
    return f"It could be chance ({_state_p(chance)})."


def _state_p(p: float) -> str:
    return f"one-sided p = {p_value(p)}".replace("= <", "<")


def _describe_test_days(manifest: Manifest) -> str:
    dates = sorted({tape.date for tape in manifest.tapes if "test" in tape.splits})
    if len(dates) > 1:
        return f"Tested on {len(dates)} days, {dates[0]} to {dates[-1]}."
    return f"Tested on one day only, {dates[0]}." if dates[0] else "Tested on one day only."


def _list_limits(result: Result, saving: Saving) -> dict[str, str]:
    limits = result.sensitivity.limits() if result.sensitivity else {}
    if limits:
        return {name.capitalize(): f"The saving {limit}." for name, limit in limits.items()}
    return {"Latency, fees": " ".join(state_limits(saving, result.sensitivity))}


def _describe_conditions(manifest: Manifest, result: Result) -> str:
    task = manifest.brief.task
    fees = dict.fromkeys(
        str(Fees(tape.maker_fee, tape.taker_fee, tape.maker_fee_bps, tape.taker_fee_bps))
        for tape in manifest.tapes
    )
    latencies = (
        f"Order latency {format_latency(task.latency)}, feed latency {format_latency(task.feed_latency)}"
    )
    in_bps = any(tape.maker_fee_bps or tape.taker_fee_bps for tape in manifest.tapes)
    unit = "" if in_bps else f" a {_unit_of(result) or 'unit'}"
    return f"{latencies}, {' or '.join(fees)}{unit}."
