"""Builds the HTML in which objects show themselves in a notebook. Whatever is given is escaped, so text stays text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_NAME_STYLE = "text-align:left"
_FIGURE_STYLE = "text-align:right;white-space:nowrap;padding-left:1em"
_FACT_STYLE = "text-align:left;padding-right:1em"


class Html(str):
    """Markup that this module made. It is the only text that is not escaped again."""


def _tag(name: str, *parts: object, style: str = "") -> Html:
    inner = "".join(part if isinstance(part, Html) else escape(str(part)) for part in parts)
    opening = f'<{name} style="{style}">' if style else f"<{name}>"
    return Html(f"{opening}{inner}</{name}>")


def _grid_row(cell_tag: str, cells: Sequence[object]) -> Html:
    tags = []
    for column, cell in enumerate(cells):
        tags.append(_tag(cell_tag, cell, style=_NAME_STYLE if column == 0 else _FIGURE_STYLE))
    return _tag("tr", *tags)


def grid(headers: Sequence[str], lines: Iterable[Sequence[object]], caption: str = "") -> Html:
    """Make a table whose first column names its rows, under a caption."""
    head = _tag("thead", _grid_row("th", headers))
    body = _tag("tbody", *(_grid_row("td", line) for line in lines))
    title = _tag("div", caption, style="white-space:pre-line")
    return _tag("div", title, _tag("table", head, body), style="overflow-x:auto;margin:.6em 0")


def facts(values: Mapping[str, object]) -> Html:
    """Make a table with a name and a value on each line."""
    rows = []
    for name, value in values.items():
        rows.append(_tag("tr", _tag("th", name, style=_FACT_STYLE), _tag("td", value, style=_FACT_STYLE)))
    return _tag("table", *rows)


def code(text: str) -> Html:
    """Make a block of text in a fixed-width font."""
    return _tag("pre", text, style="white-space:pre-wrap")


def small_print(notes: Iterable[str]) -> Html:
    """Make a list of notes in small type."""
    return _tag("ul", *(_tag("li", note) for note in notes), style="font-size:.85em;opacity:.8")


def card(title: str, *parts: str) -> str:
    """Put parts under a title, for ``_repr_html_`` to return. A part that is plain text becomes a paragraph."""
    heading = _tag("p", _tag("strong", title))
    body = "".join(part if isinstance(part, Html) else _tag("p", part) for part in parts if part)
    # Without these classes, Jupyter would set whatever stands between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}</div>'
