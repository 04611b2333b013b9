"""The four ways to deliberate. Each step is a call of its own, which sees the replies before it."""

import functools
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, create_model

from lob_gym import Action

PROCEDURES = {
    "DIRECT": ("choose",),
    "ANALYZE_THEN_CHOOSE": ("analyze", "choose"),
    "COMPARE_ACTIONS": ("estimate", "choose"),
    "PROPOSE_CRITIQUE_REVISE": ("propose", "critique", "revise"),
}
"""The steps of each value of ``DECIDE``. Each step has a prompt in ``prompts/steps``."""


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


@functools.cache
def shape_of(step: str, actions: tuple[Action, ...]) -> type[Shape]:
    """What a step's reply must be. It gives the schema that the model is held to, and checks the reply."""
    names = tuple(action.name for action in actions)
    choice: Any = Literal[names]
    shapes: dict[str, dict[str, Any]] = {
        "choose": {"action": choice},
        "analyze": {"analysis": str},
        "estimate": dict.fromkeys(names, float),
        "propose": {"action": choice, "reason": str},
        "critique": {"critique": str},
        "revise": {"action": choice},
    }
    fields: dict[str, Any] = {name: (kind, ...) for name, kind in shapes[step].items()}
    return create_model("Reply", __base__=Shape, **fields)
