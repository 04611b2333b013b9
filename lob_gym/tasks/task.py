"""A task's settings: what a trader is asked to do, and under which conditions."""

import functools
import math
import reprlib
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    create_model,
)

from lob_gym.data import TapeInfo, venues
from lob_gym.data.layout import NS
from lob_gym.data.tape import number_text
from lob_gym.data.venues import Fees
from lob_gym.errors import SettingError
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.kind import TaskKind
from lob_gym.tasks.latency import Delays, FeedLatency, Latency, check_feed_latency, check_latency
from lob_gym.tasks.market_making import MARKET_MAKING
from lob_gym.tasks.parent_order import LADDER, PARENT_ORDER
from lob_gym.tasks.placement import PLACEMENT
from lob_gym.tasks.sizes import RelativeSize
from lob_gym.tasks.slots import count_decisions_left

Queue: TypeAlias = Literal["conservative", "fifo", "proportional"]
Offsets: TypeAlias = Literal["ticks", "spread"]
Reward: TypeAlias = Literal["shortfall", "markout", "profit"]

MARKOUT_NS = 5 * NS
"""How long after a fill the mid is read again."""
IN_FLIGHT = 32
"""The most messages of one trader that can be on their way to the exchange at once."""
_USUAL_QUOTES_HELD = 5
_UNITS = {"shortfall": "bps", "markout": "currency a share", "profit": "currency"}
FEE_SETTINGS = ("maker_fee", "taker_fee", "maker_fee_bps", "taker_fee_bps")
"""A task's names for the fields of ``Fees``."""
REPLAY_CAVEAT = "Replay cannot show others' reactions to our orders, only model them."
FOOTPRINT = {"reaction": True, "refill": True, "impact": 1.0}
ENVIRONMENTS: dict[str, dict[str, Any]] = {
    "LOBPlacement-v0": {"decisions": 1},
    "LOBExecution-v0": {"decisions": 10},
    "LOBParentOrder-v0": {"decisions": 30, "horizon": 300.0, "parent": True, **FOOTPRINT},
    "LOBMarketMaking-v0": {"decisions": 100, "horizon": 300.0, "quoting": True, "reward": "profit"},
}
"""Each environment's id, and the settings of its task."""


def env_settings(env: str) -> dict[str, Any]:
    """Give the settings of an environment's task. The id may be in any letter case."""
    for name, settings in ENVIRONMENTS.items():
        if name.lower() == str(env).lower():
            return dict(settings)
    raise SettingError(f"no environment is named {env!r}; use {', '.join(ENVIRONMENTS)}")


def _refuse_non_numbers(value: object) -> object:
    if isinstance(value, bool | str | bytes):
        raise ValueError("Input should be a number")
    return value


_NUMBER = BeforeValidator(_refuse_non_numbers)
_Positive = Annotated[float, Field(gt=0, le=1e15), _NUMBER]
_Fee = Annotated[float, Field(ge=-10_000, le=10_000), _NUMBER]
_POSITIVE: TypeAdapter[float] = TypeAdapter(_Positive)


def _check_one_size(value: object) -> float:
    """Check a size. A whole number stays one, so that it is printed and stored without a decimal point."""
    try:
        size = _POSITIVE.validate_python(value)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return int(size) if size == int(size) else size


def _check_size(value: Any, _handler: object) -> object:
    """Check one size, a least and a most, or a relative size."""
    if value is None:
        return None
    if isinstance(value, str):
        relative = RelativeSize.parse(value)
        if relative is None:
            raise ValueError("Input should be a number, or a relative size such as '2 lots' or '5%'")
        return str(relative)
    if not isinstance(value, list | tuple):
        return _check_one_size(value)
    if len(value) != 2:
        raise ValueError("Input should be a number, or a least and a most")
    least, most = map(_check_one_size, value)
    if least > most:
        raise ValueError("Input should have the least first")
    return least, most


def _check_inventory(value: Any, _handler: object) -> object:
    return None if value is None else _check_one_size(value)


@dataclass(frozen=True)
class Task:
    """Buy or sell a quantity before a deadline, or quote both sides until then.

    Args:
        size: In the instrument's units, such as shares, contracts or coins. ``None`` is 100 shares of a US stock,
            and a typical trade of anything else; for a parent order, 5% of the train split's usual volume over the
            horizon. Given a least and a most, each episode draws a size between them. ``"2 lots"`` and ``"5%"``
            of that volume are relative to each instrument, and so is the default where no one number suits all.
        horizon: The seconds to the deadline.
        decisions: How many decisions the agent makes, evenly spaced from the start.
        latency: The seconds from a decision to the exchange, for orders and cancels alike. It is a number; a least and
            a most, between which each message draws its own; three or more measured values, from which it draws; or
            the path of a table of those.
        queue: The fill model: ``conservative``, ``fifo`` or ``proportional``.
        maker_fee: The fee for a passive fill, in currency a unit. A negative fee is a rebate.
        taker_fee: The fee for crossing, in currency a unit.
        reward: ``shortfall``, in bps, or ``markout``, in currency a share. A market maker has its ``profit`` in
            currency, or as ``shortfall`` the same in bps of one quote's value.
        maker_fee_bps: The fee for a passive fill, in bps of the value traded. A side that is given neither kind of
            fee pays the venue's usual one.
        taker_fee_bps: The fee for crossing, in bps of the value traded.
        multiplier: The currency for one point of a contract's price. ``None`` is what the data says.
        reaction: Whether others answer our orders inside the spread, as they did real ones in the train split.
        refill: Whether shares that we took come back, at the pace of the train split. Until then we see them gone.
        impact: How far our fills move later prices, as a multiple of what the train split shows. ``True`` is 1.
        parent: Whether the order is worked in children, as in ``LOBParentOrder-v0``.
        participation: For a parent order, the most that its fills may be of all volume since arrival, ours
            included. What is left at the deadline still crosses.
        feed_latency: The seconds from the exchange to the agent, in the same forms as ``latency``; or ``recorded``, for
            the data's own receive times. The agent, its features and its guards see the market this late, and learn
            of their own fills this late.
        amend: Whether the venue can change an order. If not, a change is a cancel, and the new order is sent only once
            the cancel is confirmed.
        quoting: Whether the trader makes a market, as in ``LOBMarketMaking-v0``. ``size`` is then that of each quote.
        max_inventory: The most that a market maker may hold, long or short. ``None`` is five times ``size``.
        offsets: What a market maker's distances are counted in: ``ticks``, or parts of the ``spread``.
        ladder: Whether a parent order can also rest children at each of the best three prices.

    Raises:
        SettingError: If a setting is not allowed.

    Example:
        >>> from lob_gym import Task
        >>> task = Task.of("LOBExecution-v0", size=500, latency=0.01)
        >>> task.decisions, task.kind.name
        (10, 'placement')
    """

    size: Annotated[float | tuple[float, float] | str | None, WrapValidator(_check_size)] = None
    horizon: Annotated[float, Field(ge=0.001, le=86_400), _NUMBER] = 30.0
    decisions: Annotated[int, Field(ge=1, le=10_000), _NUMBER] = 1
    latency: Annotated[Latency, BeforeValidator(check_latency)] = 0.001
    queue: Queue = "conservative"
    maker_fee: _Fee | None = None
    taker_fee: _Fee | None = None
    reward: Reward = "shortfall"
    maker_fee_bps: _Fee | None = None
    taker_fee_bps: _Fee | None = None
    multiplier: _Positive | None = None
    reaction: bool = False
    refill: bool = False
    impact: Annotated[float, Field(ge=0, le=100)] = 0.0
    parent: bool = False
    participation: Annotated[float, Field(gt=0, lt=1), _NUMBER] | None = None
    feed_latency: Annotated[FeedLatency, BeforeValidator(check_feed_latency)] = 0.0
    amend: bool = True
    quoting: bool = False
    max_inventory: Annotated[float | None, WrapValidator(_check_inventory)] = None
    offsets: Offsets = "ticks"
    ladder: bool = False

    def __post_init__(self) -> None:
        # A pydantic dataclass would raise its own error, and users catch ``SettingError``.
        try:
            vars(self).update(_settings_model().model_validate(vars(self)))
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            problem = first["msg"].rpartition("Input")[2]
            raise SettingError(f"{name} is {reprlib.repr(getattr(self, name))}; it{problem}") from None
        if self.participation and not self.kind.follows_volume:
            raise SettingError("a participation cap needs a parent order: use LOBParentOrder-v0")
        if self.ladder and (self.participation or not self.parent):
            raise SettingError(
                "a ladder needs a parent order with no participation cap: use LOBParentOrder-v0"
            )
        self._check_quoting()
        longest = self.order_delays.most + self.feed_delays.most
        decisions_in_flight = math.ceil(longest * self.decisions / self.horizon)
        if min(self.decisions, decisions_in_flight) > self._most_in_flight:
            raise SettingError(f"latency is {longest:g} s, which spans over {self._most_in_flight} decisions")

    def _check_quoting(self) -> None:
        if not self.quoting:
            if self.max_inventory is not None or self.offsets != "ticks":
                raise SettingError(
                    f"max_inventory and offsets need a market maker: use {MARKET_MAKING.env_id}"
                )
        elif self.parent or isinstance(self.size, tuple):
            raise SettingError("a market maker has one size, and no parent order")
        elif self.max_inventory and self.relative_size:
            raise SettingError(f"max_inventory is a quantity, so size must be a number too, not {self.size}")
        if self.reward not in self.kind.rewards:
            legal = " or ".join(self.kind.rewards)
            raise SettingError(f"reward is {self.reward!r}; that of a {self.kind.name} is {legal}")

    @property
    def _most_in_flight(self) -> int:
        """How many decisions can be on their way at once. Several orders share half of the room with guards."""
        order_count = self.kind.order_count
        return IN_FLIGHT if order_count == 1 else IN_FLIGHT // (2 * order_count)

    @classmethod
    def of(cls, env: str, **settings: Any) -> Self:
        """Make an environment's task.

        Args:
            env: The environment's id, in any letter case.
            settings: Those that differ from the environment's own.

        Returns:
            The task.
        """
        return cls(**env_settings(env) | settings)

    @property
    def kind(self) -> TaskKind:
        """The kind of task, which owns its actions, its own slots and its static policies."""
        if self.quoting:
            return MARKET_MAKING
        if self.ladder:
            return LADDER
        return PARENT_ORDER if self.parent else PLACEMENT

    @property
    def actions(self) -> tuple[NamedAction, ...]:
        """The actions that have names, by number."""
        return self.kind.actions

    @property
    def sizes(self) -> tuple[float, float]:
        """The least and the most size. A simulator's task has them, unless its size is relative."""
        if self.size is None:
            raise SettingError("the default size depends on the data: read it from a Simulator's task")
        if isinstance(self.size, str):
            raise SettingError(f"a size of {self.size} depends on the instrument: read it from context.sizes")
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    @property
    def relative_size(self) -> RelativeSize | None:
        """The size, if it is relative to each instrument."""
        return RelativeSize.parse(self.size) if isinstance(self.size, str) else None

    @property
    def has_many_sizes(self) -> bool:
        """Whether episodes can differ in size, as with a range or a relative size."""
        return isinstance(self.size, tuple | str)

    @property
    def size_text(self) -> str:
        """The size in words, such as ``100``, ``1,000 to 5,000`` or ``2 lots``."""
        if isinstance(self.size, str):
            return self.size
        return " to ".join(number_text(size) for size in dict.fromkeys(self.sizes))

    @property
    def quantity(self) -> float:
        """The size, or the most of a range."""
        return self.sizes[1]

    @property
    def inventory_limit(self) -> float:
        """The most that a market maker may hold: ``max_inventory``, or its default."""
        return self.max_inventory or float(f"{_USUAL_QUOTES_HELD * self.quantity:.15g}")

    @property
    def quotes_held(self) -> float:
        """That limit, as a number of quotes."""
        return _USUAL_QUOTES_HELD if self.relative_size else self.inventory_limit / self.quantity

    @property
    def fitted(self) -> bool:
        """Whether it rests on the train split, for the usual volume or for how the market answers our orders."""
        return bool(self.kind.follows_volume or self.reaction or self.refill or self.impact)

    @property
    def other_impacts(self) -> dict[str, float]:
        """The impacts at which a result is shown too, by name, because the fit is of public flow and not of ours."""
        if not self.impact:
            return {}
        return {"half the impact": self.impact / 2, "twice the impact": min(100, 2 * self.impact)}

    @property
    def longest_latency(self) -> float:
        """The most seconds of latency that are of use, and that the simulator can hold."""
        return self.horizon * min(1, (self._most_in_flight - 1) / self.decisions)

    @property
    def span_ns(self) -> int:
        """The time from an episode's start until all of its outcome, markout included, is known."""
        return self.horizon_ns + MARKOUT_NS

    @property
    def horizon_ns(self) -> int:
        """The horizon in whole nanoseconds."""
        return round(self.horizon * NS)

    @property
    def order_delays(self) -> Delays:
        """The distribution of ``latency``."""
        return Delays.of(self.latency)

    @property
    def feed_delays(self) -> Delays:
        """The distribution of ``feed_latency``. Recorded times are the data's, so here they count as no delay."""
        return Delays.of(0.0 if isinstance(self.feed_latency, str) else self.feed_latency)

    @property
    def latency_ns(self) -> int:
        """The mean of ``latency``, in whole nanoseconds."""
        return round(self.order_delays.mean * NS)

    @property
    def total_latency(self) -> float:
        """The mean seconds from an event at the exchange until an order that answers it arrives there."""
        return self.feed_delays.mean + self.order_delays.mean

    @property
    def unit(self) -> str:
        """The unit of returns, and so of costs."""
        return _UNITS[self.reward]

    def decisions_left(self, time_left: ArrayLike) -> NDArray[np.int64]:
        """Count the decisions that are still to be made, the present one included.

        Args:
            time_left: Values of the slot ``time_left``.

        Returns:
            A count for each value. It is 0 after the deadline.
        """
        return count_decisions_left(time_left, self.decisions)

    def fees(self, info: TapeInfo, below_dollar: bool = False) -> Fees:
        """Work out the fees that apply on a tape.

        Args:
            info: The tape's, which names its venue.
            below_dollar: Whether the price is below $1, where a US stock has other usual fees.

        Returns:
            The fees. Any that is neither given nor known counts as zero.
        """
        fees = venues.usual_fees(info.venue, below_dollar) or Fees()
        if self._states_maker_fee:
            fees = fees._replace(maker=self.maker_fee or 0.0, maker_bps=self.maker_fee_bps or 0.0)
        if self._states_taker_fee:
            fees = fees._replace(taker=self.taker_fee or 0.0, taker_bps=self.taker_fee_bps or 0.0)
        return fees

    def knows_fees(self, info: TapeInfo) -> bool:
        """Check that no fee has to be taken as zero for want of a figure.

        Args:
            info: The tape's, which names its venue.

        Returns:
            Whether both the maker's and the taker's fee are given, or the venue has usual ones.
        """
        states_both = self._states_maker_fee and self._states_taker_fee
        return states_both or venues.usual_fees(info.venue) is not None

    @property
    def _states_maker_fee(self) -> bool:
        return self.maker_fee is not None or self.maker_fee_bps is not None

    @property
    def _states_taker_fee(self) -> bool:
        return self.taker_fee is not None or self.taker_fee_bps is not None


@functools.cache
def _settings_model() -> type[BaseModel]:
    """Make the pydantic model that checks a task's settings against their annotations."""
    fields: dict[str, Any] = {name: (annotation, ...) for name, annotation in Task.__annotations__.items()}
    return create_model("TaskSettings", **fields)
