"""From text to a harness's fields. Keywords take any letter case, and the parts any order."""

import difflib
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lark import Lark, Token, Tree, UnexpectedToken

from harness_factory.language.spec import FORMAT, PARTS, SETTINGS, HarnessError

MAX_CHARACTERS = 20_000

# A <word> is that word, and a {field} is any of the field's legal values.
_GRAMMAR = """
start: (observe | augment | decide | constrain | feedback)*
observe: <OBSERVE> <BOOK_LEVELS> book_levels <LOOKBACK> lookback raw_events?
book_levels: {book_levels}
lookback: {lookback}
raw_events: <RAW_EVENTS>
augment: <AUGMENT> (<NONE> | features (<,>? features)*)?
features: {features}
decide: <DECIDE> procedure
procedure: {decide}
constrain: <CONSTRAIN> <OFFSETS> <[> offsets (<,>? offsets)* <]> <FALLBACK> fallback
offsets: {offsets}
fallback: {fallback}
feedback: <FEEDBACK> (memory | history (<,>? feedback_fields)*)
memory: {memory}
history: {history}
feedback_fields: {feedback_fields}
"""
_FIELD_OF_RULE = {"procedure": "decide", "memory": "feedback", "history": "feedback"}
_END = "$END"


def _terminal(word: str) -> str:
    return "W" + word.encode(errors="replace").hex().upper()


@functools.lru_cache(maxsize=4)
def _parser(grammar: str) -> tuple[Lark, dict[str, str]]:
    """The parser, and the word of each terminal. Words are split beforehand, so any can be named in an error."""
    words = {_terminal(word): word for word in re.findall(r"<(\S+?)>", grammar)}
    rules = re.sub(r"<(\S+?)>", lambda match: _terminal(match[1]), grammar)
    return Lark(f"{rules}\n%declare {' '.join(words)}", parser="lalr"), words


def _grammar() -> str:
    def any_of(values: Iterable[str]) -> str:
        return " | ".join(" ".join(f"<{word}>" for word in value.split()) for value in values)

    feedback = SETTINGS["feedback"].values()
    return _GRAMMAR.format(
        memory=any_of(value for value in feedback if not value.startswith("HISTORY")),
        history=any_of(value for value in feedback if value.startswith("HISTORY")),
        **{field: any_of(setting.values()) for field, setting in SETTINGS.items()},
    )


def _tokens(text: str) -> Iterator[Token]:
    end = 1, 1
    for number, line in enumerate(text.splitlines(), 1):
        code, _, comment = line.partition("#")
        if (stated := re.fullmatch(r"\s*format\s+(\d{1,9})\s*", comment, re.I)) and int(stated[1]) > FORMAT:
            raise HarnessError(f"line {number}: format {stated[1]} is newer than this lob-gym's {FORMAT}")
        for match in re.finditer(r"[\[\],]|[^\s\[\],]+", code):
            word = match[0].upper()
            yield Token(_terminal(word), word, line=number, column=match.start() + 1)
            end = number, match.end() + 1
    yield Token(_END, "", line=end[0], column=end[1])


def _error(token: Token, message: str) -> HarnessError:
    return HarnessError(f"line {token.line}, column {token.column}: {message}")


def _unexpected(token: Token, legal: list[str]) -> HarnessError:
    legal.sort(key=lambda word: (word in PARTS, not word.isdigit(), int(word) if word.isdigit() else 0))
    found = "the text ends" if token.type == _END else f"found {token.value[:40]!r}"
    close = difflib.get_close_matches(token.value[:40], [word for word in legal if not word.isdigit()], 1)
    listed = ", ".join(repr(word) if word in "[]," else word for word in legal)
    return _error(token, f"{found}; legal here: {listed}" + "".join(f". Did you mean {w}?" for w in close))


def parse_fields(text: str) -> dict[str, Any]:
    if len(text) > MAX_CHARACTERS:
        raise HarnessError(f"a harness has at most {MAX_CHARACTERS:,} characters")
    parser, words = _parser(_grammar())
    machine = parser.parse_interactive()
    for token in _tokens(text.removeprefix("\ufeff")):
        try:
            tree: Tree[Token] = machine.feed_token(token)
        except UnexpectedToken:
            accepted = machine.accepts()
            raise _unexpected(token, [word for name, word in words.items() if name in accepted]) from None

    found: dict[str, list[Token]] = {}
    parts: set[str] = set()
    for part in tree.children:
        assert isinstance(part, Tree)
        keyword, *rules = part.children
        assert isinstance(keyword, Token)
        if keyword.value in parts:
            raise _error(keyword, f"{keyword} is given twice")
        parts.add(keyword.value)
        for rule in (rule for rule in rules if isinstance(rule, Tree)):
            tokens = [child for child in rule.children if isinstance(child, Token)]
            field = _FIELD_OF_RULE.get(rule.data, str(rule.data))
            found.setdefault(field, []).append(tokens[0].update(value=" ".join(tokens)))
    if missing := [part for part in PARTS if part not in parts and part != "AUGMENT"]:
        raise _error(token, f"the text ends without {', '.join(missing)}")
    if (fallback := found["fallback"][0]).value not in (offsets := [t.value for t in found["offsets"]]):
        raise _error(fallback, f"the fallback must be an allowed offset; legal here: {', '.join(offsets)}")

    fields: dict[str, Any] = {
        field: tuple(token.value for token in tokens) if SETTINGS[field].member else tokens[0].value
        for field, tokens in found.items()
    }
    return fields | {"raw_events": "raw_events" in found}
