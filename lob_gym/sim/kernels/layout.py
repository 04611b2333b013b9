"""The records that Python hands to the kernels or reads back from them, and the numbers that both must know.

What the kernels keep from one step to the next is in ``state.py``.
"""

from typing import Any

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.tasks import slots
from lob_gym.tasks.actions import LADDER_RUNGS, Action
from lob_gym.tasks.kinds import KINDS

# The prices that a decision or a guard can ask for. Kernels take plain numbers.
JOIN = int(Action.JOIN)
BEHIND_4 = int(Action.BEHIND_4)
IMPROVE = int(Action.IMPROVE)
MID = int(Action.MID)
CROSS = int(Action.CROSS)
HOLD = int(Action.HOLD)
WITHDRAW = len(Action)
"""What a guard's ``CANCEL``, or a child of no shares, asks for."""
REPEG = WITHDRAW + 1
"""A guard's: the agent's latest action, priced from the touch now."""

FIRST_RUNG = REPEG + 1
"""A market maker's distance from the mid is this plus its rung."""

CONSERVATIVE, FIFO, PROPORTIONAL = range(3)

UNBOUNDED = 2**60
"""The queue ahead at a price deeper than the file shows, the limit of a market order, and a time that never comes."""
WITHDRAWN = -UNBOUNDED
"""The limit of a message that cancels an order."""
IMPACTS = 4
"""The number of states of impact, each of which decays at its own rate."""
CURVE_NS = 60 * NS
"""The time between the points of a volume curve."""
FEE_TIERS = 4
"""Fees differ by maker (0) or taker (1), and 2 is added for a US stock below $1."""

# Under reaction, an order inside the spread is matched with real ones that were in the same state.
PACES = 3
QUIET, MOVING, CONTESTED = range(PACES)
ROOMS = 8
STATES = ROOMS * PACES * 2
ANSWERS = 512
"""The number of equally likely answers in each state, which is a power of two."""
RECENT_NS = NS
"""A better price within this time is an answer to an order, and a touch that has stood so long is quiet."""
FADE_NS = 3 * NS
LONGEST_STAY_NS = 30 * NS
MOST_TICKS = 1000

MORE_MARKOUTS_NS = (NS // 10, NS, 30 * NS)
"""After which a market maker's fills are marked too."""

MOST_ORDERS = 1 + LADDER_RUNGS
"""The most that one trader has at once, in any kind of task."""

GUARDS = 10
CONDITIONS = 3
"""The most conditions of one guard."""

# The slots of the own state, in the order of ``slots.OWN``. A task kind's own follow them.
TIME_LEFT, QUANTITY_LEFT, RESTING, ORDER_OFFSET, QUEUE_AHEAD, MID_MOVE = range(len(slots.OWN))
OWN_SLOTS = len(slots.OWN)
LEVEL_SLOTS = len(slots.LEVEL)
BARE_SLOTS = len(slots.BARE_NAMES)
EVENT_SLOTS = len(slots.EVENT)
HISTORY_SLOTS = len(slots.PAST)
TIME_LEFT_OPERAND = -1 - TIME_LEFT
LOGS = 2**17
"""The number of whole numbers n whose ln(1 + n) is looked up in a table."""
DEEPEST_QUEUE = 10_000_000
"""What the observation shows for an unbounded queue, unless the instrument trades in far larger sizes."""

INT = np.int64
REAL = np.float64
ADDRESS = np.int64
"""Of an array that Python keeps alive, or 0 for none. With addresses, one kernel call serves any number of tapes."""


def record_type(**fields: Any) -> np.dtype[np.void]:
    """Make the dtype of a record. A field is a type, another record, or a pair of one of those and a length."""
    return np.dtype(list(fields.items()), align=True)


TAPE = record_type(
    events=ADDRESS,
    book=ADDRESS,
    clock=ADDRESS,  # the first event of each bucket of time
    count=INT,  # of events
    levels=INT,
    buckets=INT,
    shift=INT,  # a bucket lasts 2 to this power nanoseconds
    origin_ns=INT,
    wide=INT,  # whether sizes take 64 bits
    event_bytes=INT,
    side_bytes=INT,
    key=INT,  # a hash of the venue, the ticker and the date
    from_ns=INT,  # where the split begins
    until_ns=INT,
    tick=INT,
    low_tick=INT,  # the tick below `boundary`
    boundary=INT,
    dollar=INT,  # the price below which a US stock has other fees
    lot=INT,
    price_scale=INT,
    size=INT,  # the task's, or the most of its range
    least_size=INT,
    queue=INT,  # the queue model
    reaction=ADDRESS,  # [STATES, ANSWERS] of ANSWER
    never_inside=INT,  # whether no order is priced inside the spread
    sample_ns=INT,  # the time between the book's samples, or 0 if it shows every change
    unseen_size=INT,  # of each level that is assumed past those shown
    unseen_ticks=INT,  # between such levels
    inverse=INT,  # whether a contract's value is the same at any price
    bounds=ADDRESS,  # the range of resting prices that each event can affect
    bound_bytes=INT,
    logs=ADDRESS,
    traded=ADDRESS,  # the shares traded up to each event, and their value
    curve=ADDRESS,  # the usual shares traded up to each time of day
    curve_points=INT,
    midnight_ns=INT,  # the time from which that curve counts
    received=ADDRESS,  # when each event was received, under a recorded feed latency
    first_quote_ns=INT,
    shows_impact=INT,  # whether its prices include our impact already, as a real feed's do
    size_step=REAL,
    step_quantity=REAL,  # `step_units` shares are this much of the instrument, so that 50 can become exactly 0.05
    step_units=REAL,
    multiplier=REAL,
    deepest_queue=REAL,
    cancel_power=REAL,
    usual_volume=REAL,  # over one horizon
    refill_rate=REAL,  # for each nanosecond
    impact=REAL,  # the fraction by which one share moves the price, which is the sum of `impacts`
    impacts=(REAL, IMPACTS),
    impact_rates=(REAL, IMPACTS),  # of decay, for each nanosecond
    share_fees=(REAL, FEE_TIERS),  # in price units
    value_fees=(REAL, FEE_TIERS),  # as fractions of the value traded
    max_inventory=INT,
)
"""A tape, and the task in that tape's units."""

DELAYS = record_type(least_ns=INT, most_ns=INT, count=INT, values=ADDRESS)
"""A latency: a constant if ``count`` is 1, a range if it is 2, and otherwise a table of so many ``values``."""

CONFIG = record_type(
    tapes=ADDRESS,
    tape_count=INT,
    stretches=ADDRESS,
    stretch_count=INT,
    positions=INT,  # the nanoseconds in all stretches
    horizon_ns=INT,
    decisions=INT,
    step_ns=INT,  # the horizon over the decisions, rounded down
    spare_ns=INT,  # what that division leaves over
    order_delays=DELAYS,
    feed_delays=DELAYS,
    feed_shift=INT,  # a drawn feed latency holds for a period of 2 to this power nanoseconds
    hears_late=INT,  # whether there is any feed latency
    amends=INT,  # whether the venue can change an order
    markout=INT,  # whether that is the reward
    kind=INT,  # the task kind's number
    kind_slots=INT,  # how many slots the kind adds to the own state
    named_actions=INT,  # how many the kind has
    graded_prices=INT,
    in_currency=INT,  # whether the reward is a profit, and not in bps
    by_spread=INT,  # whether a market maker's offsets are in parts of the spread
    has_rungs=INT,  # whether a parent order is worked as a ladder
    cap=REAL,  # under a participation cap, the shares that we may trade for each of the tape's
)
"""A market and a task."""

STRETCH = record_type(tape=INT, from_ns=INT, until_ns=INT, position=INT)
"""Times at which an episode may start. ``position`` counts the nanoseconds in earlier stretches."""

EPISODE = record_type(tape=INT, sign=INT, start_ns=INT, block=INT)

ANSWER = record_type(
    delay_ns=INT,
    ticks=INT,  # by which it is better, or 0 if no rival comes
    life_ns=INT,
    fades=INT,  # whether the other side holds back too
    lots=REAL,
)
"""A rival's answer to a new best price."""

LEAD = record_type(after=INT, time_ns=INT, sign=INT, price=INT)
"""A new best price, signed, that comes at ``time_ns``, behind the event ``after``."""

MARKET_ORDER = record_type(
    before=INT,  # the last event of an earlier time
    after=INT,  # the last event of this time
    time_ns=INT,
    sign=INT,
    price=INT,  # the furthest that it reached, signed
    shares=INT,
)
"""One time stamp's visible trades in one direction."""

FILL = record_type(
    time_ns=INT, shares=INT, passive=INT, fee_tier=INT, tag=INT, price=REAL, mid=REAL, impact=REAL
)
"""One fill. Its prices are signed: ``mid`` is the tape's just before, and ``price`` includes ``impact``."""

SENT = record_type(sent_ns=INT, due_ns=INT, limit=INT, quantity=INT, slot=INT)
"""One message to the exchange, as a trace lists it."""

RULE = record_type(
    action=INT,
    quantity=INT,  # a `Quantity`, or -1 for that of the agent's own action
    conditions=INT,
    operand=(INT, CONDITIONS),  # the number of a column, or -1 less the number of an own slot
    above=(np.int8, CONDITIONS),
    threshold=(np.float32, CONDITIONS),
)
"""One guard."""

ADDED_LEVEL = record_type(lead=INT, size=INT)
"""Shares that a trader sees and the tape lacks, at a signed price ``lead`` above the tape's best on that side."""

AGENT_STATE = record_type(
    tape=INT,
    sign=INT,
    start_ns=INT,
    now_ns=INT,  # the exchange's time up to which the trader has heard
    stall_ns=INT,  # how long it has heard nothing later, because a recorded feed is held up
    key=INT,  # the tape's, by which a state from another market is refused
    cursor=INT,
    rival=(ADDED_LEVEL, (1,)),  # its size is 0 if there is none
    depleted=INT,  # whether the other side's levels lack shares that we took
    own=(np.float32, max(len(kind.own_state_names) for kind in KINDS)),
    missing=(INT, slots.BOOK_LEVELS),  # the shares that each of those levels lacks
)
"""All that an observation may depend on, besides the tape up to ``now_ns``."""

OUTCOME = record_type(
    tape=INT,
    sign=INT,
    start_ns=INT,
    known_ns=INT,  # when the whole outcome, markout included, could be known
    done=INT,
    first_action=INT,
    first_fill_ns=INT,
    guard_messages=INT,
    **{f"fires_{number + 1}": INT for number in range(GUARDS)},  # how many times each guard has begun to hold
    fills=INT,
    size=REAL,
    passive_filled=REAL,
    at_deadline=REAL,
    beyond_book=REAL,
    beyond_book_bps=REAL,
    spread_bps=REAL,
    fee_bps=REAL,
    timing_bps=REAL,
    impact_bps=REAL,
    vwap_slippage_bps=REAL,
    participation=REAL,
    reward=REAL,
    episode_return=REAL,
    shortfall_bps=REAL,
    fill_ratio=REAL,
    time_to_fill=REAL,
    signed_markout=REAL,
    mean_price=REAL,
    fees=REAL,
    pnl=REAL,
    spread_pnl=REAL,
    inventory_pnl=REAL,
    inventory=REAL,
    drawdown=REAL,
    rejected=INT,
    mean_inventory=REAL,
    mid_change=REAL,
    maker_fees=REAL,
    maker_value=REAL,
    markout_100ms=REAL,
    markout_1s=REAL,
    markout_30s=REAL,
)
"""The result of a step. The reference on the environment explains each figure."""

MOMENT = record_type(
    time_ns=INT,
    resting=INT,
    price=INT,
    ahead=INT,
    unfilled=INT,
    held=INT,
    passive=INT,
    guard=INT,
    paid=REAL,
    other_prices=(INT, MOST_ORDERS - 1),
    other_shares=(INT, MOST_ORDERS - 1),
    ask_guard=INT,
    bought=INT,
    sold=INT,
    fees=REAL,
)
"""A trader's order and fills at one time, for drawing. ``Trace`` explains the fields."""

SELECTION = record_type(
    tapes=ADDRESS,  # from which the market is read
    levels=INT,
    events=INT,
    events_at=INT,
    history=INT,
    history_stride=INT,
    kind_slots=INT,  # these end the row
    history_at=(INT, HISTORY_SLOTS),  # -1 for a hidden field
)
"""Which slots an observation shows, and where in its row they start."""

HISTORY_RING = record_type(
    count=INT,
    tape=INT,  # of the latest episode
    start_ns=INT,
    all_known_ns=INT,  # by when the outcome of each was known
    known_ns=(INT, slots.HISTORY),
    values=(np.float32, slots.HISTORY * HISTORY_SLOTS),
)
"""A lane's finished episodes, as a ring that runs from newer to older."""
