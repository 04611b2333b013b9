"""Generates a seeded synthetic market with a planted signal, for those who have no data."""

import dataclasses
import datetime
import hashlib
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import NEW_YORK, US_OPEN_NS, US_PRICE_SCALE
from lob_gym.data.cache import cached_tape
from lob_gym.data.layout import NS, PRICE, SIZE
from lob_gym.data.synthetic import engine, order_flow
from lob_gym.data.tape import SYNTHETIC, Messages, Tape, TapeInfo
from lob_gym.data.venues import US_LOT
from lob_gym.errors import SettingError

Carrier: TypeAlias = Literal["trades", "cancels", "momentum"]

Style: TypeAlias = Literal["plain", "large-tick", "small-tick"]


class _Shape(NamedTuple):
    """What sets a style apart. Prices lie on a grid, whose *step* is some number of ticks.

    Attributes:
        spread: In steps.
        move: The steps of one move of the price.
        usual_orders: The higher it is, the longer the queues.
        moves_permille: How many of a thousand decisions move the price.
        market_orders_permille: How many are market orders.
        ticks_a_step: It multiplies every price.
        size_multiple: It multiplies every size.
    """

    spread: int
    move: int
    usual_orders: int
    moves_permille: int
    market_orders_permille: int
    ticks_a_step: int = 1
    size_multiple: int = 1


_SHAPES = {
    "plain": _Shape(2, 3, 3, 5, 30),
    "large-tick": _Shape(1, 2, 3, 6, 15, size_multiple=15),
    "small-tick": _Shape(2, 3, 0, 3, 8, ticks_a_step=10),
}

TICKER_PREFIX = "SYNTH"
"""Files of a ticker that starts with this are labelled synthetic when they are read back."""
MAX_DRAWS = 20_000_000
_VERSION = 4
"""Part of the cache key. Raise it when the same settings start to give another tape."""
_LIMITS = {
    "seed": (0, 2**63 - 1),
    "signal": (0, 1),
    "seconds": (1, 864_000),
    "rate": (0.01, 100_000),
    "levels": (1, 50),
    "warning": (0, 60),
}


@dataclass(frozen=True)
class Synthetic:
    """The settings of one synthetic ticker-day, to pass as ``data``. The same settings give the same tape everywhere.

    Args:
        seed: The seed of the traders' random decisions.
        signal: The strength of the planted signal. 0 plants nothing. At 1, every hint points the way of the next price
            move.
        carrier: What hints at the next move: hidden ``trades``, ``cancels`` behind the best prices, or ``momentum``.
        seconds: The length of the day, which starts at 09:30.
        rate: The traders' decisions a second. Each makes about 1.2 events.
        levels: The depth of the book, from 1 to 50.
        ticker: A name that starts with ``SYNTH``.
        date: The date, as ``YYYY-MM-DD``.
        style: ``plain`` has a spread of 2 ticks. ``large-tick`` has one of 1 tick and long queues, and ``small-tick``
            one of 20 ticks and short queues.
        warning: If above 0, hints come in one burst, about so many seconds before their move, and not all along.

    Raises:
        SettingError: If a setting is out of range.

    Example:
        >>> from lob_gym import Synthetic, load_tape
        >>> day = Synthetic(seed=1, signal=0.0, seconds=60)
        >>> load_tape(day).digest == day.generate().digest
        True
    """

    seed: int = 0
    signal: float = 0.8
    carrier: Carrier = "trades"
    seconds: float = 23_400.0
    rate: float = 6.0
    levels: int = 10
    ticker: str = TICKER_PREFIX
    date: str = "2000-01-03"
    style: Style = "plain"
    warning: float = 0.0

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise SettingError(f"{name} is {getattr(self, name)}; it must be from {low} to {high:,}")
        if self.seconds * self.rate > MAX_DRAWS:
            raise SettingError(f"seconds × rate must be at most {MAX_DRAWS:,}")
        if self.carrier not in get_args(Carrier):
            raise SettingError(
                f"carrier is {self.carrier!r}; it must be one of {', '.join(get_args(Carrier))}"
            )
        if self.style not in _SHAPES:
            raise SettingError(f"style is {self.style!r}; it must be one of {', '.join(_SHAPES)}")
        if self.warning and (self.carrier == "momentum" or self.warning < 0.001):
            raise SettingError("a warning is of at least 0.001 s, and is carried by trades or cancels")
        if not (self.ticker.startswith(TICKER_PREFIX) and self.ticker.isalnum()):
            raise SettingError(f"a synthetic ticker is {TICKER_PREFIX} and then only letters or digits")
        try:
            object.__setattr__(self, "date", datetime.date.fromisoformat(self.date).isoformat())
        except ValueError:
            raise SettingError(f"date is {self.date!r}; write it as YYYY-MM-DD") from None

    def open(self) -> Tape:
        """Load the tape from the cache, where it is put the first time.

        Returns:
            The tape.
        """
        settings = repr((_VERSION, dataclasses.astuple(self)))
        return cached_tape(hashlib.sha256(settings.encode()).hexdigest()[:32], self.generate)

    def generate(self) -> Tape:
        """Generate the tape in memory, without the cache.

        Returns:
            The tape.
        """
        shape = _SHAPES[self.style]
        rows, book = self._run()
        rows["price"] = _widen(rows["price"], shape.ticks_a_step)
        book[..., PRICE] = _widen(book[..., PRICE], shape.ticks_a_step)
        rows["size"] *= shape.size_multiple
        book[..., SIZE] *= shape.size_multiple
        info = TapeInfo(
            ticker=self.ticker,
            date=self.date,
            venue=SYNTHETIC,
            price_scale=US_PRICE_SCALE,
            tick=engine.UNITS_PER_TICK,
            lot=US_LOT,
            timezone=NEW_YORK,
            open_ns=US_OPEN_NS,
            close_ns=self._close_ns,
        )
        return Tape.build(info, Messages._make(rows[name] for name in Messages._fields), book)

    def planted(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Reveal the planted signal, which no tape shows.

        Returns:
            The time of each event, and what the hints then stand for: 1 for a rise, -1 for a fall, and 0 for nothing.
        """
        rows, _ = self._run()
        return rows["time"].copy(), rows["planted"] * (self.signal > 0)

    @property
    def _close_ns(self) -> int:
        return US_OPEN_NS + round(self.seconds * NS)

    def _run(self) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Run the market, and give its messages and its books."""
        exchange = engine.make_engine(int(2 * self.seconds * self.rate) + 1000, self.levels)
        exchange.state["time"] = US_OPEN_NS
        order_flow.run_market(exchange, self._make_flow(), self._close_ns)
        count = int(exchange.state[0]["event_count"])
        return exchange.messages[:count], exchange.book[:count]

    def _make_flow(self) -> NDArray[Any]:
        """Make the one row of ``order_flow.FLOW`` that these settings describe."""
        flow = np.zeros(1, order_flow.FLOW)
        flow["random_state"] = int.from_bytes(hashlib.sha256(str(self.seed).encode()).digest()[:8], "little")
        flow["carrier"] = get_args(Carrier).index(self.carrier)
        flow["true_hints_permille"] = round(500 * (1 + self.signal))
        flow["mean_gap_ns"] = round(NS / self.rate)
        flow["reference"] = engine.GRID // 2
        flow["warning_ns"] = round(self.warning * NS)
        for name, value in _SHAPES[self.style]._asdict().items():
            if name in (order_flow.FLOW.names or ()):
                flow[name] = value
        return flow


def _widen(prices: NDArray[Any], ticks_a_step: int) -> NDArray[Any]:
    """Spread the grid's prices over finer ticks. They lie unevenly, or a reader would take a step for a tick."""
    if ticks_a_step == 1:
        return prices
    places = (prices + engine.UNITS_PER_TICK // 2) // engine.UNITS_PER_TICK
    return np.asarray(prices * ticks_a_step + places % 3 * engine.UNITS_PER_TICK)
