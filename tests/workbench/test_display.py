"""What a notebook shows."""

import dataclasses
import itertools
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from harness_factory import Campaign, Harness, evaluate
from lob_gym import Dataset
from lob_gym.errors import StorageError
from tests.sim.tapes import BUY, SELL, Script
from tests.workbench.conftest import DATA, HOSTILE


@pytest.fixture
def shown(delivered):
    """Each kind of object, with hostile text wherever a user or a model can put any."""

    class Agent:
        name = HOSTILE

        def act(self, observations, context):
            return [0]

    tape = DATA.generate()
    tape = tape._restored(**vars(tape) | {"info": dataclasses.replace(tape.info, ticker=HOSTILE)})
    result = delivered.result.model_copy(
        update=dict.fromkeys(("summary", "agent", "data", "harness"), HOSTILE)
    )
    comparison = evaluate([Agent()], tape, starts=20)
    return tape, Dataset(tape), comparison, dataclasses.replace(delivered, result=result), delivered.harness


def test_each_has_a_short_repr_and_a_plot_and_its_text_stays_text(shown):
    for one in shown:
        page = one._repr_html_()
        assert len(repr(one)) < 200 and len(page) < 15_000
        assert "<script" not in page and "mathjax_ignore" in page
        assert ("&gt; 0.9" if isinstance(one, Harness) else "&lt;script&gt;") in page
        assert isinstance(figure := one.plot(), Figure) and figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("seconds", [20, 500, 1500, 23_400])
def test_a_tapes_times_do_not_overlap(seconds):
    script = Script(levels=1)
    script.add(BUY, 999, 1)
    script.add(SELL, 1000, 1)
    (figure := script.tape(until=seconds).plot()).draw_without_rendering()
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


def test_a_harnesss_bars_count_all_its_slots():
    harness = Harness(features=("ADVICE",), quantities=("SLICE",))
    assert sum(bar.get_width() for bar in harness.plot().axes[0].patches) == len(harness.compile().shown)


def test_a_harness_repr_makes_it_again(delivered):
    assert eval(repr(delivered.harness)) == delivered.harness and repr(Harness()) == "Harness()"


def test_text_is_returned_inside_jupyter(delivered, monkeypatch):
    outside = delivered.explain()
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    assert delivered.explain() == outside and "saving" in outside


def test_every_chart_is_drawn_or_refused_by_name(delivered):
    old = Campaign.open(Path(__file__).parents[1] / "stored/format-1/campaign")
    for chart in ("search", "test", "actions", "regret"):
        assert delivered.plot(chart).axes
    assert old.plot().axes and old.plot("test").axes and old.verdict in old._repr_html_()
    with pytest.raises(StorageError, match="no figures for the actions chart"):
        old.plot("actions")
    unfinished = dataclasses.replace(delivered, result=None)
    assert unfinished.plot().axes and "not finished" in unfinished._repr_html_()


@pytest.mark.parametrize(("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_replay_writes_vector_formats(cli, suffix, start):
    cli("replay", "--out", f"one.{suffix}")
    assert Path(f"one.{suffix}").read_bytes().startswith(start)
