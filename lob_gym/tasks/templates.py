"""What is known to pay in a kind of task, written in the harness language for a search to try."""

from dataclasses import dataclass

KEEP_THE_LEAD = """
GUARD WHEN ORDER_OFFSET > 0.5 THEN IMPROVE
GUARD WHEN ORDER_OFFSET < -1.5 THEN IMPROVE
GUARD WHEN QUEUE_AHEAD > 0 AND SPREAD > 1.5 THEN IMPROVE
GUARD WHEN RESTING > 0.5 THEN HOLD
"""
"""The order moves only when it is outbid, stranded, or queued with room to lead."""


@dataclass(frozen=True)
class Template:
    """Some lines of a harness, which a search lays over another. A guard's threshold may be ``?``.

    Attributes:
        hypothesis: Why they should pay, in a sentence.
        lines: The lines.
    """

    hypothesis: str
    lines: str


@dataclass(frozen=True)
class Knowledge:
    """All that the built-in Factory knows of a kind of task.

    Attributes:
        forecast: The ``CONSTRAIN`` and ``GUARD`` lines of the reference policy ``forecast``, which plays its fallback
            at every decision.
        reflexes: Guards. The first is laid over the best static policy, and each other over the best harness so far.
        choices: Actions and features with which a learner may do better than any guard.
        advice: The same for an agent that cannot weigh many signals itself.
        guard_actions: The actions for which queries seek further guards, as a guard writes them.
        grows_from_forecast: Whether the reflexes are all laid over ``forecast``, as the best static policy may be one
            that never trades.
    """

    forecast: str
    reflexes: tuple[Template, ...]
    choices: Template
    advice: Template
    guard_actions: tuple[str, ...]
    grows_from_forecast: bool = False
