"""Stoikov's micro-price, against Markov chains whose answer is known."""

import numpy as np
import pytest

from baselines.feature_models.microprice import fit_microprice
from baselines.learners.trees import TreeTrainer
from lob_gym import Market, Simulator, Synthetic, Tape, Task, View
from lob_gym.data import Messages, load_tape
from lob_gym.data.layout import ADD, NS
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.features.built_in import MICRO

INFO = load_tape(Synthetic(seconds=6000)).info
SIZES = np.array([[100, 900], [500, 500], [900, 100]])
BUCKETS = [1, 5, 9]
# From a book that leans down, is level or leans up, to each of those: with the mid still, a tick up and a tick down.
STILL = np.array([[0.4, 0.2, 0.05], [0.25, 0.3, 0.25], [0.05, 0.2, 0.4]])
UP = np.array([[0.01, 0.02, 0.02], [0.02, 0.03, 0.05], [0.05, 0.05, 0.2]])
DOWN = UP[::-1, ::-1]


def papers_answer():
    waits = np.linalg.inv(np.eye(3) - STILL)
    first, onward = waits @ (UP - DOWN).sum(axis=1), waits @ (UP + DOWN)
    return sum(np.linalg.matrix_power(onward, k) @ first for k in range(60))


def chain_tape(count=60_000, spread=1, move=1, seed=0, trend=0):
    """One level. Each event is a step of the chain, and with a trend every so many also lift the price."""
    odds, state, outcomes = np.hstack([STILL, UP, DOWN]).cumsum(axis=1), 1, []
    for draw in np.random.default_rng(seed).random(count):
        outcomes.append(outcome := min(8, int(np.searchsorted(odds[state], draw))))
        state = outcome % 3
    kinds, states = np.divmod(outcomes, 3)
    bids = 50_000 + move * np.array([0, 1, -1])[kinds].cumsum() + (np.arange(count) // trend if trend else 0)
    prices = INFO.tick * np.column_stack([bids, bids + spread])
    book, ones = np.stack([prices, SIZES[states]], axis=-1)[:, :, None], np.ones(count, np.int64)
    times = INFO.open_ns + np.arange(count) * (NS // 10)
    return Tape.build(INFO, Messages(times, ADD * ones, ones.cumsum(), ones, prices[:, 0], ones), book)


def fitted(tape, placebo=None):
    placebo_market = None if placebo is None else Market(placebo, "all")
    simulator = Simulator(Market(tape, "all"), Task(horizon=1), placebo=placebo_market)
    return simulator, fit_microprice(TreeTrainer(simulator, spread_episodes(simulator, 1)), View())


@pytest.mark.parametrize("spread, move, trend", [(1, 1, 0), (1, 1, 10), (40, 7, 0)])
def test_it_is_the_papers_sum_at_any_spread_and_under_a_trend(spread, move, trend):
    _, model = fitted(chain_tape(spread=spread, move=move, trend=trend))
    row = model.ticks[np.searchsorted(model.spreads, spread)]
    assert papers_answer()[2] > 0.4
    assert row[BUCKETS] == pytest.approx(move * papers_answer(), rel=0.05, abs=1e-9)
    assert not np.delete(row, BUCKETS).any()


def test_a_seller_sees_it_mirrored_and_positive_is_against_us():
    simulator, model = fitted(chain_tape(5_000))
    view = View(1, features=("IMBALANCE", MICRO), feature_models={MICRO: model})
    rows = Arena(simulator, view).observe(simulator.begin(spread_episodes(simulator, 100)).agent_states)
    assert np.array_equal(rows[::2, -1], -rows[1::2, -1]) and rows[:, -1].any()
    assert np.array_equal(np.sign(rows[:, -1]), np.sign(rows[:, view.shown.index("imbalance")]))


def test_short_data_gives_little_and_a_still_mid_nothing():
    assert np.abs(fitted(chain_tape(80))[1].ticks).max() < papers_answer()[2]
    assert not fitted(chain_tape(500, move=0))[1].ticks.any()


def test_a_wild_quote_does_not_decide_it():
    tape = chain_tape(20_000)
    book = tape.book.astype(np.int64)
    book[7_000:, :, :, 0] += 30_000 * tape.info.tick
    jumped = Tape.build(tape.info, tape.messages(), book)
    assert fitted(jumped)[1].ticks == pytest.approx(fitted(tape)[1].ticks, abs=0.02)


def test_with_a_placebo_it_reads_that_market_alone():
    placebo = chain_tape(3_000, seed=1)
    _, model = fitted(chain_tape(3_000), placebo)
    assert np.array_equal(model.ticks, fitted(placebo)[1].ticks)
