"""The back end for ``anthropic:MODEL``: the Messages API. Anthropic's OpenAI-style endpoint would ignore the schema."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from harness_factory.llm.backends.protocol import Completion, Fault, Request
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
        output_config: Any = {"format": {"type": "json_schema", "schema": request.schema}}
        if self.settings.reasoning_effort:
            output_config["effort"] = self.settings.reasoning_effort
        message = client.messages.create(
            model=self.model,
            system=[{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}],
            messages=request.messages,
            output_config=output_config,
            max_tokens=max_tokens,
            extra_body=self.settings.model_dump(include={"temperature"}, exclude_none=True),
        )
        answer = "".join(block.text for block in message.content if block.type == "text")
        answer += "".join(json.dumps(block.input) for block in message.content if block.type == "tool_use")
        thinking = "".join(block.thinking for block in message.content if block.type == "thinking")
        usage = message.usage.to_dict(warnings=False) if message.usage else {}
        return Completion(
            text=answer if answer.strip() else thinking,
            fault=_FAULT_BY_STOP_REASON.get(message.stop_reason),
            **read_token_counts(usage, request, thinking + answer, max_tokens),
        )
