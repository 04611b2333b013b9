"""A paper venue, which plays a live trader's commands through the simulator's exchange.

A ``time_ns`` is the exchange's, and a ``clock_ns`` is when the trader hears of it. Both count as the venue's tape does.
The book's cursor is the last event that the trader has been given, so the exchange never runs ahead of its commands.
"""

from lob_gym.jit import Array, Record, inline, step_kernel
from lob_gym.live.kernels.advancing import end_stamp
from lob_gym.live.kernels.layout import NEEDS_ATTENTION
from lob_gym.live.kernels.messages import copy_book, copy_event, note_change, room_status
from lob_gym.sim.kernels.episode import begin_episode
from lob_gym.sim.kernels.event_loop import run_until
from lob_gym.sim.kernels.exchange import move_to
from lob_gym.sim.kernels.kinds.dispatch import close_step
from lob_gym.sim.kernels.latency import received_ns
from lob_gym.sim.kernels.layout import CONFIG, INT, MOST_ORDERS, OUTCOME, UNBOUNDED, WITHDRAWN, record_type
from lob_gym.sim.kernels.messages import clear_messages, message_at, message_count, next_due_ns
from lob_gym.sim.kernels.orders import open_order, side_of
from lob_gym.sim.kernels.reaction import clear_rival, rival_shares
from lob_gym.sim.kernels.sending import transmit
from lob_gym.sim.kernels.state import NO_ORDER, lane_type
from lob_gym.sim.kernels.tape_access import event_at, index_at, mid2_at, tape_of, touch_at
from lob_gym.sim.kernels.traders import next_step_end_ns

VENUE = record_type(
    is_working=INT,
    rival_price=INT,  # signed, as the trader was last shown it
    rival_size=INT,
    config=CONFIG,
    lane=lane_type(MOST_ORDERS),
    outcome=OUTCOME,
)

MOST_UNREPORTED = 256
"""With so many fills in one time stamp, they are reported before the rest of it."""


@inline
def _tape(venue: Record) -> Record:
    return tape_of(venue.config, venue.lane.book.tape)


@inline
def _heard_ns(venue: Record, time_ns: int) -> int:
    if time_ns >= UNBOUNDED:
        return UNBOUNDED
    return received_ns(venue.config, _tape(venue), venue.lane.trader, time_ns)


@inline
def _next_event_ns(venue: Record) -> int:
    i = venue.lane.book.cursor + 1
    return int(event_at(_tape(venue), i).time) if i < _tape(venue).count else UNBOUNDED


@inline
def _next_news_ns(venue: Record) -> int:
    """Give the time of the next thing to tell the trader, apart from the tape's events."""
    if not venue.is_working:
        return UNBOUNDED
    trader = venue.lane.trader
    if trader.account.fill_count:
        return int(trader.now_ns)
    news_ns = next_due_ns(trader.wire)
    if _tape(venue).reaction:
        rival = side_of(venue.lane.book, trader.sign).rival
        news_ns = min(news_ns, rival.coming.from_ns)
        if venue.rival_size:
            news_ns = min(news_ns, rival.standing.until_ns)
    return int(max(news_ns, trader.now_ns))


@inline
def _event_is_next(venue: Record, posted_ns: int) -> bool:
    """Tell whether the tape's next event comes first. At one time, events come before all else."""
    event_ns = _next_event_ns(venue)
    is_first = event_ns < UNBOUNDED and event_ns <= min(posted_ns, _next_news_ns(venue))
    return bool(is_first and venue.lane.trader.account.fill_count < MOST_UNREPORTED)


@step_kernel
def look_ahead(venues: Array, posted_ns: int) -> tuple[int, bool, bool]:
    """Give when the trader hears of the next thing, whether that is an event, and else whether it is the venue's news.

    If it is neither, it is what the caller has posted for ``posted_ns``.
    """
    venue = venues[0]
    if _event_is_next(venue, posted_ns):
        return _heard_ns(venue, _next_event_ns(venue)), True, False
    news_ns = _next_news_ns(venue)
    return _heard_ns(venue, min(news_ns, posted_ns)), False, news_ns < posted_ns


@step_kernel
def has_shown_quote(venues: Array) -> bool:
    """Tell whether the trader has been given a book with a bid and an ask."""
    cursor = venues[0].lane.book.cursor
    return bool(cursor >= 0 and event_at(_tape(venues[0]), cursor).bid > 0)


@inline
def _follow_rival(venue: Record, time_ns: int) -> bool:
    """Note the rival's bid as it stands at a time, and tell whether that has changed."""
    lane = venue.lane
    price = 0
    size = 0
    if venue.is_working and _tape(venue).reaction:
        rival = side_of(lane.book, lane.trader.sign).rival
        size = rival_shares(rival, touch_at(_tape(venue), lane.book.cursor, lane.trader.sign)[1], time_ns)
        price = rival.standing.price if size else 0
    has_changed = price != venue.rival_price or size != venue.rival_size
    venue.rival_price = price
    venue.rival_size = size
    return bool(has_changed)


@inline
def _show_book(venue: Record, feed: Record) -> None:
    sign = venue.lane.trader.sign
    copy_book(feed, _tape(venue), venue.lane.book.cursor, sign, sign * venue.rival_price, venue.rival_size)


@step_kernel
def relay_events(
    venues: Array, feeds: Array, shift_ns: int, clock_ns: int, until_ns: int, posted_ns: int
) -> tuple[int, int]:
    """Apply events to the order and hand them to the trader, until ``until_ns`` or until anything else is due.

    ``shift_ns`` turns the venue's times into those of the trader's kernels. It returns as ``Relay.write`` does.
    """
    venue = venues[0]
    feed = feeds[0]
    tape = _tape(venue)
    book = venue.lane.book
    trader = venue.lane.trader
    while _event_is_next(venue, posted_ns) and not room_status(feed):
        time_ns = _next_event_ns(venue)
        heard_ns = _heard_ns(venue, time_ns)
        if heard_ns > max(until_ns, clock_ns):
            break
        if heard_ns > clock_ns:
            if feed.lane_count:  # with no order, the features can catch up later and all at once
                status = end_stamp(feed, clock_ns + shift_ns)
                if status & NEEDS_ATTENTION:
                    return status, clock_ns
            clock_ns = heard_ns
        move_to(tape, book, (trader,), book.cursor + 1)
        trader.now_ns = time_ns
        _follow_rival(venue, time_ns - 1)  # a rival comes after the events of its own time
        _show_book(venue, feed)
        copy_event(feed, tape, book.cursor, clock_ns + shift_ns)
    return room_status(feed), clock_ns


@step_kernel
def relay_rival(venues: Array, feeds: Array, feed_ns: int) -> int:
    """Show the trader the book with the rival's bid as it has been noted."""
    _show_book(venues[0], feeds[0])
    note_change(feeds[0], feed_ns)
    return room_status(feeds[0])


@step_kernel
def play_news(venues: Array) -> tuple[int, bool]:
    """Play up to the next news. Return how many messages have arrived, and whether the rival's bid has changed."""
    venue = venues[0]
    trader = venue.lane.trader
    if trader.account.fill_count >= MOST_UNREPORTED:
        return 0, False
    trader.now_ns = _next_news_ns(venue)
    waiting = message_count(trader.wire)
    run_until(venue.config, venue.lane.book, (trader,), (0,), trader.now_ns)
    return waiting - message_count(trader.wire), _follow_rival(venue, trader.now_ns)


@step_kernel
def begin_order(venues: Array, sign: int, size: int, start_ns: int) -> int:
    """Begin an order in a market that no earlier one has moved. A ``size`` of 0 is the task's. Return the size."""
    venue = venues[0]
    lane = venue.lane
    trader = lane.trader
    cursor = lane.book.cursor
    trader.sign = sign
    trader.start_ns = start_ns
    begin_episode(venue.config, lane)
    lane.book.cursor = cursor
    trader.now_ns = event_at(_tape(venue), cursor).time
    if size:
        trader.size = size
        open_order(trader.orders[0], sign, size)
    for slot, order in enumerate(trader.orders):
        order.tag = slot
    venue.is_working = 1
    return int(trader.size)


@step_kernel
def send_command(venues: Array, sent_ns: int, slot: int, limit: int, quantity: int, post_only: bool) -> None:
    """Put a message for one leg on the wire. Its ``quantity`` counts all that the leg's venue orders have filled."""
    venue = venues[0]
    trader = venue.lane.trader
    order = trader.orders[slot]
    order.post_only = post_only
    near = touch_at(_tape(venue), venue.lane.book.cursor, order.sign)[0]
    if venue.rival_size:
        near = max(near, venue.rival_price)
    transmit(venue.config, _tape(venue), trader, sent_ns, slot, limit, quantity, limit > near)


@step_kernel
def void_messages(venues: Array, slot: int) -> None:
    """Let the messages that are on their way for one leg do nothing, as the order that they change was rejected."""
    wire = venues[0].lane.trader.wire
    for place in range(message_count(wire)):
        if message_at(wire, place).slot == slot:
            message_at(wire, place).limit = WITHDRAWN


@step_kernel
def end_order(venues: Array) -> bool:
    """End the order as the simulator does, which crosses any rest. Return whether a rival has left with it."""
    venue = venues[0]
    lane = venue.lane
    trader = lane.trader
    trader.decision = venue.config.decisions
    close_step(venue.config, lane.book, trader, venue.outcome)
    clear_messages(trader.wire)
    clear_rival(side_of(lane.book, trader.sign).rival)
    trader.account.fill_count = 0
    lane.book.first_order = NO_ORDER
    venue.is_working = 0
    return _follow_rival(venue, trader.now_ns)


@step_kernel
def review_order(venues: Array, decisions: int) -> int:
    """Write an ended order's figures again, once the tape has reached its deadline. Return twice the mid there."""
    venue = venues[0]
    lane = venue.lane
    trader = lane.trader
    config = venue.config
    # The simulator counts an order's part in the volume up to the end of its last decision's step.
    trader.decision = max(0, decisions - 1)
    lane.book.cursor = index_at(_tape(venue), next_step_end_ns(config, trader))
    close_step(config, lane.book, trader, venue.outcome)
    return mid2_at(_tape(venue), index_at(_tape(venue), trader.start_ns + config.horizon_ns))
