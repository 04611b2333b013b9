"""The manual's examples run, its other commands exist, its links lead somewhere, and its API page is whole."""

import importlib
import io
import re
import shlex
from pathlib import Path

import pytest
import typer

from harness_factory.cli import build_app
from lob_gym.errors import MissingExtraError

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXTRAS = {
    "torch",
    "stable_baselines3",
    "sb3_contrib",
    "moviepy",
    "ray",
    "mcp",
    "openai",
    "anthropic",
    "minari",
    "nautilus_trader",
}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(code, prompt=""):
    lines = code.replace("\\\n", " ").splitlines()
    start = f"{prompt}lob-gym "
    return [shlex.split(line.removeprefix(start), comments=True) for line in lines if line.startswith(start)]


def run_pipeline(arguments, cli, monkeypatch):
    """Run a command, or two that a pipe joins."""
    if "|" in arguments:
        pipe = arguments.index("|")
        written = cli(*arguments[:pipe]).stdout
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(written.encode())))
        arguments = arguments[pipe + 2 :]
    cli(*arguments)


@every_page
@pytest.mark.usefixtures("own_features", "small_samples")
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    try:
        for language, code in blocks(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), namespace)
            for arguments in commands(code) if language == "bash" else ():
                run_pipeline(arguments, cli, monkeypatch)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"the rest of the page needs {error.name}")
    except (MissingExtraError, AssertionError) as error:
        if 'pip install ".[' not in str(error):
            raise
        pytest.skip("the rest of the page needs an extra")


@every_page
def test_commands_that_are_only_shown_exist(page):
    for language, code in blocks(page):
        for arguments in commands(code, "$ ") if language == "console" else ():
            command = typer.main.get_command(build_app())
            while hasattr(command, "commands"):
                command = command.commands[arguments.pop(0)]
            options = {
                name for parameter in command.params for name in parameter.opts + parameter.secondary_opts
            }
            assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= options | {
                "--help"
            }
        for script in re.findall(r"scripts/[\w.]+\w", code):
            assert (ROOT / script).exists()


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                anchor
            )


def installed(module):
    """The module, or ``None`` if it needs an extra that is missing."""
    try:
        return importlib.import_module(module)
    except MissingExtraError:
        return None
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        return None


def listed_names():
    """Each row of the API page, as ``module.name``."""
    names, module = set(), ""
    for line in (ROOT / "docs/reference/api.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            module = "".join(re.findall(r"`(.*)`", line))
        elif row := re.match(r"\| `([\w.]+)` \|", line):
            names.add(f"{module}.{row[1]}".lstrip("."))
    return names


def test_the_api_page_misses_no_public_name():
    listed = listed_names()
    modules = {"lob_gym", "harness_factory", *(name.rpartition(".")[0] for name in listed)}
    for module in modules:
        assert {f"{module}.{name}" for name in getattr(installed(module), "__all__", ())} <= listed
    for page in PAGES:
        for _, code in blocks(page):
            for module, names in re.findall(
                r"^from ((?:lob_gym|baselines|harness_factory)\S*) import (.*)", code, re.M
            ):
                assert {f"{module}.{name}" for name in names.split(", ")} <= listed, page.name


def test_the_api_page_names_only_what_exists():
    for name in listed_names():
        module, _, member = name.rpartition(".")
        assert (imported := installed(module)) is None or hasattr(imported, member), name
