"""Lets a user's Python function stand in the place of a language model."""

import contextlib
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from lob_gym import SettingError


@dataclass(frozen=True)
class ModelFunction:
    """A function that serves as a language model. :func:`language_model` makes one.

    Attributes:
        name: ``python:`` and the name that the user gave.
        function: It takes the messages and the reply's schema, and returns the reply.
        concurrent: Whether it may be called from several threads at once.
        mark: A hash of the function's code and of the plain values that it holds. It is part of the cache's key,
            so that an edited function does not get the old one's replies.
    """

    name: str
    function: Callable[[list[dict[str, str]], dict[str, Any]], Any]
    concurrent: bool
    mark: str


def language_model(function: Callable[..., Any], name: str, *, concurrent: bool = False) -> ModelFunction:
    """Make a function a language model, to be given as an agent or as a Factory.

    Args:
        function: It takes the chat's messages, each with ``role`` and ``content``, and the reply's JSON schema. It
            returns the reply as text or as a dictionary, or else ``(reply, input_tokens, output_tokens)``.
        name: The model's identity in results and in the cache. Use a new one for new weights.
        concurrent: Whether the function may be called from several threads at once.

    Returns:
        A model named ``python:NAME``.

    Raises:
        SettingError: If the name has other characters than letters, digits and ``. / @ + - _``, or the function
            cannot be called with two arguments.

    Example:
        >>> from harness_factory import language_model
        >>> def always_join(messages, schema):
        ...     return {"action": "JOIN"}
        >>> language_model(always_join, "joiner").name
        'python:joiner'
    """
    if not (isinstance(name, str) and re.fullmatch(r"[\w./@+-]{1,100}", name)):
        raise SettingError(
            f"the model's name is {name!r:.100}; use up to 100 letters, digits and . / @ + - _"
        )
    try:
        with contextlib.suppress(ValueError):  # a built-in function may have no signature
            inspect.signature(function).bind([], {})
    except TypeError:
        raise SettingError(
            "a language model is a function(messages, schema) that returns the reply"
        ) from None
    parts = list(_collect_parts(function, set()))
    mark = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return ModelFunction(f"python:{name}", function, concurrent, mark)


def _collect_parts(value: Any, visited: set[int]) -> Iterator[object]:
    """Yield the code and plain values that decide what a callable returns. Mutable containers are left out."""
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif id(value) in visited:
        return
    elif isinstance(value, tuple):
        yield [list(_collect_parts(item, visited)) for item in value]
    elif isinstance(value, functools.partial):
        yield from _collect_parts((value.func, value.args, tuple(value.keywords.items())), visited)
    elif inspect.iscode(value):
        yield value.co_code, value.co_names
        yield from _collect_parts(value.co_consts, visited)
    elif inspect.isfunction(value):
        visited.add(id(value))
        yield from _collect_parts(_unpack_function(value), visited)
    elif callable(value) and not isinstance(value, type):
        visited.add(id(value))
        yield from _collect_parts(_unpack_callable_object(value), visited)


def _unpack_function(function: FunctionType) -> tuple[Any, ...]:
    """Give a function's code, its defaults, and the variables that it reads, but not other modules' functions."""
    closure = inspect.getclosurevars(function)
    variables = []
    for _, value in sorted({**closure.globals, **closure.nonlocals}.items()):
        if not inspect.isfunction(value) or value.__module__ == function.__module__:
            variables.append(value)
    keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
    return (function.__code__, function.__defaults__, keyword_defaults, *variables)


def _unpack_callable_object(value: Any) -> tuple[Any, ...]:
    """Give the function behind a method or an object with ``__call__``, and the object's plain attributes."""
    owner = getattr(value, "__self__", value)
    attributes = getattr(owner, "__dict__", {}).values()
    plain_attributes = [attribute for attribute in attributes if isinstance(attribute, str | int | float)]
    function = getattr(value, "__func__", type(value).__call__)
    return (function if inspect.isfunction(function) else None, *plain_attributes)
