"""The shipped notebook runs in a real kernel."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_it_goes_from_data_to_a_verdict_and_each_cell_shows_something(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in (
        "IPYTHONDIR",
        "JUPYTER_DATA_DIR",
    ):  # so that it is this Python's kernel, and not one of the user's
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(ROOT / "examples/study.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    shown = {
        cell.source.splitlines()[-1]: cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    }
    assert all(shown.values())
    for line in ("data.plot()", "campaign.plot()"):
        assert "image/png" in shown[line][-1].data
    assert "vs static" in shown["comparison"][-1].data["text/html"]
    assert "Verdict: improved" in shown["campaign"][-1].data["text/html"]
    assert "Verdict: improved" in "".join(output.text for output in shown["print(campaign.explain())"])
