"""Greedy decoding with transformers, in which llguidance masks every token that would leave the schema."""

import copy
import inspect
import os
from typing import Any

import jinja2
import llguidance.hf
import numpy as np
import torch
import transformers
from cachetools import LRUCache
from llguidance import LLMatcher
from numpy.typing import NDArray

from harness_factory.llm.backends.protocol import Completion, ModelError, Request

_CACHED_PREFIXES = 3
# Small models ramble until they are cut off. Hosted APIs reject these bounds, so they are added only here.
_BOUNDS_BY_TYPE: dict[str, dict[str, Any]] = {
    "string": {"maxLength": 240},
    "number": {"minimum": -999, "maximum": 999, "multipleOf": 0.01},
}


class Decoder:
    """A loaded model, which keeps the attention caches of its latest system prompts.

    Args:
        name: The model's id on the Hugging Face Hub, or its folder.
    """

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        on_gpu = torch.cuda.is_available()
        try:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            if not tokenizer.chat_template:
                raise ValueError("it has no chat template; use an instruction-tuned model")
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype="auto" if on_gpu else torch.float32, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise ModelError(f"local:{name} cannot be loaded: {error}") from None
        self._name = name
        self._tokenizer = tokenizer
        self._model = model.to("cuda" if on_gpu else "cpu").eval()
        # transformers renamed this argument during version 5, and would ignore the wrong name in silence.
        parameters = inspect.signature(model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"
        config = model.config.get_text_config()
        self._context_tokens = getattr(config, "max_position_embeddings", 2**31)
        self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, max(config.vocab_size, len(tokenizer)))
        self._prefix_caches: LRUCache[tuple[int, ...], Any] = LRUCache(_CACHED_PREFIXES)

    @torch.inference_mode()
    def complete(self, request: Request, max_tokens: int) -> Completion:
        """Decode a reply that follows the request's schema, and cut it off after ``max_tokens``."""
        prefix, rest = self._tokenize_prompt(request)
        prompt_tokens = len(prefix) + len(rest)
        if prompt_tokens >= self._context_tokens:
            raise ModelError(
                f"local:{self._name} reads {self._context_tokens:,} tokens, and the prompt has {prompt_tokens:,}"
            )
        attention_cache = self._read_prefix(prefix)
        matcher = self._make_matcher(request.schema)
        reply = self._decode(
            rest, attention_cache, matcher, min(max_tokens, self._context_tokens - prompt_tokens)
        )
        if matcher.is_error():
            raise ModelError(f"local:{self._name} cannot follow the schema: {matcher.get_error()[:400]}")
        return Completion(
            text=self._vocabulary.decode_str(reply),
            fault=None if matcher.is_accepting() else "cut off",
            input_tokens=prompt_tokens,
            output_tokens=len(reply),
        )

    def _tokenize_prompt(self, request: Request) -> tuple[tuple[int, ...], list[int]]:
        """Give the prompt's tokens up to the end of the system text, and the rest.

        The split depends on the request alone, so that rounding, and with it the reply, is the same whether
        or not the prefix was cached.
        """
        messages = request.messages_with_system
        for message in messages:
            for special in self._tokenizer.all_special_tokens:  # quoted text must not open a turn
                message["content"] = message["content"].replace(special, " ")
        try:
            text = self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template of local:{self._name} refuses the prompt: {error}") from None
        before_system, system, _ = text.rpartition(messages[0]["content"])
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        system_tokens = self._tokenizer.encode(before_system + system, add_special_tokens=False)
        split = len(os.path.commonprefix([tokens[:-1], system_tokens]))  # noqa: RUF071 (these are tokens)
        return tuple(tokens[:split]), tokens[split:]

    def _read_prefix(self, prefix: tuple[int, ...]) -> Any:
        """Give a copy of the attention cache after these tokens, or ``None`` if there are none."""
        if prefix and prefix not in self._prefix_caches:
            _, self._prefix_caches[prefix] = self._forward(list(prefix), None)
        return copy.deepcopy(self._prefix_caches.get(prefix))

    def _make_matcher(self, schema: dict[str, Any]) -> LLMatcher:
        grammar = LLMatcher.grammar_from_json_schema(
            _add_bounds(schema),
            overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
        )
        return LLMatcher(self._vocabulary, grammar, log_level=0)

    def _decode(
        self, unread: list[int], attention_cache: Any, matcher: LLMatcher, max_tokens: int
    ) -> list[int]:
        """Choose the reply's tokens. ``unread`` are the tokens that the attention cache does not hold yet."""
        reply: list[int] = []
        while not matcher.is_stopped() and len(reply) < max_tokens:
            tokens = matcher.compute_ff_tokens()  # what the schema dictates needs no pass through the model
            if not tokens:
                logits, attention_cache = self._forward(unread, attention_cache)
                unread = []
                allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)]
                tokens = [int(np.where(allowed, logits, -np.inf).argmax())]
            matcher.consume_tokens(tokens)
            reply += tokens
            unread += tokens
        return reply

    def _forward(self, tokens: list[int], attention_cache: Any) -> tuple[NDArray[np.float32], Any]:
        """Give the next token's logits, and the attention cache with these tokens added."""
        input_ids = torch.tensor([tokens], device=self._model.device)
        cache_argument = {self._cache_argument: attention_cache}
        output = self._model(input_ids=input_ids, use_cache=True, logits_to_keep=1, **cache_argument)
        return output.logits[0, -1].float().cpu().numpy(), output[self._cache_argument]


def _add_bounds(schema: Any) -> Any:
    """Copy a schema, with bounds on each string and number that is not one of a fixed set."""
    if isinstance(schema, list):
        return [_add_bounds(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    bounded = {key: _add_bounds(value) for key, value in schema.items()}
    if "enum" not in schema and "const" not in schema:
        bounded |= _BOUNDS_BY_TYPE.get(str(schema.get("type")), {})
    return bounded
