"""Blocks of time, and the intervals and tests that rest on them."""

import numpy as np
import pytest
from scipy import stats

from lob_gym import Market, Simulator, Synthetic, Task
from lob_gym.evaluation import estimate, spread_episodes
from lob_gym.evaluation.statistics import from_blocks, over_seeds


def test_equal_blocks_give_the_t_test_on_their_means():
    values = np.random.default_rng(0).normal(0.1, 1, (20, 30))
    found = estimate(values.ravel(), np.repeat(np.arange(20), 30))
    reference = stats.ttest_1samp(values.mean(axis=1), 0.001, alternative="greater")
    assert found.p_gain == pytest.approx(reference.pvalue)
    assert found.mean + found.margin == pytest.approx(
        stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval().high
    )


def test_overlapping_episodes_do_not_inflate_claims():
    random = np.random.default_rng(1)
    noise = np.cumsum(random.normal(size=(1000, 2020)), axis=1)
    overlapping = noise[:, 20:] - noise[:, :-20]
    claims = [estimate(row, np.arange(2000) // 100).p_gain < 0.05 for row in overlapping]
    assert (
        np.mean(claims)
        < 0.075
        < 0.25
        < np.mean(stats.ttest_1samp(overlapping.T, 0, alternative="greater").pvalue < 0.05)
    )


def test_no_difference_or_one_block_claims_nothing():
    assert estimate(np.zeros(40), np.arange(40) // 2).p_gain == 1
    lone = estimate([1.0, 2.0], [0, 0])
    assert (lone.p_gain, lone.margin, f"{lone}") == (1, None, "1.500 ± ?")


@pytest.mark.parametrize(("seconds", "blocks"), [(400, 6), (3000, 20)])
def test_blocks_are_at_least_two_horizons_and_both_sides_play_each_start(seconds, blocks):
    episodes = spread_episodes(Simulator(Market(Synthetic(seconds=seconds), "all"), Task()), 500)
    assert (
        np.unique(episodes["block"]).tolist() == list(range(blocks))
        and (np.diff(episodes["block"]) >= 0).all()
    )
    assert (episodes["start_ns"][::2] == episodes["start_ns"][1::2]).all() and episodes["sign"].sum() == 0


def test_with_enough_days_each_is_a_block_for_all_its_tickers():
    days = [
        Synthetic(day, seconds=100, ticker=ticker, date=f"2000-01-{day:02}").generate()
        for day in range(1, 11)
        for ticker in ("SYNTHA", "SYNTHB")
    ]
    episodes = spread_episodes(Simulator(Market(days, "all")), 200)
    assert (episodes["block"] == episodes["tape"] // 2).all()


@pytest.mark.parametrize("sizes", [[1] * 10, [5] * 3 + [1] * 7, [10] * 2 + [1] * 8, [20] + [1] * 9])
def test_days_with_more_tickers_do_not_inflate_claims(sizes):
    days = np.random.default_rng(2).normal(size=(3000, 10))
    assert np.mean([from_blocks(means, sizes).p_gain < 0.05 for means in days]) < 0.065


@pytest.mark.parametrize("sizes", [np.full(20, 50), np.geomspace(40, 120, 20).astype(int)])
def test_five_percent_of_tests_claim_a_gain_that_is_not_there(sizes):
    means = np.random.default_rng(2).normal(size=(4000, 20))
    assert 0.038 < np.mean([from_blocks(row, sizes).p_gain < 0.05 for row in means]) < 0.062


def test_seeds_that_differ_on_a_quiet_tape_give_the_t_test_on_the_seeds():
    seeds = np.array([0.76, 1.2, 1.78])
    found = over_seeds(from_blocks([seeds.mean()] * 20, [5] * 20), seeds)
    assert found.margin == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(seeds))
    assert found.p_gain == pytest.approx(stats.ttest_1samp(seeds, 0.001, alternative="greater").pvalue)
    assert (-found).margin == found.margin and (-found).p_gain > 0.9


def test_one_seed_or_equal_seeds_change_nothing():
    found = from_blocks(np.arange(20), [5] * 20)
    assert over_seeds(found, [1.0]) == over_seeds(found, [1.0] * 3) == found


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("seed_deviation", [0.1, 0.5, 3])
def test_intervals_over_seeds_hold_the_truth_and_agree_with_their_p_values(seeds, seed_deviation):
    random = np.random.default_rng(0)
    misses = []
    for _ in range(500):
        costs = 0.001 + random.normal(0, seed_deviation, (seeds, 1)) + random.normal(size=20)
        found = over_seeds(from_blocks(costs.mean(axis=0), [1] * 20), costs.mean(axis=1))
        assert (found.p_gain < 0.025) == (found.mean - found.margin > 0.001)
        misses.append(abs(found.mean - 0.001) > found.margin)
    assert stats.binomtest(sum(misses), len(misses), 0.05, "greater").pvalue > 0.01
