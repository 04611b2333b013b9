"""The textbook rules of market making, which are its static policies. Prices are in ticks, and times in seconds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import PRICE_COUNT, Action, Quote, QuoteAction
from lob_gym.tasks.distances import STEPS_A_SPREAD, STEPS_A_TICK, graded_quotes
from lob_gym.tasks.tuning import Alternatives, Terms, descend

RuleName: TypeAlias = Literal["no-quotes", "touch", "fixed-spread", "avellaneda-stoikov", "glft"]
RULE_NAMES: tuple[RuleName, ...] = get_args(RuleName)
Floats: TypeAlias = NDArray[np.float64]

_RETREATS = np.array([Quote.IMPROVE, Quote.JOIN, Quote.BEHIND_1, Quote.BEHIND_2, Quote.BEHIND_4, Quote.NONE])
"""The quotes of ``touch``, from the side that sheds inventory to the side that must take no more."""
_IMPROVING_RETREATS = np.array([Quote.MID, *_RETREATS])
_SKEWS = (0.0, 1.0, 2.0, 4.0, 20.0)
_WIDTHS = (1.0, 0.5, 0.75, 2.0, 4.0, 8.0)
_SHEDDING_TIMES = (0.0, 0.1, 0.3)
_RISK_AVERSIONS = (1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)


def avellaneda_stoikov(
    risk_aversion: float, volatility: float, decay: float, seconds_left: ArrayLike
) -> tuple[Floats, Floats]:
    """Give the half spread of Avellaneda and Stoikov (2008), and how far each unit held lowers both quotes."""
    skew = risk_aversion * volatility**2 * np.asarray(seconds_left, np.float64)
    return skew / 2 + math.log1p(risk_aversion / decay) / risk_aversion, skew


def glft(risk_aversion: float, volatility: float, arrival_rate: float, decay: float) -> tuple[float, float]:
    """Give the same two figures by Guéant, Lehalle and Fernandez-Tapia (2013), for a distant deadline."""
    log_ratio = math.log1p(risk_aversion / decay)
    growth = math.exp((decay / risk_aversion + 1) * log_ratio)
    skew = volatility * math.sqrt(risk_aversion / (2 * arrival_rate * decay) * growth)
    return log_ratio / risk_aversion + skew / 2, skew


@dataclass(frozen=True)
class QuotingRule:
    """A rule's settings, and the quotes that follow from them.

    :class:`lob_gym.evaluation.Quoter` is the agent that plays this rule, and describes each setting.
    """

    name: RuleName = "touch"
    skew: float = 0.0
    half_spread: float = 0.5
    width: float = 1.0
    risk_aversion: float = 0.01
    volatility: float = 1.0
    arrival_rate: float = 1.0
    decay: float = 1.0
    improves: bool = False
    sheds_from: float = 0.0
    kind: Literal["quoter"] = "quoter"

    def __post_init__(self) -> None:
        if self.name not in RULE_NAMES:
            raise SettingError(f"a quoter is one of {', '.join(RULE_NAMES)}")
        positive = (self.half_spread, self.width, self.risk_aversion, self.arrival_rate, self.decay)
        is_sound = all(0 < value < math.inf for value in positive)
        if not (
            is_sound
            and 0 <= self.skew < math.inf
            and 0 <= self.volatility < math.inf
            and 0 <= self.sheds_from <= 1
        ):
            raise SettingError(
                "a quoter's skew and volatility must not be negative, sheds_from must be from 0 to 1, "
                "and its other numbers above 0"
            )

    def __str__(self) -> str:
        return f"{self.name} ({self.settings})" if self.settings else self.name

    @property
    def settings(self) -> str:
        """The settings that matter to its rule, in words."""
        fitted = (
            f"risk aversion {self.risk_aversion:g}, volatility {self.volatility:.3g}, decay {self.decay:.3g}"
        )
        words = {
            "no-quotes": "",
            "touch": f"{'improving, ' if self.improves else ''}skew {self.skew:g}",
            "fixed-spread": f"{self.width * self.half_spread:.3g} ticks from the mid",
            "avellaneda-stoikov": fitted,
            "glft": f"{fitted}, arrival rate {self.arrival_rate:.3g}",
        }[self.name]
        return f"{words}, sheds in the last {self.sheds_from:.0%}" if words and self.sheds_from else words

    @property
    def _retreats(self) -> NDArray[np.int64]:
        return _IMPROVING_RETREATS if self.improves else _RETREATS

    @property
    def prices(self) -> set[Action]:
        """The named prices that it may play, which a harness must allow."""
        if self.name != "touch":
            return set()
        quotes = (self._retreats[:-1] if self.skew else self._retreats[1:2]).tolist()
        return {Action(quote) for quote in quotes}

    @property
    def slots_read(self) -> tuple[str, ...]:
        """The slots that :meth:`choose` needs."""
        return "time_left", "inventory", "half_spread"

    def choose(self, values: NDArray[np.float32], task: Terms) -> NDArray[np.int64]:
        """Give an action for each row of ``values``, whose columns are :attr:`slots_read`."""
        time_left, inventory, half_spread = values.T.astype(np.float64)
        if self.name == "no-quotes":
            return np.full(len(values), int(QuoteAction.NONE_NONE))
        is_shedding = time_left < self.sheds_from
        lacks_bid = is_shedding & (inventory >= 0)
        lacks_ask = is_shedding & (inventory <= 0)
        if self.name == "touch":
            steps = np.rint(self.skew * inventory).astype(np.intp)
            bids = np.where(lacks_bid, Quote.NONE, self._retreats.take(1 + steps, mode="clip"))
            asks = np.where(lacks_ask, Quote.NONE, self._retreats.take(1 - steps, mode="clip"))
            return np.asarray(bids + PRICE_COUNT * asks)
        bid_ticks, ask_ticks = self.distances(inventory * task.quotes_held, time_left * task.horizon)
        steps_a_tick = STEPS_A_SPREAD / (2 * half_spread) if task.offsets == "spread" else STEPS_A_TICK
        return graded_quotes(
            np.where(lacks_bid, np.inf, bid_ticks * steps_a_tick),
            np.where(lacks_ask, np.inf, ask_ticks * steps_a_tick),
        )

    def distances(self, held: ArrayLike, seconds_left: ArrayLike) -> tuple[Floats, Floats]:
        """Give how far below the mid a rule that prices from there bids, and how far above it asks.

        Args:
            held: The inventory, in quotes.
            seconds_left: The time to the deadline.

        Returns:
            The two distances, in ticks, before they are rounded outwards to a legal price.
        """
        half_spread: ArrayLike = self.width * self.half_spread
        skew: ArrayLike = 0.0
        if self.name == "avellaneda-stoikov":
            half_spread, skew = avellaneda_stoikov(
                self.risk_aversion, self.volatility, self.decay, seconds_left
            )
        elif self.name == "glft":
            half_spread, skew = glft(self.risk_aversion, self.volatility, self.arrival_rate, self.decay)
        shift = np.multiply(skew, held, dtype=np.float64)
        return np.add(half_spread, shift), np.subtract(half_spread, shift)

    def tune(self, cost: Callable[[Self], float]) -> Self:
        """Find the cheapest values of the settings that are not fitted."""
        if self.name == "no-quotes":
            return self
        alternatives: Alternatives = [{"risk_aversion": aversion} for aversion in _RISK_AVERSIONS]
        if self.name == "touch":
            alternatives = [
                {"skew": skew, "improves": improves} for improves in (False, True) for skew in _SKEWS
            ]
        elif self.name == "fixed-spread":
            alternatives = [{"width": width} for width in _WIDTHS]
        return descend(self, [alternatives, [{"sheds_from": time} for time in _SHEDDING_TIMES]], cost)


QUOTING_RULES = tuple(QuotingRule(name) for name in RULE_NAMES)
"""Never quoting comes first, so that it wins a tie."""
