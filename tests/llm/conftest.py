"""Fixtures that keep every test away from real providers and from the user's cache."""

import os

import pytest

from harness_factory import Harness
from harness_factory.budget import Budget
from harness_factory.llm.models import Models
from harness_factory.llm.settings import LLMSettings
from lob_gym import Market, Simulator
from lob_gym.evaluation import Arena, spread_episodes
from tests.llm.server import KEY, Server


@pytest.fixture(scope="session")
def simulator():
    return Simulator(Market(None, "train"))


@pytest.fixture(autouse=True)
def replies(monkeypatch, tmp_path):
    """Each test has an empty cache of replies, and none of the user's keys or addresses."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("harness_factory.llm.store.cache_root", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "replies"


@pytest.fixture
def server(replies, monkeypatch):
    """Both SDKs point at it, so that no test can reach a provider."""
    for package in ("openai", "anthropic", "genai_prices"):
        pytest.importorskip(package)
    with Server() as running:
        for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            monkeypatch.setenv(f"{provider}_BASE_URL", running.url + path)
            monkeypatch.setenv(f"{provider}_API_KEY", KEY)
        yield running


@pytest.fixture
def play(simulator):
    """Run a model over some episodes. Gives the models, the agent and the run."""

    def run(spec="openai:m", harness=None, count=1, models=None, budget=None, folder=None, **settings):
        harness = harness or Harness()
        models = models or Models(LLMSettings(**settings), Budget(**budget or {}), folder)
        agent = models.agent(spec, harness)
        episodes = spread_episodes(simulator, count)[::2]
        return models, agent, Arena(simulator, harness.compile()).run(agent, episodes, trace=True)

    return run
