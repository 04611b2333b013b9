"""Putting a decision to the agent: at once, or on another thread while the guards go on."""

from __future__ import annotations

import dataclasses
from collections import deque
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.live.engine import Engine
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import working
from lob_gym.live.orders import ParentOrder
from lob_gym.live.playbook import Playbook
from lob_gym.sim import NO_ACTION, Context, Records
from lob_gym.sim.kernels import masks
from lob_gym.tasks.actions import EARLIER_ACTIONS

_CONTEXT_LIFE_NS = 3600 * NS
"""A context has the fees and the tick relative to the price, so it is made again this often."""


class _Answer(NamedTuple):
    action: int
    seconds: float
    error: Exception | None


class _Thought(NamedTuple):
    """A decision that the agent is still making. ``lane`` is a copy of the order's lane as the agent saw it."""

    order: ParentOrder
    lane: Records
    answer: Future[_Answer]


class Decider:
    """Asks the agent, and gives its actions to the engine.

    An agent that raises an exception plays the fallback, as an order must not be left unattended.

    Attributes:
        error: The last such exception.
    """

    def __init__(
        self, playbook: Playbook, instrument: Instrument, engine: Engine, executor: Executor | None
    ) -> None:
        self.error: Exception | None = None
        self._playbook = playbook
        self._instrument = instrument
        self._engine = engine
        self._executor = executor
        self._mask = playbook.view.mask
        self._thoughts: deque[_Thought] = deque()
        self._context: Context | None = None
        self._context_ns = 0

    @property
    def is_thinking(self) -> bool:
        """Whether an answer is awaited from another thread."""
        return bool(self._thoughts)

    def decide(self, order: ParentOrder, time_ns: int) -> None:
        """Make an order's decision that is due now."""
        engine = self._engine
        progress = order.progress
        rows, progress.decision_ns = engine.observe(progress.lane, order.start_ns)
        progress.decisions += 1
        context = self._context_of(order, time_ns)
        if self._executor is not None:
            seen = engine.lanes[progress.lane : progress.lane + 1].copy()
            self._thoughts.append(_Thought(order, seen, self._executor.submit(self._ask, rows, context)))
            guarded_quantity = 0 if self._playbook.task.kind.quantities else progress.size
            working.begin_thinking(engine.feeds, progress.lane, guarded_quantity)
            return
        answer = self._ask(rows, context)
        self._record(order, answer)
        progress.thinking_until_ns = max(progress.thinking_until_ns, time_ns) + round(answer.seconds * NS)
        working.decide(engine.feeds, progress.lane, answer.action, progress.thinking_until_ns - time_ns)

    def collect(self, time_ns: int) -> None:
        """Give the engine the answers that have come from the other thread, unless their orders have moved on."""
        engine = self._engine
        for thought in list(self._thoughts):
            progress = thought.order.progress
            is_awaited = thought.order.status == "working" and engine.lanes["is_working"][progress.lane]
            if not is_awaited:
                thought.answer.cancel()
            elif thought.answer.done():
                answer = thought.answer.result()
                self._record(thought.order, answer)
                now_ns = time_ns - engine.origin_ns
                working.take_answer(engine.feeds, progress.lane, thought.lane, answer.action, now_ns)
            else:
                return
            self._thoughts.popleft()

    def _ask(self, rows: NDArray[np.float32], context: Context) -> _Answer:
        agent = self._playbook.agent
        kind = self._playbook.task.kind
        fallback = int(self._playbook.view.fallback)
        try:
            actions = kind.check_actions(kind.flatten_answers(agent.act(rows, context), 1), 1, NO_ACTION)
        except Exception as error:
            return _Answer(fallback, 0.0, error)
        masks.allow_all(actions, self._mask, self._playbook.task.kind.graded_prices, fallback)
        seconds = getattr(agent, "thinking_seconds", None)
        return _Answer(int(actions[0]), 0.0 if seconds is None else float(np.sum(seconds)), None)

    def _record(self, order: ParentOrder, answer: _Answer) -> None:
        order.actions.append(answer.action)
        order.thinking_seconds += answer.seconds
        if answer.error:
            self.error = answer.error
            order.note(f"The agent failed, so its fallback was played: {answer.error}")

    def _context_of(self, order: ParentOrder, time_ns: int) -> Context:
        playbook = self._playbook
        if self._context is None or time_ns > self._context_ns + _CONTEXT_LIFE_NS:
            tape = self._instrument.quoted_at(*self._engine.tape.touch)
            self._context = Context.of([tape], playbook.task, playbook.view, playbook.view.shown)
            self._context_ns = time_ns
        context = self._context
        least, most = context.task.sizes
        if not least <= order.size <= most:
            context = dataclasses.replace(context, task=dataclasses.replace(context.task, size=order.size))
        latest = order.actions[: -EARLIER_ACTIONS - 1 : -1]
        kind = playbook.task.kind
        listed = [min(action, len(kind.actions) + action % kind.graded_prices) for action in latest]
        earlier = np.array([listed + [NO_ACTION] * (EARLIER_ACTIONS - len(listed))], np.int8)
        sizes = np.array([order.size], np.float64) if isinstance(context.task.size, tuple) else None
        return context.about(np.array([order.id]), earlier, context.tick_bps, sizes)
