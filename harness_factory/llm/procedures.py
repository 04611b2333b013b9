"""The four ways in which a model can deliberate, and the reply that each step asks for.

Each step is a call of its own, which sees the replies before it.
"""

import functools
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, create_model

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
    step: str, prices: tuple[str, ...], quantities: tuple[str, ...] = (), is_quoting: bool = False
) -> type[ReplyShape]:
    """Make the class that gives the schema of a step's reply, and checks the reply.

    Args:
        step: One of the steps in ``PROCEDURES``.
        prices: The names of the prices that are allowed.
        quantities: Those of the quantities. If there are any, a choice is a price and a quantity.
        is_quoting: Whether a choice is a price for the bid and one for the ask.

    Returns:
        A pydantic model.
    """
    choice: dict[str, Any] = {"action": Literal[prices]}
    if quantities:
        choice = {"price": Literal[prices], "quantity": Literal[quantities]}
    if is_quoting:
        choice = {"bid": Literal[prices], "ask": Literal[prices]}
    types_by_step: dict[str, dict[str, Any]] = {
        "choose": choice,
        "analyze": {"analysis": str},
        "estimate": dict.fromkeys(prices + quantities, float),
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
    if "bid" in choice:
        return kind.action_named(f"{choice['bid']}_{choice['ask']}")
    return kind.action_named(f"{choice['price']}_{choice['quantity']}")
