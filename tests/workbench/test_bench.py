"""The benchmark: its fixed data, its bound, its files, and that a second run gives the same scores."""

import numpy as np
import pytest

from harness_factory.bench import BenchResult, reference_scores, run_bench
from harness_factory.bench.suite import CASES, VERSION
from lob_gym import SettingError, Synthetic


def test_the_shipped_scores_are_of_this_version_and_these_tapes():
    reference = reference_scores()
    assert reference.version == VERSION
    assert {case.name: case.data_hash for case in reference.cases} == {
        name: case.data.open().digest for name, case in CASES.items()
    }
    for case in reference.cases:
        names = {score.name for score in case.scores}
        assert names >= {"bound", "learner", "ppo", "a2c", "dqn"} and ("sac" in names) != (
            "placement" in case.name
        )


def test_a_stored_score_keeps_the_doubt_that_few_seeds_leave(tmp_path):
    result = run_bench(["random"], cases="placement/nothing", seeds=2, out=tmp_path)
    stored = BenchResult.load(tmp_path / "bench.json")
    assert stored == result and len(stored["placement/nothing"]["random"].saving_bps.noises) == 2


@pytest.mark.parametrize("settings", [{}, {"warning": 0.3}, {"carrier": "cancels", "style": "large-tick"}])
def test_the_planted_signal_is_the_way_of_the_next_move(settings):
    day = Synthetic(seconds=3000, **settings)
    times_ns, planted = day.planted()
    events = day.generate().events
    assert times_ns.tolist() == events["time"].tolist()
    changes = np.flatnonzero(np.diff(planted, prepend=0))
    begins, ends = changes[:-1], changes[1:]
    mids = events["bid"].astype(int) + events["ask"]
    is_told = planted[begins] != 0
    moves = (mids[ends] - mids[begins]) * planted[begins]
    assert is_told.sum() > 20 and (moves[is_told] > 0).mean() > 0.45 and moves[is_told].mean() > 0
    assert not Synthetic(seconds=300, signal=0, **settings).planted()[1].any()


def test_a_run_repeats_the_shipped_bound_and_is_written_in_three_forms(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def a_b(observations):\n    return [6] * len(observations)\n")
    cases = ["--case", "placement/small-trades", "--case", "PLACEMENT/nothing"]
    printed = cli(
        "bench", "--agent", f"{tmp_path}/mine.py:a_b", *cases, "--workers", 1, "--out", tmp_path / "out"
    ).stdout
    result = BenchResult.load(tmp_path / "out/bench.json")
    for case in result.cases:
        shipped = reference_scores()[case.name]
        assert case["bound"].saving_bps.mean == pytest.approx(shipped["bound"].saving_bps.mean, abs=1e-9)
        assert case.scores[1].saving_bps.mean < 0
    assert result["placement/small-trades"]["bound"].saving_bps.p_gain < 0.001
    assert result["placement/nothing"].share_of_bound(case.scores[1]) is None
    assert "ppo*" in printed and "ppo" not in (tmp_path / "out/bench.md").read_text()
    latex = cli("bench", "--show", tmp_path / "out", "--format", "latex").stdout
    assert latex == (tmp_path / "out/bench.tex").read_text() and r"a\_b" in latex and r"95\%" in latex
    assert "holds a result" in cli("bench", "--out", tmp_path / "out", code=1).stderr


@pytest.mark.usefixtures("small_samples")
def test_a_factory_is_scored_by_what_it_delivers():
    (case,) = run_bench(
        factories=["evidence"], cases="placement/large-momentum", seeds=1, budget={"generations": 2}
    ).cases
    score = case["evidence"]
    assert score.role == "factory" and "MID_FORECAST" in score.harness
    assert 0 < case.share_of_bound(score) < 1


def test_the_markets_are_described_beside_the_users(cli, tmp_path):
    cli("data", "synth", tmp_path, "--seconds", 600, "--style", "small-tick")
    printed = cli("bench", "--markets", "--data", tmp_path).stdout
    lines = {line.split()[0]: line.split()[1:] for line in reversed(printed.splitlines()) if line}
    assert [float(lines[name][0]) for name in ("nothing", "small-trades", "SYNTH")] == pytest.approx(
        [1, 20, 20], rel=0.1
    )


@pytest.mark.parametrize("settings", [{"suite": "all"}, {"cases": ["placement/x"]}, {"seeds": 0}])
def test_what_is_not_in_the_suite_is_refused(settings):
    with pytest.raises(SettingError):
        run_bench(**settings)
