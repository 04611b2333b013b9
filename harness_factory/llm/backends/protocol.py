"""What a back end is: a conversation and a schema or some tools go in, and text or calls of those come out."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_validator

from lob_gym.errors import LobGymError, MissingExtraError

Fault: TypeAlias = Literal["refusal", "cut off", "off schema"]
"""The ways in which a reply can be bad."""

_CHARACTERS_PER_TOKEN = 3


class ModelError(LobGymError):
    """A model could not be asked. This stops a run, and never becomes a fallback action."""


class ToolSpec(NamedTuple):
    """A tool as a model is told of it. ``schema`` is the JSON schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(BaseModel):
    """A model's call of a tool. ``arguments`` is as the model wrote it, and so may not be valid JSON."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    arguments: str


class Exchange(NamedTuple):
    """A reply in a conversation with tools, and an answer to each of its calls. If it has none, it has one reminder."""

    reply: "Completion"
    answers: tuple[str, ...]

    @property
    def reply_text(self) -> str:
        """The reply's words. A provider would refuse an empty message."""
        return self.reply.text.strip() or "(no text)"


@dataclass(frozen=True)
class Request:
    """What a model is asked.

    Attributes:
        system: The system prompt. Many requests share it, so a server can cache its work on it.
        turns: The user's and the model's messages, by turns. The user's come first and last.
        schema: The JSON schema that the reply must follow, unless there are tools.
        tools: Those that the model should call, in place of following a schema.
        exchanges: With tools, all that has been said since ``turns``.
    """

    system: str
    turns: tuple[str, ...]
    schema: dict[str, Any]
    tools: tuple[ToolSpec, ...] = ()
    exchanges: tuple[Exchange, ...] = ()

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
    def texts(self) -> list[str]:
        """All that the model is sure to read, which leaves out any schema and its own earlier thinking."""
        texts = [self.system, *self.turns, *(tool.description for tool in self.tools)]
        for reply, answers in self.exchanges:
            texts += [reply.text, *(call.arguments for call in reply.calls), *answers]
        return texts

    @property
    def latest_turns(self) -> tuple[str, ...]:
        """What a record keeps. In a conversation with tools, the records before it hold the rest."""
        return self.exchanges[-1].answers if self.exchanges else self.turns

    @property
    def contents(self) -> tuple[object, ...]:
        """All that is sent, as JSON values."""
        contents = (self.system, self.turns, self.schema)
        if not self.tools:
            return contents
        said = [(reply.text, reply.verbatim, answers) for reply, answers in self.exchanges]
        return (*contents, self.tools, said)

    @property
    def likely_tokens(self) -> int:
        """An estimate of the prompt's length."""
        return estimate_tokens(*self.texts)


class Completion(BaseModel):
    """What a back end returns.

    Attributes:
        text: The reply.
        fault: How the reply is bad, if the back end knows that it is.
        calls: Its calls of tools, if the request had any. A bad reply has none.
        verbatim: With calls, the provider's own message as JSON. It must be sent back, with any signed thinking.
        input_tokens: All the prompt's tokens, those read from the provider's cache or written to it included.
        output_tokens: The reply's tokens, thinking included.
        cache_read_tokens: The input tokens that the provider read from its cache.
        cache_write_tokens: The input tokens that the provider wrote to its cache.
    """

    model_config = ConfigDict(frozen=True)

    text: str
    fault: Fault | None = None
    calls: tuple[ToolCall, ...] = ()
    verbatim: str = ""
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    cache_read_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0

    @field_validator("text", mode="before")
    @classmethod
    def _replace_surrogates(cls, text: Any) -> Any:
        """Replace any half of a surrogate pair, which could not be stored as UTF-8."""
        return text.encode(errors="replace").decode() if isinstance(text, str) else text

    def with_calls(self, calls: Sequence[ToolCall], message: object) -> "Completion":
        """Make this the reply to a request with tools. It is bad if it calls none, or was cut off or refused."""
        if self.fault or not calls:
            return self.model_copy(update={"fault": self.fault or "off schema"})
        return self.model_copy(update={"calls": tuple(calls), "verbatim": json.dumps(message)})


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
