import json
import multiprocessing
import os
import time

import numpy as np
import pytest

from harness_factory import Campaign
from harness_factory.campaign.results.findings import Costs
from harness_factory.campaign.walk import Walk, _pool_costs, plan_walk
from harness_factory.workers import WorkerError, spread
from lob_gym import DataError, SettingError
from lob_gym.evaluation import Estimate


@pytest.fixture
def days(cli, tmp_path):
    cli("data", "synth", tmp_path / "days", "--days", 4, "--tickers", 2, "--seconds", 1500, "--levels", 3)
    return tmp_path / "days"


@pytest.mark.slow
def test_folds_roll_on_and_a_pool_changes_nothing(cli, days, tmp_path):
    flags = [
        "--data",
        days,
        "--walk-forward",
        "1,1,1",
        "--generations",
        2,
        "--agent",
        "ridge",
        "--factory",
        "random",
    ]
    out = cli("evolve", *flags, "--out", tmp_path / "a", "--workers", 1).stdout
    cli("evolve", *flags, "--out", tmp_path / "b", "--workers", 2)
    walk = Walk.open(tmp_path / "a")
    assert walk == Walk.open(tmp_path / "b")
    assert [fold.tested for fold in walk.folds] == [("2000-01-05",), ("2000-01-06",)]
    campaigns = [Campaign.open(tmp_path / "a" / fold.name) for fold in walk.folds]
    for campaign in campaigns:
        assert [next(iter(tape.splits)) for tape in campaign.manifest.tapes[::2]] == [
            "train",
            "validation",
            "test",
        ]
    assert walk.pooled.test.evolved_bps == pytest.approx(
        np.mean([c.result.test.evolved_bps for c in campaigns])
    )
    assert (
        list(walk.pooled.by_ticker) == ["SYNTH1", "SYNTH2"]
        and "within these 2 test days" in walk.pooled.summary
    )

    cli("verify", tmp_path / "a")
    assert "name one of its fold folders" in cli("watch", tmp_path / "a", code=1).stderr
    campaigns[1].folder.result.unlink()
    assert cli("evolve", "--resume", tmp_path / "a", "--workers", 1).stdout == out
    assert "pooled" in cli("explain", tmp_path / "a").stdout


def test_a_budget_is_shared_among_the_folds_and_too_few_days_are_refused(days, tmp_path):
    path = plan_walk(data=days, days=(1, 1, 1), out=tmp_path / "a", budget={"dollars": 3})
    assert json.loads((path / "walk-forward.json").read_text())["brief"]["budget"]["dollars"] == 1.5
    with pytest.raises(SettingError, match="needs 5 dates, and the data has 4"):
        plan_walk(data=days, days=(3, 1, 1), out=tmp_path / "b")


def test_a_short_day_is_refused_before_any_fold_runs(cli, days, tmp_path):
    cli("data", "synth", days, "--date", "2000-01-07", "--seconds", 20)
    with pytest.raises(DataError, match=r"fold-2000-01-07: .* too short"):
        plan_walk(data=days, days=(1, 1, 1), out=tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_with_enough_folds_the_days_are_the_blocks():
    def fold(gain):
        gains = dict.fromkeys(["gain_vs_start", "gain_vs_static"], Estimate(gain, 0.01, 20))
        return Costs(episodes=10, evolved_bps=0, start_bps=gain, best_static_bps=gain, **gains)

    few, many = (_pool_costs([fold(1.1), fold(-1)] * count) for count in (2, 5))
    assert (few.gain_vs_start.blocks, few.gain_vs_start.error) == (80, pytest.approx(0.005))
    assert many.gain_vs_start.blocks == 10 and many.p_vs_start > 0.4


def test_a_dead_local_worker_is_a_clear_error():
    with pytest.raises(WorkerError, match="died"), spread(2) as mapper:
        list(mapper(os._exit, [1, 1]))


def test_an_error_ends_the_workers_without_waiting_for_their_jobs():
    with pytest.raises(ValueError, match="non-negative"), spread(2) as mapper:
        list(mapper(time.sleep, [-1, 10_000, 10_000]))
    assert not multiprocessing.active_children()
