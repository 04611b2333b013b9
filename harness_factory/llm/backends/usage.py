"""Reads a server's counts of tokens, and tells from them whether the server read the whole prompt."""

import re
from typing import Any

from harness_factory.llm.backends.protocol import Request, estimate_tokens

_WORD_OR_NUMBER = re.compile(r"[^\W\d]+|\d{1,3}")
"""Each match takes at least one token."""
_SMALLEST_DEFAULT_WINDOW_TOKENS = 2048
_WINDOW_SIZES = tuple(2**power for power in range(7, 21))
_WINDOW_SLACK_TOKENS = 4


def read_token_counts(
    usage: dict[str, Any], request: Request, output: str, max_tokens: int
) -> dict[str, int]:
    """Read the counts of a ``Completion`` from either provider's ``usage``, or a gateway's mix of the two.

    Args:
        usage: The server's report. What it lacks is estimated, so that a cap still holds.
        request: What was asked.
        output: All the text that came back, thinking included.
        max_tokens: The limit on the reply, which an estimate does not pass.

    Returns:
        The counts, under the names that ``Completion`` has for them.
    """
    cache_read_tokens = _read_largest(
        usage, "prompt_tokens_details.cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens"
    )
    cache_write_tokens = _read_cache_writes(usage)
    input_tokens = _read_input_tokens(usage, cache_read_tokens + cache_write_tokens)
    output_tokens = _read_output_tokens(usage)

    total_tokens = _read_count(usage, "total_tokens")
    if not input_tokens:
        can_subtract = total_tokens > output_tokens > 0
        input_tokens = total_tokens - output_tokens if can_subtract else request.likely_tokens
    output_tokens = max(output_tokens, total_tokens - input_tokens)
    if not output_tokens:
        output_tokens = min(estimate_tokens(output), max_tokens)
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": cache_read_tokens,
        "cache_write_tokens": cache_write_tokens,
    }


def is_surely_cut(request: Request, input_tokens: int) -> bool:
    """Tell whether a server read fewer tokens than the prompt has words and numbers, for want of room.

    A low count for a short prompt is no proof, since some servers leave out what they had cached.
    """
    fewest_tokens = sum(len(_WORD_OR_NUMBER.findall(text)) for text in request.texts)
    if fewest_tokens <= _SMALLEST_DEFAULT_WINDOW_TOKENS:
        return False
    return input_tokens < min(fewest_tokens, request.likely_tokens)


def fills_window(input_tokens: int) -> bool:
    """Tell whether a count is near a power of two. Ollama cuts a prompt to its context window, or to half of it."""
    return any(abs(input_tokens - window) <= _WINDOW_SLACK_TOKENS for window in _WINDOW_SIZES)


def _read_count(usage: dict[str, Any], path: str) -> int:
    """Read the count at ``name`` or ``group.name``. One that is missing, null or negative is 0."""
    group, _, name = path.rpartition(".")
    if group:
        usage = usage.get(group) or {}
    return max(0, int(usage.get(name) or 0))


def _read_largest(usage: dict[str, Any], *paths: str) -> int:
    """Read a count for which servers have several names."""
    return max(_read_count(usage, path) for path in paths)


def _read_cache_writes(usage: dict[str, Any]) -> int:
    in_all = _read_largest(
        usage,
        "prompt_tokens_details.cache_write_tokens",
        "prompt_tokens_details.cache_creation_tokens",
        "cache_creation_input_tokens",
    )
    for_minutes = _read_count(usage, "cache_creation.ephemeral_5m_input_tokens")
    for_an_hour = _read_count(usage, "cache_creation.ephemeral_1h_input_tokens")
    return max(in_all, for_minutes + for_an_hour)


def _read_input_tokens(usage: dict[str, Any], cache_tokens: int) -> int:
    """OpenAI's ``prompt_tokens`` includes the cache's tokens, and Anthropic's ``input_tokens`` does not."""
    prompt_tokens = _read_count(usage, "prompt_tokens")
    if prompt_tokens and prompt_tokens >= cache_tokens:
        return prompt_tokens
    return _read_largest(usage, "prompt_tokens", "input_tokens") + cache_tokens


def _read_output_tokens(usage: dict[str, Any]) -> int:
    output_tokens = _read_largest(usage, "completion_tokens", "output_tokens")
    thinking_tokens = _read_largest(
        usage,
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",
        "reasoning_tokens",
    )
    if thinking_tokens > output_tokens:  # so the thinking was counted apart
        return output_tokens + thinking_tokens
    return output_tokens
