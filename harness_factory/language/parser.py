"""Reads the text of a harness into its fields. Keywords take any letter case, and the parts any order."""

import difflib
import functools
import re
from collections.abc import Sequence
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from harness_factory.language.spec import FORMAT, PARTS, SETTINGS, HarnessError
from lob_gym import SettingError
from lob_gym.grammar import GUARD_RULES
from lob_gym.sim import Features, View, registered_features
from lob_gym.sim.guards import GUARD_QUANTITIES, Guard

MAX_CHARACTERS = 20_000

_GRAMMAR = rf"""
start: (observe | augment | decide | constrain | guards | feedback)*
observe: "OBSERVE" "BOOK_LEVELS" WORD "LOOKBACK" WORD "RAW_EVENTS"?
augment: "AUGMENT" ("NONE" | WORD (","? WORD)*)?
decide: "DECIDE" WORD
constrain: "CONSTRAIN" ("OFFSETS" | "QUOTES") "[" WORD (","? WORD)* "]" quantities? "FALLBACK" WORD
quantities: "QUANTITIES" "[" WORD (","? WORD)* "]"
guards: "GUARD" guard+
feedback: "FEEDBACK" (WORD | "HISTORY" WORD fields)
fields: (","? WORD)*

// A value of the field that the keyword before it introduces. Spaces separate words, but not within brackets,
// so a whole expression is one word.
WORD: /[^\s\[\],#(]+([ \t]*\(([^()]|\([^()]*\))*\)|(?![^\s\[\],#]))/

{GUARD_RULES}

// Any other word after a guard's action begins the next part.
%override QUANTITY.1: /[ \t]+({"|".join(GUARD_QUANTITIES)})\b/

%ignore /#[^\n]*/
"""

_FIELD_AFTER_KEYWORD = {field.upper(): field for field in SETTINGS} | {
    "AUGMENT": "features",
    "QUOTES": "offsets",
}
_OPTIONAL_PARTS = ("AUGMENT", "GUARD")
_END = "$END"
"""Lark's type for the token that stands for the end of the text."""
_GUARD_START = "_WHEN"
_GUARD_FORM = "WHEN condition THEN action"
_CATCH_ALL_TOKENS = ("COMPARISON", "THRESHOLD", "ACTION", "OPERAND", "BAD_THRESHOLD", "_AND", "_THEN")
"""Outside a guard, Lark gives one of these types only to text that is no ``WORD``, because of its brackets."""
_FORMAT_COMMENT = re.compile(r"[^#]*#\s*FORMAT\s+(\d{1,9})\s*")


def parse_fields(text: str, features: Features | None) -> dict[str, Any]:
    """Read the text of a harness.

    Args:
        text: A whole harness.
        features: The features that it may name, or ``None`` for those that are registered.

    Returns:
        The arguments of ``Harness`` that the text states.

    Raises:
        HarnessError: If the text is not legal. The message gives the line, the column and the legal values.
    """
    if len(text) > MAX_CHARACTERS:
        raise HarnessError(f"a harness has at most {MAX_CHARACTERS:,} characters")
    lines = text.removeprefix("\ufeff").upper().splitlines()
    _check_format(lines)
    return _FieldReader("\n".join(lines), features).read()


def _check_format(lines: Sequence[str]) -> None:
    for number, line in enumerate(lines, 1):
        comment = _FORMAT_COMMENT.fullmatch(line)
        if comment and int(comment[1]) > FORMAT:
            raise HarnessError(f"line {number}: format {comment[1]} is newer than this lob-gym's {FORMAT}")


@functools.cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


class _FieldReader:
    """Follows the parser token by token, and checks each value as it comes, so that the first error is reported."""

    def __init__(self, text: str, features: Features | None) -> None:
        self._text = text
        self._features = features
        self._parser = _build_parser().parse_interactive(text)
        self._values: dict[str, list[Token]] = {}
        self._keywords: set[str] = set()
        self._field = ""  # the field to which the next word belongs
        self._prefix = ""  # a keyword that is part of the next value, as in HISTORY 10
        self._guard_tokens: list[Token] = []  # those of the guard that is being read
        self._last_token: Token | None = None

    def read(self) -> dict[str, Any]:
        """Read the whole text, and return the fields."""
        try:
            for token in self._parser.iter_parse():
                if token.type in self._parser.choices():  # if not, the parser is about to refuse it
                    self._take(token)
            self._parser.feed_eof(self._last_token)
        except (UnexpectedToken, UnexpectedCharacters) as error:
            raise self._explain(error) from None
        self._finish_guard()
        self._check_parts()
        self._check_fallback()

        fields: dict[str, Any] = {
            "raw_events": "RAW_EVENTS" in self._keywords,
            "quoting": "QUOTES" in self._keywords,
        }
        for field, tokens in self._values.items():
            values = tuple(token.value for token in tokens)
            fields[field] = values if SETTINGS[field].member else values[0]
        return fields

    def _take(self, token: Token) -> None:
        self._last_token = token
        if token.type == _GUARD_START or token.type in PARTS:
            self._finish_guard()
        if token.type == _GUARD_START or self._guard_tokens:
            self._guard_tokens.append(token)
        elif token.type == "WORD":
            self._take_word(token)
        else:
            self._take_keyword(token)

    def _take_keyword(self, token: Token) -> None:
        keyword = token.type
        if keyword in PARTS and keyword != "GUARD" and keyword in self._keywords:
            raise _error_at(token, f"{keyword} is given twice")
        self._keywords.add(keyword)
        if keyword == "HISTORY":
            self._prefix = "HISTORY "
        elif keyword in _FIELD_AFTER_KEYWORD:
            self._field = _FIELD_AFTER_KEYWORD[keyword]

    def _take_word(self, token: Token) -> None:
        token = token.update(value="".join(token.value.split()))
        if self._field == "features" and "." in token.value:
            try:
                SETTINGS["features"].canonical([token.value], self._features)
            except HarnessError as error:
                raise _error_at(token, str(error)) from None
        elif token.value not in self._list_legal_words():
            raise _unexpected(token, self._list_legal_words())

        self._values.setdefault(self._field, []).append(token.update(value=self._prefix + token.value))
        if self._prefix:
            self._field = "feedback_fields"
            self._prefix = ""

    def _finish_guard(self) -> None:
        """Check and keep the guard that has been read, if there is one."""
        if not self._guard_tokens:
            return
        first = self._guard_tokens[0]
        text = self._text[first.start_pos : self._guard_tokens[-1].end_pos]
        self._guard_tokens = []
        try:
            # A view refuses an operand that no guard can read.
            View(guards=(Guard.parse(text),), known=self._features or registered_features())
        except SettingError as error:
            raise _error_at(first, str(error)) from None
        self._values.setdefault("guards", []).append(first.update(value=text))

    def _list_legal_words(self) -> list[str]:
        """List the words with which a value of the present field can go on."""
        words = []
        for value in SETTINGS[self._field].values(self._features):
            if value.startswith(self._prefix):
                words.append(value.removeprefix(self._prefix).split()[0])
        return list(dict.fromkeys(words))

    def _explain(self, error: UnexpectedToken | UnexpectedCharacters) -> HarnessError:
        """Turn a syntax error into a message that says what is legal in its place."""
        if self._guard_tokens and all(token.type != "ACTION" for token in self._guard_tokens):
            return _unexpected(self._guard_tokens[0], [_GUARD_FORM])
        try:
            self._finish_guard()
        except HarnessError as earlier_error:
            return earlier_error
        if isinstance(error, UnexpectedCharacters) or error.token.type in _CATCH_ALL_TOKENS:
            message = "a bracket is not closed, or an expression is nested over two deep"
            return HarnessError(f"line {error.line}, column {error.column}: {message}")

        accepted = self._parser.accepts()
        legal = self._list_legal_words() if "WORD" in accepted else []
        keyword_types = accepted - {_END, "WORD", _GUARD_START, "QUANTITY"}
        legal += sorted(_build_parser().get_terminal(name).pattern.value for name in keyword_types)
        if _GUARD_START in accepted:
            legal.append(_GUARD_FORM)
        return _unexpected(error.token, legal)

    def _check_parts(self) -> None:
        missing = [part for part in PARTS if part not in self._keywords and part not in _OPTIONAL_PARTS]
        if missing:
            end = Token.new_borrow_pos(_END, "", self._last_token or Token("", ""))
            raise _error_at(end, f"the text ends without {', '.join(missing)}")

    def _check_fallback(self) -> None:
        fallback = self._values["fallback"][0]
        offsets = [token.value for token in self._values["offsets"]]
        if fallback.value not in offsets:
            message = f"the fallback must be an allowed offset; legal here: {', '.join(offsets)}"
            raise _error_at(fallback, message)


def _error_at(token: Token, message: str) -> HarnessError:
    """Make an error that begins with a token's place. The end of the text is placed after the last token."""
    line = token.end_line if token.type == _END else token.line
    column = token.end_column if token.type == _END else token.column
    return HarnessError(f"line {line or 1}, column {column or 1}: {message}")


def _unexpected(token: Token, legal: Sequence[str]) -> HarnessError:
    """Make an error that lists what could stand in a token's place, and suggests the nearest of those words."""
    word = token.value[:40]
    found = "the text ends" if token.type == _END else f"found {word!r}"
    listed = ", ".join(repr(choice) if choice in ("[", "]", ",") else choice for choice in legal)
    message = f"{found}; legal here: {listed}"
    nearest = difflib.get_close_matches(word, [choice for choice in legal if not choice.isdigit()], n=1)
    if nearest:
        message += f". Did you mean {nearest[0]}?"
    return _error_at(token, message)
