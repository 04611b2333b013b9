"""The search on real files. It is run on the first half of a day, and judged on later times before the test split."""

import pytest

from harness_factory.campaign.assembly import run_search
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.run import search_of
from lob_gym import Dataset, Market, Simulator
from lob_gym.evaluation import Arena, best_static, estimate, spread_episodes


@pytest.mark.parametrize("name", ["GOOG_2012-06-21_10", "AAPL_2012-06-21_1"])
@pytest.mark.slow
def test_on_later_data_it_beats_the_start_and_is_no_worse_than_the_best_constant(market_data, name):
    """This is a claim about quality, so it runs at the sample sizes that ship."""
    whole = Dataset(market_data / "lobster" / f"LOBSTER_SampleFile_{name}.zip")
    brief = make_brief()
    lineage = []
    search = search_of(brief, Dataset(Market(whole, "train").tapes))
    run_search(search, lineage)
    later = Simulator(Market(whole, "validation"))
    episodes = spread_episodes(later, 4000)
    harnesses = (search.experience(lineage).harness, brief.start)
    policies = [search.evaluator.final_policy(harness, lineage) for harness in harnesses]
    evolved, start = (Arena(later, policy.view).run(policy.agent, episodes).costs for policy in policies)
    static = -later.counterfactuals(episodes)[
        :, best_static(search.evaluator.train, search.evaluator.simulator)
    ]
    assert estimate(start - evolved, episodes["block"]).p_gain < 0.05
    # "No worse" means that the whole 95% interval of the extra cost is under 1% of the static cost.
    extra = estimate(evolved - static, episodes["block"])
    assert extra.mean + extra.margin < 0.01 * static.mean()
