"""``anthropic:MODEL``: the Messages API. Anthropic's OpenAI-style endpoint would ignore the schema."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from harness_factory.llm.backends.protocol import Completion, Fault, Request
from harness_factory.llm.backends.served import ServedBackend

if TYPE_CHECKING:
    from anthropic import Anthropic

_FAULTS: dict[str | None, Fault] = {
    "refusal": "refusal",
    "max_tokens": "cut off",
    "model_context_window_exceeded": "cut off",
    "schema_enforcement_failed": "off schema",
}


class AnthropicBackend(ServedBackend):
    provider, client_class, default_url = "anthropic", "Anthropic", "https://api.anthropic.com"

    def _call(self, client: Anthropic, request: Request) -> Completion:
        output: Any = {"format": {"type": "json_schema", "schema": request.schema}}
        if self.settings.reasoning_effort:
            output["effort"] = self.settings.reasoning_effort
        message = client.messages.create(
            model=self.model,
            system=[{"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}],
            messages=request.messages,
            output_config=output,
            max_tokens=self.settings.max_reply_tokens,
            extra_body=self.settings.model_dump(include={"temperature"}, exclude_none=True),
        )
        usage = message.usage
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        return Completion(
            text="".join(block.text for block in message.content if block.type == "text"),
            fault=_FAULTS.get(message.stop_reason),
            input_tokens=usage.input_tokens + read + written,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
