"""The back ends, picked by the part of a model's name before the colon."""

from collections.abc import Callable

from harness_factory.llm.backends.anthropic_messages import AnthropicBackend
from harness_factory.llm.backends.local import LocalBackend
from harness_factory.llm.backends.openai_chat import OpenAIBackend
from harness_factory.llm.backends.protocol import Backend, Completion, ModelError, Request
from harness_factory.llm.settings import LLMSettings
from lob_gym import SettingError

__all__ = ["BACKENDS", "Backend", "Completion", "ModelError", "Request", "backend_for"]

BACKENDS: dict[str, Callable[[str, LLMSettings], Backend]] = {
    "openai": OpenAIBackend,
    "anthropic": AnthropicBackend,
    "local": LocalBackend,
}


def backend_for(spec: str, settings: LLMSettings) -> Backend:
    provider, _, model = spec.partition(":")
    if provider not in BACKENDS or not model.strip():
        raise SettingError(f"{spec!r} names no model; use {', '.join(f'{name}:MODEL' for name in BACKENDS)}")
    return BACKENDS[provider](model.strip(), settings)
