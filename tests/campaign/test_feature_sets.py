"""Neither the order of registration nor an unrelated feature changes an observation or a ledger."""

import gymnasium as gym
import numpy as np
import pytest

import lob_gym
from harness_factory import Harness, HarnessWrapper, evolve, resume
from harness_factory.campaign.verify import mismatches
from lob_gym.features.registry import collecting
from tests.campaign.conftest import QUICK, SHORT
from tests.campaign.test_resume import interrupted, stored

pytestmark = pytest.mark.usefixtures("own_features", "small_samples")
OWN = {
    "BIDS": lambda tape, n: tape.book[:, 0, 0, 1] / 100,
    "ASKS": lambda tape, n: tape.book[:, 1, 0, 1] / 100,
}


def register(*names):
    for name in names:
        lob_gym.feature(name, "mine")(OWN[name])


def observation(**settings):
    env = HarnessWrapper(gym.make("LOBPlacement-v0", data=SHORT), Harness(features=("BIDS",)), **settings)
    row = env.reset(seed=0)[0]
    assert row[env.slots.index("bids")] > 0
    return row


def test_an_observation_follows_from_the_set_alone():
    with collecting():
        register("BIDS")
        only_bids, narrow = lob_gym.registered_features(), observation()
        register("ASKS")
        wide = observation()
    register("ASKS", "BIDS")
    np.testing.assert_array_equal(observation(), wide)
    np.testing.assert_array_equal(observation(features=only_bids), narrow)
    assert "ASKS" not in only_bids


@pytest.mark.slow
def test_a_useless_feature_leaves_the_default_ledger_as_it_was(tmp_path):
    evolve(out=tmp_path / "a", data=SHORT)
    lob_gym.feature("PARITY", "mine")(lambda tape, n: tape.events["size"] // 100 % 2)
    evolve(out=tmp_path / "b", data=SHORT)
    assert stored(tmp_path / "a") == stored(tmp_path / "b")


def test_a_campaign_keeps_to_the_features_that_it_pinned(tmp_path):
    settings = {"factory": "random", "budget": {"generations": 8}}
    evolve(out=tmp_path / "a", **QUICK | settings)
    interrupted(tmp_path / "b", **settings)
    register("BIDS")
    resume(tmp_path / "b")
    evolve(out=tmp_path / "c", features=[], **QUICK | settings)
    assert stored(tmp_path / "a") == stored(tmp_path / "b") == stored(tmp_path / "c") and not mismatches(
        tmp_path / "a"
    )


def test_a_plugin_reaches_only_the_run_that_names_it(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(
        "import lob_gym\nlob_gym.feature('SIZE', 'x')(lambda t, n: t.events['size'])"
    )
    start = Harness().text.replace("NONE", "SIZE", 1)
    campaign = evolve(
        out=tmp_path / "a", data=SHORT, plugins=[plugin], harness=start, budget={"generations": 0}
    )
    assert "SIZE" in campaign.manifest.features and "SIZE" not in lob_gym.registered_features()
    env = HarnessWrapper(gym.make("LOBPlacement-v0", data=SHORT), campaign.harness)
    assert env.reset(seed=0)[0][env.slots.index("size")] > 0
