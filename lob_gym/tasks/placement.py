"""The placement of one small order: at each decision, the agent prices all that is left of it."""

from collections.abc import Sequence

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import Action, NamedAction, ParentAction, price_of
from lob_gym.tasks.kind import TaskKind
from lob_gym.tasks.templates import KEEP_THE_LEAD, Knowledge, Template

_CROSS_BEFORE_A_MOVE = "GUARD WHEN MID_FORECAST > ? THEN CROSS"
_EVERY_PRICE = "CONSTRAIN OFFSETS [0, 1, 2, 4, IMPROVE, MID, CROSS, HOLD] FALLBACK 0"
_KNOWLEDGE = Knowledge(
    forecast=f"CONSTRAIN OFFSETS [IMPROVE] FALLBACK IMPROVE\n{_CROSS_BEFORE_A_MOVE}{KEEP_THE_LEAD}",
    reflexes=(
        Template("Cross before the price runs away.", _CROSS_BEFORE_A_MOVE),
        Template(
            "Crossing is cheaper when the best price can fill all of the order, so a smaller forecast is reason to.",
            "GUARD WHEN MID_FORECAST > ? AND OPPOSITE.SIZE > 0.999 THEN CROSS",
        ),
        Template(
            "Near the deadline a passive fill is less likely, so a smaller forecast is reason to cross.",
            "GUARD WHEN MID_FORECAST > ? AND TIME_LEFT < ? THEN CROSS",
        ),
    ),
    choices=Template(
        "Let the agent choose its price, and when to keep its place, by the book and the forecast.",
        f"AUGMENT SPREAD IMBALANCE MID_FORECAST\n{_EVERY_PRICE}",
    ),
    advice=Template(
        "A model fitted on earlier data can weigh the signals.",
        "AUGMENT ADVICE\nCONSTRAIN OFFSETS [0, IMPROVE, CROSS, HOLD] FALLBACK 0",
    ),
    guard_actions=("CROSS", "BEHIND_1"),
)


class Placement(TaskKind):
    """The kind of ``LOBPlacement-v0`` and ``LOBExecution-v0``. An action is a price."""

    name = "placement"
    env_id = "LOBExecution-v0"
    number = 0
    actions = tuple(Action)
    constants = tuple(Action)
    knowledge = _KNOWLEDGE

    def usual_action(self, price: Action) -> NamedAction:
        """Give the price itself."""
        return price

    def actions_at(self, prices: Sequence[int]) -> tuple[NamedAction, ...]:
        """List the prices themselves."""
        return tuple(Action(price) for price in prices)

    def action_name(self, action: int) -> str:
        """Name an action by its price."""
        return price_of(action).name

    def action_named(self, name: str) -> NamedAction:
        """Find a price by its name, in any letter case."""
        word = name.strip().upper()
        if word in Action.__members__:
            return Action[word]
        message = f"there is no action {name!r:.40}; each must be one of {', '.join(Action.__members__)}"
        if word in ParentAction.__members__:
            message += ". A quantity needs LOBParentOrder-v0"
        raise SettingError(message)


PLACEMENT = Placement()
