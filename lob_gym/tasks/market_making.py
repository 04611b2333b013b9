"""Market making: a bid and an ask, within a limit on the inventory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import (
    INSIDE,
    PRICE_COUNT,
    Action,
    NamedAction,
    Quote,
    QuoteAction,
    quotes_of,
    with_quotes,
)
from lob_gym.tasks.distances import FIRST_GRADED_QUOTES, RUNGS, continuous_quotes, steps_of
from lob_gym.tasks.kind import TaskKind
from lob_gym.tasks.quoting import QUOTING_RULES
from lob_gym.tasks.slots import Slot
from lob_gym.tasks.templates import Knowledge, Template

_PULL_BEFORE_A_MOVE = "GUARD WHEN MID_FORECAST < ? THEN CANCEL"
_KNOWLEDGE = Knowledge(
    forecast=f"CONSTRAIN QUOTES [0] FALLBACK 0\n{_PULL_BEFORE_A_MOVE}\nGUARD WHEN TIME_LEFT > -1 THEN REPEG",
    reflexes=(
        Template("Pull a quote before the price runs through it.", _PULL_BEFORE_A_MOVE),
        Template("Add no more to a large inventory.", "GUARD WHEN INVENTORY > ? THEN CANCEL"),
        Template(
            "Near the end, only shed the inventory, as what is left must cross.",
            "GUARD WHEN INVENTORY > -0.001 AND TIME_LEFT < ? THEN CANCEL",
        ),
        Template("A narrow spread does not pay for the risk.", "GUARD WHEN SPREAD < ? THEN CANCEL"),
    ),
    choices=Template(
        "Let the agent choose each side's price, by the book and the forecast.",
        "AUGMENT SPREAD IMBALANCE MID_FORECAST\nCONSTRAIN QUOTES [0, 1, IMPROVE, HOLD] FALLBACK 0",
    ),
    advice=Template("A forecast of the mid says which side is safe.", "AUGMENT MID_FORECAST"),
    guard_actions=("CANCEL",),
    grows_from_forecast=True,
)


class MarketMaking(TaskKind):
    """The kind of ``LOBMarketMaking-v0``. An action is a price, or no quote, for each side."""

    name = "market maker"
    env_id = "LOBMarketMaking-v0"
    number = 2
    actions = tuple(QuoteAction)
    side_count = 2
    rewards = ("profit", "shortfall")
    has_continuous_actions = True
    graded_actions = (FIRST_GRADED_QUOTES, FIRST_GRADED_QUOTES + RUNGS**2)
    guard_actions = (*(name for name in Action.__members__ if name != "CROSS"), "CANCEL", "REPEG")
    slots = (
        Slot(
            "inventory", "what we hold, as a fraction of the limit; positive if a fill on our side adds to it"
        ),
        Slot("opposite_resting", "1 if our quote on the other side rests in the book"),
        Slot("opposite_offset", "ticks by which that quote is behind the best price on its side"),
        Slot("opposite_queue_ahead", "ln(1 + shares ahead of that quote)"),
        Slot("half_spread", "ticks from the mid to the best price of either side"),
    )
    figures = ("pnl", "spread_pnl", "inventory_pnl", "inventory", "drawdown", "rejected")
    has_advice = False
    schedules = QUOTING_RULES
    knowledge = _KNOWLEDGE

    def usual_action(self, price: Action) -> NamedAction:
        """Give both quotes this price. As a quote cannot cross, ``CROSS`` leaves neither."""
        return with_quotes(Quote(price), Quote(price))

    def actions_at(self, prices: Sequence[int]) -> tuple[NamedAction, ...]:
        """List every pair of these prices. Where there is a choice of price, a side may go without a quote too."""
        quotes = sorted({*map(Quote, prices), *([Quote.NONE] if len(prices) > 1 else [])})
        return tuple(with_quotes(bid, ask) for ask in quotes for bid in quotes)

    def action_name(self, action: int) -> str:
        """Name an action by its bid and its ask. A graded one goes by their steps from the mid."""
        if action < len(QuoteAction):
            return QuoteAction(action).name
        return "_".join("NONE" if np.isinf(steps) else f"{steps:g}" for steps in steps_of(action))

    def action_named(self, name: str) -> NamedAction:
        """Find an action by its name, in any letter case. One price alone is for both sides."""
        word = name.strip().upper()
        if word in Quote.__members__:
            return with_quotes(Quote[word], Quote[word])
        if word in QuoteAction.__members__:
            return QuoteAction[word]
        raise SettingError(
            f"there is no action {name!r:.40}; each must be one of {', '.join(Quote.__members__)}, "
            "or a bid's and an ask's, as in JOIN_BEHIND_1"
        )

    def bases_among(self, actions: Sequence[NamedAction]) -> Sequence[NamedAction]:
        """List those that quote both sides at one price. From no quotes, a learner could not learn a queue's worth."""
        prices = set(Action) - {Action.CROSS, Action.HOLD}
        return [action for action in actions if action in map(self.usual_action, prices)]

    def aims_inside(self, actions: NDArray[np.int16]) -> NDArray[np.bool_]:
        """Find the actions with a quote that may lie inside the spread, as any graded one may."""
        asks, bids = np.divmod(actions, PRICE_COUNT)
        return np.asarray(np.isin(bids, INSIDE) | np.isin(asks, INSIDE) | (actions >= FIRST_GRADED_QUOTES))

    def in_place_of(self, usual: int, name: str) -> NamedAction:
        """Give the action whose bid has this price, or is cancelled, and whose ask is the usual one."""
        word = "NONE" if name.strip().upper() == "CANCEL" else name.strip().upper()
        if word not in Quote.__members__:
            raise SettingError(
                f"a quote cannot {name!r:.40}; it can CANCEL or {', '.join(Quote.__members__)}"
            )
        return with_quotes(Quote[word], quotes_of(usual)[1])

    def continuous_numbers(self, pairs: ArrayLike, count: int) -> NDArray[np.int64]:
        """Give the numbers of continuous actions, from rows of [bid, ask]."""
        return continuous_quotes(pairs, count)


MARKET_MAKING = MarketMaking()
