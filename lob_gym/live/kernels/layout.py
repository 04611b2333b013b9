"""The records of a live trader. ``FEED`` reaches all the others, so a kernel call has one array to unpack."""

from lob_gym.features.states import STATE
from lob_gym.sim.kernels.layout import ADDRESS, CONFIG, INT, MOST_ORDERS, OUTCOME, REAL, TAPE, record_type
from lob_gym.sim.kernels.state import GUARD_STATE, book_type, trader_type
from lob_gym.tasks.slots import BOOK_LEVELS

SIGNAL, SERIES, FORECAST, GIVEN = range(4)
"""The kinds of source: a built-in feature, a term's series, the mid's forecast, and a value that the user gives."""

SOURCE = record_type(
    kind=INT,
    number=INT,  # of a signal's update, or of a series' stream or book value
    decay_seconds=REAL,
    given=REAL,
    window=ADDRESS,
    window_rows=INT,
    window_sums=INT,
    trades=ADDRESS,
    trade_rows=INT,
    state=STATE,
)
"""What writes one column of the tape, which has two float32 values for each event."""

WAITING_TRADES = 64
TRADE = record_type(price=INT, size=INT, side=INT)
"""A trade that waits for the book which follows it. ``side`` is the resting order's, or 0 if that is unknown."""

MOST_NEW_EVENTS = 2 * WAITING_TRADES + 4 * BOOK_LEVELS
"""More than one message can add to the tape."""

INBOX = record_type(
    bid_count=INT,
    ask_count=INT,
    numbers=(REAL, 4 * BOOK_LEVELS),
    level_count=INT,  # of its deeper side, without empty levels
    time_ns=INT,
)
"""A book as the user gave it: the price and size of each bid, and then of each ask."""

FEED = record_type(
    inbox=INBOX,
    due_ns=INT,  # the earliest time at which some order's guards must be checked
    is_quoted=INT,  # whether the book was two-sided and not crossed at the last closed time stamp
    has_news=INT,  # whether events have come since then
    advanced=INT,  # how many events the columns and the queues have been advanced by
    is_sampled=INT,
    capacity=INT,
    depth=INT,  # the levels that a row of the book has room for
    sources=ADDRESS,
    source_count=INT,
    columns=ADDRESS,  # [source, event, 2]
    forecast_units=ADDRESS,
    forecast_weights=ADDRESS,  # or 0, while there is no model to show
    forecast_limits=ADDRESS,
    lanes=ADDRESS,
    lane_count=INT,  # no later lane is working
    trade_ns=INT,
    trade_count=INT,
    trades=(TRADE, WAITING_TRADES),
    config=CONFIG,
    tape=TAPE,
)

WISH = record_type(limit=INT, quantity=INT)

LIVE_LANE = record_type(
    has_wish=INT,  # a bit for each leg whose wish has changed since Python last read it
    wishes=(WISH, MOST_ORDERS),  # what the policy wants
    is_working=INT,
    near=INT,  # the touch that the agent was last shown
    far=INT,
    trader=trader_type(MOST_ORDERS),
    book=book_type(side_count=2),
    guards=(GUARD_STATE, (2,)),
    outcome=OUTCOME,
)
"""One order that is being worked, with room for the legs of any kind of task."""

# What a kernel tells Python. The first two are bits.
NEEDS_ATTENTION = 1
NEARLY_FULL = 2
BAD_NUMBER, OFF_TICK, OUT_OF_ORDER, TOO_HIGH = range(-4, 0)
