"""Paper trading: a harness and an agent, forward in time on later data. There is no live broker."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from baselines.saved import Named, SavedAgent
from baselines.spans import overlap, reaches
from harness_factory.agents.schedules import DeskSchedule
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit, unaudited
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.store.folder import Folder
from harness_factory.campaign.store.manifest import PinnedTape
from harness_factory.plugins import file_of
from harness_factory.policies.checks import choose_task
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.registry import AgentLike, Registry
from lob_gym import DataError, Market, SettingError, Simulator
from lob_gym.data import Data
from lob_gym.data.layout import NS
from lob_gym.data.tape import SYNTHETIC
from lob_gym.evaluation import NO_ACTION, Arena, Run
from lob_gym.files import write_text
from lob_gym.sim import Records
from lob_gym.tasks.slots import HISTORY

Tracker = Callable[[Sequence[int]], Iterable[int]]
_TRADE_FIGURES = ("mean_price", "passive_filled", "beyond_book", "fees", "shortfall_bps")


@dataclass(frozen=True)
class Account:
    """A paper account. It starts with no cash and no position, so its equity is its profit.

    Attributes:
        data: The label of the data.
        terms: The task and its fees, in a line.
        trades: A row for each order. Times are seconds after midnight.
        equity_curve: The account at each order's deadline, with the position valued at the mid.
        notes: How this differs from what the agent was trained for, and why trading stopped early, if it did.
        turnover: The value of all that was traded, in currency.
    """

    data: str
    terms: str
    trades: pl.DataFrame
    equity_curve: pl.DataFrame
    notes: list[str]
    turnover: float

    def write(self, folder: Path) -> None:
        """Write ``trades.csv`` and ``equity_curve.csv`` in a folder, which is made if need be."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (("trades", self.trades), ("equity_curve", self.equity_curve)):
            rounded = table.with_columns(pl.col(pl.Float64).round(9).fill_nan(None))
            write_text(folder / f"{name}.csv", rounded.write_csv())


def paper_trade(
    path: str | os.PathLike[str] | None,
    data: Data,
    *,
    agent: AgentLike | None = None,
    any_date: bool = False,
    track: Tracker = iter,
    **settings: Any,
) -> Account:
    """Work one order after another through ``data``, each when the last one's outcome is known.

    From a flat position the side is drawn from the seed; any other order is against the position. The time that a
    language model thinks is added to its orders' latency. A parent order, or a task with any footprint, trades only
    after the train split of ``data``, on which those are fitted.

    Args:
        path: A campaign's folder or a saved agent's, which gives the agent, the harness and the task.
        data: One ticker, later than all that the agent has seen.
        agent: Without ``path``, any agent that needs no training. With it, an object that could not be saved.
        any_date: Whether to allow data that is not later.
        track: Wraps the orders' numbers, to show progress.
        settings: A brief's keys, such as ``budget`` and ``plugins``; without ``path``, ``harness`` and ``task`` too.

    Returns:
        The account, with its ``trades``, its ``equity_curve`` and its ``notes``.

    Raises:
        SettingError: If the data is not later, has several tickers, or does not fit the agent.

    Example:
        >>> from harness_factory.paper import paper_trade
        >>> from lob_gym import Synthetic
        >>> account = paper_trade(None, Synthetic(seconds=400), agent="constant:CROSS")
        >>> account.trades["actions"].unique().to_list()
        ['CROSS']
    """
    campaign = Campaign.open(path) if path and Folder(path).manifest.exists() else None
    brief = campaign.brief(**settings) if campaign else make_brief(**settings)
    registry = Registry(brief.feature_set, brief.budget, brief.llm, own=agent if path else None)
    named = Path(path) if path else agent
    if named is None:
        raise SettingError("name a campaign's folder, a saved agent's, or an agent")
    source = registry.source(named)
    market = Market(data, "all")

    task = brief.task
    if source.saved:
        if path:
            _refuse_second_agent(source.saved[0], path, agent)
        if settings.get("harness"):
            raise SettingError("a saved agent trades with its own harness")
        task = choose_task(settings.get("task") or None, None, [source])
    source.require(task)
    simulator = Simulator(market, task)
    simulator.require_fees()
    if len({tape.info.ticker for tape in market.tapes}) > 1:
        raise SettingError("a paper account trades one ticker; pick it with PATH#TICKER")
    notes = list(_note_data(campaign.manifest.tapes if campaign else (), source, market, any_date))

    policy = make_policy(
        source,
        brief.start if settings.get("harness") else None,
        simulator,
        audit=Audit(market, seed=brief.seed),
        features=registry.features,
    )
    notes += _note_policy(policy)
    run, stopped = _trade(policy, simulator, brief.seed, track)
    if stopped:
        notes.append(f"Trading stopped early: {stopped}.")
    multiplier = task.multiplier or market.tapes[0].info.multiplier
    if not multiplier:
        notes.append(
            "The contract's multiplier is unknown, so money is in points of price; --multiplier gives it."
        )
    trades = _list_trades(simulator, run)
    equity_curve, turnover = _keep_books(simulator, run, trades["quantity"].to_numpy(), multiplier or 1.0)
    return Account(market.label, simulator.terms, trades, equity_curve, notes, turnover)


def _refuse_second_agent(saved: SavedAgent, path: str | os.PathLike[str], agent: AgentLike | None) -> None:
    """Refuse an agent's name beside a folder that holds the whole of another agent."""
    if isinstance(agent, str) and not file_of(agent) and not isinstance(saved.policy, Named):
        raise SettingError(
            f"{path} holds its own agent; to play {agent}, give it and a harness without the folder"
        )


def _note_data(
    pinned: Sequence[PinnedTape], source: AgentSource, market: Market, any_date: bool
) -> Iterator[str]:
    """Say how this data differs from a campaign's ``pinned`` tapes. Refuse data that is not later, unless allowed."""
    if _is_not_later(pinned, source, market):
        if not any_date:
            raise SettingError(
                f"{market.label} is not later than the data that the agent has seen, so the result could flatter; "
                "--any-date allows it"
            )
        yield "The data is not later than what the agent has seen, so this can flatter."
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


def _note_policy(policy: Policy) -> Iterator[str]:
    """Say what is fitted on this data, what the audit cannot vouch for, and what a paper account leaves out."""
    if not policy.source.saved:
        for name in policy.view.fitted:
            yield f"{name} starts at 0, and is fitted anew as each quarter of this data's train split ends."
    yield from unaudited([policy.view], "result")
    if isinstance(policy.source, DeskSchedule) and str(policy.agent) != policy.agent.name:
        yield f"{policy.agent} is not tuned; evaluate saves tuned schedules, each in a folder of its own."
    if policy.task.fitted:
        yield "Trading starts after this data's train split, on which the market's models are fitted."
    if policy.task.impact:
        yield "Each order meets a market that the one before has not moved."


def _trade(
    policy: Policy, simulator: Simulator, seed: int, track: Tracker
) -> tuple[Run, BudgetExhaustedError | None]:
    """Play the orders one by one. Give their run, and the error if a budget ran out before the last."""
    episodes = simulator.episodes_at(np.arange(0, simulator.positions, simulator.task.span_ns))
    if simulator.task.fitted:
        episodes = _after_train_split(simulator, episodes)
    arena = Arena(simulator, policy.view)
    random = np.random.default_rng(seed)
    runs: list[Run] = []
    position = 0.0
    for number in track(range(len(episodes))):
        episode = episodes[number : number + 1]
        episode["sign"] = -np.sign(position) or random.choice([1, -1])
        past = Run.joined(runs[-HISTORY:]).outcomes if runs and arena.view.history else None
        try:
            runs.append(arena.run(policy.agent, episode, past=past, timed=True))
        except BudgetExhaustedError as error:
            if not runs:
                raise
            return Run.joined(runs), error
        position += episode["sign"].item() * runs[-1].outcomes["size"].item()
    return Run.joined(runs), None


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


def _list_trades(simulator: Simulator, run: Run) -> pl.DataFrame:
    outcomes = run.outcomes
    task = simulator.task
    dates = [simulator.market.tapes[number].info.date for number in outcomes["tape"]]
    figures = [*_TRADE_FIGURES, *(name for name in task.kind.figures if name != "size")]
    actions = [
        " ".join(task.kind.action_name(action) for action in played if action != NO_ACTION)
        for played in run.actions.tolist()
    ]
    least_size, most_size = task.sizes
    return pl.DataFrame({"date": dates, "time": outcomes["start_ns"] / NS}).with_columns(
        side=np.where(outcomes["sign"] > 0, "buy", "sell"),
        quantity=outcomes["size"] if least_size < most_size else task.quantity,
        **{name: outcomes[name] for name in figures},
        thinking_seconds=run.thinking_seconds,
        actions=pl.Series(actions),
    )


def _keep_books(
    simulator: Simulator, run: Run, quantities: NDArray[Any], multiplier: float
) -> tuple[pl.DataFrame, float]:
    """Work out the equity curve and the turnover."""
    outcomes = run.outcomes
    tapes = [simulator.market.tapes[number] for number in outcomes["tape"]]
    deadlines_ns = outcomes["start_ns"] + simulator.task.horizon_ns
    mids = np.zeros(len(tapes))
    for number, tape in enumerate(tapes):
        event = tape.events[tape.count_until(int(deadlines_ns[number])) - 1]
        mids[number] = (int(event["bid"]) + int(event["ask"])) / 2 / tape.info.price_scale

    bought = outcomes["sign"] * quantities
    exposure = bought * multiplier  # in currency for one point of price
    if tapes[0].info.inverse:
        exposure /= outcomes["mean_price"]
    paid = exposure * outcomes["mean_price"]
    cash = -(paid + outcomes["fees"]).cumsum()
    equity = cash + exposure.cumsum() * mids
    curve = {
        "date": [tape.info.date for tape in tapes],
        "time": deadlines_ns / NS,
        "mid": mids,
        "position": bought.cumsum(),
        "cash": cash,
        "equity": equity,
        "drawdown": np.maximum.accumulate(np.maximum(equity, 0)) - equity,
    }
    return pl.DataFrame(curve), float(np.abs(paid).sum())
