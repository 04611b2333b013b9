"""Fitted features through every interface: never fitted on what they are shown on, and stored with the agent."""

import copy
import dataclasses
import functools
import json
import operator
import pickle

import gymnasium as gym
import numpy as np
import pytest

import lob_gym
from baselines.feature_models import fitting
from baselines.feature_models.fitting import fitted_on_train
from baselines.saved import FILE, Origin, SavedAgent
from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper, Mutation, evolve
from harness_factory.agents.saving import saved_at
from harness_factory.campaign.protocols import Effort, TrainingData
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from harness_factory.factories.replays import Replays
from harness_factory.integrations.mcp.session import Session
from harness_factory.paper import paper_trade
from harness_factory.registry import Registry
from lob_gym import Market, SettingError, Simulator, Synthetic, Tape, Task
from lob_gym.data import load_tape
from lob_gym.data.layout import NS
from lob_gym.errors import StorageError
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.agent import rowwise
from lob_gym.features.built_in import ADVICE, MICRO
from tests.harness.rewriting import scrambled

DATA, TASK = Synthetic(seconds=6000), Task(decisions=2)
HARNESS = Harness(features=(MICRO, ADVICE), offsets=("0", "IMPROVE", "CROSS"))
SLOTS = HARNESS.compile().shown[-9:]


@pytest.fixture(scope="module", autouse=True)
def small_fits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "MOST_STARTS", 300)
        yield
    fitting._train_fits.clear()


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_fits(monkeypatch):
    def forbid(but=()):
        fitting._train_fits.clear()
        monkeypatch.setattr(fitting, "_FITS", {name: fitting._FITS[name] for name in but})

    return forbid


@rowwise
class Advised:
    name, effort = "advised", Effort(300, 100, 100, folds=1, ablations=0)

    def prepare(self, harness, data):
        return self

    def save(self, agent, harness, folder):
        pass

    def load(self, harness, folder):
        return self

    def act(self, observations, context):
        costs = observations[:, context.columns(SLOTS[1:])]
        return np.where(context.view.mask, costs, np.inf).argmin(axis=1)


def wrapped(data=DATA, split="train", harness=HARNESS):
    return HarnessWrapper(gym.make("LOBPlacement-v0", data=data, split=split, decisions=2), harness)


def shown(env, share, side="buy"):
    """The fitted slots, at this share of the data's time."""
    rows, _ = env.reset(options={"time": 34_200 + 6000 * share, "side": side})
    return rows[[env.slots.index(name) for name in SLOTS]]


@pytest.mark.parametrize("split, share", [("train", 0.2), ("train", 0.3), ("train", 0.45), ("all", 0.6)])
def test_what_is_shown_does_not_depend_on_the_tape_after_it(split, share):
    tape, now_ns = load_tape(DATA), round((34_200 + 6000 * share) * NS)
    other = scrambled(tape, now_ns, int(tape.events["time"][-1]), np.random.default_rng(0))
    real = wrapped(tape, split)
    for side in ("buy", "sell"):
        assert (before := shown(real, share, side))[1:].any()
        assert np.array_equal(before, shown(wrapped(other, split), share, side))
    if split == "train":  # the change does reach the models of later times
        assert not np.array_equal(shown(wrapped(tape, "all"), 0.9), shown(wrapped(other, "all"), 0.9))


def test_every_split_shows_the_same_at_the_same_time_and_nothing_before_the_first_fit():
    whole = wrapped(split="all")
    assert not shown(whole, 0.05).any()
    for split, share in (("train", 0.3), ("validation", 0.6), ("test", 0.9)):
        assert shown(whole, share).any()
        assert np.array_equal(shown(wrapped(split=split), share), shown(whole, share))
    assert np.array_equal(shown(pickle.loads(pickle.dumps(whole)), 0.6), shown(whole, 0.6))


def test_over_several_days_a_model_is_shown_only_after_its_last_day():
    days = [load_tape(Synthetic(seconds=600, seed=k)) for k in range(8)]
    days = [
        Tape.build(dataclasses.replace(day.info, date=f"2001-01-0{k + 1}"), day.messages(), day.book)
        for k, day in enumerate(days)
    ]
    simulator = Simulator(Market(days, "all"), TASK)
    view = fitted_on_train(Harness(features=(MICRO,)).compile(), simulator)
    chain, states = view.feature_models[MICRO], simulator.begin(spread_episodes(simulator, 400)).agent_states
    rows = Arena(simulator, chain.reads).observe(states)
    for row, state, value in zip(rows, states, Arena(simulator, view).observe(states)[:, -1], strict=True):
        now = days[state["tape"]].info.date, state["start_ns"]
        ended = [link.model for link in chain.links if (link.date, link.until_ns) < now]
        assert value == np.float32(ended[-1](row[None], state, simulator)[0, 0] if ended else 0)


def test_the_three_wrappers_agree_also_after_set_harness():
    from harness_factory import HarnessParallelWrapper

    settings, start = {"data": DATA, "decisions": 2}, {"time": 36_000.0, "side": "buy"}
    single = wrapped(harness=Harness())
    vector = HarnessVectorWrapper(gym.make_vec("LOBPlacement-v0", num_envs=2, **settings))
    parallel = HarnessParallelWrapper(lob_gym.parallel_env(**settings))
    for env in (single, vector, parallel):
        env.set_harness(HARNESS)
    row = single.reset(options=start)[0]
    assert row[[single.slots.index(name) for name in SLOTS]].any()
    assert np.array_equal(vector.reset(options=start)[0][0], row)
    assert np.array_equal(next(iter(parallel.reset(options=start)[0].values())), row)
    assert np.array_equal(single.step(0)[0], vector.step([0, 0])[0][0])
    parallel.step(dict.fromkeys(parallel.agents, 0))


def test_data_with_no_earlier_part_to_fit_on_is_refused():
    with pytest.raises(SettingError, match=r"must be fitted on the train split, but .* too short"):
        wrapped(Synthetic(seconds=60), "all")


def test_commands_mcp_and_replays_take_it(cli):
    HARNESS.save("mine.harness")
    assert "passed the audit" in cli("harness", "check", "mine.harness").stdout
    cli("replay", "--harness", "mine.harness")
    session = Session(DATA, HARNESS, TASK, split="validation", seed=0)
    assert "The best action is" in session.start_episode()["observation"]
    simulator = Simulator(Market(DATA, "validation"), TASK)
    arena = Arena(simulator, fitted_on_train(HARNESS.compile(), simulator))
    low, *_, high = Replays(arena, Advised(), spread_episodes(simulator, 50)).quantiles("IMBALANCE")
    assert low < 0 < high
    account = paper_trade(None, DATA, agent="constant:JOIN", harness=HARNESS, task={"decisions": 2})
    assert "ADVICE starts at 0" in " ".join(account.notes)


def test_a_comparison_fits_once_for_all_agents_and_stresses(monkeypatch):
    fits, fit = [], fitting._FITS[ADVICE]
    fitting._train_fits.clear()
    monkeypatch.setitem(fitting._FITS, ADVICE, lambda fitter, view: fits.append(fitter) or fit(fitter, view))
    agents = [Advised(), "random", "constant:JOIN"]
    found = evaluate(agents, DATA, harness=HARNESS, task=TASK, starts=300, both_queues=True)
    assert found["advised"].cost.mean < found["constant:JOIN"].cost.mean
    assert [(one.simulator.market.split, one.simulator.task.queue) for one in fits] == [("train", TASK.queue)]


def test_a_trained_network_is_played_with_its_stored_feature_models(tmp_path, no_fits):
    pytest.importorskip("sb3_contrib")
    first = evaluate(["ppo"], DATA, harness=HARNESS, task=TASK, steps=400, starts=50, out=tmp_path / "out")
    no_fits()
    assert evaluate([tmp_path / "out"], DATA, starts=50)["ppo"].cost == first["ppo"].cost
    assert evaluate([tmp_path / "out"], DATA, starts=50, split="train")["ppo"].episodes == 100
    assert len(paper_trade(tmp_path / "out", Synthetic(seconds=300, seed=5)).trades)


def test_a_model_learns_on_while_a_fitted_feature_is_added():
    sb3 = pytest.importorskip("stable_baselines3")
    from harness_factory.sb3.callback import MutateHarness

    env = wrapped(harness=Harness())
    callback = MutateHarness(lambda experience: Mutation("add_feature", ADVICE), every=40)
    sb3.A2C("MlpPolicy", env, seed=0).learn(60, callback)
    assert callback.harness.features == env.harness.features == (ADVICE,)


def test_a_campaign_stores_the_feature_models_of_its_test(tmp_path, no_fits, monkeypatch):
    settings = {"data": DATA, "harness": HARNESS.text, "task": {"decisions": 2}, "budget": {"generations": 0}}
    (file := tmp_path / "own.py").write_text("from tests.harness.test_fitted import Advised\n")
    campaign = evolve(agent=f"{file}:Advised", out=tmp_path / "run", **settings)
    no_fits(but=["MID_FORECAST"])  # which the reference policy reads, and the campaign's harness does not
    assert not mismatches(tmp_path / "run")
    again = evaluate([tmp_path / "run"], DATA, split="test", starts=100)
    assert again["advised"].cost.mean == pytest.approx(campaign.result.test.evolved_bps)
    (saved,) = saved_at(tmp_path / "run")[0].values()
    assert [len(chain.links) for chain in saved.calculators] == [4, 4]
    assert len(paper_trade(tmp_path / "run", Synthetic(seconds=300, seed=5)).trades)
    monkeypatch.setattr(
        "harness_factory.campaign.held_out.concluding.worth_of_parts", lambda *_: ()
    )  # other offsets
    later = evolve(agent=tmp_path / "run", out=tmp_path / "later", data=DATA, budget={"generations": 0})
    (kept,) = saved_at(later.folder.path)[0].values()
    assert kept.model_dump(include={"calculators"}) == saved.model_dump(include={"calculators"})


@pytest.mark.parametrize("name", [ADVICE, MICRO])
def test_a_classic_campaign_refuses_it(name):
    with pytest.raises(SettingError, match=f"{name} is fitted on earlier data"):
        evolve(data=DATA, classic=True, harness=Harness(features=(name,)).text)


@pytest.mark.parametrize("setting", ["parent", "reaction", "refill", "impact"])
def test_a_classic_campaign_refuses_a_fitted_market(setting):
    with pytest.raises(SettingError, match="fitted on earlier data"):
        evolve(data=DATA, classic=True, task={setting: True})


def learnt(data=DATA, split="train", harness=HARNESS):
    train, source = Simulator(Market(data, split), TASK), Registry().source("learner")
    data = TrainingData(train, spread_episodes(train, 200), 0)
    origin = Origin.of("learner", 0, 0, harness.text, train)
    view = harness.compile()
    policy, calculators = source.fit(harness, data), tuple(data.chain(name, view) for name in view.fitted)
    return SavedAgent(origin=origin, policy=policy, calculators=calculators)


@pytest.fixture(scope="module")
def saved():
    return learnt()


@pytest.mark.parametrize("offsets", [HARNESS.offsets, ("0",)])
def test_the_learner_and_both_feature_models_come_back_the_same(offsets):
    harness, simulator = dataclasses.replace(HARNESS, offsets=offsets), Simulator(Market(DATA, "all"), TASK)
    saved = learnt(harness=harness)
    loaded = SavedAgent.parse(saved.model_dump_json(), "it")
    assert loaded.model_dump_json() == saved.model_dump_json()
    first, second = (
        Arena(simulator, one.view(harness.compile(), simulator.market)).run(
            one.policy, spread_episodes(simulator, 100), trace=True
        )
        for one in (saved, loaded)
    )
    assert np.array_equal(first.actions, second.actions)
    assert np.array_equal(first.steps[0].observations, second.steps[0].observations)


def test_the_leak_check_covers_the_feature_models_own_span(saved, tmp_path):
    saved.model_copy(update={"calculators": learnt(split="all").calculators}).save(tmp_path / FILE)
    with pytest.raises(SettingError, match="part of this test split"):
        evaluate([tmp_path], DATA, split="test")


def test_a_feature_model_of_a_later_day_is_refused(tmp_path):
    tape = load_tape(DATA)
    earlier, later = (
        Tape.build(dataclasses.replace(tape.info, venue="NASDAQ", date=date), tape.messages(), tape.book)
        for date in ("2020-01-02", "2020-01-03")
    )
    learnt(later, harness=Harness(features=(MICRO,))).save(tmp_path / FILE)
    with pytest.raises(SettingError, match="fitted on data that is not earlier"):
        evaluate([tmp_path], earlier)


_MICRO, _ADVICE = (("calculators", k, "links", 0, "model") for k in range(2))
_DAMAGE = [
    *(
        ((*model, *path), value)
        for model in (("policy",), (*_ADVICE, "model"))
        for path, value in [
            *((("trees", 0, "splits", 0, 0, 0), index) for index in (-1, 0.5, 5_000, 1e300)),
            *((("trees", 0, "splits", 0, 0, 2), mask) for mask in (-1, 256)),
            *((("trees", 0, name), wrong) for name in ("splits", "leaves") for wrong in ([], 1, [[1]], None)),
            *((("ridge", name), [1]) for name in ("low", "high", "weights", "intercept")),
            *(((name,), []) for name in ("trees", "others", "slots", "means", "scales")),
            (("base",), 8),
        ]
    ),
    *(((*_ADVICE, "features"), names) for names in ([], ["NONSENSE"], [ADVICE], ["A.B"])),
    *(((*_MICRO, name), wrong) for name in ("spreads", "ticks") for wrong in (1, [[1]], [1] * 20)),
    ((*_MICRO, "ticks", 0, 0), 1e300),
    (("calculators", 0, "feature"), ADVICE),
    (("calculators", 0, "spans"), []),
    (("calculators", 0, "links"), []),
    (("calculators", 0, "links", 0, "until_ns"), 2**70),
    (("calculators", 0, "links", 0, "date"), "9999-01-01"),
    (("calculators",), []),
]


def test_any_damage_is_a_storage_error(saved, tmp_path):
    whole = json.loads(saved.model_dump_json())
    for path, value in _DAMAGE:
        damaged = copy.deepcopy(whole)
        functools.reduce(operator.getitem, path[:-1], damaged)[path[-1]] = value
        (tmp_path / FILE).write_text(json.dumps(damaged))
        with pytest.raises(StorageError, match="is damaged"):
            evaluate([tmp_path], DATA, starts=10)
