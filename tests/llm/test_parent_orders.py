"""Language models, MCP and advice on a parent order."""

import asyncio
import re

import numpy as np
import pytest

from baselines.constant import Constant
from baselines.feature_models.fitting import FittingData
from harness_factory import Harness, evaluate, evolve, language_model
from harness_factory.integrations.mcp.session import Session
from harness_factory.llm.models import Models
from harness_factory.llm.procedures import PROCEDURES
from harness_factory.llm.prompting import instruction_text, observation_text, rules_text
from lob_gym import Action, Market, ParentAction, SettingError, Simulator, Synthetic, Task, feature
from lob_gym.evaluation import Arena, Schedule, spread_episodes, static
from lob_gym.sim import Quantity
from lob_gym.tasks.actions import distinct
from lob_gym.tasks.grades import graded, nearest_named
from lob_gym.tasks.parent_order import PARENT_ORDER

DATA = Synthetic(seed=3, seconds=3000)
ENV = "LOBParentOrder-v0"
TASK = {"size": 800, "horizon": 12.0, "decisions": 4, "reaction": False}
HARNESS = Harness(offsets=("0", "CROSS"), quantities=("SLICE", "DOUBLE"))


@pytest.fixture(autouse=True)
def few_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(static, "_SCHEDULE_STEPS", 0)
    monkeypatch.chdir(tmp_path)


def simulator_of(split="train", **changes):
    return Simulator(Market(DATA, split), Task.of(ENV, **TASK | changes))


def listener(heard):
    """A model that gives the last legal word for each key."""

    def ask(messages, schema):
        heard.append(("\n".join(message["content"] for message in messages), schema))
        if "mutation" in schema["properties"]:
            return {"hypothesis": "Larger.", "mutation": {"kind": "add_quantity", "value": "double"}}
        return {
            key: kind["enum"][-1] if "enum" in kind else {"number": 1, "string": "so"}[kind["type"]]
            for key, kind in schema["properties"].items()
        }

    return language_model(ask, "listener")


@pytest.mark.parametrize("decide", PROCEDURES)
def test_a_model_reads_shares_and_answers_a_price_and_a_quantity(decide):
    heard = []
    simulator = simulator_of(size=(400, 4000))
    harness = Harness(offsets=HARNESS.offsets, quantities=HARNESS.quantities, decide=decide)
    agent = Models().agent(listener(heard), harness)
    run = Arena(simulator, harness.compile()).run(agent, spread_episodes(simulator, 1)[:1])
    assert run.actions[0, :2].tolist() == [ParentAction.CROSS_DOUBLE] * 2 and not run.replaced.any()
    text, schema = heard[2 * len(PROCEDURES[decide]) - 1]
    assert {key: kind["enum"] for key, kind in schema["properties"].items()} == {
        "price": ["JOIN", "CROSS"],
        "quantity": ["SLICE", "DOUBLE"],
    }
    figures = dict(re.findall(r"(\w+)=(-?[\d.]+)", text))
    size = run.outcomes["size"][0]
    expected = {
        "quantity_left": size / 2,
        "filled": size / 2,
        "behind_schedule": -size / 4,
        "slice": size / 6,
    }
    assert {name: float(figures[name]) for name in expected} == pytest.approx(expected, abs=1)
    assert "latest last: CROSS_DOUBLE" in text and '"action"' not in text


@pytest.mark.parametrize("name", [*PARENT_ORDER.slot_names[1:], PARENT_ORDER.advice_slots[0]])
def test_a_feature_of_your_own_may_have_the_name_of_a_parent_orders_slot(name, own_features):
    feature(name.upper(), "a figure of mine")(lambda tape, lookback: np.full(len(tape), 7.0))
    view = Harness(features=(name.upper(),), guards=(f"WHEN {name.upper()} > 1 THEN CROSS",)).compile()
    simulator = Simulator(Market(Synthetic(seconds=300)))
    run = Arena(simulator, view).run(Constant(Action.JOIN), spread_episodes(simulator, 1), trace=True)
    row = run.steps[0].observations[0]
    context = run.steps[0].context.rows([0])
    assert run.outcomes["fires_1"].all() and f"{name}=7\n" in observation_text(row, context) + "\n"
    assert "a figure of mine" in rules_text(context)
    with pytest.raises(SettingError, match=f"has a slot named {name}"):
        view.on(Task.of(ENV))


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("WINDOW_VOLUME", "window_volume"),
        ("SAME_SIZE", "SAME_SIZE"),
        ("EVENT_AGE", "EVENT_AGE"),
        ("EVENT_KIND", "EVENT_KIND"),
        ("PAST_ACTION", "PAST_ACTION"),
    ],
)
def test_a_feature_of_your_own_does_not_get_the_unit_of_a_slot_with_its_name(name, label, own_features):
    feature(name, "a figure of mine")(lambda tape, lookback: np.full(len(tape), 3.0))
    simulator = Simulator(Market(Synthetic(seconds=300)))
    arena = Arena(simulator, Harness(features=(name,)).compile())
    step = arena.run(Constant(Action.JOIN), spread_episodes(simulator, 1), trace=True).steps[0]
    context = step.context.rows([0])
    assert f"Features: {label}=3\n" in observation_text(step.observations[0], context)
    rules = rules_text(context)
    assert f"{label}: a figure of mine" in rules
    assert "same_size: shares at that price" in rules


@pytest.mark.parametrize(("task", "told"), [(Task(), "False"), (Task.of(ENV, **TASK), "True")])
def test_a_steps_template_of_your_own_can_read_parent(task, told):
    view = Harness().compile().on(task)
    assert instruction_text("choose", view, {"choose": "{{ parent }}"}) == told


def test_a_budget_covers_the_plays_at_other_impacts():
    heard = []
    found = evaluate([listener(heard)], DATA, env=ENV, task=TASK, harness=HARNESS, budget={"calls": 60})
    assert found["python:listener"].twice_impact and 0 < len(heard) <= 60


@pytest.mark.parametrize("parent", [True, False])
def test_only_a_parent_orders_factory_hears_of_quantities(parent, small_samples):
    heard = []
    task = TASK | {"refill": False, "impact": 0}
    settings = {"env": ENV, "task": task} if parent else {}
    campaign = evolve(
        data=DATA, agent="imbalance", factory=listener(heard), budget={"generations": 1}, **settings
    )
    ((text, schema),) = heard
    words = ("add_quantity", "QUADRUPLE", "BEHIND_SCHEDULE")
    assert [word in said for word in words for said in (text, str(schema))] == [parent] * 6
    assert ("parent order" in text) == parent == (campaign.lineage[1].status != "INVALID")


def test_mcp_takes_a_quantity_and_gives_the_desks_bar():
    session = Session(DATA, HARNESS, Task.of(ENV, **TASK), seed=0)
    assert session.start_episode()["quantities"] == ["SLICE", "DOUBLE"]
    with pytest.raises(SettingError, match="SLICE, DOUBLE"):
        session.send_child("CROSS", "200")
    step = session.send_child("cross", " Slice")
    while not step["done"]:
        assert step["played"] == "CROSS_SLICE"
        step = session.send_child("cross", " Slice")
    assert step["cost_by_schedule"]["twap"] == pytest.approx(step["cost"], abs=0.01)
    assert session.results()["gain_over_schedule"].keys() == {"twap", "best"}
    pytest.importorskip("mcp")
    from harness_factory.integrations.mcp.server import server_for

    tools = {tool.name: tool for tool in asyncio.run(server_for(session).list_tools())}
    assert tools["act"].input_schema["required"] == ["price", "quantity"]


@pytest.mark.parametrize("quantities", [("SLICE", "DOUBLE", "NONE"), ("SLICE", "ALL")])
def test_advice_names_the_models_best_price_and_quantity(quantities):
    train = simulator_of()
    later = simulator_of("validation")
    harness = Harness(features=("ADVICE",), offsets=("0", "IMPROVE", "CROSS"), quantities=quantities)
    view = FittingData(train, spread_episodes(train, 150), 0).for_later(harness.compile())
    advice = view.feature_models["ADVICE"]
    arena = Arena(later, view)
    batch = later.begin(spread_episodes(later, 40))
    batch.step(np.full(len(batch), int(ParentAction.JOIN_SLICE)))
    choices = advice.model.act(
        Arena(later, advice.reads).observe(batch.agent_states), Arena(later, advice.reads).context
    )
    nearest = nearest_named(choices, np.full(len(batch), 3.0), [Quantity[name] for name in quantities])
    told = [
        re.search(
            r"best price is (\w+), and the best quantity (\w+)", observation_text(row, arena.context)
        ).expand(r"\1_\2")
        for row in arena.observe(batch.agent_states)
    ]
    assert len(set(told)) > 1
    assert [distinct(ParentAction[name]) for name in told] == list(map(distinct, nearest.tolist()))


def test_a_graded_action_has_a_nearest_named_one():
    actions = graded(np.full(4, Schedule().price), [-1, -0.4, 0.2, 0.9])
    found = nearest_named(actions, np.full(4, 30.0), list(Quantity))
    assert [ParentAction(action).name for action in found] == [
        f"CROSS_{name}" for name in ("NONE", "HALF", "DOUBLE", "ALL")
    ]
