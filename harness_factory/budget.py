"""What a run may spend, and what it has spent."""

from pydantic import Field

from lob_gym import LobGymError
from lob_gym.storage import Model


class BudgetExhaustedError(LobGymError):
    """An agent or a Factory may spend no more. Raised during the search, it only ends the search."""


class Budget(Model):
    """The limits of a search, which stops at whichever comes first.

    Attributes:
        generations: The most proposals.
        minutes: The most time on the clock.
        calls: The most calls to language models.
        tokens: The most tokens that they may read and write.
        dollars: The most that they may cost.
        train_steps: The steps for each harness, when the agent is trained by reinforcement.
    """

    generations: int = Field(30, ge=0, le=10_000)
    minutes: float | None = Field(None, gt=0)
    calls: int | None = Field(None, ge=1)
    tokens: int | None = Field(None, ge=1)
    dollars: float | None = Field(None, gt=0)
    train_steps: int | None = Field(None, ge=1)


class Spend(Model):
    """What language models have used so far. Replies from the cache count, so that a rerun stops where it did."""

    calls: int = 0
    tokens: int = 0
    dollars: float | None = 0.0
    """It is ``None`` if a price is unknown."""
    minutes: float = 0.0

    def __str__(self) -> str:
        calls = "1 call" if self.calls == 1 else f"{self.calls:,} calls"
        price = "price unknown" if self.dollars is None else f"${self.dollars:.4f}"
        return f"{calls}, {self.tokens:,} tokens, {price}, {self.minutes:.1f} min"
