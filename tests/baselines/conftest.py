import pytest

from baselines.training_job import TrainingJob, train_agent
from harness_factory.language import WIDE_HARNESS
from lob_gym import Market, Simulator, Synthetic, Task

SHORT = Synthetic(seconds=3_000)
TASK = Task(decisions=3)


def simulator_of(split, data=SHORT, task=TASK):
    return Simulator(Market(data, split), task)


def job_in(root, algorithm="ppo", seed=0, steps=1_000, harness=WIDE_HARNESS, data=SHORT):
    splits = (simulator_of(split, data) for split in ("train", "validation"))
    return TrainingJob(algorithm, seed, *splits, harness.compile(), harness.text, root, steps)


@pytest.fixture(scope="session")
def sb3():
    pytest.importorskip("sb3_contrib")
    return pytest.importorskip("stable_baselines3")


@pytest.fixture(scope="session")
def trained(sb3, tmp_path_factory):
    """The folder of a briefly trained PPO agent."""
    job = job_in(tmp_path_factory.mktemp("agents"))
    train_agent(job)
    return job.folder


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
