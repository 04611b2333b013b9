"""What the kernels keep from one step to the next.

A trader has an ``ACCOUNT``, a ``MESSAGE_QUEUE`` to the exchange, and slots for ``ORDER`` records. Traders meet in a
book, which holds all that they have changed in the tape's market. A ``LANE`` is one trader with a book of its own.

The numbers of slots and of a book's sides are part of their types. numba compiles the same kernels for each type that
it meets, so a trader with one order pays nothing for the loops that serve several.
"""

import numpy as np

from lob_gym.sim.kernels.layout import (
    ADDRESS,
    AGENT_STATE,
    FEE_TIERS,
    GUARDS,
    IMPACTS,
    INT,
    MORE_MARKOUTS_NS,
    REAL,
    record_type,
)
from lob_gym.tasks.task import IN_FLIGHT

NO_ORDER = -1
ADDITIONS = 7
"""The times that a resting order can grow, with each addition keeping a place of its own in the queue."""
USED_PRICES = 32

QUEUE_PLACE = record_type(
    ahead=INT,  # the shares ahead by the conservative model, which is what the agent sees
    model_ahead=REAL,  # the same by the FIFO or the proportional model
    behind=INT,
    arrived=INT,  # the last event before it joined
    starts_at=INT,  # for an addition, how much of its order has filled when its turn comes
)
"""Where some of our shares stand among the tape's orders at their price."""

MESSAGE = record_type(
    due_ns=INT,
    limit=INT,  # signed; UNBOUNDED crosses, and WITHDRAWN cancels
    quantity=INT,
    slot=np.int16,  # which of the trader's orders it is for
    action=np.int16,  # the price that was asked for; only a guarded trader's decisions need it
    inside=np.int16,  # whether it was priced inside the spread that its sender saw
)
"""An instruction to place, amend or cancel an order."""

ORDER = record_type(
    sign=INT,
    price=INT,
    quantity=INT,  # including what has filled, so a fill that races an amendment counts towards the new quantity
    filled=INT,
    resting=INT,
    next=INT,  # the order after it in the book's list, or NO_ORDER
    addition_count=INT,
    place=QUEUE_PLACE,
    additions=(QUEUE_PLACE, ADDITIONS),
    # On a venue without amendment: what the trader last asked for, and whether that waits for a cancel.
    wanted=MESSAGE,
    cancelling=INT,
    post_only=INT,  # whether the exchange rejects it, rather than let it take
    rejections=INT,
    awaits_venue=INT,  # a live trader's wire is outside, so this says whether anything for it is on that
    tag=INT,  # copied to each FILL, for whoever reads the log
)
"""An order at the exchange, through all its amendments."""

MESSAGE_QUEUE = record_type(pushed=INT, popped=INT, ring=(MESSAGE, IN_FLIGHT))
"""Messages that wait for their time, first in and first out."""

ACCOUNT = record_type(
    filled=INT,
    passive=INT,
    at_deadline=INT,
    beyond_book=INT,  # the shares that were priced past the visible levels
    first_fill_ns=INT,  # of passive fills
    last_fill_ns=INT,
    fill_count=INT,
    log=ADDRESS,  # where to write each FILL
    paid=REAL,  # the sum of signed price times shares, which can pass 63 bits
    paid_at_mid=REAL,  # the part of that which is the tape's mid
    paid_for_impact=REAL,
    paid_beyond_book=REAL,  # above the last price that the book showed
    markout_sum=REAL,
    tier_shares=(REAL, FEE_TIERS),
    tier_value=(REAL, FEE_TIERS),
)
"""What all of a trader's orders have filled and paid."""


def trader_type(order_count: int) -> np.dtype[np.void]:
    """Make the record of one agent's episode, with slots for this many orders."""
    return record_type(
        number=INT,  # among the traders in its book
        sign=INT,  # the side from which it sees the market
        size=INT,
        start_ns=INT,
        clock_ns=INT,
        now_ns=INT,  # the exchange's time up to which it has heard by then
        step_end_ns=INT,
        step_known_ns=INT,  # how far the exchange's time runs in this step
        decision=INT,  # how many it has made
        done=INT,
        first_action=INT,
        delay_ns=INT,  # the thinking time of its next decision
        arrival_mid2=INT,  # twice the signed mid at the start
        seen_mid2=INT,  # the same, as the trader then saw it
        episode_return=REAL,
        guard_state=ADDRESS,
        check_ns=INT,  # the exchange's time at which its guards must next be checked
        check_event=INT,  # an event that is no later than that
        account=ACCOUNT,
        orders=(ORDER, (order_count,)),
        sent_log=ADDRESS,  # where to write the next SENT
        wire=MESSAGE_QUEUE,
        arrival_volume=REAL,  # the shares that the tape had traded by the start
        arrival_value=REAL,
        seen_volume=REAL,
        most_pnl=REAL,  # a market maker's, at the end of any step so far
        drawdown=REAL,
        markout_sums=(REAL, len(MORE_MARKOUTS_NS)),
        inventory_sum=REAL,  # over the ends of those steps
    )


GUARD_STATE = record_type(
    rules=ADDRESS,
    rule_count=INT,
    columns=ADDRESS,  # [tape, column] of COLUMN
    column_count=INT,
    placebo=ADDRESS,  # the TAPE records from which the columns are read instead
    reads_own=INT,  # whether any condition reads an own slot other than the time left
    reads_drifting=INT,  # whether one reads a slot that impact, or a parent order's clock, moves between events
    skips=INT,  # whether each column that they read is, at an event's own time, a stored value
    gap_ns=INT,  # the least time between two of their messages
    slot=INT,  # the order that they steer
    begun=INT,
    holding=INT,  # the guard that holds, counted from 1, or 0
    overridden=INT,  # whether the agent's latest action has yet to apply again
    latest_action=INT,
    latest_quantity=INT,
    sent_limit=INT,  # of the last message, whether the agent's or a guard's
    sent_quantity=INT,
    near=INT,  # the touch from which they last priced
    far=INT,
    free_ns=INT,  # when they may next send
    due_ns=INT,  # when something that waits falls due
    due_known_ns=INT,  # the exchange's time that is known by then
    messages=INT,
    fires=(INT, GUARDS),
    quantities=(INT, GUARDS),  # what each asks for until the next decision
    seen=AGENT_STATE,
    decisions=MESSAGE_QUEUE,  # those that the agent is still thinking about
)
"""The guards of one of a trader's orders, and what they have done.

It is kept apart, so that it costs nothing where there are none.
"""

USED_LEVEL = record_type(price=INT, shares=INT)

USED_SHARES = record_type(
    count=INT,
    elsewhere=INT,  # the shares that found no room in the table
    crossed_price=INT,  # the highest price of ours that a new order of the other side has reached
    barred_price=INT,  # nothing refills at or below it
    refilled_ns=INT,
    owed=REAL,  # the fraction of a share that was due back by then
    levels=(USED_LEVEL, USED_PRICES),
)
"""The other side's displayed shares that we have used up, by signed price."""

RIVAL_ORDER = record_type(price=INT, size=INT, from_ns=INT, until_ns=INT)

RIVAL = record_type(
    standing=RIVAL_ORDER,
    coming=RIVAL_ORDER,
    fade_price=INT,  # until `fade_until_ns`, trades from here up do not come to a better price of ours
    fade_until_ns=INT,
)
"""How others have answered our orders inside the spread, under reaction."""

IMPACT = record_type(time_ns=INT, shifts=(REAL, IMPACTS))
"""How far our fills have raised every signed price, as of a time."""

MOVED_VALUE = record_type(impact=IMPACT, value=REAL)
"""The sum of our impact over the shares that the tape has traded, up to the time of ``impact``."""

BOOK_SIDE = record_type(
    met=INT,  # the shares that have visibly traded at or through a resting price of ours
    met_until=INT,  # the last event that `met` counts
    rested=INT,  # the shares of ours that the tape has filled
    used=USED_SHARES,
    rival=RIVAL,
    impact=IMPACT,
    moved=MOVED_VALUE,
)
"""What our buys, or our sells, have changed in the market."""


def book_type(side_count: int) -> np.dtype[np.void]:
    """Make the record of the market that some traders share: a place on a tape, and all that they have changed.

    It needs two sides, unless all their orders are buys or all are sells.
    """
    return record_type(
        tape=INT,
        cursor=INT,  # the last event applied
        first_order=INT,  # heads the list of resting orders, in which each side stands in price and then time priority
        sides=(BOOK_SIDE, (side_count,)),
        projected=MOVED_VALUE,  # scratch space
    )


DRAWS = record_type(
    random=INT,
    position=INT,  # of the latest episode among the market's start times, or -1 before the first
    forward=INT,  # whether each episode follows the last in time
)
"""Where a lane's next episode comes from."""


def lane_type(order_count: int) -> np.dtype[np.void]:
    """Make the record of a trader with slots for so many orders, and a book of its own."""
    return record_type(draws=DRAWS, trader=trader_type(order_count), book=book_type(min(order_count, 2)))


LANE = lane_type(order_count=1)
SHARED_BOOK = book_type(side_count=2)
