"""An SB3 policy and a language model are told the same things, so a table may compare them."""

import re

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, HarnessWrapper
from harness_factory.comparing import evaluate
from harness_factory.llm.models import Models
from lob_gym import Action, SettingError, Task
from lob_gym.evaluation import Arena
from tests.baselines.conftest import SHORT, TASK, simulator_of
from tests.llm.conftest import replies, server  # noqa: F401 (fixtures)
from tests.llm.server import Fails, Says

RICH = Harness(3, 10, True, ("IMBALANCE", "TRADE_FLOW", "VOLUME"), feedback="LAST_OUTCOME")
LOGARITHMS = ("queue_ahead", "same_size", "opposite_size", "event_size", "window_volume", "minute_volume")
CODES = {"no": 0, "yes": 1, "same": 1, "opposite": -1, "add": 1, "cancel": 2, "trade": 3, "hidden_trade": 4}


def slot_of(name, cell):
    """Undo the plain units."""
    if cell in CODES or cell in Action.__members__:
        return CODES[cell] if cell in CODES else Action[cell] + 1
    value = float(cell) * {"time_left": 1 / TASK.horizon, "quantity_left": 0.01}.get(name, 1)
    if name.startswith("event_age"):
        return np.log1p(1000 * value)
    return np.log1p(value) if name.startswith(LOGARITHMS) else value


def slots_in(prompt):
    """Every figure in the observation's part of a prompt, by slot."""
    text = prompt[prompt.index("Your order: ") :]
    found = dict(re.findall(r"(\w+)=(\S+)", text))
    for header, body in re.findall(r" first:\n(.+)\n((?:[-\dA-Z][-\w. ]*\n)+)", text):
        for number, line in enumerate(body.splitlines(), 1):
            found |= {
                f"{name}_{number}": cell for name, cell in zip(header.split(), line.split(), strict=True)
            }
    assert float(found.pop("filled")) + float(found["quantity_left"]) == 100
    return {name: slot_of(name, cell) for name, cell in found.items()}


@pytest.mark.parametrize("harness", [Harness(), RICH])
def test_a_policys_input_and_a_models_prompt_hold_the_same_figures(harness, sb3, server):  # noqa: F811
    from baselines.sb3.training import Training

    server.behave = lambda seen: Says('{"action": "BEHIND_1"}')
    arena, times = Arena(simulator_of("train"), harness.compile()), [34_500, 34_600, 34_700]
    agent = Models().agent("openai:m", harness)
    run = arena.run(agent, arena.simulator.episodes(times, "sell"), trace=True)
    prompts = {"\n\n".join(message["content"] for message in seen.body["messages"]) for seen in server.seen}

    # A model of one's own, on the same episodes: what reaches its first layer, and the context beside it.
    env = HarnessWrapper(gym.make("LOBPlacement-v0", data=SHORT, decisions=TASK.decisions), harness)
    model, inputs, contexts = sb3.PPO("MlpPolicy", env), [], []
    model.policy.mlp_extractor.policy_net.register_forward_pre_hook(
        lambda _, rows: inputs.append(rows[0][0].numpy())
    )
    for time in times:
        (observation, _), done = env.reset(options={"time": time, "side": "sell"}), False
        while not done:
            model.predict(observation)
            contexts.append(env.context)
            observation, _, done, _, _ = env.step(Action.BEHIND_1)

    # The prompts follow from those two alone.
    rebuilt = [agent.prompt(row, context) for row, context in zip(inputs, contexts, strict=True)]
    assert len(prompts) > len(times)
    assert prompts == set(rebuilt)

    # And the inputs follow from the prompts, to four digits. Hidden slots are zero, and absent from the prompt.
    for prompt, row in zip(rebuilt, inputs, strict=True):
        told = slots_in(prompt)
        assert told.keys() <= set(arena.view.shown)
        np.testing.assert_allclose([told.get(name, 0) for name in env.slots], row, rtol=1e-3)

    network = Training(arena, steps=1).finish()
    rows = np.concatenate([network.inputs(step.observations, arena.context) for step in run.steps])
    columns = env.context.columns(network.slots)
    assert sorted(rows.tolist()) == sorted(row[columns].tolist() for row in inputs)


def test_with_a_language_model_all_play_the_episodes_that_it_can_afford(server, cli, tmp_path):  # noqa: F811
    server.script = [Says("no JSON")]
    arguments = (
        "--agent",
        "OpenAI:Model",
        "--agent",
        "learner",
        "--max-calls",
        24,
        "--base-url",
        server.url + "/v1",
    )
    out = cli("evaluate", *arguments, "--out", tmp_path / "out").stdout
    assert "22 episodes" in out  # the last calls are held back for the play under reaction
    assert re.search(r"openai:Model .* 5%\s", out)
    assert "Bad replies of openai:Model" in out
    assert 12 < len(server.seen) <= 24


def test_a_model_that_cannot_answer_gives_no_score(server, cli, tmp_path):  # noqa: F811
    server.behave = lambda seen: Fails(401)
    assert "cost" not in cli("evaluate", "--agent", "openai:m", "--out", tmp_path / "out", code=1).stdout
    assert not (tmp_path / "out" / "results.json").exists()
    with pytest.raises(SettingError, match="too small"):
        evaluate(["openai:m"], SHORT, task=Task(decisions=2000, latency=0))
