"""Sends requests to one model: from the cache if it can, within the budget, and several at a time."""

import hashlib
import json
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from harness_factory.llm.backends import Backend, Completion, ModelError, Request
from harness_factory.llm.backends.protocol import Fault
from harness_factory.llm.meter import Meter, Tally, Use, measure_call
from harness_factory.llm.prices import Price
from harness_factory.llm.reading import find_answer, quote_start
from harness_factory.llm.settings import LLMSettings
from harness_factory.llm.store import NO_USE, Call, ExpectedUse, Journal, Reply, ReplyCache

LIKELY_REPLY_TOKENS = 100
_BAD_REPLIES_TO_STOP = 10
"""A run stops if an agent's first replies to a step, this many, are all bad."""
_CHAT_TEMPLATE_TOKENS = 1000
"""A bound on what a server adds to a prompt, besides the schema."""


@dataclass(frozen=True)
class Purpose:
    """What some requests are for.

    Attributes:
        step: The step of an agent's procedure, or the Factory's one step.
        shape: The class that each reply must fit, or ``None`` if it should call tools.
        harness: The hash of the agent's harness, or ``None`` for the Factory.
        expected_use: What one of the agent's decisions is expected to use.
    """

    step: str
    shape: type[BaseModel] | None
    harness: str | None = None
    expected_use: ExpectedUse = NO_USE


@dataclass(frozen=True)
class Answer:
    """What was read from a reply.

    Attributes:
        value: An instance of the shape that was asked for, or ``None`` if the reply was bad.
        fault: How the reply was bad, if it was.
        text: A good reply as bare JSON, or a bad one whole.
        seconds: How long the reply took when it was first made.
    """

    value: BaseModel | None
    fault: Fault | None
    text: str
    seconds: float


@dataclass
class RunState:
    """What all the models of one run share.

    Attributes:
        settings: How the models are reached.
        meter: It counts calls against the budget, those answered from the cache included.
        journal: The run's record of its calls.
        cache: The replies of all runs.
        paid: The total of the calls that really went to a model.
    """

    settings: LLMSettings
    meter: Meter
    journal: Journal
    cache: ReplyCache = field(default_factory=ReplyCache)
    paid: Tally = field(default_factory=Tally)


class _StartedCall(NamedTuple):
    reply: Future[Reply] | Reply
    most_use: Use


class LanguageModel:
    """One model of a run. ``Models.model`` makes one.

    Args:
        name: Its full name, such as ``openai:MODEL``.
        backend: What makes its calls.
        price: What its calls cost.
        run: What it shares with the run's other models.
    """

    def __init__(self, name: str, backend: Backend, price: Price, run: RunState) -> None:
        self.name = name
        self.backend = backend
        self.price = price
        self.prompts = run.settings.prompts
        self._run = run
        self._lock = threading.Lock()
        self._charged_until = 0.0  # the time on the clock up to which waiting has been charged to a reply
        self._steps_answered_well: set[str] = set()

    def ask(self, requests: Sequence[Request], purpose: Purpose) -> list[Answer]:
        """Get an answer to each request. Calls are counted in the requests' order, whatever order they end in.

        Args:
            requests: The requests. One that the run has made before is neither sent nor counted again.
            purpose: What they are for.

        Returns:
            An answer for each request.

        Raises:
            BudgetExhaustedError: If the budget has no room for the next call.
            ModelError: If the model cannot be asked, or an agent's first replies are all bad.
        """
        return [_read_reply(reply, purpose.shape) for reply in self._get_replies(requests, purpose)]

    def converse(self, request: Request, step: str) -> Completion:
        """Get the reply to a request with tools. It is cached, recorded and counted as in :meth:`ask`."""
        (reply,) = self._get_replies([request], Purpose(step, None))
        return reply.completion

    def _get_replies(self, requests: Sequence[Request], purpose: Purpose) -> list[Reply]:
        counted = self._run.meter.counted
        keys = [self._make_key(request) for request in requests]
        uncounted = {key: request for key, request in zip(keys, requests, strict=True) if key not in counted}
        if uncounted:
            try:
                self._make_calls(uncounted, purpose)
            finally:
                self._run.journal.save_paid(self._run.paid.spend)
        return [counted[key].reply for key in keys]

    def forget(self, step: str, latest: int) -> None:
        """Drop this model's bad replies to a step, so that a later run asks for them again.

        Args:
            step: All the bad replies to this step leave the cache.
            latest: This many of them, the latest, also leave the journal.
        """
        journal = self._run.journal
        bad_calls = [call for call in journal.calls.values() if self._is_own(call, step) and call.fault]
        for call in bad_calls:
            self._run.cache.discard(call.key)
        journal.set_aside(bad_calls[-latest:] if latest else [])

    def measure_call(self, input_tokens: int, output_tokens: int, seconds: float = 0) -> Use:
        """Work out what a call of this size would use of the budget."""
        dollars = self.price.of_tokens(input_tokens, output_tokens)
        return measure_call(input_tokens + output_tokens, dollars, seconds)

    def _make_calls(self, requests: dict[str, Request], purpose: Purpose) -> None:
        """Get and count a reply to each request, which is given under its key."""
        # Leaving the pool waits for the calls under way, so that even after an error their replies are kept.
        with ThreadPoolExecutor(self._run.settings.concurrency) as pool:
            for key, reply in self._fetch_replies(requests, pool, purpose):
                call = Call(
                    key=key,
                    model=self.name,
                    harness=purpose.harness,
                    step=purpose.step,
                    decision=purpose.expected_use,
                    system=requests[key].system,
                    turns=requests[key].latest_turns,
                    reply=reply,
                    fault=_read_reply(reply, purpose.shape).fault,
                )
                self._run.meter.count(call)
                bad_calls = self._find_all_bad_start(purpose)
                if bad_calls:
                    pool.shutdown()  # then nothing more reaches the cache, and a mended server is asked afresh
                    for stale_key in {*requests, *(call.key for call in bad_calls)}:
                        self._run.cache.discard(stale_key)
                    raise self._explain_all_bad_start(bad_calls)

    def _is_own(self, call: Call, step: str) -> bool:
        return call.model == self.name and call.step == step

    def _find_all_bad_start(self, purpose: Purpose) -> list[Call]:
        """List an agent's calls for this step, if there are enough to judge by and not one was good."""
        if purpose.harness is None or purpose.step in self._steps_answered_well:
            return []
        calls = [call for call in self._run.meter.counted.values() if self._is_own(call, purpose.step)]
        if not all(call.fault for call in calls):
            self._steps_answered_well.add(purpose.step)
            return []
        return calls if len(calls) >= _BAD_REPLIES_TO_STOP else []

    def _explain_all_bad_start(self, calls: Sequence[Call]) -> ModelError:
        last = calls[-1]
        return ModelError(
            f"the first {len(calls)} replies of {self.name} were all bad ({last.fault}), "
            "so only the fallback would be scored. If they are cut off, raise max_reply_tokens in a "
            "brief's [llm] table; if off schema, use a server that enforces schemas. Then start a new run. "
            f"The last: {quote_start(last.reply.completion.text)}"
        )

    def _fetch_replies(
        self, requests: dict[str, Request], pool: ThreadPoolExecutor, purpose: Purpose
    ) -> Iterator[tuple[str, Reply]]:
        """Yield the replies that one call at a time would have got. Each must be counted before the next is taken.

        A call starts ahead of its turn only if the budget could bear it even were all those before it as long as
        they can be. So near a cap, calls go one by one.
        """
        meter = self._run.meter
        concurrency = self._run.settings.concurrency if self.backend.concurrent else 1
        waiting = deque(requests)
        started: deque[_StartedCall] = deque()
        for key, request in requests.items():
            reply_tokens = max(LIKELY_REPLY_TOKENS, meter.mean_reply_tokens(self.name))
            meter.admit(self.measure_call(request.likely_tokens, reply_tokens))

            while waiting and len(started) < concurrency:
                most_use = self._bound_use(requests[waiting[0]])
                most_in_all = sum((call.most_use for call in started), most_use)
                if started and not meter.fits_ahead(most_in_all, purpose.harness, purpose.expected_use):
                    break
                next_key = waiting.popleft()
                is_idle = not any(isinstance(call.reply, Future) for call in started)
                reply = self._start_call(next_key, requests[next_key], pool, is_idle)
                started.append(_StartedCall(reply, most_use))

            reply = started.popleft().reply
            yield key, reply.result() if isinstance(reply, Future) else reply

    def _start_call(
        self, key: str, request: Request, pool: ThreadPoolExecutor, is_idle: bool
    ) -> Future[Reply] | Reply:
        """Give a stored reply, or else send the request. ``is_idle`` says that no other call is under way."""
        stored = self._find_stored_reply(key, request)
        if stored:
            return stored
        self._run.cache.make_folder()
        self.backend.load()
        weights = self.backend.weights
        if is_idle:
            self._charged_until = time.monotonic()
        if self.backend.concurrent:
            return pool.submit(self._call_model, key, request, weights)
        return self._call_model(key, request, weights)  # on this thread, Ctrl-C can stop a local model

    def _find_stored_reply(self, key: str, request: Request) -> Reply | None:
        """Look in the run's journal, and then in the cache, whose reply must still be one that would be accepted."""
        if key in self._run.journal.calls:
            return self._run.journal.calls[key].reply
        reply = self._run.cache.get(key)
        if reply is None:
            return None
        is_of_other_weights = reply.weights and self.backend.weights not in (None, reply.weights)
        if is_of_other_weights or self.backend.find_problem(request, reply.completion):
            return None
        if self.price.stated or reply.dollars is None:
            return reply.model_copy(update={"dollars": self.price.of(reply.completion)})
        return reply

    def _call_model(self, key: str, request: Request, weights: str | None) -> Reply:
        began = time.monotonic()
        completion = self.backend.complete(request)
        with self._lock:
            now = time.monotonic()
            reply = Reply(
                completion=completion,
                dollars=self.price.of(completion),
                seconds=now - began,
                waited_seconds=now - self._charged_until,
                weights=weights,
            )
            self._charged_until = now
            self._run.paid.add(reply)
        problem = self.backend.find_problem(request, completion)
        if problem:
            raise ModelError(problem)
        self._run.cache.put(key, reply)
        return reply

    def _bound_use(self, request: Request) -> Use:
        """Work out the most that a request can use. No token is shorter than a byte."""
        text = "".join((*request.texts, json.dumps(request.schema)))
        input_tokens = len(text.encode()) + _CHAT_TEMPLATE_TOKENS
        output_tokens = self._run.settings.max_reply_tokens
        dollars = self.price.of_tokens(input_tokens, output_tokens, cache_write_tokens=input_tokens)
        return measure_call(input_tokens + output_tokens, dollars)

    def _make_key(self, request: Request) -> str:
        parts = (self.backend.identity, *request.contents)
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _read_reply(reply: Reply, shape: type[BaseModel] | None) -> Answer:
    """Check a reply against its shape, because some servers silently ignore a schema."""
    text = reply.completion.text
    if reply.completion.fault or shape is None:
        return Answer(None, reply.completion.fault, text, reply.seconds)
    value = find_answer(text, shape)
    if value is None:
        return Answer(None, "off schema", text, reply.seconds)
    try:
        shape.model_validate_json(text)
    except ValidationError:
        text = value.model_dump_json()  # later steps see the answer without its wrapping
    return Answer(value, None, text, reply.seconds)
