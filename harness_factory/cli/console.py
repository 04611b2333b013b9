"""Where commands print. Markup is off, so that text from files and models stays text."""

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)
