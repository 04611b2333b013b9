"""Loads, checks and fills the prompts' Jinja templates: those in ``prompts``, and any of the user's in their place."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness_factory.llm.units import format_number
from lob_gym import SettingError

MAX_CHARACTERS = 100_000
_FOLDER = Path(__file__).with_name("prompts")
_FILES = {path.stem: path.relative_to(_FOLDER).as_posix() for path in sorted(_FOLDER.rglob("*.md"))}
_FILE_NAME = re.compile(r"[^\s{]+|.*\.(md|txt|jinja2?|j2)", re.IGNORECASE)
"""A prompt is taken for a file's name if it is one word, or one line that ends as such a name does."""


@functools.cache
def _make_environment(environment_class: type[jinja2.Environment]) -> jinja2.Environment:
    environment = environment_class(
        loader=jinja2.FileSystemLoader(_FOLDER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["figure"] = format_number
    return environment


def template_text(name: str) -> str:
    """Read a built-in prompt template, as a start for one of your own.

    Args:
        name: ``agent``, ``observation``, ``search``, ``factory`` or ``experience``; or one of the steps ``choose``,
            ``analyze``, ``estimate``, ``propose``, ``critique`` and ``revise``.

    Returns:
        The template, in Jinja's syntax.

    Raises:
        SettingError: If no template has this name.

    Example:
        >>> from harness_factory.llm.templates import template_text
        >>> template_text("critique").split(".")[0]
        'In one sentence, give the strongest objection to that proposal'
    """
    if name not in _FILES:
        raise SettingError(f"no prompt is named {name!r:.40}; there are {', '.join(_FILES)}")
    return (_FOLDER / _FILES[name]).read_text(encoding="utf-8")


@functools.lru_cache(maxsize=64)
def compile_user_template(name: str, text: str) -> jinja2.Template:
    """Check and compile a user's template.

    Args:
        name: The name of the built-in template that it replaces, whose variables it may read.
        text: The template.

    Returns:
        The template, in Jinja's sandbox: it is stored with the user's agent, and loading that must run no code.

    Raises:
        SettingError: If it is empty, too long or malformed, or reads a variable or a file that it may not.
    """
    environment = _make_environment(ImmutableSandboxedEnvironment)
    known = _list_variables(name, environment)
    if not text.strip() or len(text) > MAX_CHARACTERS:
        raise SettingError(f"the prompt {name} must have from 1 to {MAX_CHARACTERS:,} characters")
    try:
        syntax_tree = environment.parse(text)
        unknown = meta.find_undeclared_variables(syntax_tree) - known
        template = environment.from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise SettingError(f"the prompt {name}, line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise SettingError(f"the prompt {name} is nested too deeply") from None
    if unknown:
        listed = ", ".join(sorted(known)) or "none"
        raise SettingError(f"the prompt {name} has no variable {min(unknown)!r:.40}; it has {listed}")

    included = {file for file in meta.find_referenced_templates(syntax_tree) if file}
    missing = included - set(_FILES.values())
    if missing:
        listed = ", ".join(_FILES.values())
        raise SettingError(f"the prompt {name} includes {min(missing)!r:.40}; it can include only {listed}")
    return template


def _list_variables(name: str, environment: jinja2.Environment) -> set[str]:
    """List the variables that a user's template of this name may read."""
    variables = meta.find_undeclared_variables(environment.parse(template_text(name)))
    if _FILES[name].startswith("steps/") and "quantities" in variables:
        variables.add("parent")  # the docs give a step's template this one too
    if name == "agent":
        variables |= {"fees_ticks", "expressions"}  # users' templates have always had these
    return variables


def render(name: str, prompts: Mapping[str, str] | None = None, /, **variables: Any) -> str:
    """Fill a template.

    Args:
        name: The template's name.
        prompts: The text of the user's templates, by name. The built-in one is used unless this has the name.
        **variables: What the template can read.

    Returns:
        The text, without outer spaces.
    """
    if not prompts or name not in prompts:
        template = _make_environment(jinja2.Environment).get_template(_FILES[name])
        return template.render(variables).strip()
    try:
        return compile_user_template(name, prompts[name]).render(variables).strip()
    except (jinja2.TemplateError, ArithmeticError, TypeError) as error:
        raise SettingError(f"the prompt {name} cannot be filled: {error}") from None


def read_prompts(given: Any, folder: Path = Path()) -> dict[str, str]:
    """Read a user's table of prompts.

    Args:
        given: A mapping from a template's name to its text or its file.
        folder: Where a relative path starts.

    Returns:
        Each template's text, by its name in lower case.
    """
    if not isinstance(given, Mapping):
        raise SettingError('prompts is a table from a name to a file or a text, such as {agent = "mine.md"}')
    prompts = {}
    for name, value in given.items():
        is_file_name = isinstance(value, str) and _FILE_NAME.fullmatch(value.strip())
        if is_file_name or isinstance(value, os.PathLike):
            value = _read_prompt_file(folder / Path(value).expanduser())
        prompts[str(name).lower()] = value
    return prompts


def _read_prompt_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SettingError(f"cannot read the prompt {path}: {error.strerror}") from None
