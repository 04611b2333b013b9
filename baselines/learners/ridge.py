"""The embedded learner: ridge regression from what a view shows to each action's advantage.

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

_RESTING, _OFFSET, _LEFT = (OWN_NAMES.index(name) for name in ("resting", "order_offset", "quantity_left"))


@rowwise
@dataclass(frozen=True)
class Learner:
    """A trained policy: one regression a decision, from the named slots to the allowed actions."""

    slots: tuple[str, ...]
    actions: tuple[NamedAction, ...]
    models: tuple[Ridge, ...]
    name: str = "learner"
    kind: Literal["learner"] = "learner"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        if len(self.models) != context.task.decisions:
            raise SettingError(
                f"the learner knows {len(self.models)} decisions, not {context.task.decisions}"
            )
        rows = observations[:, context.columns(self.slots)]
        decisions = np.rint((1 - rows[:, 0]) * len(self.models)).astype(np.intp)
        choices = np.zeros(len(rows), np.intp)
        for decision in np.unique(decisions):
            now = decisions == decision
            choices[now] = self.models[decision](_inputs(rows[now])).argmax(axis=1)
        return np.array(self.actions, np.int64)[choices]


def fit_learner(
    arena: Arena, episodes: Records, seed: int = 0, counterfactuals: Matrix | None = None
) -> Learner:
    """Train on these episodes, which must be in time order. Feedback slots are not used.

    With one decision, the targets are the episodes' ``counterfactuals``. With several, decisions are fitted
    from the last to the first, each against the fitted value of the states that its actions lead to. If the view
    has guards, every action is played under them, and ``counterfactuals`` is not read.
    """
    arena = Arena(arena.simulator, dataclasses.replace(arena.view, history=0))
    actions, observer = arena.view.actions, arena.observer()
    batch = arena.simulator.begin(episodes, arena.view)
    if arena.simulator.task.decisions == 1 and not arena.view.guards:
        returns = arena.simulator.counterfactuals(episodes) if counterfactuals is None else counterfactuals
        models = [_fit_advantages(_inputs(observer.observe(batch.agent_states)), returns[:, actions])]
    else:
        models = _backward_induction(batch, observer, np.random.default_rng(seed))
    return Learner(arena.context.slots, actions, tuple(models))


def _inputs(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """The slots, and one thing that a line through them cannot say: that our order is at the touch."""
    return np.column_stack([rows, rows[:, _RESTING] * (rows[:, _OFFSET] == 0)])


def _fit_advantages(inputs: NDArray[np.float32], returns: Matrix) -> Ridge:
    # What all actions earn alike is mostly the price's noise, and would drown the choice of penalty.
    return fit_ridge(inputs, returns - returns.mean(axis=1, keepdims=True))


def _visit(batch: Batch, actions: tuple[NamedAction, ...], random: np.random.Generator) -> list[Batch]:
    """The live states at each decision, under a policy that rests at random and seldom changes its mind."""
    waiting = [action for action in actions if action != Action.CROSS] or actions
    habits = random.choice(waiting, len(batch))
    states = []
    for _ in range(batch.simulator.task.decisions):
        states.append(batch[batch.live])
        batch.step(habits)
        habits = np.where(random.random(len(batch)) < 0.25, random.choice(waiting, len(batch)), habits)
    return states


def _backward_induction(batch: Batch, observer: Observer, random: np.random.Generator) -> list[Ridge]:
    actions = observer.view.actions
    models: list[Ridge] = []
    value: Ridge | None = None
    for state in reversed(_visit(batch, actions, random)):
        rows = observer.observe(state.agent_states)
        returns = np.empty((len(state), len(actions)))
        for column, action in enumerate(actions):
            after = state[np.arange(len(state))]
            after.step(np.full(len(after), int(action)))
            returns[:, column] = after.outcomes["reward"]
            if value is not None:
                later = observer.observe(after.agent_states)
                returns[:, column] += later[:, _LEFT] * value(_inputs(later))[:, 0]
        returns /= rows[:, [_LEFT]]
        inputs = _inputs(rows)
        models.insert(0, _fit_advantages(inputs, returns))
        value = fit_ridge(inputs, np.take_along_axis(returns, models[0](inputs).argmax(axis=1)[:, None], 1))
    return models
