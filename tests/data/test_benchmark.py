"""The benchmark of readers, in scripts/."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from lob_gym.data import Synthetic, load_tape


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


def test_every_reader_has_a_sample_that_shows_the_same_market(script, tmp_path):
    from lob_gym.data.readers import identify, load_formats

    samples, found = script("sample_days"), set()
    day = Synthetic(seconds=60, date=samples.DATE).generate()
    for name, write in samples.WRITERS.items():
        (folder := tmp_path / name).mkdir()
        write(day, folder)
        tape, files = load_tape(folder), [item for path in folder.iterdir() for item in identify(path)]
        touch = tape.book[-1, :, 0] * [day.info.price_scale / tape.info.price_scale, tape.info.size_step]
        assert np.allclose(touch, day.book[-1, :, 0]), name
        script("load_timing").bare_parse([item.file for item in files])
        found |= {item.format for item in files}
    assert found == set(load_formats())


@pytest.mark.slow
def test_the_benchmark_has_a_row_for_each_size_and_for_a_file(script, pair, capsys, monkeypatch):
    arguments = ["itch", str(pair[0]), "--rate", "0.02", "--rounds", "1"]
    monkeypatch.setattr(sys, "argv", ["benchmark_data.py", *arguments])
    script("benchmark_data").main()
    assert [row.count("×") for row in capsys.readouterr().out.splitlines()[2:]] == [1, 2, 1]
