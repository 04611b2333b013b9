"""What the back ends that call a server share: the address, the key, and errors that never show the key."""

import dataclasses
import functools
import importlib
import os
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from harness_factory.llm.backends.protocol import Completion, ModelError, Request, require_packages
from harness_factory.llm.backends.usage import fills_window, is_surely_cut
from harness_factory.llm.settings import LLMSettings, check_url
from lob_gym import SettingError

_SHORTEST_SECRET = 8
"""A shorter key is a stand-in such as "none", and blanking that out would spoil replies."""
_DETAIL_CHARACTERS = 400
_CLOSING_TOKENS = 16
"""Servers count up to this many tokens beyond the limit on a reply."""
_PROBE_PADDING = " 0" * 32


class ServedBackend(ABC):
    """The base of the back ends that call a server through a provider's SDK.

    Args:
        model: The model's name on the server.
        settings: How to reach it. The key, and an address that these leave out, come from the environment.
    """

    provider: ClassVar[str]
    """The prefix of its models' names, which is also the name of the SDK's package and of the extra."""
    client_class: ClassVar[str]
    """The name of the SDK's client."""
    default_url: ClassVar[str]
    concurrent = True

    def __init__(self, model: str, settings: LLMSettings) -> None:
        require_packages(self.provider, self.provider, "genai_prices")
        self.model = model
        self.settings = settings
        self._key_variable = f"{self.provider.upper()}_API_KEY"
        self._key = os.environ.get(self._key_variable, "").strip()
        self.url = settings.base_url or self._read_url()
        if self._hide_key(self.url) != self.url:
            raise SettingError(f"a base URL is stored and shown, so it may not hold {self._key_variable}")
        sampling = (settings.max_reply_tokens, settings.temperature, settings.reasoning_effort)
        self.identity = (self.provider, model, self.url, *sampling)
        self._client: Any = None
        self._longest_prompt_tokens = 0  # the most that the server is known to read whole

    def _read_url(self) -> str:
        variable = f"{self.provider.upper()}_BASE_URL"
        try:
            return check_url(os.environ.get(variable) or self.default_url)
        except ValueError as error:
            raise SettingError(f"{variable}: {error}") from None

    @functools.cached_property
    def weights(self) -> str | None:
        """A fingerprint of the model behind the name, for the back ends that can ask for one."""
        return None

    def load(self) -> None:
        """Check the key and make the SDK's client, unless that is already done."""
        if self._client:
            return
        if not self._key and self.url == self.default_url:
            raise ModelError(f"{self.provider}:{self.model} needs a key: set {self._key_variable}")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"{self._key_variable} holds a character that no key has; copy the key again")
        self._sdk = importlib.import_module(self.provider)
        self._client = getattr(self._sdk, self.client_class)(
            api_key=self._key or "none",  # the SDKs insist on one, though a server of one's own may not
            base_url=self.url,
            timeout=self.settings.timeout,
            max_retries=self.settings.retries,
        )

    def complete(self, request: Request) -> Completion:
        """Ask the server. If it may have cut the prompt short, a second call finds out, and its tokens count too."""
        completion = self._ask(request, self.settings.max_reply_tokens)
        input_tokens = completion.input_tokens
        if not self._may_be_cut(request, input_tokens):
            self._longest_prompt_tokens = max(self._longest_prompt_tokens, input_tokens)
            return completion

        # A prompt that fills a window may just fit it. If a longer one counts no more, it did not.
        padded_turns = (*request.turns[:-1], request.turns[-1] + _PROBE_PADDING)
        probe = self._ask(dataclasses.replace(request, turns=padded_turns), _CLOSING_TOKENS)
        if probe.input_tokens <= input_tokens:
            raise ModelError(self._explain_cut(input_tokens))
        self._longest_prompt_tokens = max(self._longest_prompt_tokens, probe.input_tokens)
        probe_tokens = probe.input_tokens + probe.output_tokens
        return completion.model_copy(update={"input_tokens": input_tokens + probe_tokens})

    def find_problem(self, request: Request, completion: Completion) -> str | None:
        """Say so if the counts of tokens show that the server cut the prompt, or ignored the limit on the reply."""
        if is_surely_cut(request, completion.input_tokens):
            return self._explain_cut(completion.input_tokens)
        limit = self.settings.max_reply_tokens
        if completion.output_tokens > limit + _CLOSING_TOKENS:
            return (
                f"{self._label} ignored max_reply_tokens: a reply took {completion.output_tokens:,} tokens, "
                f"thinking included, against a limit of {limit:,}. Set a limit on the server, or raise "
                "max_reply_tokens in a brief's [llm] table"
            )
        return None

    @abstractmethod
    def _call_sdk(self, client: Any, request: Request, max_tokens: int) -> Completion:
        """Make one call through the provider's SDK, whose errors are passed on."""

    @property
    def _label(self) -> str:
        return f"{self.provider}:{self.model} at {self.url}"

    def _may_be_cut(self, request: Request, input_tokens: int) -> bool:
        """Tell whether it takes another call to know if the server read the whole prompt."""
        if self.url == self.default_url or not fills_window(input_tokens):
            return False
        is_in_doubt = self._longest_prompt_tokens <= input_tokens < 2 * request.likely_tokens
        return is_in_doubt and not is_surely_cut(request, input_tokens)

    def _explain_cut(self, input_tokens: int) -> str:
        return (
            f"{self._label} cut the prompt to {input_tokens:,} tokens, so the model did not see all of it. "
            "Give the server a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
        )

    def _ask(self, request: Request, max_tokens: int) -> Completion:
        """Make one call, and keep the key out of its reply and of any error."""
        try:
            completion = self._call_sdk(self._client, request, max_tokens)
        except self._sdk.APIError as error:
            cause = self._explain_failure(error)
        except (AttributeError, LookupError, TypeError, ValueError):
            # The SDKs hand over whatever came with status 200, such as a proxy's login page.
            cause = "answered with something other than a model's reply; check the base URL"
        else:
            return self._hide_key_in_reply(completion)
        # Raised out here, it keeps no link to the SDK's error, whose request holds the key.
        raise ModelError(f"{self._label} {cause}")

    def _explain_failure(self, error: Any) -> str:
        if isinstance(error, self._sdk.APITimeoutError):
            return f"timed out after {self.settings.timeout:g} s; llm.timeout sets the limit"
        if isinstance(error, self._sdk.APIConnectionError):
            return f"cannot be reached: {self._make_printable(error.__cause__ or error)}"
        status = getattr(error, "status_code", None)
        if status == 401:  # its text is left out, because providers quote part of the key there
            advice = "check" if self._key else "set"
            return f"refused the key (HTTP 401): {advice} {self._key_variable}"
        return f"failed with HTTP {status}: {self._make_printable(error.body or error.message)}"

    def _make_printable(self, detail: object) -> str:
        text = self._hide_key(str(detail))[:_DETAIL_CHARACTERS]
        return "".join(character if character.isprintable() else " " for character in text)

    def _hide_key_in_reply(self, completion: Completion) -> Completion:
        calls = [
            call.model_copy(update={"arguments": self._hide_key(call.arguments)}) for call in completion.calls
        ]
        texts = {"text": self._hide_key(completion.text), "verbatim": self._hide_key(completion.verbatim)}
        return completion.model_copy(update={**texts, "calls": tuple(calls)})

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, "***") if len(self._key) >= _SHORTEST_SECRET else text
