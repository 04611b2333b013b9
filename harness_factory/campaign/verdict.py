"""From a test's figures to a verdict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from baselines.comparison.table import p_value
from harness_factory.audit import unaudited
from harness_factory.campaign.explanation import share
from harness_factory.campaign.findings import EVOLVED, Costs, Judgement, Reaction, Saving, Verdict
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.factories.lineage import Limits
from harness_factory.language import Harness
from lob_gym import SettingError
from lob_gym.evaluation import Estimate, Risk
from lob_gym.evaluation.risk import guessed_and_dearest
from lob_gym.evaluation.static import in_words
from lob_gym.evaluation.statistics import ALPHA, FEWEST_BLOCKS, SMALLEST_GAIN
from lob_gym.storage import Model

MOST_BEYOND_BOOK = 0.25
"""The most of the quantity, and of the cost, that may rest on levels which the data does not show."""


class Target(Model):
    gain_bps: float = Field(ge=0)
    over: Literal["best_static", "start"] = "best_static"


@dataclass(frozen=True)
class Goal:
    """What a brief asks of the delivered harness."""

    start: Harness
    target: Target | None = None
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    cautions: tuple[str, ...] = field(default=(), compare=False)
    """Sentences with which the verdict ends."""

    @property
    def aims_at_start(self) -> bool:
        """Whether it has a target, and that is a gain over the starting harness."""
        return self.target is not None and self.target.over == "start"


def judge(
    test: Costs, risks: Sequence[Risk], static: str, unchanged: bool, passed_over: bool = False
) -> tuple[Verdict, str]:
    """The verdict, and its reason as a sentence without the full stop."""
    start, constant = test.gain_vs_start, test.gain_vs_static
    assert start and constant
    if start.blocks < FEWEST_BLOCKS:
        return (
            "no_evidence",
            f"The test split counts as {start.blocks} of the {FEWEST_BLOCKS} blocks that a verdict needs",
        )
    if (beyond := max(risk.beyond_book for risk in risks)) > MOST_BEYOND_BOOK:
        return (
            "no_evidence",
            f"{beyond:.0%} of the quantity was priced past the visible book, so costs are guesses",
        )
    guessed_bps, dearest_bps = guessed_and_dearest(risks)
    if guessed_bps > MOST_BEYOND_BOOK * dearest_bps:
        return (
            "no_evidence",
            f"{guessed_bps:.3f} bps of a cost of at most {dearest_bps:.3f} were paid past the visible book, so costs "
            "are guesses",
        )
    if unchanged:
        cause = "The starting harness was delivered" if passed_over else "No mutation was promoted"
        return "no_evidence", f"{cause}, so no gain over the start was found"
    if (-start).p_gain < ALPHA:
        return "worse", f"The evolved harness costs {_shown(-start)} more than the start"
    if start.p_gain >= ALPHA:
        return "no_evidence", f"The evolved harness's gain over the start, {start:+.3f} bps, could be chance"
    gained = f"The evolved harness costs {_shown(start)} less than the start"
    if constant.p_gain < ALPHA:
        return "improved", f"{gained}, and {_shown(constant)} less than {in_words(static)}"
    if (-constant).p_gain < ALPHA:
        return "beats_start", f"{gained}, but {_shown(-constant)} more than {in_words(static)}"
    return "beats_start", f"{gained}, but {in_words(static)} does as well"


def _shown(gain: Estimate) -> str:
    """With the one-sided p-value that the verdict rests on; a two-sided interval could seem to deny it."""
    return f"{gain.mean:.3f} bps (p = {p_value(gain.p_gain)})".replace("= <", "<")


def under_reaction(verdict: Verdict, reaction: Reaction) -> tuple[Verdict, str]:
    """The verdict once reaction is allowed for, and a sentence or two on which rule applied."""
    rules, gain = set(reaction.rules), reaction.gain
    if rules == {"task"}:
        return verdict, "The task has reaction on, so these figures allow for it."
    if "unknown" in rules:
        said = "A fold was judged by an earlier release, so no gain under reaction is shown"
    elif "bounded" in rules:
        where = " in some folds" * (len(rules) > 1)
        said = f"Reaction cannot be fitted{where}, for lack of real quotes inside the spread"
        if reaction.charged:
            said += (
                f". The policy may have quoted there in {share(reaction.charged)} of episodes; with each charged "
                f"as its dearest constant action, the gain over the static policy is {gain:+.3f} bps"
            )
        elif len(rules) > 1:
            said += f". The policy never quoted there in those; under reaction, the gain is {gain:+.3f} bps"
        else:
            said += ", and is not needed, as the policy never quoted there"
    else:
        said = f"Under reaction, its gain over {in_words(reaction.static)} is {gain:+.3f} bps"
    if verdict == "improved" and ("unknown" in rules or gain.mean <= SMALLEST_GAIN):
        return "beats_start", f"{said}, and improved needs a gain under reaction too."
    return verdict, f"{said}."


def _headline(saving: Saving, reaction: Reaction | None) -> str:
    """Write the sentence with which a summary leads."""
    sentence = f"The saving over the best static policy is {saving.gain_bps:+.3f} bps"
    if reaction is None or reaction.rules == ("task",):
        return f"{sentence}."
    return f"{sentence}, the smaller of plain replay's and reaction's."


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
) -> Judgement:
    """The verdict, its summary, and how it stands to the brief, for one test or several pooled."""
    every_risk = [risk for roles in risks for risk in roles.values()]
    verdict, summary = judge(test, every_risk, static, set(delivered) == {goal.start}, passed_over)
    scope = "within this day" if days == 1 else f"{'over' if by_day else 'within these'} {days} test days"
    summary += f", {scope}."
    if reaction:
        verdict, sentence = under_reaction(verdict, reaction)
        summary += f" {sentence}"
    saving = None
    conditions = [test]
    if yardstick is Yardstick.SIGNAL_FREE:
        saving = Saving.of(test, reaction)
        summary = f"{_headline(saving, reaction)} {summary}"
        if reaction:
            conditions.append(reaction.costs)
    target_met = None
    if goal.target:
        gains = [costs.gain_vs_start if goal.aims_at_start else costs.gain_vs_static for costs in conditions]
        shown = verdict == "improved" or (verdict == "beats_start" and goal.target.over == "start")
        target_met = shown and all(gain and gain.mean >= goal.target.gain_bps for gain in gains)
        rival = "the start" if goal.target.over == "start" else "the best static policy"
        met = "met" if target_met else "not met"
        summary += f" The target of {goal.target.gain_bps:g} bps over {rival} was {met}."
    if broken := [limit for roles in risks for limit in goal.limits.broken(roles[EVOLVED])]:
        summary += f" On test data, {' and '.join(broken[:3])}{', and more' * (len(broken) > 3)}."
    summary = " ".join(
        [summary, *unaudited([harness.compile() for harness in delivered], "verdict"), *goal.cautions]
    )
    return Judgement(
        verdict=verdict,
        summary=summary,
        saving=saving,
        target_met=target_met,
        limits_broken=tuple(broken),
        test=test,
        reaction=reaction,
    )


def require_blocks(blocks: int | None) -> None:
    """Refuse a campaign that could only end without a verdict, before it spends its test split."""
    if blocks is not None and blocks < FEWEST_BLOCKS:
        raise SettingError(
            f"the test split counts as {blocks} of the {FEWEST_BLOCKS} blocks that a verdict needs, each at least two "
            "horizons long: give more data or more test episodes, or shorten the horizon"
        )
