"""``openai:MODEL``: OpenAI's chat completions, which Ollama, vLLM and llama.cpp serve too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from harness_factory.llm.backends.protocol import Completion, Fault, Request
from harness_factory.llm.backends.served import ServedBackend

if TYPE_CHECKING:
    from openai import OpenAI

_FAULTS: dict[str | None, Fault | None] = {"length": "cut off", "content_filter": "refusal"}


class OpenAIBackend(ServedBackend):
    provider, client_class, default_url = "openai", "OpenAI", "https://api.openai.com/v1"

    def _call(self, client: OpenAI, request: Request) -> Completion:
        # Reasoning models reject sampling parameters, so only those asked for are sent.
        asked: Any = self.settings.model_dump(include={"temperature", "reasoning_effort"}, exclude_none=True)
        response = client.chat.completions.create(
            model=self.model,
            messages=[{"role": "system", "content": request.system}, *request.messages],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            },
            max_completion_tokens=self.settings.max_reply_tokens,
            **asked,
        )
        choice, usage = response.choices[0], response.usage
        if choice.finish_reason in ("error", "abort"):  # gateways and vLLM report their own failures so
            raise ValueError(choice.finish_reason)
        details = usage and usage.prompt_tokens_details
        return Completion(
            text=choice.message.refusal or choice.message.content or "",
            fault="refusal" if choice.message.refusal else _FAULTS.get(choice.finish_reason),
            input_tokens=(usage and usage.prompt_tokens) or 0,
            output_tokens=(usage and usage.completion_tokens) or 0,
            cache_read_tokens=(details and details.cached_tokens) or 0,
        )
