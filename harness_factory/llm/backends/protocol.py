"""What a back end is: a conversation and a schema go in, and text comes out."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from lob_gym.errors import LobGymError, MissingExtraError

Fault: TypeAlias = Literal["refusal", "cut off", "off schema"]
"""The ways in which a reply can be bad."""

_CHARACTERS_PER_TOKEN = 3


class ModelError(LobGymError):
    """A model could not be asked. This stops a run, and never becomes a fallback action."""


@dataclass(frozen=True)
class Request:
    """What a model is asked.

    Attributes:
        system: The system prompt. Many requests share it, so a server can cache its work on it.
        turns: The user's and the model's messages, by turns. The user's come first and last.
        schema: The JSON schema that the reply must follow.
    """

    system: str
    turns: tuple[str, ...]
    schema: dict[str, Any]

    @property
    def messages(self) -> list[Any]:
        """The turns as chat messages, each with a ``role`` and a ``content``."""
        roles = ("user", "assistant")
        return [{"role": roles[number % 2], "content": text} for number, text in enumerate(self.turns)]

    @property
    def messages_with_system(self) -> list[Any]:
        """The same, after a message that holds the system prompt."""
        return [{"role": "system", "content": self.system}, *self.messages]

    @property
    def likely_tokens(self) -> int:
        """An estimate of the prompt's length."""
        return estimate_tokens(self.system, *self.turns)


class Completion(BaseModel):
    """What a back end returns.

    Attributes:
        text: The reply.
        fault: How the reply is bad, if the back end knows that it is.
        input_tokens: All the prompt's tokens, those read from the provider's cache or written to it included.
        output_tokens: The reply's tokens, thinking included.
        cache_read_tokens: The input tokens that the provider read from its cache.
        cache_write_tokens: The input tokens that the provider wrote to its cache.
    """

    model_config = ConfigDict(frozen=True)

    text: str
    fault: Fault | None = None
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    cache_read_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0

    @field_validator("text", mode="before")
    @classmethod
    def _replace_surrogates(cls, text: Any) -> Any:
        """Replace any half of a surrogate pair, which could not be stored as UTF-8."""
        return text.encode(errors="replace").decode() if isinstance(text, str) else text


class Backend(Protocol):
    """Makes one model's calls. Making one needs no key, server or weights, so a run from the cache needs none."""

    @property
    def identity(self) -> Sequence[object]:
        """All that decides a reply, besides the request. It is part of the cache's key."""

    @property
    def url(self) -> str | None:
        """Where the model is. It is ``None`` for a model in this process, which is free."""

    @property
    def concurrent(self) -> bool:
        """Whether it can answer several requests at a time."""

    @property
    def weights(self) -> str | None:
        """A fingerprint of the model that a server has behind the name, or ``None`` if it cannot be asked."""

    def load(self) -> None:
        """Get ready to complete requests, unless that is already done."""

    def complete(self, request: Request) -> Completion:
        """Ask the model, or raise ``ModelError``. :meth:`load` must have been called."""

    def find_problem(self, request: Request, completion: Completion) -> str | None:
        """Say how a completion shows that the request was not served as it was asked, if it does."""


def estimate_tokens(*texts: str) -> int:
    """Estimate the tokens of some texts, where there is no tokenizer to ask. For prose it is on the high side."""
    return sum(len(text) for text in texts) // _CHARACTERS_PER_TOKEN + 1


def require_packages(extra: str, *packages: str) -> None:
    """Raise ``MissingExtraError``, naming the extra to install, unless all these packages are there."""
    if not all(importlib.util.find_spec(package) for package in packages):
        raise MissingExtraError(f"a model named {extra}:...", extra)
