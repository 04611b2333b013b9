import subprocess
import sys
from pathlib import Path

import pytest

from lob_gym import Synthetic
from lob_gym.evaluation.twins import Fates, validate, validate_tape
from tests.sim.tapes import BUY, SELL, Script


@pytest.fixture
def script():
    """Its opening orders arrive before the book is two-sided, so they get no twins."""
    script = Script()
    script.add(BUY, 998, 100)
    script.add(SELL, 1002, 100)
    return script.at(1)


def test_a_twin_is_late_when_a_cancellation_ahead_goes_uncounted(script):
    real = script.add(BUY, 998, 100)
    script.add(BUY, 998, 100)
    script.at(2).cancel(1)
    script.at(3).execute(real, 10)
    result = validate_tape(script.tape())
    assert (result.orders, result.traded, result.unresolved) == (1, 1, 1)
    assert result.fates == {
        "conservative": Fates(0, 0, 1),
        "fifo": Fates(1, 0, 0),
        "proportional": Fates(0, 0, 1),
    }


def test_a_twin_is_early_when_it_fills_and_the_real_order_does_not(script):
    real, later = script.add(SELL, 1001, 100), script.add(SELL, 1001, 100)
    script.at(2).execute(later)
    script.at(3).cancel(real)
    assert validate_tape(script.tape()).fates["conservative"] == Fates(0, 1, 1)


def test_a_partial_cancel_does_not_end_an_order_and_a_deletion_does(script):
    real = script.add(BUY, 999, 100)
    script.cancel(real, 50)
    script.at(2).execute(real)
    script.cancel(script.add(BUY, 999, 100))
    result = validate_tape(script.tape())
    assert (result.orders, result.traded, result.fates["conservative"]) == (2, 1, Fates(2, 0, 0))


def test_orders_placed_during_a_halt_get_no_twins(script):
    script.halt()
    script.at(2).cancel(script.add(BUY, 999, 100))
    result = validate_tape(script.tape())
    assert result.orders == 0 and "nothing was checked" in result.limits


def test_on_a_price_time_engine_in_full_view_fifo_is_exact_and_conservative_never_early():
    (result,) = validate(Synthetic(seconds=600, levels=50))
    assert result.traded > 100 and result.limits is None
    assert result.fates["fifo"] == Fates(result.orders, 0, 0)
    assert result.fates["conservative"].too_early == 0 < result.fates["conservative"].too_late


def test_each_tape_is_reported_and_may_be_sampled():
    results = validate(
        [Synthetic(seconds=100, levels=1), Synthetic(seconds=100, date="2000-01-04")], orders=20
    )
    assert [(result.orders, result.levels) for result in results] == [(20, 1), (20, 10)]
    assert "cannot show how orders behind the best price fill" in results[0].limits


@pytest.mark.parametrize("name", ["*GOOG*_5.zip", "*GOOG*_10.zip", "MSFT*.zip"])
def test_twins_meet_the_exchange_on_real_files(name, market_data):
    (result,) = validate(next((market_data / "lobster").glob(name)))
    assert result.fates["fifo"].same >= 0.994 * result.orders > 10_000
    assert result.fates["conservative"].too_early <= 0.0015 * result.orders


def test_the_command_reports_both_models(cli):
    out = cli("validate", "--orders", 500).stdout
    for words in (
        "(synthetic), 10 levels",
        "500 orders followed",
        "conservative",
        "fifo",
        "Replay cannot show",
    ):
        assert words in out


def test_the_command_says_what_one_level_cannot_show(cli, market_data):
    assert "A 1-level file" in cli("validate", next((market_data / "lobster").glob("*AAPL*"))).stdout


@pytest.mark.slow
def test_the_benchmark_runs_and_says_that_it_skipped_the_peer(cli, tmp_path):
    cli("data", "synth", tmp_path / "tape", "--seconds", 200)
    script = Path(__file__).parents[2] / "scripts" / "benchmark.py"
    run = subprocess.run(
        [sys.executable, script, tmp_path / "tape", "--rounds", "1"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "hftbacktest is skipped" in run.stdout and "ten times as long" in run.stdout
