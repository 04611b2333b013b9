import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from pydantic import TypeAdapter

from baselines.constant import Constant
from baselines.network import Network
from baselines.saved import FILE, SavedAgent
from baselines.sb3.recipes import RECIPES, RoundPlan
from baselines.training_job import CHECKPOINT, train_agent
from harness_factory import Harness
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.protocols import TrainingData
from harness_factory.campaign.run import evolve
from harness_factory.campaign.verify import mismatches
from harness_factory.language import WIDE_HARNESS
from harness_factory.trainers.built_in import SB3Trainer
from lob_gym import Action, Market, SettingError, Simulator, Synthetic, Task
from lob_gym.data.layout import NS
from lob_gym.errors import StorageError
from lob_gym.evaluation import Arena, best_static, estimate, spread_episodes
from tests.baselines.conftest import SHORT, TASK, job_in, simulator_of
from tests.harness.rewriting import scrambled

torch = pytest.importorskip("torch")
pytest.importorskip("sb3_contrib")
from baselines.sb3.training import Training  # noqa: E402
from baselines.sb3.training_env import TrainingEnv  # noqa: E402


def stored(network):
    return TypeAdapter(Network).dump_json(network)


def gain_over_static(algorithm, steps, placebo=None):
    placebo_market = None if placebo is None else Market(placebo, "all")
    task = Task(decisions=10)
    train = Simulator(Market(None, "train"), task, placebo=placebo_market)
    test = Simulator(Market(None, "test"), task, placebo=placebo_market)
    view = WIDE_HARNESS.compile()
    network = Training(Arena(train, view), algorithm, steps=steps).finish()
    arena = Arena(test, view)
    episodes = spread_episodes(test, 2000)
    gains = arena.run(Constant(best_static(train)), episodes).costs - arena.run(network, episodes).costs
    return estimate(gains, episodes["block"])


@pytest.mark.parametrize(("algorithm", "steps"), [("ppo", 80_000), ("a2c", 160_000), ("dqn", 300_000)])
def test_it_beats_the_best_static_policy_on_the_synthetic_tape(algorithm, steps):
    assert gain_over_static(algorithm, steps).p_gain < 0.001


def test_ppo_does_not_given_observations_from_an_unrelated_tape():
    gain = gain_over_static("ppo", 80_000, placebo=Synthetic(seed=1))
    assert gain.mean + gain.margin < 0.1  # with its own tape's observations it gains about 0.9 bps
    assert gain.mean < 1.7 * gain.error


@pytest.mark.parametrize("algorithm", RECIPES)
def test_the_saved_network_acts_as_the_sb3_model_does(algorithm):
    arena = Arena(simulator_of("train"), Harness(features=("MOMENTUM",)).compile())
    trainer = Training(arena, algorithm, steps=300)
    network = TypeAdapter(Network).validate_json(stored(trainer.finish()))
    rows = network.scaling.centre + np.random.default_rng(0).normal(0, 3, (500, len(network.slots))).astype(
        "f"
    )
    masks = {"action_masks": np.tile(arena.view.mask, (500, 1))} if algorithm == "maskable-ppo" else {}
    expected = trainer.model.predict(network.scaling(rows), deterministic=True, **masks)[0]
    assert len(set(expected)) > 1
    assert (network.act(rows, arena.context) == expected).all()
    assert not masks or set(expected) <= set(arena.view.actions)


def stop_after_one_round(job):
    def stop(job, saved):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_agent(job, stop)


@pytest.mark.parametrize("algorithm", RECIPES)
def test_a_resumed_training_equals_an_unbroken_one(algorithm, tmp_path):
    steps = 100 * RECIPES[algorithm].rollout
    whole, job = (
        train_agent(job_in(tmp_path / "a", algorithm, steps=steps)),
        job_in(tmp_path / "b", algorithm, steps=steps),
    )
    stop_after_one_round(job)
    heard = []
    resumed = train_agent(pickle.loads(pickle.dumps(job)), lambda job, saved: heard.append(len(saved.curve)))
    assert heard == [2, 3]
    assert (stored(resumed.policy), resumed.curve) == (stored(whole.policy), whole.curve)
    assert not (job.folder / CHECKPOINT).exists()


def test_the_agent_kept_is_the_best_on_validation(tmp_path):
    saved = train_agent(job := job_in(tmp_path, steps=4_000))
    costs = Arena(job.validation, job.view).run(saved.policy, spread_episodes(job.validation, 2000, 1)).costs
    assert len({point.cost for point in saved.curve}) > 2
    assert costs.mean() == pytest.approx(min(point.cost for point in saved.curve))
    assert stored(saved.policy) != stored(train_agent(job_in(tmp_path, seed=1, steps=4_000)).policy)


def test_training_never_reads_past_its_split():
    tape = SHORT.open()
    cut_ns = simulator_of("train").market.segments[0].until_ns
    other = scrambled(tape, cut_ns, tape.span_ns[1], np.random.default_rng(0))
    view = WIDE_HARNESS.compile()
    first, second = (
        Training(Arena(simulator_of("train", data), view), steps=500).finish() for data in (tape, other)
    )
    assert stored(first) == stored(second)


def test_another_training_in_the_same_folder_is_refused_by_name(tmp_path):
    stop_after_one_round(job := job_in(tmp_path))
    with pytest.raises(SettingError, match="size was 100, and is now 200"):
        train_agent(dataclasses.replace(job, train=job.train.but(size=200)))
    with pytest.raises(SettingError, match="the data was other"):
        train_agent(job_in(tmp_path, data=dataclasses.replace(SHORT, seed=9)))
    with FileLock(job.folder / ".lock"), pytest.raises(SettingError, match="another process"):
        train_agent(job)
    train_agent(job)
    with pytest.raises(SettingError, match="harness"):
        train_agent(job_in(tmp_path, harness=Harness()))


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_a_checkpoint_runs_no_code(tmp_path):
    (job := job_in(tmp_path)).folder.mkdir()
    torch.save({"best": Touches()}, job.folder / CHECKPOINT)
    with pytest.raises(SettingError, match="not a checkpoint"):
        train_agent(job)
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda stored: stored | {"format": 4}, "format 4"),
        (lambda stored: [stored], "damaged"),
        (lambda stored: stored | {"origin": {}}, "origin.algorithm"),
        (lambda stored: stored | {"policy": stored["policy"] | {"slots": ["a"]}}, "do not fit"),
    ],
)
def test_a_damaged_agent_is_refused(trained, tmp_path, damage, cause):
    file = shutil.copytree(trained, tmp_path / "agent") / FILE
    file.write_text(json.dumps(damage(json.loads(file.read_text()))))
    with pytest.raises(StorageError, match=cause):
        SavedAgent.load(file)


def test_a_saved_agent_finds_its_slots_by_name(trained):
    agent, arena = (
        SavedAgent.load(trained / FILE).policy,
        Arena(simulator_of("validation"), WIDE_HARNESS.compile()),
    )
    step = arena.run(agent, spread_episodes(arena.simulator, 200), trace=True).steps[0]
    context = dataclasses.replace(arena.context, slots=("added_later", *arena.context.slots[::-1]))
    rows = np.column_stack([np.full(400, 99, np.float32), step.observations[:, ::-1]])
    assert (agent.act(rows, context) == step.actions).all()
    with pytest.raises(SettingError, match="has the slot same_price_2"):
        Arena(arena.simulator, Harness().compile()).run(agent, spread_episodes(arena.simulator, 1))


@pytest.mark.parametrize("algorithm", RECIPES)
def test_a_schedule_keeps_close_to_the_steps_asked_for(algorithm):
    for steps in (1, 5_000, 77_777, 10**6, 10**10):
        assert RoundPlan.of(RECIPES[algorithm], steps).steps == pytest.approx(steps, rel=0.13, abs=128)


def test_a_child_gets_its_parents_training_and_none_of_its_weights(monkeypatch):
    trainer, steps, step = SB3Trainer("ppo", 512), [], TrainingEnv.step

    def counted(env, actions):
        steps[-1] += len(actions)
        return step(env, actions)

    def prepared(harness):
        steps.append(0)
        return stored(trainer.prepare(harness, TrainingData(train, spread_episodes(train, 10), 0)))

    monkeypatch.setattr(TrainingEnv, "step", counted)
    train, child = simulator_of("train"), Harness(features=("SPREAD",))
    first, parent, again = map(prepared, (child, Harness(), child))
    assert first == again != parent and steps == [512] * 3


def test_a_classic_agent_learns_only_from_finished_episodes():
    brief = make_brief(agent="ppo", classic=True, budget={"train_steps": 500})
    agent, tape, harness = SB3Trainer("ppo", 500), SHORT.open(), Harness(features=("MOMENTUM",))
    other = scrambled(tape, 34_700 * NS, tape.span_ns[1], np.random.default_rng(0))

    def prepared(data, times):
        simulator = simulator_of("all", data, brief.task)
        return agent.prepare(
            harness, TrainingData(simulator, simulator.episodes(np.array(times, float)), 0, whole_split=False)
        )

    times = [34_300, 34_450, 34_600]
    assert stored(prepared(tape, times)) == stored(prepared(other, times))
    arena = Arena(simulator_of("all", tape, brief.task), harness.compile())
    assert (arena.run(prepared(tape, []), spread_episodes(arena.simulator, 5)).actions == Action.JOIN).all()


@pytest.mark.parametrize("classic", [False, True])
def test_a_campaign_with_ppo_verifies_and_stores_its_agent(classic, tmp_path, small_samples):
    task = {} if classic else dataclasses.asdict(TASK)
    budget = {"generations": 2, "train_steps": 500}
    campaign = evolve(
        data=SHORT, agent="ppo", classic=classic, task=task, budget=budget, out=tmp_path / "run"
    )
    assert len(campaign.lineage) == 3
    assert not campaign.result.full_information
    assert not mismatches(tmp_path / "run")
    assert (
        SavedAgent.load(campaign.folder.agents / campaign.harness.hash / FILE).origin.harness
        == campaign.harness.text
    )
