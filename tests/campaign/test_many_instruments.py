"""One policy for many instruments: relative sizes, weights, the pooled forecast, and held-out tickers."""

import dataclasses

import numpy as np
import pytest

from baselines.feature_models.fitting import fitted_on_train
from harness_factory import Campaign, Harness, evolve, load_policy
from harness_factory.campaign.verify import mismatches
from lob_gym import DataError, Dataset, Market, SettingError, Simulator, Synthetic, Tape, Task, View
from lob_gym.data.panel import Holdout, Panel
from lob_gym.evaluation import Arena, spread_episodes, static
from lob_gym.evaluation.static import StaticPolicy, tickers_of
from lob_gym.features import cache

pytestmark = pytest.mark.usefixtures("small_samples")
FEES = {"maker_fee": 0, "taker_fee": 0}


def coin(ticker, seed, prices=1, sizes=1, price_scale=10_000, seconds=3000, **info):
    """A synthetic day in other units."""
    tape = Synthetic(seed=seed, seconds=seconds, levels=5).open()
    messages = tape.messages()
    messages = messages._replace(
        price=messages.price.astype(int) * prices, size=messages.size.astype(int) * sizes
    )
    units = {"tick": tape.info.tick * prices, "lot": 100 * sizes, "price_scale": price_scale}
    changed = dataclasses.replace(tape.info, ticker=ticker, venue="coins", **units, **info)
    return Tape.build(changed, messages, tape.book.astype(int) * [prices, sizes])


@pytest.fixture(scope="module")
def coins():
    return [
        coin("PENNY", 1, sizes=5000, price_scale=10**7),
        coin("DEAR", 2, prices=27, price_scale=100),
        coin("NEW", 3, sizes=40),
    ]


@pytest.mark.parametrize(("size", "expected"), [(None, 1), ("2.5 Lots", 2.5), ("1lot", 1)])
def test_each_instrument_gets_its_own_size(coins, size, expected):
    simulator = Simulator(Market(coins), Task(size=size))
    episodes = spread_episodes(simulator, 30)
    lots = np.array([tape.info.lot for tape in simulator.market.tapes])[episodes["tape"]]
    assert simulator.play(episodes, 0)["size"].tolist() == (expected * lots).tolist()
    told = Arena(simulator).run(
        type("A", (), {"name": "a", "act": lambda *_: [0]})(), episodes[:1], trace=True
    )
    assert told.steps[0].context.sizes.tolist() == [expected * lots[0]]


@pytest.mark.parametrize("size", ["0 lots", "lots", "-1%", "5", "1e400%", "2 shares"])
def test_any_other_text_is_no_size(size):
    with pytest.raises(SettingError, match="relative size"):
        Task(size=size)


def test_a_share_of_the_volume_is_of_the_train_split_on_every_split(coins):
    sizes = [
        Simulator(Market(coins, split), Task(size="5%")).tape_records["size"] for split in ("train", "test")
    ]
    assert sizes[0].tolist() == sizes[1].tolist() and sizes[0].max() > 1000 * sizes[0].min()


def test_a_ticker_that_is_ten_times_as_dear_has_a_tenth_of_the_episodes():
    dear = coin("DEAR", 1)
    messages = dear.messages()
    raised = 9 * int(np.median(messages.price)) // 100 * 100
    book = dear.book + np.where(dear.book > 0, [raised, 0], 0)
    info = dataclasses.replace(dear.info, ticker="CHEAP")
    cheap = Tape.build(info, messages._replace(price=messages.price + raised), book)
    simulator = Simulator(Market(Panel([dear, cheap])), Task())
    episodes = spread_episodes(simulator, 2000)
    is_cheap = tickers_of(simulator, episodes) == "CHEAP"
    costs = simulator.play(episodes, 6)["shortfall_bps"]
    assert is_cheap.mean() == pytest.approx(10 / 11, abs=0.01)
    assert costs[is_cheap].sum() == pytest.approx(costs[~is_cheap].sum(), rel=0.1)


def test_the_pooled_forecast_is_the_same_in_any_units_and_each_ticker_has_its_own(coins):
    view = fitted_on_train(View(features=("MID_FORECAST",)), Simulator(Market(Panel(coins[:2]), "test")))
    model = view.feature_models["MID_FORECAST"].links[-1].model
    plain = model.column(coin("X", 9))
    assert plain.std() > 0.01
    np.testing.assert_allclose(model.column(coin("X", 9, prices=7, sizes=300))[1:], plain[1:], atol=1e-4)
    own = model.column(coin("DEAR", 9))
    assert not np.allclose(own, plain, atol=1e-4) and np.corrcoef(own[:, 0], plain[:, 0])[0, 1] > 0.9


def test_the_search_reads_only_other_tickers_and_only_before_the_test_by_the_worlds_clock():
    held = coin("HELD", 1)
    others = [
        coin("SAME", 2),
        coin("WEST", 3, timezone="America/Chicago"),
        coin("EARLIER", 4, date="1999-12-31"),
        coin("LATER", 5, date="2000-01-04"),
    ]
    dataset = Holdout([held, *others], None, ["held"])
    (test,) = dataset.segments("test")
    assert (test.tape.info.ticker, test.from_ns) == ("HELD", Dataset(held).segments("test")[0].from_ns)
    searched = Market(dataset, "train").followed_by(Market(dataset, "validation")).segments
    ends_ns = {segment.tape.info.ticker: segment.tape.events["time"][-1] for segment in searched}
    assert ends_ns.keys() == {"SAME", "EARLIER"} and ends_ns["SAME"] < test.from_ns < ends_ns["EARLIER"]
    with pytest.raises(DataError, match="no other ticker has data before"):
        Holdout([held, others[-1]], None, ["HELD"]).segments("train")
    with pytest.raises(SettingError, match="names 'IBM', and the data has HELD, SAME"):
        Holdout([held, others[0]], None, ["IBM"])
    with pytest.raises(SettingError, match="none to search on"):
        Holdout([held], None, ["HELD"])


def test_a_policy_is_found_on_some_tickers_and_pays_on_another(coins, tmp_path):
    settings = {"task": FEES, "holdout_tickers": "new", "budget": {"generations": 3}}
    campaign = evolve(data=coins, out=tmp_path / "a", **settings)
    result = campaign.result
    assert list(result.by_ticker) == ["NEW"] and result.saving.gain_bps.p_gain < 0.05
    assert (
        "The test is of NEW, which the search never read" in result.summary and "size 1 lot" in result.terms
    )
    assert set(campaign.episodes(data=coins)["size"]) == {4000}

    other = evolve(data=[*coins[:2], coin("NEW", 3, prices=3)], out=tmp_path / "b", **settings)
    assert other.folder.ledger.read_bytes() == campaign.folder.ledger.read_bytes()
    assert mismatches(tmp_path / "a", data=coins) == []
    assert Campaign.open(tmp_path / "a").verdict == campaign.verdict

    trader = load_policy(tmp_path / "a").trader(data=coins[2])
    trader.on_book(
        10**18, [(50.0 - k / 100, 4000) for k in range(5)], [(50.02 + k / 100, 4000) for k in range(5)]
    )
    assert [command.size for command in trader.start(10**18, "buy")] == [4000]


def test_workers_choose_the_same_static_policies(cli, tmp_path):
    cli("data", "synth", tmp_path / "days", "--tickers", 3, "--seconds", 2600)
    found = []
    for name, where in (("here", []), ("there", ["--workers", 2])):
        options = [
            "--holdout-tickers",
            "SYNTH2,SYNTH3",
            "--generations",
            0,
            "--agent",
            "constant:JOIN",
            "--seed",
            1,
        ]
        cli("evolve", "--data", tmp_path / "days", "--out", tmp_path / name, *options, *where)
        found.append(Campaign.open(tmp_path / name).result)
        static._chosen_constants.clear()
    assert found[0].rows == found[1].rows and list(found[0].by_ticker) == ["SYNTH2", "SYNTH3"]


def test_each_of_a_panels_tickers_gets_the_static_policy_that_it_would_alone():
    days = [
        Synthetic(seconds=3000, style=style, ticker=f"SYNTH{style[0]}")
        for style in ("large-tick", "small-tick")
    ]
    together = StaticPolicy.chosen_on(Simulator(Market(Panel(days))))
    assert together.by_ticker == {
        day.ticker: StaticPolicy.chosen_on(Simulator(Market(day))).pooled for day in days
    }


def test_columns_that_outgrow_memory_go_to_disk_unchanged(coins, monkeypatch):
    view = Harness(guards=("WHEN MID_FORECAST > 0.1 AND IMBALANCE > 0 THEN CROSS",)).compile()
    simulator = Simulator(Market(Panel(coins), "test"))
    view = fitted_on_train(view, simulator)
    episodes = spread_episodes(simulator, 100)
    expected = simulator.play(episodes, 0, view)["episode_return"]
    monkeypatch.setattr("lob_gym.sim.columns._MOST_BYTES_KEPT", 0)
    small = cache._SpillingCache(5 * max(map(len, coins)), lambda column: column.nbytes)
    monkeypatch.setattr(cache, "_fitted_columns", small)
    spilled = len(cache._spilled_columns)
    for _ in range(2):
        assert simulator.play(episodes, 0, view)["episode_return"].tolist() == expected.tolist()
    assert len(cache._spilled_columns) == spilled + 2
