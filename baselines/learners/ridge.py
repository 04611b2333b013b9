"""The agent ``ridge``: a ridge regression from what a view shows to each action's advantage.

It trains on the reward of every action in every episode, which replay can give and a market cannot. Its
results are therefore labelled full-information.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix, Ridge, fit_ridge
from lob_gym import Action, SettingError
from lob_gym.evaluation import Arena, Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Batch, Observer, Records
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.slots import OWN_NAMES

_TIME_LEFT = OWN_NAMES.index("time_left")
_QUANTITY_LEFT = OWN_NAMES.index("quantity_left")
_RESTING = OWN_NAMES.index("resting")
_ORDER_OFFSET = OWN_NAMES.index("order_offset")
_CHANCE_OF_A_NEW_ACTION = 0.25
"""At each decision of the policy that explores."""


@rowwise
@dataclass(frozen=True)
class RidgePolicy:
    """The trained policy. It plays the action to which the present decision's regression gives most.

    Attributes:
        slots: The names of the slots that it reads.
        actions: Those that it chooses among.
        models: A regression for each decision, from the slots to the advantage of each of ``actions``.
        name: What tables call it.
        kind: What a saved file calls this class.
    """

    slots: tuple[str, ...]
    actions: tuple[NamedAction, ...]
    models: tuple[Ridge, ...]
    name: str = "learner"
    kind: Literal["learner"] = "learner"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row."""
        task = context.task
        if len(self.models) != task.decisions:
            raise SettingError(f"the learner knows {len(self.models)} decisions, not {task.decisions}")
        rows = observations[:, context.columns(self.slots)]
        decision_numbers = task.decisions - task.decisions_left(rows[:, _TIME_LEFT])
        choices = np.zeros(len(rows), np.intp)
        for number in np.unique(decision_numbers):
            at_this_decision = decision_numbers == number
            advantages = self.models[number](_make_inputs(rows[at_this_decision]))
            choices[at_this_decision] = advantages.argmax(axis=1)
        return np.array(self.actions, np.int64)[choices]


def fit_learner(
    arena: Arena, episodes: Records, seed: int = 0, counterfactuals: Matrix | None = None
) -> RidgePolicy:
    """Train the policy.

    With one decision, the targets are each action's return. With several, decisions are fitted from the last to the
    first, each against the fitted value of the states that its actions lead to.

    Args:
        arena: The simulator and the view. Feedback slots are not used, and every action is played under any guards.
        episodes: Those to train on, in time order.
        seed: For the exploration that finds the states of later decisions.
        counterfactuals: The episodes' returns as [episode, action], if they are known already. They are read only
            where there is one decision and no guard.

    Returns:
        The trained policy.
    """
    simulator = arena.simulator
    arena = Arena(simulator, dataclasses.replace(arena.view, history=0))
    actions = arena.view.actions
    observer = arena.observer()
    batch = simulator.begin(episodes, arena.view)
    if simulator.task.decisions == 1 and not arena.view.guards:
        if counterfactuals is None:
            counterfactuals = simulator.counterfactuals(episodes)
        inputs = _make_inputs(observer.observe(batch.agent_states))
        models = [_fit_advantages(inputs, counterfactuals[:, actions])]
    else:
        models = _fit_backwards(batch, observer, np.random.default_rng(seed))
    return RidgePolicy(arena.context.slots, actions, tuple(models))


def _make_inputs(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Add to the slots one thing that a line through them cannot say: that our order is at the touch."""
    at_touch = rows[:, _RESTING] * (rows[:, _ORDER_OFFSET] == 0)
    return np.column_stack([rows, at_touch])


def _fit_advantages(inputs: NDArray[np.float32], returns: Matrix) -> Ridge:
    # What all actions earn alike is mostly the price's noise, and would drown the choice of penalty.
    return fit_ridge(inputs, returns - returns.mean(axis=1, keepdims=True))


def _explore(batch: Batch, actions: tuple[NamedAction, ...], random: np.random.Generator) -> list[Batch]:
    """Collect the live lanes at each decision, under a policy that rests at random and seldom changes its mind."""
    passive_actions = [action for action in actions if action != Action.CROSS] or actions
    played = random.choice(passive_actions, len(batch))
    by_decision = []
    for _ in range(batch.simulator.task.decisions):
        by_decision.append(batch[batch.live])
        batch.step(played)
        changes = random.random(len(batch)) < _CHANCE_OF_A_NEW_ACTION
        played = np.where(changes, random.choice(passive_actions, len(batch)), played)
    return by_decision


def _fit_backwards(batch: Batch, observer: Observer, random: np.random.Generator) -> list[Ridge]:
    """Fit each decision's regression by backward induction. Returns and values are per unit left to trade."""
    models: list[Ridge] = []
    next_value: Ridge | None = None
    for lanes in reversed(_explore(batch, observer.view.actions, random)):
        rows = observer.observe(lanes.agent_states)
        returns = _try_every_action(lanes, observer, next_value)
        returns /= _scale_of(rows, observer)[:, None]
        inputs = _make_inputs(rows)
        model = _fit_advantages(inputs, returns)
        models.insert(0, model)
        chosen = model(inputs).argmax(axis=1)
        next_value = fit_ridge(inputs, np.take_along_axis(returns, chosen[:, None], 1))
    return models


def _scale_of(rows: NDArray[np.float32], observer: Observer) -> NDArray[np.float32]:
    """Give what is left to trade. A market maker is never done, so its returns are not scaled."""
    return np.ones(len(rows), np.float32) if observer.view.kind.side_count > 1 else rows[:, _QUANTITY_LEFT]


def _try_every_action(lanes: Batch, observer: Observer, next_value: Ridge | None) -> Matrix:
    """Give each action's reward, plus the value of the state that it leads to, as [lane, action]."""
    actions = observer.view.actions
    returns = np.empty((len(lanes), len(actions)))
    for column, action in enumerate(actions):
        copy = lanes[np.arange(len(lanes))]
        copy.step(np.full(len(copy), int(action)))
        returns[:, column] = copy.outcomes["reward"]
        if next_value is not None:
            next_rows = observer.observe(copy.agent_states)
            returns[:, column] += _scale_of(next_rows, observer) * next_value(_make_inputs(next_rows))[:, 0]
    return returns
