"""Paper trading: the live trader at a simulated venue, on later data or on a stream. There is no live broker."""

from harness_factory.paper.account import Account
from harness_factory.paper.trading import paper_trade
from lob_gym.live.paper.session import PaperOrder

__all__ = ["Account", "PaperOrder", "paper_trade"]
