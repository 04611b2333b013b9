import pytest

from lob_gym import Synthetic


@pytest.fixture(scope="session")
def data():
    return Synthetic(seed=3, seconds=1200)
