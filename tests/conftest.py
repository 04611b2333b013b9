import contextlib
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever modules have been imported, so even seeded examples would depend on
# the order of the tests. It has no setting that stops this.
providers._get_local_constants = lambda: providers._local_constants
gc.set_threshold(50_000)  # with every library loaded, the usual collections take a sixth of the time


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In these folders, the tests that take small samples run whole campaigns and comparisons."""
    for item in items:
        if item.path.parent.name in ("campaign", "llm", "workbench") and "small_samples" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache, their data sets, or their count of test openings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOB_GYM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("LOB_GYM_STATE", str(tmp_path_factory.mktemp("state")))
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("minari")))
        yield


@pytest.fixture(scope="session")
def market_data():
    """The folder of real market data."""
    folder = os.environ.get("LOB_GYM_TEST_DATA")
    if not folder:
        pytest.skip("LOB_GYM_TEST_DATA is unset, and real market data cannot be shipped")
    return Path(folder).resolve()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run ``lob-gym`` in this process. Gives a ``CompletedProcess``, and checks the exit code."""
    from harness_factory.cli import main

    monkeypatch.setenv("COLUMNS", "160")

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == code, out + err
        return subprocess.CompletedProcess([sys.executable, *arguments], code, out, err)

    return run


@contextlib.contextmanager
def smaller_samples():
    """Shrink every sample, for tests of plumbing.

    Only ``Effort`` is a setting. The other sizes also apply outside campaigns, where there is no ``Effort``, and a
    trainer must not be able to weaken the static policy that it is measured against.
    """
    from harness_factory.campaign.protocols import Effort, Trainer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "effort", Effort(1_000, 1_000, 1_500, ablations=0, latencies=1))
        patch.setattr("baselines.learners.boosting._ROUNDS", 20)
        patch.setattr("baselines.feature_models.fitting._STATES", 2_000)
        patch.setattr("baselines.feature_models.fitting._PARENT_STATES", 2_000)
        patch.setattr("lob_gym.evaluation.static._SCHEDULE_STEPS", 1_000)
        patch.setattr("lob_gym.evaluation.static._STARTS", 2_000)
        yield


@pytest.fixture(autouse=True)
def undrawn_charts(monkeypatch):
    """Drawing is a third of a short campaign. One that a wider fixture makes has real charts."""
    monkeypatch.setattr("harness_factory.campaign.report.page._as_url", lambda figure: figure and "data:,")


@pytest.fixture
def small_samples():
    """Agents have fewer trees, and they and campaigns play a fraction of the usual episodes. For tests of plumbing."""
    with smaller_samples():
        yield


@pytest.fixture
def own_features():
    """Forget the features that a test registers."""
    from lob_gym.features.registry import collecting

    with collecting():
        yield
