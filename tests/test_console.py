"""What the commands print, on any console."""

import io
import json
import re
import sys
from pathlib import Path

import pytest
from rich.table import Table
from rich.text import Text

from harness_factory.cli import build_app, main
from harness_factory.cli.console import console, errors

HOSTILE = "A\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\x00\x7f\u202eB"
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.mark.parametrize("where", [console, errors], ids=["out", "err"])
def test_no_control_character_is_printed_in_any_form(where):
    table = Table(HOSTILE, title=HOSTILE)
    table.add_row(Text(HOSTILE))
    with where.capture() as captured:
        for form in (HOSTILE, Text(HOSTILE, "bold"), table, ValueError(HOSTILE)):
            where.print(form)
            where.print(form, soft_wrap=True)
    assert not CONTROL.search(captured.get())
    assert captured.get().count("31mB") >= 8


def test_a_terminal_still_gets_our_own_styles(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    with (terminal := type(console)()).capture() as captured:
        terminal.print("a\x1b[2Jb", style="bold")
    assert captured.get() == "\x1b[1ma[2Jb\x1b[0m\n"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_commands_run_on_a_narrow_console(encoding, monkeypatch, tmp_path, small_samples):
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setattr("harness_factory.campaign.report.page.write_report", lambda campaign: None)

    def run(*arguments, code=0):
        streams = [
            io.TextIOWrapper(io.BytesIO(), encoding, newline="\n", write_through=True) for _ in range(2)
        ]
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            main([str(argument) for argument in arguments])
        out, err = (stream.buffer.getvalue().decode(encoding) for stream in streams)
        assert (stop.value.code or 0) == code, out + err
        assert not CONTROL.search(out + err)
        return out or err

    folder = tmp_path / "市場"
    data = ("--data", folder / "data")
    run("data", "synth", folder / "data", "--seconds", 3600)
    run("data", "inspect", folder / "data")
    assert "Verdict" in run("evolve", *data, "--generations", 1, "--out", folder / "run")
    assert re.search(r"\d (±|\+/-) ?\d", run("explain", folder / "run"))
    assert json.loads(run("evaluate", *data, "--json", "--out", folder / "scores"))["rows"]
    assert "error" in run("explain", folder / HOSTILE.replace("\x00", ""), code=1)
    for command in build_app().registered_commands:
        run(command.name or command.callback.__name__.strip("_").replace("_", "-"), "--help")


def test_the_version_is_the_changelogs_newest(cli):
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    newest = re.findall(r"^## (\S+)", changelog, re.M)[0]
    assert cli("--version").stdout == f"lob-gym {newest}\n"
