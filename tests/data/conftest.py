import pytest

from lob_gym.data import Synthetic
from lob_gym.data.readers.lobster_writer import write_lobster


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """An empty cache for each test, so that every load is a first load."""
    folder = tmp_path_factory.mktemp("tapes")
    monkeypatch.setenv("LOB_GYM_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def day():
    return Synthetic(seconds=60, rate=10, levels=3).generate()


@pytest.fixture
def pair(day, tmp_path):
    """The message file and the book file of ``day``."""
    return write_lobster(day, tmp_path / "day")
