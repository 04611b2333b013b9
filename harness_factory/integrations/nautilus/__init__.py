"""Works NautilusTrader's orders by a policy, in its backtest engine or at a broker."""

import importlib.util

from lob_gym.errors import MissingExtraError

if importlib.util.find_spec("nautilus_trader") is None:
    raise MissingExtraError("Trading in NautilusTrader", "nautilus")

from harness_factory.integrations.nautilus.algorithm import PolicyAlgorithm, PolicyAlgorithmConfig
from harness_factory.integrations.nautilus.tapes import make_backtest, tape_data, tape_instrument

__all__ = ["PolicyAlgorithm", "PolicyAlgorithmConfig", "make_backtest", "tape_data", "tape_instrument"]
