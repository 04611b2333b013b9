"""Running a policy outside the simulator: on a feed of market messages, with commands for a venue."""

from lob_gym.live.commands import NEVER_NS, Command
from lob_gym.live.instrument import Instrument
from lob_gym.live.orders import Fill, ParentOrder
from lob_gym.live.playbook import Playbook
from lob_gym.live.settings import LiveSettings
from lob_gym.live.trader import LiveTrader

__all__ = [
    "NEVER_NS",
    "Command",
    "Fill",
    "Instrument",
    "LiveSettings",
    "LiveTrader",
    "ParentOrder",
    "Playbook",
]
