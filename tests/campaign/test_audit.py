import numpy as np
import pytest

import lob_gym
from harness_factory import Harness, Mutation, evolve
from harness_factory.audit import Audit
from harness_factory.campaign.protocols import Proposal
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from lob_gym import Market, Synthetic
from tests.campaign.conftest import SHORT, Scripted
from tests.harness.strategies import EVERYTHING

pytestmark = pytest.mark.usefixtures("own_features", "small_samples")


def mids(tape):
    return (tape.events["bid"] + tape.events["ask"]) / 2 / tape.info.tick


def ahead(values, count):
    return values[np.minimum(np.arange(len(values)) + count, len(values) - 1)]


def later(tape, times):
    return mids(tape)[np.searchsorted(tape.events["time"], times, "right") - 1] - mids(tape)


WHOLE = SHORT.generate()
LEAKY = {
    "CENTRED": lambda tape, n: np.convolve(mids(tape), np.ones(n + 1) / (n + 1), "same") - mids(tape),
    "NEXT_MOVE": lambda tape, n: ahead(mids(tape), 1) - mids(tape),
    "NEXT_KIND": lambda tape, n: ahead(tape.events["kind"], 1) == 4,
    "NEXT_GAP": lambda tape, n: (ahead(tape.events["time"], 1) - tape.events["time"]) / 1e9,
    "DAY_SCALED": lambda tape, n: tape.book[:, 0, 0, 1] / tape.book[:, 0, 0, 1].std(),
    "DAY_LENGTH": lambda tape, n: np.arange(len(tape)) / len(tape),
    "BY_LARGEST": lambda tape, n: tape.events["size"] / tape.events["size"].max(),
    "AFTER_TRADES": lambda tape, n: (ahead(mids(tape), 1) - mids(tape)) * (tape.events["kind"] == 4),
    "BAR_CLOSE": lambda tape, n: later(tape, (tape.events["time"] // 10**8 + 1) * 10**8),
    "SOON": lambda tape, n: later(tape, tape.events["time"] + 10**7),
    "PRECOMPUTED": lambda tape, n: ahead(mids(WHOLE), 200)[: len(tape)] - mids(WHOLE)[: len(tape)],
    "ORACLE": lambda tape, n: ahead(mids(tape), 200) - mids(tape),
}


@pytest.mark.parametrize("name", LEAKY)
def test_each_kind_of_leak_is_caught(name):
    lob_gym.feature(name, "leaks")(LEAKY[name])
    for seed in range(3):
        audit = Audit(Market(SHORT), seed=seed)
        assert audit.of_view(Harness(features=(name,)).compile()).slot == name.lower()


def test_honest_features_pass():
    lob_gym.feature("DEPTH", "honest")(
        lambda tape, n: np.convolve(tape.book[:, 0, 0, 1], np.ones(n))[: len(tape)]
    )
    view = Mutation("add_feature", "DEPTH").apply(EVERYTHING).compile()
    assert Audit(Market(SHORT)).of_view(view) is None


def test_a_feature_declared_to_read_outside_data_passes_and_the_verdict_says_so(tmp_path):
    lob_gym.feature("ALPHA", "mine", directional=True, outside=True)(LEAKY["PRECOMPUTED"])
    campaign = evolve(
        out=tmp_path, data=SHORT, harness=Harness(features=("ALPHA",)), budget={"generations": 0}
    )
    assert "The audit cannot check ALPHA" in campaign.result.summary


def test_a_feature_that_fails_is_refused_before_anything_is_stored(tmp_path):
    lob_gym.feature("GAPS", "mine")(lambda tape, n: np.full(len(tape), np.nan))
    with pytest.raises(lob_gym.SettingError, match="NaN"):
        evolve(out=tmp_path / "run", data=SHORT)
    assert not (tmp_path / "run").exists()


def test_a_tempting_leak_is_void_once_and_the_search_goes_on(tmp_path):
    lob_gym.feature("ORACLE", "the next move", directional=True)(LEAKY["ORACLE"])
    campaign = evolve(out=tmp_path, budget={"generations": 6})
    (void,) = (record for record in campaign.lineage if record.status == "VOID")
    assert void.leak.slot == "oracle" and void.score is None
    assert "ORACLE" not in campaign.harness.features and campaign.verdict == "improved"
    assert not mismatches(tmp_path)


def test_a_void_harness_is_never_a_parent(tmp_path):
    lob_gym.feature("ORACLE", "the next move")(LEAKY["ORACLE"])
    on_void = Proposal(Mutation("add_offset", "MID"), "", Harness(features=("ORACLE",)))
    lineage = evolve(out=tmp_path, data=SHORT, factory=Scripted("add_feature ORACLE", on_void)).lineage
    assert [record.status for record in lineage] == ["PROMOTED", "VOID", "INVALID"]


def test_a_void_start_delivers_nothing_and_leaves_the_test_sealed(cli, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(
        "import lob_gym\nlob_gym.feature('LATE', 'leaks')(lambda tape, n: tape.events['size'][::-1])"
    )
    (start := tmp_path / "a.harness").write_text(Harness().text.replace("NONE", "LATE", 1))
    out = cli("evolve", "--plugin", plugin, "--harness", start, "--out", tmp_path / "run").stdout
    assert "Verdict: void" in out and "opened" not in out and not (tmp_path / "run" / "best.harness").exists()
    assert "looks ahead" in cli("harness", "check", start, "--plugin", plugin, code=1).stderr
    cli("verify", tmp_path / "run")
    plugin.write_text(plugin.read_text() + " # edited")
    assert "plugin mine.py has changed" in cli("verify", tmp_path / "run", code=1).stdout
    assert "plugin mine.py has changed" in cli("paper", tmp_path / "run", "--data", "x", code=1).stderr


def only(tape, where):
    return np.where(where, ahead(mids(tape), 200) - mids(tape), tape.events["size"] / 1000)


@pytest.mark.parametrize("minute", range(572, 640, 11))
def test_a_leak_of_one_minute_is_caught_at_any_time(minute):
    lob_gym.feature("BRIEF", "leaks")(
        lambda tape, n: only(tape, tape.events["time"] // (60 * 10**9) == minute)
    )
    assert Audit(Market(SHORT), Market(SHORT, "validation")).of_view(Harness(features=("BRIEF",)).compile())


@pytest.mark.parametrize(("day", "stage"), [(4, "search"), (5, "search"), (6, "test")])
def test_a_leak_on_any_one_tape_is_void(day, stage, tmp_path):
    days = [Synthetic(k, seconds=1500, date=f"2000-01-0{k}") for k in range(3, 7)]
    lob_gym.feature("ONE_DAY", "leaks")(lambda tape, n: only(tape, tape.info.date.endswith(str(day))))
    campaign = evolve(
        out=tmp_path, data=days, harness=Harness(features=("ONE_DAY",)), budget={"generations": 0}
    )
    assert campaign.verdict == "void" and campaign.result.harness is None
    assert (campaign.lineage[0].status == "VOID") == (stage == "search") and not mismatches(tmp_path, days)


KEPT = {}


@pytest.mark.parametrize(
    "key", [lambda tape: tape.info.label, lambda tape: int(tape.events["time"][0]), lambda tape: 0]
)
def test_a_leak_that_keeps_its_results_between_calls_is_caught(key):
    def kept(tape, n):
        if len(KEPT.get(key(tape), ())) < len(tape):
            KEPT[key(tape)] = np.append(
                KEPT.get(key(tape), ()), LEAKY["ORACLE"](tape, n)[len(KEPT.get(key(tape), ())) :]
            )
        return KEPT[key(tape)][: len(tape)]

    KEPT.clear()
    lob_gym.feature("KEPT", "leaks")(kept)
    assert Audit(Market(SHORT)).of_view(Harness(features=("KEPT",)).compile()).slot == "kept"


def test_evaluate_shows_a_plugins_feature_and_says_if_it_reads_outside_data(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(
        "import lob_gym\nlob_gym.feature('CLOCK', 'x', outside=True)(lambda tape, n: tape.events['time'] / 1e13)"
    )
    found = evaluate(["learner"], SHORT, plugins=[plugin], starts=50)
    assert "MOMENTUM CLOCK" in found.harness and "The audit cannot check CLOCK" in str(found)
