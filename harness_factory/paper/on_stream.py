"""A paper account on a stream of messages."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import IO

from baselines.spans import spans_of
from harness_factory.budget import BudgetExhaustedError
from harness_factory.paper.account import Account, Ledger
from harness_factory.paper.setup import Setup, note_policy
from harness_factory.policies.going_live import find_instrument, make_playbook, task_for
from lob_gym import DataError, SettingError, Task
from lob_gym.data import Data
from lob_gym.data.builder.conventions import day_start_ns
from lob_gym.data.tape import SYNTHETIC
from lob_gym.live import Instrument, LiveTrader
from lob_gym.live.paper.session import PaperOrder, paper_settings
from lob_gym.live.paper.stream_tape import require_streamable
from lob_gym.live.paper.streaming import StreamSession, date_of
from lob_gym.live.stream import parse_message, read_lines
from lob_gym.sim import terms

_GIVE_EARLIER = "give recorded data of the instrument as --earlier"


class StreamAccount:
    """Trades a stream. All that can be refused before its first line is refused when this is made.

    Args:
        setup: The agent and its task.
        earlier: Recorded data of the instrument, or ``None`` to take what a saved agent knows of it.
        given_orders: Whether the stream starts the orders.
        on_order: It is called with each order as it ends.
    """

    def __init__(
        self, setup: Setup, earlier: Data, given_orders: bool, on_order: Callable[[PaperOrder], None]
    ) -> None:
        require_streamable(setup.task)
        self._setup = setup
        self._given_orders = given_orders
        self._on_order = on_order
        self._fitted = None if earlier is None else setup.simulator_on(earlier)
        if self._fitted:
            instrument = Instrument.all_of(self._fitted)[0]
            task = self._fitted.task
        else:
            instrument, task = _as_saved(setup)
        policy = setup.policy_on(self._fitted)
        playbook = make_playbook(policy.agent, policy.view, task, instrument.known_timezone)
        self._trader = LiveTrader(playbook, instrument, paper_settings(task, instrument, None))
        self._notes = list(note_policy(policy, task))
        self._ledger = Ledger(setup.seed, task)
        self._session: StreamSession | None = None

    def trade(self, stream: IO[bytes] | IO[str]) -> Account:
        """Trade until the stream ends, has a bad line or is interrupted, or until a budget runs out."""
        orders = self._ledger.orders
        fault = ""
        stopped = []
        try:
            self._read(stream)
        except KeyboardInterrupt:
            if not orders:
                raise
            stopped.append("Trading stopped early: it was interrupted.")
        except (BudgetExhaustedError, DataError, SettingError) as error:
            if not orders:
                raise
            fault = "" if isinstance(error, BudgetExhaustedError) else str(error)
            stopped.append(f"Trading stopped early: {error}.")
        session = self._session
        if session is None or not orders:
            raise DataError(f"the stream ended before any order had: {self._why_no_order()}")
        session.close_books()

        instrument = self._trader.instrument
        task = self._trader.playbook.task
        notes = [*self._notes, *self._ledger.count_notes(counts_cold=True)]
        if session.unfinished_count:
            notes.append(f"Orders that had not ended, and are left out: {session.unfinished_count:,}.")
        words = terms.in_words([instrument.quoted_at(*session.tape.touch)], task, instrument.never_inside)
        label = f"a stream of {instrument.info.ticker}"
        return self._ledger.account(label, words, task, instrument.info, notes + stopped, fault)

    def _read(self, stream: IO[bytes] | IO[str]) -> None:
        for number, line in enumerate(read_lines(stream), 1):
            try:
                message = parse_message(line)
                if message:
                    session = self._session or self._begin(message.time_ns)
                    session.take(message)
            except (DataError, SettingError) as error:
                raise type(error)(f"line {number:,} of the stream: {error}") from None
        if self._session:
            self._session.finish()

    def _begin(self, first_ns: int) -> StreamSession:
        timezone = self._trader.instrument.info.timezone
        date = date_of(first_ns, timezone)
        first = (date, first_ns - day_start_ns(first_ns, timezone))
        if any(end > first for end in self._ends_of_seen_data()):
            self._notes.insert(0, self._setup.note_not_later(date))
        next_side = None if self._given_orders else self._ledger.next_side
        self._session = StreamSession(
            self._trader, self._fitted, first_ns, next_side, self._ledger.orders, self._on_order
        )
        return self._session

    def _ends_of_seen_data(self) -> Iterator[tuple[str, float]]:
        """Yield the date and the time at which each stretch of real data ends that anything was fitted on."""
        spans = [span for saved in self._setup.source.saved for span in saved.seen]
        if self._fitted:
            spans += spans_of(self._fitted.market)
        yield from ((span.date, span.until_ns) for span in spans if span.date)
        if self._trader.instrument.info.venue != SYNTHETIC:
            yield from ((tape.date, float("inf")) for tape in self._setup.pinned)

    def _why_no_order(self) -> str:
        if self._session is None:
            return "it was empty"
        if self._session.unfinished_count:
            return f"the first was still being worked, and may take {self._trader.playbook.task.horizon:g} s"
        if self._given_orders:
            return "it started none"
        if self._trader.fault:
            return self._trader.fault
        return f"the features were not warm, as {self._trader.why_cold}"


def _as_saved(setup: Setup) -> tuple[Instrument, Task]:
    """Give the instrument as an agent was saved with it, and the task with its size and its fees."""
    origin = setup.source.saved[0].origin if setup.source.saved else None
    task = setup.task
    if origin is None or len(origin.instruments) != 1:
        raise SettingError(
            f"a stream does not say its tick, lot or venue, and the agent was not saved with one instrument: "
            f"{_GIVE_EARLIER}"
        )
    if task.reaction or task.refill or task.impact != origin.task.impact:
        raise SettingError(f"reaction, refill and impact cannot be fitted on a stream: {_GIVE_EARLIER}")
    instrument = find_instrument(origin, task, None, None)
    task = task_for(dataclasses.replace(task, size=task.size or origin.task.size), instrument, origin)
    return instrument, task
