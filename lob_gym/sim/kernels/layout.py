"""The records that the simulator's kernels read and write.

Inside the kernels every price is multiplied by the side's sign. A higher price is then always more
aggressive, and buys and sells share all their code. "Shares" are the tape's integer size units; only
observations and outcomes are in the instrument's own.
"""

import numpy as np

from lob_gym.data.layout import NS

JOIN, BEHIND_1, BEHIND_2, BEHIND_4, IMPROVE, MID, CROSS, HOLD = range(8)
ACTIONS = 8
WITHDRAW = 8
"""A ninth price, which a guard or a child of zero asks for."""
REPEG = 9
"""A guard's: the agent's latest action, priced from the touch now."""
# A parent order's action is a price plus ``ACTIONS`` times a quantity.
ALL, NONE, HALF, SLICE, DOUBLE, QUADRUPLE = range(QUANTITIES := 6)
GRADED, GRADES = 128, 1950
"""From ``GRADED``, quantities run in ``GRADES`` steps from nothing to a slice, and in as many from there to all."""
CONSERVATIVE, FIFO, PROPORTIONAL = range(3)

MARKOUT_NS = 5 * NS
UNBOUNDED = 2**60
"""The queue ahead at a price deeper than the file shows, and the limit of a market order."""
WITHDRAWN = -UNBOUNDED
"""The limit of a message that cancels our order."""
IN_FLIGHT = 32
"""Messages that can be on their way to the exchange at once."""
CONSUMED_PRICES = 32
SMALL_ORDER_LOTS = 5
"""Up to about this size, a real order that begins to fill nearly always fills whole."""
ADDITIONS = 7
"""Times that a resting child can grow, with each addition keeping its own place in the queue."""
IMPACTS = 4
"""States of impact, each of which decays at its own rate."""
CURVE_NS = 60 * NS
"""Between the points of a volume curve."""
TARIFFS = 4
"""Fees differ by maker (0) or taker (1), and 2 is added for a US stock below $1."""

QUIET, MOVING, CONTESTED = range(PACES := 3)
ROOMS = 8
STATES = ROOMS * PACES * 2
"""By which an order inside the spread is matched with real ones, under reaction."""
ANSWERS = 512
"""Equally likely draws in each state; a power of two."""
RECENT_NS = NS
"""A better price within this time is an answer to an order, and a touch that has stood so long is quiet."""
FADE_NS = 3 * NS
LONGEST_STAY_NS = 30 * NS
MOST_TICKS = 1000

GUARDS, CONDITIONS = 6, 2
TIME_LEFT = -1
"""As a guard's operand."""

OWN_SLOTS, PARENT_SLOTS = 6, 6
BOOK_LEVELS = 10
LEVEL_SLOTS = 4
BARE_SLOTS = OWN_SLOTS + BOOK_LEVELS * LEVEL_SLOTS
RAW_EVENTS = 25
EVENT_SLOTS = 5
HISTORY = 50
HISTORY_SLOTS = 5
SLOT_BOUND = 10_000.0
"""Every slot is clipped to plus or minus this."""
LOGS = 2**17
"""Whole numbers whose ln(1 + n) is looked up."""
DEEPEST_QUEUE = 10_000_000
"""What the observation shows for an unbounded queue, unless the instrument trades in far larger sizes."""


def _record(integers: str, floats: str = "", *others: tuple[str, type, int]) -> np.dtype[np.void]:
    fields = [(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()]
    return np.dtype([*fields, *others], align=True)


# A tape, and the task in that tape's units. Arrays are named by address, so that one kernel call serves any
# number of tapes. `key` names the venue, ticker and date, and the split runs from `from_ns` to `until_ns`.
# `reaction` is the tape's [STATES, ANSWERS] table of ``ANSWER``, or 0 with reaction off. With `never_inside`,
# no order is priced inside the spread. For a parent order, `traded` has the shares and their value up to each
# event, and `curve` the usual shares up to each of `curve_points` times of day.
TAPE = _record(
    "events book clock count levels buckets shift origin_ns wide event_bytes side_bytes key from_ns until_ns "
    "tick low_tick boundary dollar lot price_scale size least_size queue reaction never_inside "
    "sample_ns unseen_size unseen_ticks inverse "
    "bounds bound_bytes logs traded curve curve_points",
    # `step_units` shares are `step_quantity` of the instrument; two numbers, so that 50 becomes exactly 0.05.
    "size_step step_quantity step_units multiplier deepest_queue cancel_power usual_volume "
    # Rates are a nanosecond. `impact` is the sum of `impacts`: the fraction by which one share moves the price.
    "refill_rate impact",
    ("impacts", np.float64, IMPACTS),
    ("impact_rates", np.float64, IMPACTS),
    ("share_fees", np.float64, TARIFFS),  # in price units
    ("value_fees", np.float64, TARIFFS),  # as fractions
)

# A rival's answer to a new best price: how soon, how many ticks better (0 for none), how long and how large.
# `fades` is 1 if the other side holds back too.
ANSWER = _record("delay_ns ticks life_ns fades", "lots")

# A new best price, signed, that comes at `time_ns`, behind event `after`.
LEAD = _record("after time_ns sign price")

# One time stamp's visible trades in one direction, as far as a signed `price`. `before` is the last event of an
# earlier time, and `after` the last of this one.
MARKET_ORDER = _record("before after time_ns sign price shares")

# A stretch of times at which an episode may start. `position` counts the nanoseconds in earlier stretches.
STRETCH = _record("tape from_ns until_ns position")

# Under a participation cap, we may trade `cap` shares for each of the tape's.
CONFIG = _record(
    "tapes tape_count stretches stretch_count positions horizon_ns decisions latency_ns markout parent", "cap"
)

EPISODE = _record("tape sign start_ns block")

# Shares added to a resting child, with a place in the queue as the lane has. Their turn comes at `unfilled`.
ADDITION = _record("sign price ahead behind arrived unfilled", "model_ahead")

# One fill. `price`, `mid` and `impact` are signed; `mid` is the tape's just before, and `price` includes `impact`.
FILL = _record("time_ns shares passive tariff", "price mid impact")

LANE = _record(
    # The episode. `cursor` is the last event applied; `arrival_mid2` is twice the signed first mid.
    "tape sign start_ns now_ns step_end_ns cursor decision done arrival_mid2 first_action size "
    # The resting order. `arrived` is the cursor at which it joined the queue. `ahead` is the conservative
    # figure, which the agent sees; `model_ahead` is that of the FIFO or the proportional model.
    # Of what is unfilled, `held` is kept back, and the rest is the child, which has grown `added` times.
    "resting price ahead behind arrived held added "
    # What has been filled. `paid` sums signed price times shares, which can pass 63 bits; `mids` and `pushed`
    # sum the parts of it that are the tape's mid and our impact. `log` is where to write each ``FILL``, or 0.
    "unfilled passive at_deadline beyond_book first_fill_ns last_fill_ns fills log "
    # Up to event `met_until`, `met` shares have visibly traded at or through a resting price of ours, and the tape
    # has filled `rested` of ours.
    "met met_until rested "
    # Messages in flight, as a ring; `delay_ns` is extra latency for the next one.
    # `aimed_inside` has a bit for each, set if it was priced inside the spread.
    "sent delivered delay_ns aimed_inside "
    # Displayed shares that we have used up, by price; `consumed_elsewhere` found no room in the table.
    # `crossed_price` is the highest price of ours that a new order of the other side has reached.
    "consumed_count consumed_elsewhere crossed_price "
    # Under reaction, the rival's order that stands, and the one that is on its way.
    "rival_price rival_size rival_from_ns rival_until_ns coming_price coming_size coming_ns coming_until_ns "
    # Until `fade_until_ns`, trades from `fade_price` up do not come to a better price of ours.
    "fade_price fade_until_ns "
    # Our footprint: `shifts` as of `shifted_ns`, and the fraction of a share that is `owed` to the book as of
    # `refilled_ns`. Nothing comes back at or below `barred_price`. In a shared book, `opposite` is the address of
    # the lane that has the other side's.
    "shifted_ns refilled_ns barred_price opposite "
    # Up to `weighed_ns`, `shifted_value` sums our impact over the shares that the tape traded; `weighed_shifts` are
    # the `shifts` of that time.
    "weighed_ns "
    # Where the lane's next episode comes from. `position` is -1 before the first.
    "random position forward",
    # `guessed` is what the shares priced past the book paid over the last price that it showed.
    "model_ahead paid mids pushed guessed value markout_sum owed arrival_volume arrival_value shifted_value",
    ("shifts", np.float64, IMPACTS),
    ("weighed_shifts", np.float64, IMPACTS),
    ("tariff_shares", np.float64, TARIFFS),
    ("tariff_value", np.float64, TARIFFS),
    ("arrives_ns", np.int64, IN_FLIGHT),
    ("limit", np.int64, IN_FLIGHT),
    ("holds", np.int64, IN_FLIGHT),
    ("consumed_price", np.int64, CONSUMED_PRICES),
    ("consumed_size", np.int64, CONSUMED_PRICES),
    ("additions", np.int64, ADDITIONS * ADDITION.itemsize // 8),
)

# A guard. An operand is the number of a column, or -1 less the number of an own slot.
# A `quantity` of -1 is the agent's own child.
RULE = _record(
    "action quantity conditions",
    "",
    ("operand", np.int64, CONDITIONS),
    ("above", np.int8, CONDITIONS),
    ("threshold", np.float32, CONDITIONS),
)

# A lane's guards, apart from the lane so that they cost nothing where there are none.
GUARDED = _record(
    # The addresses of its rules (0 for none), of their [tape, column] records, and of any placebo's tapes.
    # `skips` is 1 if each column that they read is, at an event's own time, a stored value.
    "rules rule_count columns column_count placebo reads_own skips gap_ns begun "
    # `holding` counts guards from 1. The agent stays `overridden` until its `latest` action applies again.
    # `target` is the limit last sent. Guards may next send at `free_ns`, and must be checked at `due_ns`.
    # `latest` and `target` each come with what they hold back, and so does each guard until the next decision.
    "holding overridden latest latest_held target target_held free_ns due_ns messages "
    # Decisions that the agent is still thinking about, as a ring.
    "decided heard",
    "",
    ("fires", np.int64, GUARDS),
    ("guard_held", np.int64, GUARDS),
    ("ready_ns", np.int64, IN_FLIGHT),
    ("limit", np.int64, IN_FLIGHT),
    ("holds", np.int64, IN_FLIGHT),
    ("action", np.int8, IN_FLIGHT),
    ("inside", np.int8, IN_FLIGHT),
)

# All that an observation may depend on, besides the tape up to `now_ns`.
# A rival shows `rival_size` shares, at a signed price `rival_lead` above the tape's best.
# If the other side's levels are `depleted`, each lacks the `missing` shares that we took.
AGENT_STATE = _record(
    "tape sign start_ns now_ns key cursor rival_lead rival_size depleted",
    "",
    ("own", np.float32, OWN_SLOTS + PARENT_SLOTS),
    ("missing", np.int64, BOOK_LEVELS),
)

# The result of a step. `known_ns` is when the whole outcome, markout included, could be known.
# `fires_1` is how many times the first guard has begun to hold.
OUTCOME = _record(
    "tape sign start_ns known_ns done first_action first_fill_ns guard_messages fires_1 fires_2 fires_3 fires_4 "
    "fires_5 fires_6 fills",
    "size passive_filled at_deadline beyond_book beyond_book_bps spread_bps fee_bps timing_bps impact_bps "
    "vwap_slippage_bps participation "
    "reward episode_return shortfall_bps fill_ratio time_to_fill signed_markout mean_price fees",
)

# A lane's order and fills at one time, for drawing. `price` and `paid` are signed.
MOMENT = _record("time_ns resting price ahead unfilled held passive guard", "paid")

# Which slots to write, from which `tapes`, and where in a row they start.
# `history_at` is -1 for a hidden field, and `parent_at` 0.
SELECTION = _record(
    "tapes levels events events_at history history_stride parent_at",
    "",
    ("history_at", np.int64, HISTORY_SLOTS),
)

# A lane's finished episodes, as a ring that runs from newer to older. By `all_known_ns` each of them was known.
HISTORY_RING = _record(
    "count tape start_ns all_known_ns",
    "",
    ("known_ns", np.int64, HISTORY),
    ("values", np.float32, HISTORY * HISTORY_SLOTS),
)
