"""The back ends, which make a model's calls. The part of a model's name before the colon picks one."""

from collections.abc import Callable

from harness_factory.llm.backends.anthropic_messages import AnthropicBackend
from harness_factory.llm.backends.local import LocalBackend
from harness_factory.llm.backends.openai_chat import OpenAIBackend
from harness_factory.llm.backends.protocol import Backend, Completion, ModelError, Request
from harness_factory.llm.settings import LLMSettings
from lob_gym import SettingError

__all__ = ["BACKENDS", "Backend", "Completion", "ModelError", "Request", "make_backend"]

BACKENDS: dict[str, Callable[[str, LLMSettings], Backend]] = {
    "openai": OpenAIBackend,
    "anthropic": AnthropicBackend,
    "local": LocalBackend,
}


def make_backend(spec: str, settings: LLMSettings) -> Backend:
    """Make the back end for a model's full name, such as ``openai:MODEL``."""
    provider, _, model = spec.partition(":")
    if provider not in BACKENDS or not model.strip():
        forms = ", ".join(f"{name}:MODEL" for name in BACKENDS)
        raise SettingError(f"{spec!r} names no model; use {forms}")
    return BACKENDS[provider](model.strip(), settings)
