"""How the reference policy ``forecast`` did on a campaign's test split, beside the delivered harness."""

from baselines.comparison.rows import Row
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.statistics import ALPHA
from lob_gym.storage import Model


class ForecastFigures(Model):
    """The one-rule policy on the test split, under the task's own conditions. The verdict does not depend on it.

    Attributes:
        harness: Its text, with the number that was tuned before the test split.
        cost: Its mean cost.
        gain_vs_static: How much less it cost than the best static policy.
        evolved_gain: How much less the delivered harness cost than it.
    """

    harness: str
    cost: Estimate
    gain_vs_static: Estimate
    evolved_gain: Estimate

    def row(self) -> Row:
        """Give its row of the test's table."""
        return Row(agent="forecast", cost=self.cost, vs_static=-self.gain_vs_static)

    def __str__(self) -> str:
        found = "beat" if self.evolved_gain.p_gain < ALPHA else "was not shown to beat"
        return (
            f"The search {found} forecast, the policy of one tuned rule: the delivered harness saves "
            f"{self.evolved_gain:+.3f} bps over it."
        )
