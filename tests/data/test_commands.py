import numpy as np
import pytest

from lob_gym.data import Dataset, Synthetic, cache, load_tape
from lob_gym.errors import DataError
from scripts.vendor_files import as_tardis, binance_messages, hft_events, write_binance, write_tardis
from tests.data.markets import random_market


def test_synth_writes_the_tape_that_its_settings_name(cli, tmp_path):
    cli(
        "data",
        "synth",
        tmp_path,
        "--seed=3",
        "--signal=0.5",
        "--carrier=cancels",
        "--seconds=20",
        "--levels=4",
    )
    expected = Synthetic(seed=3, signal=0.5, carrier="cancels", seconds=20, levels=4).generate()
    assert (load_tape(tmp_path).digest, load_tape(tmp_path).info) == (expected.digest, expected.info)


def test_synth_writes_independent_tickers_on_weekdays(cli, tmp_path):
    cli("data", "synth", "--out", tmp_path, "--days=6", "--tickers=2", "--seconds=5")
    dataset = Dataset(tmp_path)
    assert dataset.dates[-2:] == ["2000-01-07", "2000-01-10"]
    assert len({tape.digest for tape in dataset}) == 12
    assert "12 tapes on 6 dates, split by whole days" in cli("data", "inspect", tmp_path).stdout


def test_synth_replaces_a_day_only_when_forced(cli, tmp_path):
    cli("data", "synth", tmp_path, "--seconds=5")
    assert "--force" in cli("data", "synth", tmp_path, "--seconds=5", "--levels=2", "--days=2", code=1).stderr
    assert load_tape(tmp_path).levels == 10
    cli("data", "synth", tmp_path, "--seconds=5", "--levels=2", "--force")
    assert load_tape(tmp_path).levels == 2


def test_inspect_describes_and_draws(cli, day, pair, tmp_path):
    shown = cli("data", "inspect", pair[0], "--horizon=10", "--plot", tmp_path / "day.png").stdout
    assert "(synthetic)" in shown
    assert "3 levels, tick 0.01, lot 100" in shown
    assert f"events    {len(day):,}: " in shown
    usable_s = (day.span_ns[1] - day.quoted_ns[0, 0]) / 1e9 - 5
    assert f"episodes  {int(usable_s // 10)}\n" in shown
    assert (tmp_path / "day.png").read_bytes().startswith(b"\x89PNG")
    assert "picture format" in cli("data", "inspect", pair[0], "--plot", tmp_path / "day.x", code=1).stderr


@pytest.mark.parametrize("folder", ["lobster-short", "itch"])
def test_inspect_copes_with_tapes_that_have_no_episodes(cli, market_data, tmp_path, folder):
    assert (
        "episodes  0\n" in cli("data", "inspect", market_data / folder, "--plot", tmp_path / "a.svg").stdout
    )


def test_import_goes_on_past_a_bad_day(cli, tmp_path):
    cli("data", "synth", tmp_path, "--days=3", "--seconds=5")
    next(tmp_path.glob("*01-03*orderbook*")).write_text("")
    run = cli("data", "import", tmp_path, code=1)
    assert "is empty" in run.stderr
    assert "1 of 3 tapes" in run.stderr
    assert len(cache.entries()) == 2


def test_the_cache_is_listed_and_cleared(cli, pair, cache_folder):
    assert "0 tapes" in cli("data", "cache", "list").stdout
    cli("data", "import", pair[0])
    assert "SYNTH 2000-01-03 (synthetic)" in cli("data", "cache", "list").stdout
    cache.entries()[0].write_bytes(b"?")
    assert "damaged" in cli("data", "cache", "list").stdout
    theirs = cache_folder / cache.TAPES / "mine.csv"
    theirs.touch()
    assert "Removed 1 tape," in cli("data", "cache", "clear").stdout
    assert [path for path in cache_folder.rglob("*") if path.is_file()] == [theirs]


def write_day(folder, form, day):
    """One day of a format whose files are read together. Gives the file that has its book."""
    updates, trades, books = random_market(day, steps=3000, start=100.0 + 86_400 * day)
    if form == "tables":
        trades.write_csv(folder / f"XYZ_trades_{day}.csv")
        updates.write_csv(folder / f"XYZ_book_{day}.csv")
        return folder / f"XYZ_book_{day}.csv"
    if form == "tardis":
        write_tardis(folder, f"{{}}{day}.csv.gz", trades=as_tardis(trades), book=as_tardis(updates))
        return folder / f"book{day}.csv.gz"
    if form == "hftbacktest":
        events = np.concatenate([hft_events(updates, 1), hft_events(trades, 2)])
        np.save(folder / f"xyz_{day}", events[np.argsort(events["exch_ts"], kind="stable")])
        return folder / f"xyz_{day}.npy"
    bids, asks = ([[ticks / 20, size / 1000] for ticks, size in half] for half in next(iter(books.values())))
    messages = [{"lastUpdateId": 9 + 10**6 * day, "bids": bids, "asks": asks}]
    for message in binance_messages(updates, trades):
        ids = {key: value + 10**6 * day for key, value in message["data"].items() if key in ("U", "u", "t")}
        messages.append(message["data"] | ids | {"padding": " " * 300})
    return write_binance(folder / f"xyz_{day}.gz", messages)


@pytest.mark.parametrize("form", ["tables", "tardis", "hftbacktest", "binance"])
def test_a_cut_off_last_file_does_not_stop_the_import_of_the_days_before(cli, tmp_path, form):
    *_, last = (write_day(tmp_path, form, day) for day in range(3))
    last.write_bytes(last.read_bytes()[:-21])
    run = cli("data", "import", tmp_path, "--workers=1", code=1)
    assert last.name in run.stderr
    assert [line[:14] for line in run.stdout.strip().splitlines()] == ["XYZ 2024-01-09", "XYZ 2024-01-10"]
    with pytest.raises(DataError, match=f"{last.name}.*cut off"):
        Dataset(tmp_path)
