"""Running a policy outside the simulator: on a feed of market messages, with commands for a venue.

The trader keeps the feed's latest events as a short tape, and runs the simulator's own feature, queue, guard and
pricing kernels on it. From books and trades it works out the events in between, as a reader does for a recorded feed of
levels. A trade counts as visible if the book then shows less at its price, and otherwise as hidden.

Until the first acknowledgement, orders and amendments are taken to be carried out after the task's latency, which
cannot overfill. A cancel is not assumed in that way unless the settings say so, because the order may still fill.
"""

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
