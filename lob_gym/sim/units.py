"""A task in the units of each tape: its size in integers, and its fees in price units."""

import math
import zlib
from fractions import Fraction
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape, TapeInfo, venues
from lob_gym.data.layout import MAX_SIZE, WIDE_EVENT
from lob_gym.data.tape import number_text
from lob_gym.data.venues import Fees
from lob_gym.errors import SettingError
from lob_gym.sim.kernels.layout import DEEPEST_QUEUE, LOGS, TAPE
from lob_gym.sim.market import Records
from lob_gym.tasks.task import Queue, Task

CANCEL_POWER = 3.0
"""Under ``proportional``, a cancellation falls ahead and behind as these powers of the two queues."""
_LOG1P = np.log1p(np.arange(LOGS)).astype(np.float32)


def size_units(size: float, info: TapeInfo, name: str = "size") -> int:
    """Convert a size into a tape's integer units. It must be a whole number of them."""
    exact = Fraction(str(size)) / Fraction(str(info.size_step))
    units = round(exact)
    if not 1 <= units <= MAX_SIZE or abs(exact - units) > 1e-15 * units:  # 0.1 + 0.2 is 0.3
        raise SettingError(
            f"{name} is {number_text(size)}; on {info.label} it must be a multiple of "
            f"{number_text(info.size_step)}, up to {number_text(info.quantity(MAX_SIZE))}"
        )
    return units


def multiplier_of(task: Task, info: TapeInfo) -> float:
    """Give the currency for one point of price. If that is unknown, money is in points, and no fee may need it."""
    multiplier = task.multiplier or info.multiplier
    fees = task.fees(info)
    if multiplier is None and (fees.maker or fees.taker):
        raise SettingError(
            f"a fee for each contract of {info.label} needs the contract's multiplier, which the data does not "
            "show: give multiplier (--multiplier), such as 50 for E-mini S&P 500 futures"
        )
    return multiplier or 1.0


def _charged_fees(task: Task, info: TapeInfo, below_dollar: bool) -> Fees:
    """Give the fees as kernels charge them. An inverse contract has a fixed value, of which each fee is a share."""
    fees = task.fees(info, below_dollar)
    if not info.inverse:
        return fees
    in_bps = 1e4 / multiplier_of(task, info)
    return Fees(
        maker_bps=fees.maker_bps + fees.maker * in_bps, taker_bps=fees.taker_bps + fees.taker * in_bps
    )


def _first_quote(tape: Tape) -> list[int]:
    """Give the first bid and ask, or a price of 1 if the tape has none."""
    if not len(tape.sampled_quotes):
        return [tape.info.price_scale] * 2
    return list(tape.sampled_quotes[0].tolist())


def tick_in_bps(tape: Tape) -> float:
    """Give one tick at the tape's first quote. Two digits serve to convert costs, and more would name the price."""
    bid, ask = _first_quote(tape)
    return float(f"{2e4 * tape.tick_at(bid) / (bid + ask):.2g}")


def fees_in_ticks(task: Task, tape: Tape) -> tuple[float, float]:
    """Give the maker's and the taker's fee for one unit, in ticks, at the tape's first quote."""
    info = tape.info
    bid, ask = _first_quote(tape)
    fees = _charged_fees(task, info, bid < tape.dollar)
    price_units_a_currency = info.price_scale / multiplier_of(task, info)
    price_units_a_bps = (bid + ask) / 2e4
    maker = fees.maker * price_units_a_currency + fees.maker_bps * price_units_a_bps
    taker = fees.taker * price_units_a_currency + fees.taker_bps * price_units_a_bps
    return float(maker / tape.tick_at(bid)), float(taker / tape.tick_at(bid))


def deepest_queue(task: Task, us_stock: bool) -> float:
    """Give the queue that an observation shows at a price deeper than the data."""
    return DEEPEST_QUEUE if us_stock else max(DEEPEST_QUEUE, 10_000 * task.quantity)


def record(dtype: np.dtype[np.void], **values: Any) -> Records:
    """Make an array of one record, whose other fields are zero."""
    records = np.zeros(1, dtype)
    for name, value in values.items():
        records[name] = value
    return records


def contract_fields(task: Task) -> dict[str, Any]:
    """Give the fields of a ``CONFIG`` record that say what a trader is asked to do."""
    return {
        "horizon_ns": task.horizon_ns,
        "decisions": task.decisions,
        "step_ns": task.horizon_ns // task.decisions,
        "spare_ns": task.horizon_ns % task.decisions,
        "markout": task.reward == "markout",
        "in_currency": task.reward == "profit",
        "kind": task.kind.number,
        "kind_slots": len(task.kind.slots),
        "named_actions": len(task.actions),
        "graded_prices": task.kind.graded_prices,
        "has_rungs": task.ladder,
        "by_spread": task.offsets == "spread",
        "cap": task.participation / (1 - task.participation) if task.participation else 0.0,
    }


def tape_record(tape: Tape, task: Task, answers: Records | None = None) -> Records:
    """Make the ``TAPE`` record of a task on a tape. The caller keeps the tape and reaction's ``answers`` alive."""
    info = tape.info
    step = Fraction(str(info.size_step))
    if task.queue == "fifo" and not info.order_ids:
        raise SettingError(f"queue is 'fifo', but {info.label} has no order ids; use 'proportional'")
    multiplier = multiplier_of(task, info)
    fees_by_price = [_charged_fees(task, info, below_dollar) for below_dollar in (False, True)]
    return record(
        TAPE,
        events=tape.events.ctypes.data,
        book=tape.book.ctypes.data,
        clock=tape.clock.ctypes.data,
        bounds=tape.bounds.ctypes.data,
        bound_bytes=tape.bounds.strides[1],
        logs=_LOG1P.ctypes.data,
        count=len(tape),
        levels=tape.levels,
        buckets=len(tape.clock),
        shift=tape.clock_shift,
        origin_ns=tape.events[0]["time"],
        first_quote_ns=tape.quoted_ns[0, 0] if len(tape.quoted_ns) else tape.events[0]["time"],
        wide=tape.events.dtype == WIDE_EVENT,
        event_bytes=tape.events.itemsize,
        side_bytes=tape.book[0, 0].nbytes,
        key=zlib.crc32(ascii((info.venue, info.ticker, info.date)).encode()),
        **tape.ticks._asdict(),
        dollar=tape.dollar,
        lot=info.lot,
        sample_ns=info.sample_ns,
        unseen_size=info.unseen_size,
        unseen_ticks=info.unseen_ticks,
        inverse=info.inverse,
        price_scale=info.price_scale,
        size=size_units(task.quantity, info),
        least_size=size_units(task.sizes[0], info),
        max_inventory=size_units(task.inventory_limit, info, "max_inventory") if task.quoting else 0,
        queue=get_args(Queue).index(task.queue),
        reaction=0 if answers is None else answers.ctypes.data,
        size_step=info.size_step,
        step_quantity=step.numerator,
        step_units=step.denominator,
        multiplier=multiplier,
        deepest_queue=math.log1p(deepest_queue(task, venues.is_us_stock(info.venue))),
        cancel_power=CANCEL_POWER,
        share_fees=[fee * info.price_scale / multiplier for fees in fees_by_price for fee in fees[:2]],
        value_fees=[bps / 1e4 for fees in fees_by_price for bps in fees[2:]],
    )


def bare_record(tape: Tape, answers: Records | None = None) -> Records:
    """Make a ``TAPE`` record for kernels that only read the tape, or follow orders of one unit."""
    return tape_record(tape, Task(size=tape.info.size_step, multiplier=1), answers)


def fill_columns(fills: Records, episodes: Records, tapes: Records) -> dict[str, NDArray[Any]]:
    """Convert ``FILL`` records into the instrument's units, given each one's episode and the ``TAPE`` records."""
    numbers = episodes["tape"]
    tiers = fills["fee_tier"]
    scales = tapes["price_scale"][numbers]
    signs = np.sign(fills["mid"]).astype(np.int64)
    sizes = fills["shares"] * tapes["step_quantity"][numbers] / tapes["step_units"][numbers]
    values = np.where(tapes["inverse"][numbers], scales, abs(fills["price"]))
    fees = tapes["share_fees"][numbers, tiers] + tapes["value_fees"][numbers, tiers] * values
    return {
        "time_ns": fills["time_ns"].copy(),
        "sign": signs,
        "size": sizes,
        "passive": fills["passive"] == 1,
        "fee": fees * sizes * tapes["multiplier"][numbers] / scales,
        **{name: signs * fills[name] / scales for name in ("price", "mid", "impact")},
    }
