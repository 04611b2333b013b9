"""The learner as a market maker: one model for its bid and one for its ask, each of which improves on a constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.advantages import TreePolicy, build_policy
from baselines.learners.cross_fit import CrossFit
from lob_gym import Quote, Simulator, View
from lob_gym.evaluation import Arena, Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Batch, Records
from lob_gym.sim.branching import Branches
from lob_gym.sim.starts import episodes_of
from lob_gym.tasks.actions import PRICE_COUNT, quotes_of, with_quotes

_STATES = 12_000
_EXPLORATION = 0.1
_LOOKAHEAD_SECONDS = 12.0
"""A quote is judged by the profit over this time. Later fills hardly depend on it, and would add only noise."""
_OWN_QUOTE = ("resting", "order_offset", "queue_ahead")
_OTHER_QUOTE = ("opposite_resting", "opposite_offset", "opposite_queue_ahead")


@rowwise
@dataclass(frozen=True)
class QuotingPolicy:
    """The trained market maker.

    Attributes:
        bid: Chooses the bid's :class:`~lob_gym.Quote`.
        ask: Chooses the ask's. It reads the two quotes' slots the other way round.
        name: What tables call it.
        kind: What a saved file calls this class.
    """

    bid: TreePolicy
    ask: TreePolicy
    name: str = "learner"
    kind: Literal["quoting advantages"] = "quoting advantages"

    def __post_init__(self) -> None:
        """Refuse parts that do not fit together, as those of a damaged file may not."""
        quotes = (self.bid.base, *self.bid.others, self.ask.base, *self.ask.others)
        if self.bid.slots != self.ask.slots or max(quotes) >= PRICE_COUNT:
            raise ValueError("its two sides must read the same slots, and choose among quotes")

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the slots that it reads."""
        return self.bid.slots

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose both quotes for each row."""
        bids = self.bid.choose(observations[:, context.columns(self.slots)])
        asks = self.ask.choose(observations[:, context.columns(_for_the_ask(self.slots))])
        return bids + PRICE_COUNT * asks


def _for_the_ask(slots: tuple[str, ...]) -> tuple[str, ...]:
    swaps = dict(zip(_OWN_QUOTE + _OTHER_QUOTE, _OTHER_QUOTE + _OWN_QUOTE, strict=True))
    return tuple(swaps.get(name, name) for name in slots)


def fit_quoting_policy(
    simulator: Simulator, episodes: Records, view: View, base: int, seed: int
) -> QuotingPolicy:
    """Train both sides, from rollouts that each change one quote of the constant action ``base`` once."""
    quotes = tuple(dict.fromkeys(quotes_of(action)[0] for action in view.actions))
    both_branches = _branch(simulator, episodes, view, base, quotes, seed)
    arena = Arena(simulator, view)
    rows = arena.observe(both_branches[0].states)
    sides = []
    for branches, slots in zip(both_branches, (view.shown, _for_the_ask(view.shown)), strict=True):
        cross_fit = CrossFit(view.shown, rows[:, arena.context.columns(slots)], branches, view.kind, seed)
        sides.append(build_policy(cross_fit, quotes))
    return QuotingPolicy(bid=sides[0], ask=sides[1])


def _branch(
    simulator: Simulator, episodes: Records, view: View, base: int, quotes: tuple[Quote, ...], seed: int
) -> tuple[Branches, Branches]:
    """Play the base with some exploration, and from some of its states try each other quote on each side."""
    task = simulator.task
    random = np.random.default_rng(seed)
    usual = quotes_of(base)[0]
    steps = math.ceil(_LOOKAHEAD_SECONDS * task.decisions / task.horizon)
    share = _STATES / (len(episodes) * task.decisions)
    batch = simulator.begin(episodes, view)
    states = []
    gains = []
    for _ in range(task.decisions):
        tried = batch[np.flatnonzero(random.random(len(batch)) < share)]
        usual_returns = _roll_out(tried, base, base, steps)
        advantages = np.zeros((2, len(tried), PRICE_COUNT))
        for quote in set(quotes) - {usual}:
            for side, action in enumerate((with_quotes(quote, usual), with_quotes(usual, quote))):
                advantages[side, :, quote] = _roll_out(tried, action, base, steps) - usual_returns
        states.append(tried.agent_states)
        gains.append(advantages)
        explores = random.random(len(batch)) < _EXPLORATION
        batch.step(np.where(explores, random.choice(view.actions, len(batch)), base))

    joined = np.concatenate(states, dtype=batch.agent_states.dtype)
    at_their_times = episodes_of(joined)
    at_their_times["start_ns"] = joined["now_ns"]
    in_time = np.argsort(simulator.market.progress(at_their_times), kind="stable")
    bid_gains, ask_gains = np.concatenate(gains, axis=1)[:, in_time]
    no_drifts = np.zeros_like(bid_gains)
    return (
        Branches(int(usual), joined[in_time], bid_gains, no_drifts),
        Branches(int(usual), joined[in_time], ask_gains, no_drifts),
    )


def _roll_out(origin: Batch, first_action: int, base: int, steps: int) -> NDArray[np.float64]:
    """Play one action and then the base, in a copy of each lane, and give the rewards of so many steps."""
    batch = origin[np.arange(len(origin))]
    returns = np.zeros(len(batch))
    for step in range(steps):
        batch.step(np.full(len(batch), base if step else first_action))
        returns += batch.outcomes["reward"]
    return returns
