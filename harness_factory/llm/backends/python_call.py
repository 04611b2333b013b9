"""The back end for ``python:NAME``, which calls a user's function."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from harness_factory.language.spec import object_schema
from harness_factory.llm.backends.protocol import Completion, ModelError, Request, ToolCall, estimate_tokens
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.reading import find_answer


class _WrittenCall(BaseModel):
    tool: str
    arguments: Any


class FunctionBackend:
    """A ``Backend`` whose replies come from a function that was given to ``language_model``."""

    url = "your function"
    """This is not ``None``, because the function may call a paid service, so that its price is unknown."""
    weights = None

    def __init__(self, model: ModelFunction) -> None:
        self.concurrent = model.concurrent
        self.identity = (model.name, model.mark)
        self._model = model

    def load(self) -> None:
        """Do nothing, since a function is ready as it is."""

    def complete(self, request: Request) -> Completion:
        """Call the function. Any error that it raises is passed on."""
        if not request.tools:
            return self._call_function(request)
        completion = self._call_function(_ask_for_call_as_json(request))
        written = find_answer(completion.text, _WrittenCall)
        calls = []
        if isinstance(written, _WrittenCall):
            calls.append(ToolCall(id="", name=written.tool, arguments=json.dumps(written.arguments)))
        return completion.with_calls(calls, None)

    def _call_function(self, request: Request) -> Completion:
        returned = self._model.function(request.messages_with_system, copy.deepcopy(request.schema))
        try:
            return _make_completion(returned, request)
        except (TypeError, ValueError):
            raise ModelError(
                f"{self._model.name} returned {type(returned).__name__}; it must return text or a dictionary of JSON "
                "values, or else (reply, input_tokens, output_tokens)"
            ) from None

    def find_problem(self, request: Request, completion: Completion) -> None:
        """Find none, since nothing is known of how the function served the request."""


def _ask_for_call_as_json(request: Request) -> Request:
    """Write a request with tools as one with a schema, which is all that a function takes."""
    lines = [
        request.system,
        'Call one tool in each reply, in JSON with the keys "tool" and "arguments". The tools:',
    ]
    lines += [
        f"- {tool.name}: {tool.description} Arguments: {json.dumps(tool.schema)}" for tool in request.tools
    ]
    turns = list(request.turns)
    for exchange in request.exchanges:
        turns += [exchange.reply_text, *exchange.answers]
    names = {"type": "string", "enum": [tool.name for tool in request.tools]}
    schema = object_schema({"tool": names, "arguments": {"anyOf": [tool.schema for tool in request.tools]}})
    return Request("\n".join(lines), tuple(turns), schema)


def _make_completion(returned: Any, request: Request) -> Completion:
    reply, *token_counts = returned if isinstance(returned, tuple) else (returned,)
    text = json.dumps(dict(reply)) if isinstance(reply, Mapping) else reply
    if not token_counts:
        token_counts = [request.likely_tokens, estimate_tokens(text)]
    input_tokens, output_tokens = token_counts
    return Completion(text=text, input_tokens=input_tokens, output_tokens=output_tokens)
