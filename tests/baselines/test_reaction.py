"""Every comparison shows its result under reaction too."""

import csv
import dataclasses
import json

import numpy as np
import pytest

from harness_factory.comparing import evaluate
from lob_gym import Action
from tests.sim.tapes import contested_tape


def test_the_column_is_the_comparison_played_under_reaction(tmp_path):
    agents, settings = ["constant:JOIN", "constant:IMPROVE"], {"starts": 200, "both_queues": True}
    plain = evaluate(agents, contested_tape(1), task={"decisions": 10}, out=tmp_path, **settings)
    reacting = evaluate(agents, contested_tape(1), task={"decisions": 10, "reaction": True}, **settings)
    assert [row.reacting for row in plain.rows] == [row.vs_static for row in reacting.rows]
    assert any(row.reacting != row.vs_static for row in plain.rows)
    assert "under reaction" in str(plain) and "under reaction" not in str(reacting)
    assert "others react" in str(reacting) and "others react" not in str(plain)

    stored = json.loads((tmp_path / "results.json").read_text())["rows"]
    lines = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    expected = [row.reacting.mean for rows in plain.tables.values() for row in rows]
    for records in (stored, lines):
        assert [float(one["vs_static_reaction"]) for one in records] == pytest.approx(expected, rel=1e-4)


@dataclasses.dataclass
class Listener:
    name: str = "listener"
    seen: int = 0

    def act(self, observations, context):
        assert not context.task.reaction
        self.seen += 1
        return np.full(len(observations), Action.CROSS)


def test_an_agent_is_not_told_and_its_extra_play_is_a_copys():
    alone, both = Listener(), Listener()
    evaluate([alone], contested_tape(1), starts=20, task={"reaction": True})
    assert evaluate([both], contested_tape(1), starts=20)["listener"].reacting is not None
    assert alone.seen == both.seen


def test_a_comparison_goes_on_where_reaction_cannot_be_fitted(tmp_path):
    found = evaluate(
        ["constant:IMPROVE"], contested_tape(1, seconds=200), starts=20, task={"horizon": 1}, out=tmp_path
    )
    assert found["constant:IMPROVE"].reacting is None
    assert "reaction cannot be fitted" in str(found) and "under reaction" not in str(found)
