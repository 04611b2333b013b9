"""The back end for ``anthropic:MODEL``: the Messages API. Anthropic's OpenAI-style endpoint would ignore the schema."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from harness_factory.llm.backends.protocol import Completion, Fault, Request, ToolCall
from harness_factory.llm.backends.served import ServedBackend
from harness_factory.llm.backends.usage import read_token_counts

if TYPE_CHECKING:
    from anthropic import Anthropic

_FAULT_BY_STOP_REASON: dict[str | None, Fault] = {
    "refusal": "refusal",
    "max_tokens": "cut off",
    "model_context_window_exceeded": "cut off",
    "schema_enforcement_failed": "off schema",
}


class AnthropicBackend(ServedBackend):
    """A ``Backend`` for any server that speaks Anthropic's Messages API."""

    provider = "anthropic"
    client_class = "Anthropic"
    default_url = "https://api.anthropic.com"

    def _call_sdk(self, client: Anthropic, request: Request, max_tokens: int) -> Completion:
        message = client.messages.create(
            model=self.model,
            system=[{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}],
            messages=_write_messages(request),
            max_tokens=max_tokens,
            extra_body=self.settings.model_dump(include={"temperature"}, exclude_none=True),
            **self._describe_reply(request),
        )
        text = "".join(block.text for block in message.content if block.type == "text")
        tool_uses = [block for block in message.content if block.type == "tool_use"]
        answer = text + "".join(json.dumps(block.input) for block in tool_uses)
        thinking = "".join(block.thinking for block in message.content if block.type == "thinking")
        usage = message.usage.to_dict(warnings=False) if message.usage else {}
        counts: Any = read_token_counts(usage, request, thinking + answer, max_tokens)
        fault = _FAULT_BY_STOP_REASON.get(message.stop_reason)
        if not request.tools:
            return Completion(text=answer if answer.strip() else thinking, fault=fault, **counts)
        calls = [ToolCall(id=use.id, name=use.name, arguments=json.dumps(use.input)) for use in tool_uses]
        # The API refuses an empty block of text, though it may itself have sent one.
        blocks = [block for block in message.content if block.type != "text" or block.text.strip()]
        content = [block.to_dict(exclude_none=True, warnings=False) for block in blocks]
        return Completion(text=text, fault=fault, **counts).with_calls(calls, content)

    def _describe_reply(self, request: Request) -> dict[str, Any]:
        """Give the arguments that ask for a schema or offer tools. No call is forced, which thinking would forbid."""
        arguments: dict[str, Any] = {}
        output_config: dict[str, Any] = {}
        if request.tools:
            arguments["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in request.tools
            ]
        else:
            output_config["format"] = {"type": "json_schema", "schema": request.schema}
        if self.settings.reasoning_effort:
            output_config["effort"] = self.settings.reasoning_effort
        if output_config:
            arguments["output_config"] = output_config
        return arguments


def _write_messages(request: Request) -> list[Any]:
    messages = request.messages
    for exchange in request.exchanges:
        calls = exchange.reply.calls
        if calls:
            said = json.loads(exchange.reply.verbatim)
            answers = [
                {"type": "tool_result", "tool_use_id": call.id, "content": answer}
                for call, answer in zip(calls, exchange.answers, strict=True)
            ]
        else:
            said = exchange.reply_text
            answers = [{"type": "text", "text": answer} for answer in exchange.answers]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": answers}]
    if request.exchanges:  # the next request begins with the whole of this one
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return messages
