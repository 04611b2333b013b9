"""Smoke tests of the studies in scripts/. They are too small to measure a rate; test_statistics.py does that."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def script(small_samples, capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        out, err = capsys.readouterr()
        assert not stop.value.code, out + err
        return out

    return run


@pytest.mark.slow
def test_the_study_of_false_claims_runs_and_finds_a_planted_signal(script):
    out = script("false_claims.py", "--nulls", 1, "--signals", 1, "--seconds", 6_000)
    signal, *nulls = map(int, re.findall(r"(\d+) claimed", out))
    assert signal == 1 and len(nulls) == 5 and not any(nulls)


@pytest.mark.slow
def test_killed_campaigns_end_as_an_unbroken_one(script):
    quick = "--agent ridge --factory random --generations 2"
    assert "0 differ" in script("kill_and_resume.py", "--kills", 2, "--options", quick)


@pytest.mark.slow
def test_every_rival_search_runs(script):
    pytest.importorskip("optuna")
    out = script("compare_search.py", "--markets", 1, "--seconds", 6_000)
    assert len(re.findall(r"\| [01] of 1 \|", out)) == 2


@pytest.mark.slow
def test_the_benchmark_of_interfaces_runs(script, monkeypatch):
    for name in ("LOB_GYM_CACHE", "LOB_GYM_STATE"):  # the script points them elsewhere
        monkeypatch.setenv(name, os.environ[name])
    assert len(re.findall(r"\d×", script("benchmark_interfaces.py", "batch").split("|---")[-1])) == 4
