"""The four ways in which a model can deliberate, and the reply that each step asks for.

Each step is a call of its own, which sees the replies before it.
"""

import functools
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, create_model

from lob_gym import Action
from lob_gym.sim import Quantity
from lob_gym.tasks import TaskKind
from lob_gym.tasks.actions import NamedAction

PROCEDURES = {
    "DIRECT": ("choose",),
    "ANALYZE_THEN_CHOOSE": ("analyze", "choose"),
    "COMPARE_ACTIONS": ("estimate", "choose"),
    "PROPOSE_CRITIQUE_REVISE": ("propose", "critique", "revise"),
}
"""The steps of each value of ``DECIDE``. Each step has a prompt in ``prompts/steps``."""


class ReplyShape(BaseModel):
    """The base of the classes that say which keys and values a reply must have."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


@functools.cache
def make_reply_shape(
    step: str, prices: tuple[Action, ...], quantities: tuple[Quantity, ...] = ()
) -> type[ReplyShape]:
    """Make the class that gives the schema of a step's reply, and checks the reply.

    Args:
        step: One of the steps in ``PROCEDURES``.
        prices: The prices that are allowed.
        quantities: The quantities that are allowed. If there are any, a choice is a price and a quantity.

    Returns:
        A pydantic model.
    """
    price_names = tuple(price.name for price in prices)
    quantity_names = tuple(quantity.name for quantity in quantities)
    choice: dict[str, Any] = {"action": Literal[price_names]}
    if quantity_names:
        choice = {"price": Literal[price_names], "quantity": Literal[quantity_names]}
    types_by_step: dict[str, dict[str, Any]] = {
        "choose": choice,
        "analyze": {"analysis": str},
        "estimate": dict.fromkeys(price_names + quantity_names, float),
        "propose": choice | {"reason": str},
        "critique": {"critique": str},
        "revise": choice,
    }
    fields: dict[str, Any] = {key: (annotation, ...) for key, annotation in types_by_step[step].items()}
    return create_model("Reply", __base__=ReplyShape, **fields)


def read_action(reply: BaseModel, kind: TaskKind) -> NamedAction:
    """Find the action that the reply to a procedure's last step names."""
    choice = reply.model_dump()
    if "action" in choice:
        return kind.action_named(choice["action"])
    return kind.action_named(f"{choice['price']}_{choice['quantity']}")
