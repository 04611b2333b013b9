"""From a test's figures to a verdict, and to the sentences that state it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from baselines.comparison.table import p_value
from harness_factory.audit import unaudited
from harness_factory.campaign.results.explanation import percent
from harness_factory.campaign.results.findings import EVOLVED, Costs, Judgement, Reaction, Saving, Verdict
from harness_factory.campaign.results.sensitivity import NOTHING_TO_LOSE, Sensitivity
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.factories.lineage import Limits
from harness_factory.language import Harness
from lob_gym import Dataset, SettingError
from lob_gym.data.panel import Holdout
from lob_gym.evaluation import Estimate, Risk
from lob_gym.evaluation.risk import guessed_and_dearest
from lob_gym.evaluation.static import in_words
from lob_gym.evaluation.statistics import ALPHA, FEWEST_BLOCKS, SMALLEST_GAIN
from lob_gym.storage import Model

MOST_BEYOND_BOOK = 0.25
"""The most of the quantity, and of the cost, that may rest on levels which the data does not show."""
_MOST_LIMITS_NAMED = 3


class Target(Model):
    """The gain that a brief hopes for, over the best static policy or over the starting harness."""

    gain_bps: float = Field(ge=0)
    over: Literal["best_static", "start"] = "best_static"


@dataclass(frozen=True)
class Goal:
    """What a brief asks of the delivered harness.

    Attributes:
        start: The harness to beat.
        target: The gain that is hoped for.
        limits: What it must keep to, such as the least share of passive fills.
        cautions: Sentences with which the verdict ends.
    """

    start: Harness
    target: Target | None = None
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    cautions: tuple[str, ...] = field(default=(), compare=False)

    @property
    def aims_at_start(self) -> bool:
        """Whether it has a target, and that is a gain over the starting harness."""
        return self.target is not None and self.target.over == "start"


def verdict_of(
    goal: Goal,
    test: Costs,
    risks: Sequence[Mapping[str, Risk]],
    static: str,
    delivered: Collection[Harness],
    days: int,
    by_day: bool,
    reaction: Reaction | None = None,
    passed_over: bool = False,
    yardstick: Yardstick = Yardstick.SIGNAL_FREE,
    sensitivity: Sensitivity | None = None,
) -> Judgement:
    """Judge one test, or several pooled, and say how it stands to the brief.

    Args:
        goal: What the brief asks.
        test: The test's figures.
        risks: For each test, the risk line of each harness and of the static policy.
        static: The name of the best static policy.
        delivered: The harness of each test.
        days: How many dates were tested.
        by_day: Whether whole days were the blocks, so that the verdict reaches beyond those dates.
        reaction: The test under reaction, if it was judged under that.
        passed_over: Whether a search's best harness was not the one delivered.
        yardstick: The rules that the campaign began with.
        sensitivity: The saving at other latencies and fees, if they were tried.
    """
    every_risk = [risk for by_role in risks for risk in by_role.values()]
    verdict, reason = judge(test, every_risk, static, set(delivered) == {goal.start}, passed_over)
    sentences = [f"{reason}, {_describe_scope(days, by_day)}."]
    if reaction:
        verdict, sentence = under_reaction(verdict, reaction)
        sentences.append(sentence)

    saving = None
    conditions = [test]
    if yardstick is Yardstick.SIGNAL_FREE:
        saving = Saving.of(test, reaction)
        sentences.insert(0, _state_saving(saving, reaction))
        if reaction:
            conditions.append(reaction.costs)
        sentences += state_limits(saving, sensitivity)

    target_met = None
    if goal.target:
        target_met = _meets(goal.target, verdict, conditions)
        sentences.append(_state_target(goal.target, target_met))
    broken = [limit for by_role in risks for limit in goal.limits.broken(by_role[EVOLVED])]
    if broken:
        more = ", and more" if len(broken) > _MOST_LIMITS_NAMED else ""
        sentences.append(f"On test data, {' and '.join(broken[:_MOST_LIMITS_NAMED])}{more}.")
    sentences += unaudited([harness.compile() for harness in delivered], "verdict")
    sentences += goal.cautions
    return Judgement(
        verdict=verdict,
        summary=" ".join(sentences),
        saving=saving,
        target_met=target_met,
        limits_broken=tuple(broken),
        test=test,
        reaction=reaction,
        sensitivity=sensitivity,
    )


def judge(
    test: Costs, risks: Sequence[Risk], static: str, unchanged: bool, passed_over: bool = False
) -> tuple[Verdict, str]:
    """Give the verdict under plain replay, and its reason as a sentence without the full stop."""
    over_start = test.gain_vs_start
    over_static = test.gain_vs_static
    assert over_start and over_static
    doubt = find_doubt(over_start.blocks, risks)
    if doubt:
        return "no_evidence", doubt
    if unchanged:
        cause = "The starting harness was delivered" if passed_over else "No mutation was promoted"
        return "no_evidence", f"{cause}, so no gain over the start was found"
    if (-over_start).p_gain < ALPHA:
        return "worse", f"The evolved harness costs {_with_p_value(-over_start)} more than the start"
    if over_start.p_gain >= ALPHA:
        return (
            "no_evidence",
            f"The evolved harness's gain over the start, {over_start:+.3f} bps, could be chance",
        )

    gained = f"The evolved harness costs {_with_p_value(over_start)} less than the start"
    if over_static.p_gain < ALPHA:
        return "improved", f"{gained}, and {_with_p_value(over_static)} less than {in_words(static)}"
    if (-over_static).p_gain < ALPHA:
        return "beats_start", f"{gained}, but {_with_p_value(-over_static)} more than {in_words(static)}"
    return "beats_start", f"{gained}, but {in_words(static)} does as well"


def find_doubt(blocks: int, risks: Sequence[Risk]) -> str | None:
    """Say why the test can show nothing, whatever its figures, if that is so."""
    if blocks < FEWEST_BLOCKS:
        return f"The test split counts as {blocks} of the {FEWEST_BLOCKS} blocks that a verdict needs"
    beyond_book = max(risk.beyond_book for risk in risks)
    if beyond_book > MOST_BEYOND_BOOK:
        return f"{beyond_book:.0%} of the quantity was priced past the visible book, so costs are guesses"
    guessed_bps, dearest_bps = guessed_and_dearest(risks)
    if guessed_bps > MOST_BEYOND_BOOK * dearest_bps:
        return (
            f"{guessed_bps:.3f} bps of a cost of at most {dearest_bps:.3f} were paid past the visible book, so costs "
            "are guesses"
        )
    return None


def _with_p_value(gain: Estimate) -> str:
    """Write a gain with the one-sided p-value that the verdict rests on. A two-sided interval could seem to deny it."""
    return f"{gain.mean:.3f} bps (p = {p_value(gain.p_gain)})".replace("= <", "<")


def _describe_scope(days: int, by_day: bool) -> str:
    if days == 1:
        return "within this day"
    return f"over {days} test days" if by_day else f"within these {days} test days"


def under_reaction(verdict: Verdict, reaction: Reaction) -> tuple[Verdict, str]:
    """Give the verdict once reaction is allowed for, and a sentence or two on which rule applied."""
    if reaction.rule == "task":
        return verdict, "The task has reaction on, so these figures allow for it."
    if "unknown" in reaction.rules:
        finding = "A fold was judged by an earlier release, so no gain under reaction is shown"
    elif "bounded" in reaction.rules:
        finding = _describe_bound(reaction)
    else:
        finding = f"Under reaction, its gain over {in_words(reaction.static)} is {reaction.gain:+.3f} bps"
    shows_gain = "unknown" not in reaction.rules and reaction.gain.mean > SMALLEST_GAIN
    if verdict == "improved" and not shows_gain:
        return "beats_start", f"{finding}, and improved needs a gain under reaction too."
    return verdict, f"{finding}."


def _describe_bound(reaction: Reaction) -> str:
    in_some_folds = reaction.rule is None
    where = " in some folds" if in_some_folds else ""
    unfitted = f"Reaction cannot be fitted{where}, for lack of real quotes inside the spread"
    if reaction.charged:
        return (
            f"{unfitted}. The policy may have quoted there in {percent(reaction.charged)} of episodes; with each "
            f"charged as its dearest constant action, the gain over the static policy is {reaction.gain:+.3f} bps"
        )
    if in_some_folds:
        return (
            f"{unfitted}. The policy never quoted there in those; under reaction, the gain is "
            f"{reaction.gain:+.3f} bps"
        )
    return f"{unfitted}, and is not needed, as the policy never quoted there"


def _state_saving(saving: Saving, reaction: Reaction | None) -> str:
    sentence = f"The saving over the best static policy is {saving.gain_bps:+.3f} bps"
    if reaction is None or reaction.rule == "task":
        return f"{sentence}."
    return f"{sentence}, the smaller of plain replay's and reaction's."


def state_limits(saving: Saving, sensitivity: Sensitivity | None) -> list[str]:
    """Say at which latency and which fee the saving is gone."""
    if saving.gain_bps.mean <= SMALLEST_GAIN:
        return [NOTHING_TO_LOSE]
    if sensitivity is None:
        return ["Other latencies and fees have not been tried: lob-gym sensitivity does that."]
    return list(sensitivity.sentences())


def describe_panel(dataset: Dataset, by_ticker: Mapping[str, Costs]) -> list[str]:
    """Say which tickers were held out, how they were weighed, and on which the policy lost."""
    sentences = []
    if isinstance(dataset, Holdout):
        sentences.append(f"The test is of {', '.join(dataset.tickers)}, which the search never read.")
    if len(by_ticker) > 1:
        gains = {ticker: costs.gain_vs_static for ticker, costs in by_ticker.items() if costs.gain_vs_static}
        ahead = sum(gain.mean > SMALLEST_GAIN for gain in gains.values())
        sentences.append(
            f"It is cheaper than the static policy on {ahead} of {len(gains)} tickers, and in every mean the dearer "
            "tickers have fewer episodes, so that all count alike."
        )
        behind = [ticker for ticker, gain in gains.items() if (-gain).p_gain < ALPHA]
        if behind:
            sentences.append(f"On {', '.join(behind)} it is dearer, beyond noise.")
    return sentences


def _meets(target: Target, verdict: Verdict, conditions: Sequence[Costs]) -> bool:
    """Tell whether the gain is more than chance, and reaches the target under every condition."""
    if target.over == "start":
        is_shown = verdict in ("improved", "beats_start")
        gains = [costs.gain_vs_start for costs in conditions]
    else:
        is_shown = verdict == "improved"
        gains = [costs.gain_vs_static for costs in conditions]
    return is_shown and all(gain and gain.mean >= target.gain_bps for gain in gains)


def _state_target(target: Target, is_met: bool) -> str:
    rival = "the start" if target.over == "start" else "the best static policy"
    outcome = "met" if is_met else "not met"
    return f"The target of {target.gain_bps:g} bps over {rival} was {outcome}."


def require_blocks(blocks: int | None) -> None:
    """Refuse a campaign that could only end without a verdict, before it spends its test split."""
    if blocks is not None and blocks < FEWEST_BLOCKS:
        raise SettingError(
            f"the test split counts as {blocks} of the {FEWEST_BLOCKS} blocks that a verdict needs, each at least two "
            "horizons long: give more data or more test episodes, or shorten the horizon"
        )
