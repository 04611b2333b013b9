"""A paper account on recorded data."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from baselines.spans import overlap, reaches
from harness_factory.agents.source import AgentSource
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.store.manifest import PinnedTape
from harness_factory.paper.account import Account, Ledger
from harness_factory.paper.setup import Setup, note_policy
from harness_factory.policies.going_live import make_playbook
from harness_factory.policies.policy import Policy
from lob_gym import DataError, Market, Simulator
from lob_gym.data import Data
from lob_gym.data.tape import SYNTHETIC
from lob_gym.live import Instrument, LiveTrader
from lob_gym.live.paper.recorded import RecordedSession
from lob_gym.live.paper.session import PaperOrder, paper_settings
from lob_gym.sim import Records
from lob_gym.sim.sizing import task_on

Tracker = Callable[[Sequence[int]], Iterable[int]]


def trade_files(setup: Setup, data: Data, track: Tracker, on_order: Callable[[PaperOrder], None]) -> Account:
    """Work one order after another through recorded data."""
    simulator = setup.simulator_on(data)
    market = simulator.market
    task = simulator.task
    notes = list(_note_data(setup, market))
    policy = setup.policy_on(simulator)
    if not setup.source.saved:
        for name in policy.view.fitted:
            notes.append(
                f"{name} starts at 0, and is fitted anew as each quarter of this data's train split ends."
            )
    episodes = simulator.episodes_at(np.arange(0, simulator.positions, task.span_ns))
    if task.fitted:
        episodes = _after_train_split(simulator, episodes)
        notes.append("Trading starts after this data's train split, on which the market's models are fitted.")
    notes += note_policy(policy, task)

    ledger = Ledger(setup.seed, task)
    stopped = []
    try:
        _trade(policy, simulator, episodes, ledger, track, on_order)
    except BudgetExhaustedError as error:
        if not ledger.orders:
            raise
        stopped.append(f"Trading stopped early: {error}.")
    if not ledger.orders:
        raise DataError(f"{market.label} has no room for an order after the feed's latency; give more data")
    notes += ledger.count_notes(counts_cold=False)  # as in the simulator, a day begins with cold features
    return ledger.account(market.label, simulator.terms, task, market.tapes[0].info, notes + stopped)


def _trade(
    policy: Policy,
    simulator: Simulator,
    episodes: Records,
    ledger: Ledger,
    track: Tracker,
    on_order: Callable[[PaperOrder], None],
) -> None:
    """Work the orders. Each tape has a trader of its own, as its units and its features are its own."""
    session = None
    for number in track(range(len(episodes))):
        tape_number = int(episodes["tape"][number])
        if session is None or tape_number != episodes["tape"][number - 1]:
            trader = _make_trader(policy, simulator, tape_number)
            if session:
                trader.follow(session.trader)
            session = RecordedSession(trader, simulator, tape_number, ledger.orders, on_order)
        session.work(int(episodes["start_ns"][number]), ledger.next_side)


def _make_trader(policy: Policy, simulator: Simulator, number: int) -> LiveTrader:
    segment = simulator.market.segments[number]
    instrument = Instrument.of_tape(simulator, number, [segment])
    task = task_on(simulator.market, segment.tape, simulator.task)
    playbook = make_playbook(policy.agent, policy.view, task, segment.tape.info.timezone, segment.tape)
    return LiveTrader(playbook, instrument, paper_settings(task, instrument, instrument.levels))


def _note_data(setup: Setup, market: Market) -> Iterator[str]:
    """Say how this data differs from a campaign's. Refuse data that is not later, unless that is allowed."""
    pinned = setup.pinned
    if _is_not_later(pinned, setup.source, market):
        yield setup.note_not_later(market.label)
    if not pinned:
        return
    ticker = market.tapes[0].info.ticker
    if ticker not in {tape.ticker for tape in pinned}:
        yield f"The campaign never saw {ticker}."
    if min(tape.levels for tape in market.tapes) < min(tape.levels for tape in pinned):
        yield "This data shows fewer levels than the campaign's, so some slots may differ."


def _is_not_later(pinned: Sequence[PinnedTape], source: AgentSource, market: Market) -> bool:
    if not pinned:
        spans = [span for saved in source.saved for span in saved.seen]
        return bool(overlap(spans, market) or reaches(spans, market))
    hashes = {tape.hash for tape in pinned}
    last_date = max(tape.date for tape in pinned)
    for number in range(len(market.dataset)):
        tape = market.dataset[number]
        if tape.digest in hashes or (tape.info.date <= last_date and tape.info.venue != SYNTHETIC):
            return True
    return False


def _after_train_split(simulator: Simulator, episodes: Records) -> Records:
    """Keep the episodes that the usual volume and the footprint, which an agent sees, were not fitted on."""
    market = simulator.market
    last = market.train_segments[-1]
    last_date = last.tape.info.date
    dates = np.array([tape.info.date for tape in market.tapes])[episodes["tape"]]
    is_later = (dates > last_date) | ((dates == last_date) & (episodes["start_ns"] > last.until_ns))
    if not is_later.any():
        raise DataError(
            f"{market.label} has no room for an order of {simulator.task.horizon:g} s after its train split, on which "
            "the market's models are fitted; give more data"
        )
    return episodes.compress(is_later)
