import csv
import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from baselines.comparison.rows import BEST_STATIC
from baselines.constant import Constant
from harness_factory import Harness
from harness_factory.comparing import evaluate
from harness_factory.language import WIDE_HARNESS
from harness_factory.registry import REFERENCES
from lob_gym import Action, Dataset, SettingError, Synthetic, Task, feature
from lob_gym.evaluation import NO_ACTION, estimate, spread_episodes
from lob_gym.evaluation.static import Static, StaticPolicy
from tests.baselines.conftest import SHORT, simulator_of

TWO = [SHORT, dataclasses.replace(SHORT, seed=1, ticker="SYNTHB")]


@dataclasses.dataclass
class Silent:
    name: str = "silent"

    def act(self, observations, context):
        return np.full(len(observations), NO_ACTION)


def test_the_figures_are_those_of_playing_the_episodes_by_hand():
    found = evaluate(["constant:join", "hindsight", Silent()], starts=300, seed=4)
    simulator = simulator_of("validation", None, Task())
    episodes = spread_episodes(simulator, 300, 4)
    costs, outcomes = -simulator.counterfactuals(episodes), simulator.play(episodes, Action.JOIN)
    row = found["constant:JOIN"]
    static = StaticPolicy.chosen_on(simulator_of("train", None, Task())).pooled
    static_costs = -simulator.play(episodes, static.base, static.peg.view)["episode_return"]
    assert found[BEST_STATIC].label == static.name
    assert row.cost == estimate(costs[:, Action.JOIN], episodes["block"])
    assert row.vs_static == estimate(costs[:, Action.JOIN] - static_costs, episodes["block"])
    assert row.risk.fill_ratio == pytest.approx(outcomes["fill_ratio"].mean())
    assert row.risk.tail_cost == pytest.approx(np.sort(costs[:, Action.JOIN])[-30:].mean())
    assert found["hindsight"].cost.mean == pytest.approx(costs.min(axis=1).mean())
    assert (found["silent"].risk.fallback_rate, found["silent"].cost) == (1, row.cost)


def test_too_few_blocks_give_no_interval_and_no_claim():
    found = evaluate(["hindsight"], starts=9)
    figures = found["hindsight"].figures
    assert (figures["cost_margin"], figures["vs_static_margin"], figures["p_beats_static"]) == (None, None, 1)
    assert "too few" in str(found)
    assert evaluate(["hindsight"], starts=40)["hindsight"].figures["p_beats_static"] < 0.05


def test_seeds_are_averaged_and_their_spread_is_kept():
    row = evaluate(["random"], SHORT, seeds=3, starts=200)["random"]
    assert len(set(row.seed_costs)) == 3
    assert row.cost.mean == pytest.approx(np.mean(row.seed_costs))


def test_every_interval_includes_the_variance_between_seeds():
    class Erratic:
        def prepare(self, harness, data):
            return Constant([Action.IMPROVE, Action.JOIN, Action.CROSS][data.seed])

    found = evaluate([Erratic, "constant:MID"], SHORT, seeds=3, starts=400, task={"horizon": 10})
    row = found["Erratic"]
    between_seeds = stats.t.ppf(0.975, 2) * stats.sem(row.seed_costs)
    assert min(row.cost.margin, row.vs_static.margin) > between_seeds
    assert len(row.reacting.noises) == 2
    assert row.figures["vs_static_margin"] == row.vs_static.margin
    # With so much variance between seeds, no gain may be claimed. This does not say that the agent is no worse.
    assert row.vs_static.p_gain > 0.05
    assert found.breakdown(None, "Erratic")["margin_bps"][0] == pytest.approx(row.vs_static.margin)
    against = found.breakdown(None, "constant:MID", against="Erratic")["margin_bps"][0]
    assert against == pytest.approx(found.breakdown(None, "Erratic", against="constant:MID")["margin_bps"][0])
    assert "the variance between them" in str(found) and "over seeds" in found.plot().get_supxlabel()


@pytest.mark.parametrize(
    ("split", "used"),
    [("train", ["validation"]), ("validation", ["train"]), ("test", ["train", "validation"])],
)
def test_the_best_static_policy_is_chosen_without_the_split_scored(split, used, monkeypatch):
    seen = []

    def choose(*simulators, pegs, mapper):
        seen.extend(simulator.market.split for simulator in simulators)
        return StaticPolicy({}, Static(Action.MID))

    monkeypatch.setattr(StaticPolicy, "chosen_on", choose)
    assert evaluate([], SHORT, split=split, starts=20)[BEST_STATIC].label == "MID"
    assert seen == 2 * used  # without reaction, and with


def test_a_harness_does_not_limit_the_reference_policies():
    found = evaluate(None, SHORT, harness=Harness(), task={"decisions": 3}, starts=50)
    assert found["constant:CROSS"].risk.fill_ratio == 0
    assert {row.risk.fallback_rate for row in found.rows} == {0}


def test_every_opening_of_a_test_split_is_counted_and_shown():
    data = dataclasses.replace(SHORT, seed=77)
    assert evaluate([], data, starts=10).test_openings is None
    assert "opened once" in str(evaluate([], data, split="test", starts=10))
    assert "opened 2 times" in str(evaluate([], data, split="test", starts=10, both_queues=True))


def test_tickers_and_queue_models_get_tables_of_their_own():
    found = evaluate(["constant:JOIN"], TWO, starts=400, both_queues=True)
    rows = {(row.queue, row.ticker): row for row in found.rows if row.agent == "constant:JOIN"}
    assert list(rows) == [
        (queue, name) for queue in ("conservative", "fifo") for name in ("all", "SYNTH", "SYNTHB")
    ]
    parts = [rows["fifo", "SYNTH"], rows["fifo", "SYNTHB"]]
    pooled = np.average([row.cost.mean for row in parts], weights=[row.episodes for row in parts])
    assert rows["fifo", "all"].cost.mean == pytest.approx(pooled)
    assert rows["fifo", "all"].risk.fill_ratio > rows["conservative", "all"].risk.fill_ratio


def test_work_sent_through_pickle_gives_the_same_table(sb3, tmp_path):
    sizes = []

    def elsewhere(function, jobs):
        for job in jobs:
            sizes.append(len(sent := pickle.dumps((function, job))))
            work, argument = pickle.loads(sent)
            yield pickle.loads(pickle.dumps(work(argument)))

    settings = {"starts": 100, "steps": 300, "seeds": 2}
    here = evaluate(["a2c", *REFERENCES], TWO, **settings)
    assert (
        evaluate(["a2c", *REFERENCES], TWO, mapper=elsewhere, out=tmp_path / "b", **settings).rows
        == here.rows
    )
    assert len(sizes) == 6  # two trainings, and two tapes without reaction and with
    trees = pickle.dumps([entry.agents for entry in here.entries if entry.name == "learner"])
    assert max(sizes) < 100_000 + len(trees)


def test_a_narrow_terminal_loses_no_figure():
    found = evaluate(REFERENCES, SHORT, starts=100, seeds=2)
    narrow, wide = found.text(80), found.text()
    assert narrow != wide
    assert max(len(line) for line in narrow.splitlines() if line.startswith(("learner", "agent"))) <= 80
    assert {word for word in wide.split() if "─" not in word} <= set(narrow.split())


def test_names_stay_text_in_every_file(tmp_path):
    name = "=cmd|'/c x'!A1 ../<b>$\\frac$"
    evaluate([Silent(name)], SHORT, starts=20, out=tmp_path / "out")
    with (tmp_path / "out" / "results.csv").open() as file:
        assert f"'{name}" in [row["agent"] for row in csv.DictReader(file)]
    assert (tmp_path / "out" / "tensorboard" / "cmd-c-x-A1-b-frac").is_dir()


def test_earlier_results_are_kept(tmp_path):
    evaluate(["random"], SHORT, starts=20, out=tmp_path)
    first = (tmp_path / "results.json").read_text()
    evaluate([], SHORT, starts=20, out=tmp_path)
    assert (tmp_path / "earlier" / "1" / "results.json").read_text() == first
    assert not (tmp_path / "tensorboard" / "random").exists()


def test_a_feature_that_looks_ahead_is_refused(own_features):
    feature("PEEK", "the last event's price")(lambda tape, _: np.roll(tape.events["price"] % 997, -50))
    with pytest.raises(SettingError, match="looks ahead: peek"):
        evaluate(["learner"], SHORT, harness=Harness(features=("PEEK",)))


def test_a_saved_agent_brings_its_task_and_harness(trained):
    found = evaluate([trained], SHORT, starts=50)
    assert (found.task.decisions, found.harness, found["ppo"].label) == (3, WIDE_HARNESS.text, "chosen here")
    assert evaluate([trained], SHORT, split="train", starts=50)["ppo"].label == "trained here"
    assert evaluate([trained.parent], TWO[1], task={"taker_fee": 0.003}, starts=50)["ppo"].label == ""


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": {"decisions": 10}}, "decisions was 3, and is now 10"),
        ({"task": {"horizon": 20}}, "horizon was 30.0, and is now 20.0"),
        ({"harness": dataclasses.replace(WIDE_HARNESS, lookback=50)}, "lookback was 100, and is now 50"),
    ],
)
def test_a_saved_agent_refuses_a_mismatch_by_name(trained, settings, cause):
    with pytest.raises(SettingError, match=cause):
        evaluate([trained], SHORT, **settings)


def test_an_agent_is_never_tested_on_what_it_was_trained_on(sb3, tmp_path):
    days = [Synthetic(seed=day, seconds=600, date=f"2000-01-0{day}") for day in range(1, 5)]
    evaluate(["a2c"], Dataset(days), steps=100, starts=10, out=tmp_path)
    with pytest.raises(SettingError, match="trained or chosen on part of this test split"):
        evaluate([tmp_path], days[0], split="test")
    assert evaluate([tmp_path], days[3], split="test", starts=10)["a2c"].label == ""


def test_compare_trains_what_is_missing_and_logs_every_agent_alike(sb3, cli, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    shared = "--env", "lobexecution-v0", "--steps", 300, "--starts", 100
    assert "ppo seed 0" in cli("train", *shared).stderr
    done = cli("compare", "--agent", "PPO", "--seeds", 2, *shared)
    assert "ppo seed 1" in done.stderr
    assert "ppo seed 0" not in done.stderr
    for words in (
        "(synthetic), test split",
        "10 decisions",
        "maker fee",
        "full-information",
        "bound",
        "Replay cannot",
    ):
        assert words in done.stdout

    (folder,) = (tmp_path / "runs").iterdir()
    rows = {row["agent"]: row for row in json.loads((folder / "results.json").read_text())["rows"]}
    assert (len(rows), rows["ppo"]["seeds"]) == (17, 2)
    for suffix, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")):
        assert (folder / f"comparison.{suffix}").read_bytes().startswith(start)
    runs = {run.name: EventAccumulator(str(run)).Reload() for run in (folder / "tensorboard").glob("*/")}
    del runs["seeds"]
    tags = {frozenset(run.Tags()["scalars"]) for run in runs.values()}
    assert (len(runs), len(tags)) == (17, 1)
    assert runs["ppo"].Scalars("test/cost")[0].value == pytest.approx(rows["ppo"]["cost"])
    seeds = {run.name: EventAccumulator(str(run)).Reload() for run in folder.glob("tensorboard/seeds/*")}
    assert set(seeds) == {"ppo-seed-0", "ppo-seed-1"}
    for seed in seeds.values():
        assert set(seed.Tags()["scalars"]) == {"training/validation_cost", "training/return"}
    assert all(run.PluginTagToContent("hparams") for run in runs.values())
    text = EventAccumulator(str(folder / "tensorboard")).Reload().Tensors("harness/text_summary")
    assert WIDE_HARNESS.text in text[0].tensor_proto.string_val[0].decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--agent", "td3"], "no agent is named 'td3'"),
        (["--agent", "constant:7"], "JOIN"),
        (["--agent", "."], "holds no saved agent"),
        (["--agent", "ppo", "--steps", 0], "number of steps"),
        (["--split", "all"], "train, validation, test"),
        (["--seeds", 0], "number of seeds"),
        (["--starts", 0], "start times"),
        (["--env", "CartPole-v1"], "LOBExecution-v0"),
        (["--max-calls", 0], "calls"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, tmp_path, arguments, cause):
    assert cause in cli("evaluate", *arguments, code=1).stderr
    assert not list(tmp_path.iterdir())


def test_without_torch_all_but_training_works(trained):
    script = f"""
import sys
sys.modules.update(torch=None, stable_baselines3=None, sb3_contrib=None, tensorboard=None)
from harness_factory.cli import main
for arguments in (["compare", "--seeds", "1"], ["evaluate", "--agent", {str(trained)!r}], ["train"]):
    try:
        main([*arguments, "--starts", "50"])
    except SystemExit as stop:
        print("exit", stop.code or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert [line for line in done.stdout.splitlines() if line.startswith("exit")] == [
        "exit 0",
        "exit 0",
        "exit 1",
    ]
    assert done.stderr.count('needs the "sb3" extra') == 2
