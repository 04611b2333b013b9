"""Finds the answer in a reply. Many servers ignore a schema, or wrap the JSON in thinking, fences or prose."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, get_args

from pydantic import BaseModel

_THINKING_TAG = re.compile(r"[<\[◁](/?)(?:\w+:)?(?:think|thinking|thought|reasoning)[>\]▷]", re.IGNORECASE)
"""Its group is the slash of a closing tag."""
_FINAL_CHANNEL = "<|channel|>final"
"""In gpt-oss's format, all that comes before this is thinking."""
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS = 200
_QUOTED_CHARACTERS = 200


class _JsonObject(list[tuple[str, Any]]):
    """A JSON object, as pairs of key and value. Unlike a dictionary, it keeps a key that is given twice."""


_DECODER = json.JSONDecoder(object_pairs_hook=_JsonObject, strict=False)


def find_answer(text: str, shape: type[BaseModel]) -> BaseModel | None:
    """Find the one answer that a reply gives.

    Args:
        text: The reply.
        shape: The class that the answer must fit.

    Returns:
        The answer, or ``None`` if the reply gives none, an illegal one, or two that differ.
    """
    try:
        answers = [shape.model_validate(_read_fields(found, shape)) for found in _find_objects(text, shape)]
    except (ValueError, RecursionError):
        return None
    if answers and all(answer == answers[0] for answer in answers):
        return answers[0]
    return None


def match_spelling(word: str, words: Collection[str]) -> str:
    """Find the one of ``words`` that differs from ``word`` only in letter case or outer spaces, or return ``word``."""
    matches = {candidate for candidate in words if candidate.casefold() == word.strip().casefold()}
    return matches.pop() if len(matches) == 1 else word


def quote_start(text: str) -> str:
    """Quote the start of a reply, on one line."""
    quoted = repr(text[:_QUOTED_CHARACTERS])
    return f"{quoted}..." if len(text) > _QUOTED_CHARACTERS else quoted


def _find_objects(text: str, shape: type[BaseModel]) -> Iterator[_JsonObject]:
    """Yield each object in a reply that has any of the shape's keys."""
    try:
        decoded = _DECODER.decode(text)
    except json.JSONDecodeError:
        decoded = text
    if not isinstance(decoded, str):
        yield from _find_nested_objects(decoded, shape)
        return

    # The reply is prose, or a JSON string that holds the answer.
    text = _remove_thinking(decoded)
    bare_word = text.strip("`*'\". \r\n\t")
    if len(shape.model_fields) == 1 and bare_word.isidentifier():
        (key,) = shape.model_fields
        yield _JsonObject([(key, bare_word)])
    values, prose = _split_json_from_prose(text)
    for value in values:
        yield from _find_nested_objects(value, shape)
    keys = "|".join(map(re.escape, shape.model_fields))
    if re.search(rf"""["']({keys})["']\s*:\s*["']?[\w{{]""", prose, re.IGNORECASE):
        raise ValueError("another answer, in broken JSON")


def _split_json_from_prose(text: str) -> tuple[list[Any], str]:
    """Decode each well-formed JSON object in a text. Return those, and the text that is left."""
    values: list[Any] = []
    prose = ""
    position = 0
    for _ in range(_MOST_OBJECTS):
        opening = _OBJECT_START.search(text, position)
        if not opening:
            return values, prose + text[position:]
        try:
            value, end = _DECODER.raw_decode(text, opening.start())
        except json.JSONDecodeError:
            prose += text[position : opening.end()]
            position = opening.end()
        else:
            values.append(value)
            prose += text[position : opening.start()]
            position = end
    raise ValueError("too many objects")


def _remove_thinking(text: str) -> str:
    """Remove each block of thinking. One may lack its opening tag, which a chat template can supply, or its end."""
    pieces = _THINKING_TAG.split(text.rpartition(_FINAL_CHANNEL)[2])
    kept = [pieces[0]]
    is_thinking = False
    for slash, after_tag in zip(pieces[1::2], pieces[2::2], strict=True):
        if slash:
            if not is_thinking:  # the block had no opening tag, so it began with the reply
                kept.clear()
            kept.append(after_tag)
        is_thinking = not slash
    return "".join(kept)


def _find_nested_objects(value: Any, shape: type[BaseModel]) -> Iterator[_JsonObject]:
    """Search at every depth, because some servers put the answer in a list, or under the schema's name."""
    if isinstance(value, _JsonObject):
        if any(match_spelling(key, shape.model_fields) in shape.model_fields for key, _ in value):
            yield value
        for _, member in value:
            yield from _find_nested_objects(member, shape)
    elif isinstance(value, list):
        for item in value:
            yield from _find_nested_objects(item, shape)


def _read_fields(found: _JsonObject, shape: type[BaseModel]) -> dict[str, Any]:
    """Take the shape's fields from an object, in the shape's own spelling.

    Other keys are left out, but it is an error if one of them names another choice.
    """
    annotations = {name: field.annotation for name, field in shape.model_fields.items()}
    fields: dict[str, Any] = {}
    other_words = []
    for key, given in found:
        name = match_spelling(key, annotations)
        if name in annotations:
            value = _convert_value(given, annotations[name])
            if fields.setdefault(name, value) != value:
                raise ValueError(f"two values of {name}")
        elif isinstance(given, str):
            other_words.append(given)

    for name, value in fields.items():
        not_chosen = [choice for choice in get_args(annotations[name]) if choice != value]
        if any(match_spelling(word, not_chosen) in not_chosen for word in other_words):
            raise ValueError(f"two choices of {name}")
    return fields


def _convert_value(value: Any, annotation: Any) -> Any:
    """Convert a value to a field's type, where its meaning is plain. Anything else is left for pydantic to refuse."""
    if isinstance(value, _JsonObject) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _read_fields(value, annotation)
    if isinstance(value, _JsonObject) and annotation is Any:
        return dict(value)
    if isinstance(value, str):
        if annotation is float:
            return float(value)
        without_surrogates = value.encode(errors="replace").decode()  # they could not be stored
        return match_spelling(without_surrogates, get_args(annotation))
    if annotation is str and type(value) is int:
        return str(value)
    return value
