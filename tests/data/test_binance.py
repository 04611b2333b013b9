import gzip
import json

import pytest

from lob_gym import DataError, Dataset, load_tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import EXECUTE, HIDDEN, NS
from scripts.vendor_files import binance_messages, write_binance
from tests.data.markets import MIDNIGHT_NS, events_of, random_market, shown, tape_of

UPDATES, TRADES, BOOKS = random_market(0)


def snapshot(number):
    halves = [[[str(t / 20), str(size / 1000)] for t, size in half] for half in list(BOOKS.values())[number]]
    return {"lastUpdateId": 10 * number + 9, "bids": halves[0], "asks": halves[1]}


def messages(futures=False):
    return list(binance_messages(UPDATES, TRADES, futures))


def assert_true_books(tape, from_s, until_s=999):
    for time in (time for time in BOOKS if from_s <= time < until_s):
        assert shown(tape, time) == [[(t / 20, size / 1000) for t, size in half[:10]] for half in BOOKS[time]]


@pytest.mark.parametrize("futures", [False, True])
@pytest.mark.parametrize("place", [0, 30])
def test_a_snapshot_joins_the_stream_whether_it_comes_early_or_late(tmp_path, futures, place):
    found = messages(futures)
    tape = load_tape(write_binance(tmp_path / "a.gz", [*found[:place], snapshot(4), *found[place:]]))
    assert (tape.info.venue, tape.info.continuous) == ("binance-futures" if futures else "binance", True)
    assert_true_books(tape, 101.25)
    expected = tape_of(UPDATES, TRADES)
    assert tape.events[-200:].tolist() == expected.events[-200:].tolist()


def test_the_book_carries_over_files_that_overlap_and_are_named_out_of_order(tmp_path):
    found = [snapshot(0), *messages()]
    whole = load_tape(write_binance(tmp_path / "whole", found))
    (tmp_path / "whole").unlink()
    write_binance(tmp_path / "b.gz", found[:150])
    write_binance(tmp_path / "a.gz", found[140:])
    assert load_tape(tmp_path).digest == whole.digest
    with pytest.raises(DataError, match="no snapshot"):
        load_tape(tmp_path / "a.gz")


@pytest.mark.parametrize("futures", [False, True])
def test_a_lost_update_is_a_break_until_the_next_snapshot(tmp_path, futures):
    found = [message for message in messages(futures) if message["data"].get("u") != 1009]
    tape = load_tape(
        write_binance(tmp_path / "a.gz", [snapshot(0), *found[:280], snapshot(199), *found[280:]])
    )
    assert (tape.halts_ns / NS).tolist() == [[124.75, 150]]
    assert_true_books(tape, 101, 125)
    assert_true_books(tape, 150)
    assert tape.events["time"][tape.events["kind"] == EXECUTE].max() > 150 * NS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace('"U": 50,', ""), r"line \d+: .*it lacks 'U'"),
        (lambda text: text.replace('"u": 59,', '"u": 59'), r"line \d+: not a message"),
        (lambda text: text.replace('"u": 59,', '"u": Infinity,'), "'u' is inf, not a whole number"),
        (lambda text: text.replace('"U": 50,', '"U": "50",'), "'U' is '50', not a whole number"),
        (lambda text: text.replace("}}\n", "}} ", 1), r"line 2: .*more follows it"),
        (lambda text: text.replace('"q": "', '"q": "-'), "no price and size"),
        (lambda text: text.replace("depthUpdate", "other"), "without the stream of depth updates"),
    ],
)
def test_faults_are_named(tmp_path, change, cause):
    text = gzip.decompress(write_binance(tmp_path / "a", [snapshot(0), *messages()]).read_bytes()).decode()
    (tmp_path / "a").write_text(text[:-9])
    assert load_tape(tmp_path / "a").events["time"][-1] + MIDNIGHT_NS > UPDATES["time"].dt.epoch("ns")[-20]
    (tmp_path / "a").write_text(change(text))
    with pytest.raises(DataError, match=cause):
        load_tape(tmp_path / "a")


@pytest.mark.filterwarnings("ignore::lob_gym.DataWarning")
@pytest.mark.parametrize(("symbol", "least"), [("NEXOUSDT", 17_000), ("BTCUSDT", 100)])
def test_the_rebuilt_touch_equals_binances_own_quotes(market_data, symbol, least):
    dataset = Dataset(f"{market_data}/binance#{symbol}")
    tapes = {midnight_ns(tape.info.date, "UTC"): tape for tape in dataset}
    quotes, last_ids = {}, {}
    for file in dataset.sources[0].files:
        for line in b"".join(file.chunks()).splitlines():
            message = json.loads(line.split(b" ", 1)[1]).get("data", {})
            if "B" in message:
                quotes[message["u"]] = [tuple(float(message[key]) for key in keys) for keys in ("bB", "aA")]
            elif "U" in message:
                last_ids[message.get("T", message["E"]) * 10**6] = message["u"]
    checked = 0
    for time_ns, last_id in last_ids.items():
        tape = tapes.get(time_ns - (since_ns := time_ns % (86_400 * NS)))
        if last_id in quotes and tape and tape.count_until(since_ns):
            assert [half[0] for half in shown(tape, since_ns / NS)] == quotes[last_id]
            checked += 1
    print(checked)
    assert checked > least


def changed(kind, change):
    """A futures capture in which each message of a kind is replaced by those that ``change`` makes of it."""
    found = [snapshot(0)]
    for message in messages(futures=True):
        bodies = change(message["data"]) if message["data"]["e"] == kind else [message["data"]]
        found += ({**message, "data": body} for body in bodies)
    return found


def aggregated(trade):
    return {**trade, "e": "aggTrade", "a": trade["t"] + 5}


def volume(tape, kind):
    return sum(size for event_kind, _, _, size in events_of(tape) if event_kind == kind)


@pytest.fixture
def plain(tmp_path):
    return load_tape(write_binance(tmp_path / "plain", [snapshot(0), *messages(futures=True)]))


@pytest.mark.parametrize(
    ("keys", "venue"),
    [
        ({"ps": "XYZ", "st": 1}, "binance-futures"),
        ({"ps": "XYZ", "st": 2}, "binance-delivery"),
        ({"ps": "XYZ"}, "binance-delivery"),
    ],
)
def test_the_kind_of_margin_names_the_venue(tmp_path, keys, venue):
    found = changed("depthUpdate", lambda update: [update | keys])
    assert load_tape(write_binance(tmp_path / "a", found)).info.venue == venue


def test_both_kinds_of_margin_in_one_capture(tmp_path):
    found = []
    for symbol, margin in (("AUSDT", 1), ("AUSD_PERP", 2)):
        found.append({**snapshot(0), "symbol": symbol})
        found += (
            message["data"] | {"s": symbol, "ps": "A", "st": margin} for message in messages(futures=True)
        )
    venues = {tape.info.ticker: tape.info.venue for tape in Dataset(write_binance(tmp_path / "a", found))}
    assert venues == {"AUSDT": "binance-futures", "AUSD_PERP": "binance-delivery"}


@pytest.mark.parametrize(
    "change",
    [
        lambda trade: [aggregated(trade) | {"q": f"{float(trade['q']) + 1000:.3f}", "nq": trade["q"]}],
        lambda trade: [
            aggregated(trade) | {"a": 2 * trade["t"] + n, **sizes}
            for n, sizes in enumerate(({"nq": trade["q"]}, {"q": "1000", "nq": "0"}))
        ],
        lambda trade: [
            trade | {"t": 2 * trade["t"]},
            trade | {"t": 2 * trade["t"] + 1, "q": "1000", "X": "RPI"},
        ],
    ],
)
def test_retail_price_improvement_never_reaches_the_queue(tmp_path, plain, change):
    tape = load_tape(write_binance(tmp_path / "a", changed("trade", change)))
    assert volume(tape, EXECUTE) == volume(plain, EXECUTE)
    assert volume(tape, HIDDEN) == 1000 * (len(TRADES) - 1), "all but the trade before the first book"
    assert tape.info.size_step == plain.info.size_step


def test_the_book_with_retail_orders_is_not_read(tmp_path, plain):
    found = [snapshot(0)]
    for message in messages(futures=True):
        if "b" in message["data"]:
            found.append({"stream": "xyz@rpiDepth@500ms", "data": message["data"] | {"b": [["99", "7"]]}})
        found += [message, {"stream": "!markPrice@arr", "data": []}]
    assert load_tape(write_binance(tmp_path / "a", found)).digest == plain.digest
    with pytest.raises(DataError, match="rpiDepth cannot stand in"):
        load_tape(write_binance(tmp_path / "a", [m for m in found if "@depth" not in m.get("stream", "")]))


@pytest.mark.parametrize(
    "change",
    [
        lambda trade: [trade, trade],
        lambda trade: [trade, aggregated(trade)],
        lambda trade: [trade, aggregated(trade)][:: 1 if trade["t"] % 2 else -1],
    ],
)
def test_a_trade_that_comes_twice_counts_once(tmp_path, plain, change):
    assert load_tape(write_binance(tmp_path / "a", changed("trade", change))).digest == plain.digest


def test_one_stream_of_trades_takes_over_from_the_other(tmp_path, plain):
    found = changed("trade", lambda trade: [trade if trade["t"] < 20 else aggregated(trade)])
    tape = load_tape(write_binance(tmp_path / "a", found))
    assert (
        tape.events[["time", "kind", "size"]][-200:].tolist()
        == plain.events[["time", "kind", "size"]][-200:].tolist()
    )


@pytest.mark.parametrize(
    ("number", "kept", "cause"),
    [(0, slice(50, None), r"\(id 9\) is older"), (99, slice(50), r"\(id 999\) is newer")],
)
def test_a_snapshot_that_misses_the_updates_is_named(tmp_path, number, kept, cause):
    with pytest.raises(DataError, match=cause):
        load_tape(write_binance(tmp_path / "a", [snapshot(number), *messages()[kept]]))
