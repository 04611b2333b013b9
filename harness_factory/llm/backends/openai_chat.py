"""The back end for ``openai:MODEL``: OpenAI's chat completions, which Ollama, vLLM and llama.cpp serve too."""

from __future__ import annotations

import functools
import hashlib
import json
from typing import TYPE_CHECKING, Any

from harness_factory.llm.backends.protocol import Completion, Fault, Request, ToolCall
from harness_factory.llm.backends.served import ServedBackend
from harness_factory.llm.backends.usage import read_token_counts

if TYPE_CHECKING:
    from openai import OpenAI

_FAULT_BY_FINISH_REASON: dict[str | None, Fault | None] = {
    "length": "cut off",
    "model_length": "cut off",
    "content_filter": "refusal",
}
_LISTING_TIMEOUT_SECONDS = 5
_OLD_LIMIT_NAME = "max_tokens"
_NEW_LIMIT_NAME = "max_completion_tokens"
_REASONING_KEYS = ("reasoning_content", "reasoning_details")
"""Some servers need these back with the calls that they led to."""


class OpenAIBackend(ServedBackend):
    """A ``Backend`` for any server that speaks OpenAI's chat completions."""

    provider = "openai"
    client_class = "OpenAI"
    default_url = "https://api.openai.com/v1"
    _accepted_limit_names: tuple[str, ...] | None = None

    @functools.cached_property
    def weights(self) -> str | None:
        """A hash of what the server's list of models says of this one, or ``None`` if that cannot be read.

        The name is not enough: llama-server answers to any name with the model that it has loaded, and Ollama lets
        a name be given to another model.
        """
        if self.url == self.default_url:
            return None
        self.load()
        timeout = min(self.settings.timeout, _LISTING_TIMEOUT_SECONDS)
        client = self._client.with_options(max_retries=0, timeout=timeout)
        try:
            listed = [model.to_dict(warnings=False) for model in client.models.list().data]
            named = [model for model in listed if model["id"] in (self.model, f"{self.model}:latest")]
            (model,) = named or listed
            meta = model.get("meta") or {}
            facts = [model["id"], model.get("root"), meta.get("n_params"), meta.get("size")]
        except (self._sdk.APIError, AttributeError, LookupError, TypeError, ValueError):
            return None
        if model.get("owned_by") == "library":  # Ollama, whose date is the model's and not the request's
            facts.append(model.get("created"))
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def _call_sdk(self, client: OpenAI, request: Request, max_tokens: int) -> Completion:
        response = self._send(client, request, max_tokens).to_dict(warnings=False)
        choice = response["choices"][0]
        finish_reason = choice.get("finish_reason")
        if finish_reason in ("error", "abort"):
            raise ValueError(finish_reason)  # gateways and vLLM report their own failures so

        message = choice["message"]
        content = message.get("content")
        refusal = message.get("refusal") or _extract_text(content, "refusal")
        tool_calls = message.get("tool_calls") or ()
        tool_arguments = "".join(_extract_text(call["function"]["arguments"]) for call in tool_calls)
        thinking = _extract_text(message.get("reasoning_content") or message.get("reasoning"))
        all_output = thinking + str(content) + tool_arguments
        counts: Any = read_token_counts(response.get("usage") or {}, request, all_output, max_tokens)
        fault: Fault | None = "refusal" if refusal else _FAULT_BY_FINISH_REASON.get(finish_reason)
        if request.tools:
            completion = Completion(text=refusal or _extract_text(content), fault=fault, **counts)
            return _add_calls(completion, message, len(request.exchanges))

        answer = _extract_text(content) + tool_arguments
        if not answer.strip():
            # A server files the whole reply as thinking when a schema keeps the model from closing that.
            answer = thinking
        return Completion(text=refusal or answer, fault=fault, **counts)

    def _send(self, client: OpenAI, request: Request, max_tokens: int) -> Any:
        """Send a request, under each name for the limit on its reply until the server accepts one."""
        # Reasoning models reject sampling parameters, so only those that the user set are sent.
        sampling: Any = self.settings.model_dump(
            include={"temperature", "reasoning_effort"}, exclude_none=True
        )
        untried = self._list_limit_names()
        while True:
            limit_names = untried.pop(0)
            try:
                response = client.chat.completions.create(
                    model=self.model,
                    messages=_write_messages(request),
                    **_describe_reply(request),
                    **sampling | dict.fromkeys(limit_names, max_tokens),
                )
            except (self._sdk.BadRequestError, self._sdk.UnprocessableEntityError) as error:
                is_about_limit = any(name in str(error) for name in limit_names)
                if not (is_about_limit and untried):
                    raise
            else:
                self._accepted_limit_names = limit_names
                return response

    def _list_limit_names(self) -> list[tuple[str, ...]]:
        """List the ways to name the limit on a reply, in the order in which to try them.

        Ollama and llama-cpp-python ignore the new name, and OpenAI's reasoning models refuse the old. So a server
        other than OpenAI's gets both names, and one at a time if it refuses that.
        """
        if self._accepted_limit_names:
            return [self._accepted_limit_names]
        if self.url == self.default_url:
            return [(_NEW_LIMIT_NAME,)]
        return [(_OLD_LIMIT_NAME, _NEW_LIMIT_NAME), (_NEW_LIMIT_NAME,), (_OLD_LIMIT_NAME,)]


def _describe_reply(request: Request) -> dict[str, Any]:
    """Give the argument that asks for a schema or offers tools. No call is forced, as not every server can do that."""
    if not request.tools:
        json_schema = {"name": "reply", "strict": True, "schema": request.schema}
        return {"response_format": {"type": "json_schema", "json_schema": json_schema}}
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.tools
    ]
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def _write_messages(request: Request) -> list[Any]:
    messages = request.messages_with_system
    for exchange in request.exchanges:
        if exchange.reply.calls:
            messages.append(json.loads(exchange.reply.verbatim))
            for call, answer in zip(exchange.reply.calls, exchange.answers, strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": answer})
        else:
            messages.append({"role": "assistant", "content": exchange.reply_text})
            messages += [{"role": "user", "content": answer} for answer in exchange.answers]
    return messages


def _add_calls(completion: Completion, message: dict[str, Any], turn: int) -> Completion:
    """Read a message's calls. Some servers give a call no id, or give its arguments already parsed."""
    calls = []
    to_send_back = []
    for number, sent in enumerate(message.get("tool_calls") or ()):
        arguments = sent["function"]["arguments"] or "{}"
        call = ToolCall(
            id=sent.get("id") or f"call_{turn}_{number}",
            name=sent["function"]["name"],
            arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
        )
        calls.append(call)
        function = {"name": call.name, "arguments": call.arguments}
        to_send_back.append({**sent, "id": call.id, "type": "function", "function": function})
    reasoning = {key: message[key] for key in _REASONING_KEYS if message.get(key)}
    said = {"role": "assistant", "content": completion.text or None, "tool_calls": to_send_back, **reasoning}
    return completion.with_calls(calls, said)


def _extract_text(content: Any, part_type: str = "text") -> str:
    """Take the text of one type from a string, a list of typed parts, or JSON that the server has already parsed."""
    if isinstance(content, list):
        return "".join(_extract_text(part, part_type) for part in content)
    if isinstance(content, dict) and ("type" in content or "text" in content):
        is_wanted = content.get("type", part_type).endswith(part_type)  # "output_text" is text too
        return _extract_text(content.get(part_type)) if is_wanted else ""
    if content is None or part_type != "text":
        return ""
    return content if isinstance(content, str) else json.dumps(content)
