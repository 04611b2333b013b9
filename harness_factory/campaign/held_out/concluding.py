"""Ends the usual campaign: it explains the delivered harness, and opens the test split once, for that harness."""

from baselines.comparison.rows import Row
from harness_factory.campaign.held_out.ablation import worth_of_parts
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.held_out.final_test import FinalTest
from harness_factory.campaign.results.findings import EVOLVED, Costs, Findings
from harness_factory.campaign.search.evaluator import KeepPolicy
from harness_factory.factories.lineage import Lineage, Score, incumbent_of, promotion_of
from harness_factory.language import Harness
from lob_gym import Market, Simulator
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.sampling import blocks_in
from lob_gym.evaluation.static import StaticPolicy


class HeldOut(ExpandingWindow):
    """The usual campaign's evaluator. Only :meth:`conclude` reads the test split."""

    def count_test_blocks(self) -> int:
        """Count the blocks of the test split."""
        simulator = Simulator(Market(self.dataset, "test"), self.task)
        return blocks_in(simulator, self.effort.test_starts, self.seed)

    def conclude(self, delivered: Harness, lineage: Lineage, keep: KeepPolicy) -> Findings:
        """Score the delivered harness's parts, and then test it."""
        # All that is scored before the test split is played first, so that no agent remembers later times.
        score = self.look_up_score(delivered, lineage)
        parts = worth_of_parts(self, delivered, score, lineage)
        passed_over = _say_passed_over(
            delivered, lineage, self.static(delivered), self.effort.delivery_errors
        )
        findings = FinalTest(self, delivered, lineage).run(keep, parts, passed_over)
        if findings.verdict == "void":
            return findings
        return findings.model_copy(
            update={"validation": Costs.of(self._searched_row(delivered, score, lineage))}
        )

    def _searched_row(self, harness: Harness, score: Score, lineage: Lineage) -> Row:
        """Set a harness's score before the test split against its bar's and the start's."""
        start = lineage[0].score
        assert start
        return Row(
            agent=EVOLVED,
            cost=Estimate(score.cost, None, 0),
            vs_static=-self.gain_over_static(harness, score),
            vs_start=-score.gain_over(start),
            episodes=score.episodes,
            searched=True,
        )


def _say_passed_over(delivered: Harness, lineage: Lineage, bar: StaticPolicy, errors: float) -> str:
    """Say in a sentence why the search's best harness was not delivered. The text is empty if it was."""
    best = incumbent_of(lineage)
    if best.harness == delivered.hash:
        return ""
    margin = {0.0: "", 1.0: "by a standard error "}.get(errors, f"by {errors:g} standard errors ")
    by_margin = f"{margin}before the test split"
    promotion = promotion_of(delivered.hash, lineage)
    if promotion:
        return (
            f"Generation {best.generation} did not beat the best static policy {by_margin}, so generation "
            f"{promotion.generation} was delivered."
        )
    rival = "the best static policy"
    if not delivered.guards and any(static.peg.guards for static in bar.by_ticker.values()):
        rival += " without guards"
    # A harness can allow a schedule's prices, but cannot hold its sizes.
    substitute = "a harness with that policy's prices alone" if delivered.quantities else "that policy itself"
    if delivered.quoting:
        substitute = "that policy, or no quotes if a harness cannot express it,"
    return f"No promoted harness beat {rival} {by_margin}, so {substitute} was delivered."
