"""Each built-in feature against its definition, computed the slow way."""

import numpy as np
import pytest

import lob_gym
from lob_gym import Market, SettingError, Simulator, Synthetic, View
from lob_gym.sim import BUILT_IN, Observer

TAPE = Synthetic(seconds=400, carrier="cancels").generate()


def by_definition(i, lookback):
    events = TAPE.events
    book = TAPE.book.astype(float)
    window = range(i - lookback + 1, i + 1)
    mid = (events["bid"] + events["ask"]) / 200
    spread = (events["ask"] - events["bid"]) / 100
    (bid, bids), (ask, asks) = book[i, :, 0]
    flow = depth = 0
    for k in window:
        (b, qb), (a, qa) = book[k, :, 0]
        (b0, qb0), (a0, qa0) = book[k - 1, :, 0]
        flow += qb * (b >= b0) - qb0 * (b <= b0) - qa * (a <= a0) + qa0 * (a >= a0)
        depth += (qb + qa) / 2 / lookback
    recent = events[window.start : window.stop]
    cancels = recent[np.isin(recent["kind"], [2, 3])]
    trades = recent[np.isin(recent["kind"], [4, 5])]
    signs = [
        -events[k]["side"]
        for k in window
        if events[k]["kind"] in (4, 5)
        and (events[k - 1]["kind"] < 4 or events[k - 1]["time"] != events[k]["time"])
    ]
    deep = book[i, :, :5, 1].sum(axis=1)
    return {
        "spread": spread[i],
        "spread_excess": spread[i] - spread[window].mean(),
        "imbalance": (bids - asks) / (bids + asks),
        "deep_imbalance": (deep[0] - deep[1]) / deep.sum(),
        "microprice": (bid * asks + ask * bids) / (bids + asks) / 100 - mid[i],
        "order_flow": np.arcsinh(flow / depth),
        "cancel_rate": cancels["size"].sum() / recent["size"][recent["kind"] <= 4].sum(),
        "cancel_skew": -(cancels["size"] * cancels["side"]).sum() / max(cancels["size"].sum(), 1),
        "volatility": np.sqrt((np.diff(mid[i - lookback : i + 1]) ** 2).sum()),
        "window_length": np.log1p((events[i]["time"] - events[i - lookback]["time"]) / 1e9),
        "trade_flow": -(trades["size"] * trades["side"]).sum() / (trades["size"].sum() + 100),
        "trade_signs": sum(signs) / (len(signs) + 1),
        "momentum": mid[i] - mid[i - lookback],
    }


@pytest.mark.parametrize("lookback", [10, 100])
def test_features_equal_their_definitions_and_a_seller_sees_them_mirrored(lookback):
    simulator = Simulator(Market(TAPE, "all"))
    observer = Observer(simulator, View(1, lookback, features=tuple(BUILT_IN)))
    unsigned = {"spread", "spread_excess", "cancel_rate", "volatility", "window_length"}
    for time in np.arange(34_260, 34_550, 7):
        buyer, seller = observer.observe(
            simulator.begin(simulator.episodes(time, ["buy", "sell"])).agent_states
        )
        expected = by_definition(TAPE.count_until(int(time) * 10**9) - 1, lookback)
        assert list(expected) == list(observer.names[10:])
        np.testing.assert_allclose(buyer[10:], list(expected.values()), atol=1e-5)
        np.testing.assert_array_equal(
            seller[10:], buyer[10:] * [1 if name in unsigned else -1 for name in expected]
        )


def test_raw_events_are_the_latest_first():
    simulator = Simulator(Market(TAPE, "all"))
    observer = Observer(simulator, View(1, 10, raw_events=True))
    row = observer.observe(simulator.begin(simulator.episodes(34_300, "sell")).agent_states)[0, 10:].reshape(
        10, 5
    )
    events = TAPE.events[: TAPE.count_until(34_300 * 10**9)][::-1][:10]
    mid = (events[0]["bid"] + events[0]["ask"]) / 2
    ages = (34_300 * 10**9 - events["time"]) // 10**6
    kinds = np.array([0, 1, 2, 2, 3, 4])[events["kind"]]
    expected = [
        np.log1p(ages),
        kinds,
        -events["side"],
        (mid - events["price"]) / 100,
        np.log1p(events["size"]),
    ]
    np.testing.assert_allclose(row, np.transpose(expected), atol=1e-5)


@pytest.mark.usefixtures("own_features")
@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("SPREAD", None, "cannot name a feature"),
        ("my feature", None, "cannot name a feature"),
        ("RESTING", None, "already a slot"),
        ("SHORT", lambda tape, lookback: np.zeros(3), "gave shape"),
        ("GAPS", lambda tape, lookback: np.full(len(tape), np.nan), "gave NaN"),
    ],
)
def test_a_bad_feature_is_refused_by_name(name, values, message):
    with pytest.raises(SettingError, match=message):
        lob_gym.feature(name, "a test")(values)
        lob_gym.registered_features()[name].column(TAPE, 10)
