"""Units, fees, ticks and breaks: what differs from one market to the next."""

import dataclasses

import numpy as np
import pytest

from lob_gym import Action, DataError, Dataset, Market, SettingError, Simulator, Synthetic, Tape, Task, View
from lob_gym.data import Messages, cache, load_tape, venues
from lob_gym.data.layout import ADD, NS, SIZE
from lob_gym.envs.ladder import ladder
from lob_gym.envs.picture import Picture, result_of
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.twins import validate_tape
from lob_gym.sim import BUILT_IN, Observer
from lob_gym.sim.trace import trace
from tests.sim.tapes import BUY, SELL, Script, without_ids

JOIN, BEHIND_1, BEHIND_2, BEHIND_4, IMPROVE, MID, CROSS, HOLD = Action


def quoted(bid=998, ask=1002, size=100, **info):
    script = Script(**info)
    script.first = script.add(BUY, bid, size)
    script.add(SELL, ask, size)
    return script.at(2)


@pytest.fixture(scope="module")
def day():
    return Synthetic(seconds=3600, rate=2).open()


def but(tape, **info):
    return dataclasses.replace(tape, info=dataclasses.replace(tape.info, **info))


def costs(tape, **task):
    simulator = Simulator(Market(tape), Task(**task))
    return -simulator.counterfactuals(spread_episodes(simulator, 200)).mean(axis=0)


@pytest.mark.parametrize("venue", ["", "NASDAQ BX", "somewhere"])
def test_unknown_fees_must_be_stated_for_both_sides_before_anything_is_ranked(venue):
    simulator = quoted(venue=venue).simulator()
    for given in ({}, {"maker_fee": 0}, {"taker_fee": 0, "taker_fee_bps": 1}):
        with pytest.raises(SettingError, match=r"--maker-fee and --taker-fee.*--maker-fee-bps"):
            simulator.but(**given).require_fees()
        assert "fees unknown" in simulator.but(**given).terms
    simulator.but(maker_fee=0, taker_fee_bps=0).require_fees()


@pytest.mark.parametrize(
    ("venue", "fees"),
    [
        ("nasdaq", "maker fee -0.002, taker fee 0.003"),
        ("Binance_Futures", "maker fee 2 bps, taker fee 5 bps"),
        ("CME", "maker fee 0, taker fee 0"),
    ],
)
def test_a_known_venue_has_its_usual_fees(venue, fees):
    simulator = quoted(venue=venue).simulator()
    simulator.require_fees()
    assert simulator.terms.endswith(fees)


def test_a_stated_fee_replaces_the_usual_one_of_its_side_and_two_kinds_add_up():
    script = quoted(venue="NASDAQ")
    assert script.play(CROSS, taker_fee_bps=5)["fees"] == pytest.approx(100 * 10.02 * 5e-4)
    assert script.play(CROSS, taker_fee_bps=5, taker_fee=0.01)["fees"] == pytest.approx(
        1 + 100 * 10.02 * 5e-4
    )
    assert script.play(CROSS, maker_fee_bps=5)["fees"] == pytest.approx(0.3)


def test_below_a_dollar_there_is_no_rebate_and_taking_costs_a_part_of_the_value():
    script = quoted(1990, 2000, venue="NASDAQ", tick=1)
    script.execute(script.first, 40)
    assert script.play(IMPROVE)["fees"] == pytest.approx(60 * 0.2 * 0.003)
    assert script.simulator().terms.endswith("maker fee 0, taker fee 30 bps")
    assert script.play(CROSS, taker_fee=0.001)["fees"] == pytest.approx(0.1)


@pytest.mark.parametrize("tick", [1, 100])
@pytest.mark.parametrize(
    ("touch", "side", "action", "price"),
    [
        ((1.02, 1.05), "buy", IMPROVE, 1.03),
        ((1.02, 1.05), "sell", MID, 1.04),
        ((1.01, 1.05), "buy", BEHIND_4, 0.9997),
        ((0.99, 1.00), "sell", IMPROVE, 0.9999),
        ((0.99, 0.9999), "sell", BEHIND_2, 1.01),
        ((0.995, 1.03), "buy", MID, 1.01),
    ],
)
def test_a_stock_at_a_dollar_gets_legal_prices_whichever_tick_was_inferred(tick, touch, side, action, price):
    tape = quoted(*(round(dollars * 10_000) for dollars in touch), venue="NASDAQ", tick=1).tape()
    simulator = Simulator(Market(but(tape, tick=tick), "all"), Task(decisions=2))
    assert abs(trace(simulator, simulator.episodes(1.0, side), [action]).last["price"]) == round(
        price * 10_000
    )


@pytest.mark.parametrize(
    ("dollars", "date", "lot"),
    [(600, "2025-10-31", 100), (249, "2025-11-03", 100), (600, "2025-11-03", 40), (1500, "2026-01-05", 10)],
)
def test_the_round_lot_goes_by_price_and_date_and_the_default_size_stays(dollars, date, lot):
    tape = but(quoted(100 * dollars, 100 * dollars + 2).tape(), venue="NYSE Arca", date=date, lot=0)
    assert (tape.info.lot, Simulator(Market(tape, "all")).task.size) == (lot, 100)
    assert venues.round_lot(20_000, "2026-01-05") == 1


def test_a_fee_for_each_contract_needs_the_multiplier():
    script = quoted(19_999, 20_000, venue="CME", tick=25, price_scale=100, lot=1, multiplier=None)
    with pytest.raises(SettingError, match="--multiplier"):
        script.simulator(taker_fee=1.25)
    outcome = script.play(CROSS, size=2, taker_fee=1.25, multiplier=50)
    assert outcome["fees"] == pytest.approx(2.5)
    assert outcome["shortfall_bps"] == pytest.approx((0.125 + 1.25 / 50) / 4999.875 * 1e4)
    assert Arena(script.simulator(taker_fee=1.25, multiplier=50)).context.fees_ticks == (0, 0.1)


def test_a_fractional_size_is_exact_in_every_output():
    script = quoted(size=70, size_step=0.001, venue="binance-futures")
    script.execute(script.first, 20)
    simulator = script.simulator(size=0.05, decisions=2)
    batch = simulator.begin(episode := simulator.episodes(1.0))
    batch.step([IMPROVE])
    assert (batch.outcomes["passive_filled"][0], batch.unfilled[0]) == (0.02, 0.03)
    assert simulator.terms.startswith("size 0.05 in")
    row = dict(zip(View().shown, Arena(simulator).observe(batch.agent_states)[0], strict=True))
    assert row["opposite_size_1"] == pytest.approx(np.log1p(0.07))
    assert "buy 0.05: 0.03 unfilled" in ladder(trace(simulator, episode, [IMPROVE]))
    ended = trace(simulator, episode, [IMPROVE, HOLD])
    assert (
        result_of(ended).startswith("0.02 filled passively, 0.03 crossed") and Picture(ended).pixels().any()
    )
    assert ended.outcome["fees"] == pytest.approx(0.02 * 9.99 * 2e-4 + 0.03 * 10.02 * 5e-4)
    assert simulator.but(size=0.1 + 0.2).begin(episode).unfilled[0] == 0.3
    with pytest.raises(SettingError, match=r"multiple of 0\.001"):
        simulator.but(size=0.0505)


def test_large_sizes_and_tiny_prices_are_exact_and_survive_the_cache():
    script = quoted(1230, 1234, 98_765_432_101, tick=1, price_scale=10**8)
    script.execute(script.first, 12_345_678_901)
    tape = cache.cached_tape("wide", script.tape)
    assert tape.book[0, 0, 0, SIZE] == 98_765_432_101
    simulator = Simulator(Market(tape, "all"), Task(size=5 * 10**10))
    outcome = simulator.play(simulator.episodes(1.0), IMPROVE)[0]
    assert (outcome["passive_filled"], outcome["at_deadline"]) == (12_345_678_901, 37_654_321_099)
    assert outcome["mean_price"] == pytest.approx((12_345_678_901 * 1231 + 37_654_321_099 * 1234) / 5e18)


def test_prices_past_31_bits_lose_their_spare_zeros(day):
    messages, book = day.messages(), day.book.astype(np.int64) * [10**5, 1]
    info = dataclasses.replace(day.info, price_scale=10**9, tick=10**7)
    messages = messages._replace(price=messages.price.astype(np.int64) * 10**5)
    np.testing.assert_allclose(costs(Tape.build(info, messages, book)), costs(day))
    book[0, 0, 0, 0] += 1
    with pytest.raises(DataError, match="too many digits"):
        Tape.build(info, messages, book)


@pytest.mark.parametrize("column", ["time", "size", "price", "kind", "side", "order_id", "book"])
@pytest.mark.parametrize("value", [0.5, np.nan, np.inf, -(2.0**62)])
def test_build_refuses_a_value_that_it_cannot_keep(column, value):
    tape = quoted().tape()
    parts = tape.messages()._asdict() | {"book": tape.book}
    parts[column] = parts[column].astype(float)
    book = parts.pop("book")
    assert Tape.build(tape.info, Messages(**parts), book).digest == tape.digest
    parts.get(column, book).flat[-1] = value
    with pytest.raises(DataError, match=f"TEST 2020-01-02: {column} holds"):
        Tape.build(tape.info, Messages(**parts), book)


@pytest.mark.parametrize("change", [lambda book: book, np.asfortranarray, lambda book: book.astype(np.int64)])
def test_a_replaced_book_is_indexed_afresh_whatever_its_layout(day, change):
    expected = costs(Tape.build(day.info, day.messages(), day.book[:, :, :2].copy()))
    np.testing.assert_array_equal(costs(dataclasses.replace(day, book=change(day.book[:, :, :2]))), expected)
    with pytest.raises(DataError, match="does not fit"):
        dataclasses.replace(day, book=day.book[:10])


def test_the_default_size_is_a_typical_early_trade_on_every_split(day):
    def coin(date, factor, ticker="COIN", day=day):
        messages = day.messages()
        factor = np.where(messages.time < sum(day.span_ns) / 2, factor, 1000)
        info = dataclasses.replace(day.info, ticker=ticker, date=date, venue="bybit", lot=0, size_step=0.001)
        book = day.book * [1, int(date[-1])]  # or one day would be a copy of another
        return Tape.build(info, messages._replace(size=messages.size * factor), book)

    def sizes(*tapes):
        return {
            Simulator(Market(Dataset(tapes), split)).task.size for split in ("train", "validation", "test")
        }

    (size,) = sizes(coin("2024-01-01", 1))
    assert 0.02 <= size <= 0.2
    later = [
        coin(f"2024-01-0{k}", k, day=load_tape(Synthetic(seconds=300, seed=100 + k))) for k in range(2, 6)
    ]
    assert sizes(coin("2024-01-01", 1), *later) == {size}
    assert sizes(coin("2024-01-01", 1), coin("2024-01-01", 100, "OTHER")) == {"1 lot"}


@pytest.mark.parametrize(
    "holes", [[(600, 3000)], [(100, 200)], [(200 * k, 200 * k + 70) for k in range(1, 16)]]
)
def test_a_hole_is_a_break_that_no_episode_spans(day, holes):
    messages, holes_ns = day.messages(), np.array(holes) * NS + day.info.open_ns
    kept = np.searchsorted(holes_ns.ravel(), messages.time) % 2 == 0
    tape = Tape.build(day.info, Messages._make(column[kept] for column in messages), day.book[kept])
    np.testing.assert_allclose(tape.breaks_ns, holes_ns, atol=3 * NS, rtol=0)
    assert not len(day.breaks_ns) and np.diff(tape.quoted_ns).sum() < 3600 * NS - np.diff(holes_ns).sum()
    simulator = Simulator(Market(tape, "all"))
    starts = spread_episodes(simulator, 5000)["start_ns"][:, None]
    assert ((starts + simulator.task.span_ns < tape.breaks_ns[:, 0]) | (starts >= tape.breaks_ns[:, 1])).all()
    assert tape.until(holes_ns[0, 0] - 10 * NS).breaks_ns.size == 0


def test_a_slow_market_has_no_breaks():
    assert not len(Synthetic(rate=0.01).open().breaks_ns)


def test_a_thin_stock_has_no_breaks(market_data):
    assert not len(load_tape(market_data / "databento" / "ARL_2025-07-17_mbo.csv").breaks_ns)


def test_a_tape_without_ids_fills_alike_but_refuses_what_needs_them(day):
    levels = without_ids(day)
    for queue in ("conservative", "proportional"):
        np.testing.assert_array_equal(costs(levels, queue=queue), costs(day, queue=queue))
    simulator = Simulator(Market(levels))
    assert (Simulator(Market(day)).other_queue, simulator.other_queue) == ("fifo", "proportional")
    assert simulator.but(queue="proportional").other_queue == "conservative"
    with pytest.raises(SettingError, match="no order ids"):
        simulator.but(queue="fifo")
    assert set(BUILT_IN) - set(BUILT_IN.offered([levels])) == {"CANCEL_RATE"}
    with pytest.raises(SettingError, match="CANCEL_RATE needs order ids"):
        Observer(simulator, View(features=("CANCEL_RATE",)))
    assert "TRADE_FLOW" not in BUILT_IN.offered([without_ids(quoted().tape())])


def test_results_on_consolidated_quotes_say_that_queues_are_approximate(day):
    tape = but(without_ids(day), consolidated=True)
    assert "queues are approximate" in Simulator(Market(tape)).terms
    result = validate_tape(tape, 500)
    assert "approximate" in result.limits and not result.fates
    assert (
        0 < result.probes.filled["conservative"] < result.probes.filled["proportional"] < result.probes.count
    )
    assert result.probes.count <= min(500, (tape.events["kind"] == ADD).sum())
