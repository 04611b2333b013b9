"""A worked example of each fill rule, and of each fault that users of other simulators have reported.

Each runs for a buy and, mirrored about a mid of 1,000 ticks, for a sell. Prices here are the buyer's.
"""

import dataclasses

import numpy as np
import pytest

from lob_gym import Action
from lob_gym.data.layout import AUCTION, HIDDEN, NS, RESET
from lob_gym.sim.trace import trace
from tests.sim.tapes import Script

JOIN, BEHIND_1, BEHIND_2, BEHIND_4, IMPROVE, MID, CROSS, HOLD = Action


class Example(Script):
    """Bids of 300 at 998 (``first`` 200, ``second`` 100) and 200 at 997; asks of 100 at 1002 and at 1003."""

    def __init__(self, sign, levels=3):
        super().__init__(levels)
        self.sign = sign
        self.first, self.second, self.lower = self.bid(998, 200), self.bid(998, 100), self.bid(997, 200)
        self.offer = self.ask(1002, 100)
        self.higher = self.ask(1003, 100)
        self.at(2)

    def mirrored(self, price):
        return 1000 + self.sign * (price - 1000)

    def bid(self, price, size):
        return self.add(self.sign, self.mirrored(price), size)

    def ask(self, price, size):
        return self.add(-self.sign, self.mirrored(price), size)

    def play(self, actions, **task):
        return super().play(actions, "buy" if self.sign > 0 else "sell", **task)

    def passive(self, actions, **task):
        return self.play(actions, **task)["passive_filled"]

    def mean_price(self, actions, **task):
        return pytest.approx(self.mirrored(self.play(actions, **task)["mean_price"] * 100))


@pytest.fixture(params=[1, -1], ids=["buy", "sell"])
def sign(request):
    return request.param


@pytest.fixture
def book(sign):
    return Example(sign)


def test_rule_1_all_that_is_displayed_is_ahead(book):
    book.execute(book.first)
    book.execute(book.second)
    assert book.passive(JOIN) == 0


def test_rule_1_a_price_deeper_than_the_file_shows_has_no_bound(sign):
    book = Example(sign, levels=1)
    simulator = book.simulator(decisions=2)
    batch = simulator.begin(simulator.episodes(1.0, "buy" if sign > 0 else "sell"))
    batch.step([BEHIND_1])
    assert batch.agent_states[0]["own"][4] == pytest.approx(np.log1p(10_000_000))


def test_rule_2_only_the_excess_over_the_queue_fills(book):
    later = book.bid(998, 100)
    book.execute(book.first)
    book.execute(book.second)
    book.at(3).execute(later, 30)
    outcome = book.play(JOIN)
    assert (outcome["passive_filled"], outcome["at_deadline"], outcome["time_to_fill"]) == (30, 70, 2.0)
    assert book.mean_price(JOIN) == 0.3 * 998 + 0.7 * 1002


def test_rule_3_a_trade_through_our_price_fills_at_our_price_up_to_its_size(book):
    book.execute(book.lower, 40)
    assert book.passive(JOIN) == 40
    assert book.mean_price(JOIN, size=40) == 998


def test_rule_3_a_new_offer_at_or_through_our_price_fills(book):
    book.ask(1001, 500)
    book.ask(1000, 25)
    book.ask(999, 35)
    assert (book.passive(MID), book.passive(IMPROVE), book.passive(JOIN)) == (60, 35, 0)


def test_rule_4_the_queue_is_capped_at_what_is_displayed(book):
    book.cancel(book.first)
    later = book.bid(998, 100)
    book.execute(book.second)
    book.execute(later, 60)
    assert book.passive(JOIN) == 60


def test_rule_4_a_level_that_leaves_the_view_has_not_emptied(sign):
    book = Example(sign, levels=1)
    book.cancel(book.bid(999, 10))
    book.execute(book.first)
    assert book.passive(JOIN) == book.passive(JOIN, queue="fifo") == 0


def test_rule_4_a_queue_is_bounded_when_it_comes_into_view(sign):
    book = Example(sign, levels=1)
    book.cancel(book.first)
    book.cancel(book.second)
    later = book.bid(997, 50)
    book.execute(book.lower)
    book.execute(later)
    assert book.passive(BEHIND_1) == 50


def test_rule_5_a_cancellation_does_not_shorten_the_queue_but_under_fifo_it_does(book):
    later = book.bid(998, 300)
    book.cancel(book.first)
    book.execute(book.second)
    book.execute(later, 80)
    assert (book.passive(JOIN), book.passive(JOIN, queue="fifo")) == (0, 80)


@pytest.mark.parametrize("kind", [HIDDEN, AUCTION])
@pytest.mark.parametrize("queue", ["conservative", "fifo"])
def test_rule_5_hidden_executions_and_auction_prints_fill_nothing(book, kind, queue):
    for price in (999, 998, 990):
        book.print(kind, book.sign, book.mirrored(price), 10_000)
    assert book.passive(IMPROVE, queue=queue) == book.passive(JOIN, queue=queue) == 0


def test_fifo_ignores_cancellations_behind_us(book):
    book.cancel(book.bid(998, 300))
    book.execute(book.first)
    assert book.passive(JOIN, queue="fifo") == 0


def test_fifo_takes_an_out_of_turn_execution_for_no_fill(book):
    book.execute(book.bid(998, 50))
    book.execute(book.first)
    assert book.passive(JOIN, queue="fifo") == 0


def test_fifo_is_capped_at_what_is_displayed_less_what_is_behind_us(book):
    later = book.bid(998, 300)
    del book.orders[book.first]
    book.print(RESET, 0, 0, 0)
    book.execute(book.second)
    book.execute(later, 80)
    assert book.passive(JOIN, queue="fifo") == 80


def test_fifo_forgets_who_was_behind_us_while_our_price_is_out_of_view(sign):
    book = Example(sign, levels=1)
    later, better = book.bid(998, 300), book.bid(999, 10)
    book.cancel(later)
    book.cancel(better)
    book.execute(book.first)
    assert book.passive(JOIN, queue="fifo") == 0


def test_under_fifo_the_agent_sees_the_conservative_queue_until_it_has_a_fill(book):
    later = book.bid(998, 300)
    book.cancel(book.first)
    book.cancel(book.second)
    book.at(15).execute(later, 10)
    simulator = book.simulator(queue="fifo", decisions=3)
    batch = simulator.begin(simulator.episodes(1.0, "buy" if book.sign > 0 else "sell"))
    for ahead in (300, 0):
        batch.step([JOIN])
        assert batch.agent_states[0]["own"][4] == pytest.approx(np.log1p(ahead))


def test_the_same_price_keeps_its_place_and_any_other_loses_it(book):
    later = book.bid(998, 100)
    book.at(25).execute(book.first)
    book.execute(book.second)
    book.execute(later)
    assert book.passive([JOIN, JOIN, JOIN]) == book.passive([JOIN, HOLD, HOLD]) == 100
    assert book.passive([JOIN, BEHIND_1, JOIN]) == book.passive([HOLD, HOLD, HOLD]) == 0


@pytest.mark.parametrize(
    ("action", "price"),
    [(JOIN, 998), (BEHIND_1, 997), (BEHIND_2, 996), (BEHIND_4, 994), (IMPROVE, 999), (MID, 1000)],
)
def test_each_action_has_its_price(book, action, price):
    book.ask(990, 100)
    assert book.mean_price(action) == price


def test_at_a_one_tick_spread_improve_and_mid_join(book):
    book.at(0).ask(999, 100)
    book.at(2).execute(book.lower)
    assert book.mean_price(IMPROVE) == book.mean_price(MID) == 998


def test_an_order_goes_behind_every_event_stamped_up_to_its_arrival(book):
    book.execute(book.first, 50)
    assert (book.passive(IMPROVE, latency=1.0), book.passive(IMPROVE, latency=1 - 1e-9)) == (0, 50)


def test_the_old_order_can_fill_while_its_change_is_in_flight(book):
    book.at(16.5).execute(book.first, 40)
    outcome = book.play([IMPROVE, CROSS], latency=1.0)
    assert (outcome["passive_filled"], outcome["at_deadline"]) == (40, 0)
    assert book.mean_price([IMPROVE, CROSS], latency=1.0) == 0.4 * 999 + 0.6 * 1002


def test_a_message_that_arrives_after_the_deadline_is_dropped(book):
    assert book.play(CROSS, latency=30.0)["at_deadline"] == 0
    assert book.play(CROSS, latency=30.001)["at_deadline"] == 100


def test_events_up_to_and_including_the_deadline_count(book):
    book.at(31).execute(book.first, 10)
    book.at(31 + 1e-9).execute(book.first, 20)
    assert book.passive(IMPROVE) == 10


def test_an_order_that_arrives_marketable_takes_what_its_limit_allows_and_the_rest_stays(book):
    book.at(1.5).ask(999, 30)
    book.at(5).execute(book.first, 70)
    outcome = book.play(MID, latency=1.0)
    assert (outcome["passive_filled"], outcome["at_deadline"]) == (70, 0)
    assert book.mean_price(MID, latency=1.0) == 0.3 * 999 + 0.7 * 1000


def test_taking_walks_the_book_and_then_the_levels_that_are_usual_past_it(book):
    book.info = dataclasses.replace(book.info, unseen_ticks=3)
    book.at(0).cancel(book.first)
    for order in (book.second, book.lower):
        book.cancel(order)
    book.bid(990, 100)
    assert book.play(CROSS, size=350)["beyond_book"] == 150
    assert book.mean_price(CROSS, size=350) == (100 * (1002 + 1003 + 1006) + 50 * 1009) / 350


def test_shares_that_filled_us_passively_are_not_there_to_take(book):
    book.ask(999, 60)
    assert book.mean_price(IMPROVE) == 0.6 * 999 + 0.4 * 1002


def test_shares_that_we_took_are_not_there_to_take_again(book):
    book.at(1.5).ask(999, 30)
    assert book.mean_price(MID, latency=1.0) == 0.3 * 999 + 0.7 * 1002


def test_no_share_fills_twice_even_at_more_prices_than_the_table_holds(sign):
    book = Example(sign, levels=50)
    for price in range(999, 959, -1):
        book.ask(price, 1)
    assert book.mean_price(IMPROVE) == 0.4 * 999 + 0.6 * 1002


@pytest.mark.parametrize("queue", ["conservative", "fifo", "proportional"])
@pytest.mark.parametrize("prices", [[999], [999, 1000], range(1000, 980, -1)])
@pytest.mark.parametrize("levels", [1, 3])
def test_a_quote_that_is_posted_again_fills_once_at_whatever_price(sign, levels, prices, queue):
    book = Example(sign, levels)
    for price in (list(prices) * 20)[:20]:
        book.cancel(book.ask(price, 100))
    assert book.passive(MID, size=5000, queue=queue) == 100


def test_a_quote_that_comes_back_larger_fills_by_what_it_has_gained(book):
    book.cancel(book.ask(999, 100))
    book.ask(1000, 130)
    assert book.passive(MID, size=5000) == 130


def test_a_quote_that_follows_our_order_down_fills_once(book):
    book.cancel(book.ask(1000, 100))
    book.at(20).ask(999, 100)
    assert book.passive([MID, IMPROVE], size=200) == 100


def test_a_quote_that_we_took_on_arrival_does_not_fill_us_again(book):
    quote = book.at(1.5).ask(999, 30)
    book.at(3).cancel(quote)
    book.ask(1000, 30)
    assert book.mean_price(MID, latency=1.0) == 0.3 * 999 + 0.7 * 1002


def test_a_quote_that_came_back_is_not_there_to_take(book):
    book.cancel(book.ask(999, 60))
    book.ask(1000, 60)
    assert book.mean_price(MID) == 0.6 * 1000 + 0.4 * 1002


def test_shares_that_have_traded_cannot_come_back_so_the_next_ones_fill(book):
    for _ in range(3):
        book.execute(book.ask(999, 100))
    assert book.passive(MID, size=5000) == 300


def test_a_quote_fills_once_even_when_the_table_is_full(sign):
    book = Example(sign, levels=50)
    for price in range(999, 959, -1):
        book.ask(price, 1)
    for _ in range(20):
        book.cancel(book.ask(950, 7))
    assert book.passive(IMPROVE, size=5000) == 47


@pytest.mark.parametrize("price", [998, 950])
@pytest.mark.parametrize(("action", "latency"), [(HOLD, 0), (CROSS, 2.0), (BEHIND_1, 2.0)])
def test_nothing_is_taken_from_a_locked_or_crossed_book(book, price, action, latency):
    book.ask(price, 500)
    assert book.mean_price(action, size=150, latency=latency) == (100 * 1002 + 50 * 1003) / 150


def test_asks_that_left_while_the_book_was_crossed_are_not_taken(book):
    book.bid(1010, 100)
    book.cancel(book.offer)
    assert book.mean_price(HOLD) == 1003


def test_a_vast_order_is_priced_past_the_book_without_walking_it(book):
    if book.sign > 0:  # a trillion levels, a tick apart
        assert book.mean_price(CROSS, size=10**14) == 1002 + (10**12 - 1) / 2
    else:  # all but a few at the lowest bid
        assert book.play(CROSS, size=10**14)["mean_price"] == pytest.approx(0.01, rel=1e-6)


def test_proportional_shares_a_cancellation_between_those_ahead_and_those_behind(book):
    later = book.bid(998, 300)
    book.cancel(book.first)  # as many behind as ahead, so half of the 200 was ahead
    book.execute(book.second)
    book.execute(later, 130)
    assert (book.passive(JOIN), book.passive(JOIN, queue="proportional")) == (0, 30)


def test_on_a_one_sided_book_prices_come_from_the_last_valid_touch(book):
    book.cancel(book.higher)
    book.cancel(book.offer)
    assert book.play(HOLD)["beyond_book"] == 100
    assert book.mean_price(HOLD) == 1003


def test_shortfall_is_against_the_arrival_mid_and_a_rebate_lowers_it(book):
    book.execute(book.first, 50)
    outcome = book.play(IMPROVE, maker_fee=-0.002, taker_fee=0.003)
    assert outcome["fees"] == pytest.approx(50 * -0.002 + 50 * 0.003)
    assert outcome["shortfall_bps"] == pytest.approx((0.005 + 0.0005) / 10 * 1e4)
    assert outcome["episode_return"] == -outcome["shortfall_bps"]


def test_the_markout_reward_has_no_final_crossing(book):
    book.execute(book.first, 50)
    outcome = book.play(MID, reward="markout")
    assert outcome["episode_return"] == pytest.approx(-0.5 * 0.01)
    assert outcome["shortfall_bps"] == pytest.approx(10.0)


def test_the_signed_markout_is_the_move_in_our_favour_over_five_seconds(book):
    book.execute(book.first, 100)
    book.at(7).bid(1000, 100)
    book.at(7.001).bid(1001, 100)
    outcome = book.play(IMPROVE)
    assert outcome["signed_markout"] == pytest.approx(10.0)


def test_the_signed_markout_counts_the_move_that_the_filling_trade_makes(book):
    book.execute(book.first)
    book.execute(book.second)
    assert book.play(IMPROVE)["signed_markout"] == pytest.approx(-5.0)


def test_fault_partial_fills_missing_or_a_second_identical_trade_ignored(book):
    book.execute(book.first, 30)
    book.execute(book.first, 30)
    outcome = book.play(IMPROVE)
    assert (outcome["passive_filled"], outcome["fill_ratio"], outcome["at_deadline"]) == (60, 0.6, 40)


def test_fault_an_exact_fill_ending_the_run(book):
    book.execute(book.first, 100)
    simulator = book.simulator()
    outcomes = simulator.play(simulator.episodes([1.0, 3.0], "buy" if book.sign > 0 else "sell"), IMPROVE)
    assert outcomes[["done", "passive_filled", "at_deadline"]].tolist() == [(1, 100, 0), (1, 0, 100)]


def test_fault_an_order_inside_the_spread_never_filling(book):
    book.execute(book.first, 100)
    assert book.passive(IMPROVE) == book.passive(MID) == 100


def test_fault_a_fill_stamped_before_its_order(book):
    book.execute(book.first, 10)
    book.at(4).execute(book.first, 10)
    assert book.play(IMPROVE, latency=2.0)["first_fill_ns"] == 4 * NS


def test_fault_a_rebate_with_the_wrong_sign(book):
    book.execute(book.first, 100)
    saved = book.play(IMPROVE)["shortfall_bps"] - book.play(IMPROVE, maker_fee=-0.002)["shortfall_bps"]
    assert saved == pytest.approx(2.0)


@pytest.mark.parametrize("queue", ["conservative", "fifo"])
def test_fault_any_cancellation_zeroing_the_queue(book, queue):
    book.cancel(book.second, 1)
    book.execute(book.first)
    assert book.passive(JOIN, queue=queue) == 0


@pytest.mark.parametrize("queue", ["conservative", "fifo"])
def test_fault_a_partial_cancel_counted_as_a_fill(book, queue):
    later = book.bid(998, 100)
    for order in (book.first, book.second):
        book.cancel(order)
    book.cancel(later, 50)
    book.cancel(book.lower, 50)
    assert book.passive(JOIN, queue=queue) == book.passive(IMPROVE, queue=queue) == 0


def test_the_worked_example_of_the_manual(book):
    later = book.bid(998, 300)
    book.at(3).cancel(book.first)
    book.at(4).execute(book.second)
    book.at(5).execute(later, 80)
    book.at(6).cancel(later)
    book.at(7).execute(book.lower, 50)
    simulator = book.simulator()
    episode = simulator.episodes(1.0, "buy" if book.sign > 0 else "sell")
    for queue, ahead, passive in (
        ("conservative", [300, 300, 300, 200, 120, 0, 0], [0, 0, 0, 0, 0, 0, 50]),
        ("fifo", [300, 300, 100, 0, 0, 0, 0], [0, 0, 0, 0, 80, 80, 100]),
    ):
        moments = trace(simulator.but(queue=queue), episode, [JOIN]).moments
        before, moments = moments[:2], moments[2:-1]  # the start, and the decision
        assert not before["resting"].any() and (before["time_ns"] == episode["start_ns"]).all()
        assert (moments["ahead"].tolist(), moments["passive"].tolist()) == (ahead, passive)
