"""The settings that say how to reach a language model: the ``[llm]`` table of a brief."""

from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from lob_gym.storage import Model, settings_of

_Price = Annotated[float, Field(ge=0)]


class LLMSettings(Model, hide_input_in_errors=True):
    """How to reach a model. These are stored with a campaign, so none is secret: keys come from the environment.

    Attributes:
        base_url: The server's address, in place of the provider's own.
        concurrency: The most calls that are under way at a time.
        timeout: The seconds allowed for each attempt at a call to a server.
        retries: How many more attempts are made at a call that fails.
        max_reply_tokens: The limit on a reply. A model's hidden reasoning counts towards it.
        temperature: It is sent to the server only if it is set.
        reasoning_effort: It is sent to the server only if it is set.
        prices: Dollars for a million tokens in and for a million out, by a model's full name.
        validation_starts: The start times on which a language-model agent is scored in a search, in place of the
            number that the budget would give.
        test_starts: The same, for the final test.
        tools: Whether a Factory calls the open search's tools, or else makes one mutation a generation. By default
            a model on a server does, unless it has a template of the user's for the latter.
        conversation_tokens: The length at which a Factory's conversation begins again, from the scoreboard.
        prompts: The text of each of the user's templates, by the name of the one that it replaces.
    """

    base_url: str | None = None
    concurrency: int = Field(8, ge=1, le=256)
    timeout: float = Field(120.0, gt=0, le=86_400)
    retries: int = Field(4, ge=0, le=20)
    max_reply_tokens: int = Field(4096, ge=1, le=1_000_000)
    temperature: float | None = Field(None, ge=0, le=2)
    reasoning_effort: str | None = Field(None, pattern="^[a-z]{1,20}$")
    prices: dict[str, tuple[_Price, _Price]] = Field(default_factory=dict)
    validation_starts: int | None = Field(None, ge=2, le=100_000)
    test_starts: int | None = Field(None, ge=1, le=100_000)
    tools: bool | None = None
    conversation_tokens: int = Field(60_000, ge=8_000, le=10_000_000)
    prompts: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, given: "LLMSettings | Mapping[str, Any] | None") -> "LLMSettings":
        """Make settings from a brief's ``[llm]`` table, in which a prompt may be the name of a file."""
        if isinstance(given, Mapping) and given.get("prompts"):
            from harness_factory.llm.templates import read_prompts  # jinja imports slowly

            given = {**given, "prompts": read_prompts(given["prompts"])}
        return settings_of(cls, given, "llm")

    @field_validator("prompts")
    @classmethod
    def _check_prompts(cls, prompts: dict[str, str]) -> dict[str, str]:
        for name, text in prompts.items():
            from harness_factory.llm.templates import compile_user_template  # jinja imports slowly

            compile_user_template(name, text)
        return prompts

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str | None) -> str | None:
        return None if url is None else check_url(url)


def check_url(url: str) -> str:
    """Check a server's address, and return it without outer spaces or a final slash.

    Raises:
        ValueError: If it is no plain HTTP address. The message never repeats it, because it may hold a secret.
    """
    url = url.strip().rstrip("/")
    if any(character in url for character in "@?#"):
        raise ValueError(
            "a base URL is stored and shown, so it may hold no user name, password or query; "
            "put the key in OPENAI_API_KEY or ANTHROPIC_API_KEY"
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise ValueError("a base URL looks like http://localhost:11434/v1 or https://host/v1")
    return url
