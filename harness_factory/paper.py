"""Paper trading: a harness and an agent, forward in time on later data. There is no live broker."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from baselines.feature_models.fitting import fitted_on_train
from baselines.saved import Named
from baselines.spans import overlap, reaches
from harness_factory.audit import Audit, unaudited
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.folder import Campaign, Folder
from harness_factory.language import wide_harness
from harness_factory.plugins import file_of
from harness_factory.registry import AgentLike, Registry
from harness_factory.trainers.desk import DeskTrainer
from harness_factory.trainers.stored import harness_of
from harness_factory.trainers.trainer import Trainer
from lob_gym import DataError, Market, SettingError, Simulator
from lob_gym.data import Data
from lob_gym.data.layout import NS
from lob_gym.data.tape import SYNTHETIC
from lob_gym.evaluation import NO_ACTION, Arena, Run
from lob_gym.files import write_text
from lob_gym.sim import Records
from lob_gym.tasks.slots import HISTORY
from lob_gym.tasks.task import FEE_SETTINGS


@dataclass(frozen=True)
class Account:
    """It starts with no cash and no position, so its equity is its profit. Times are seconds after midnight."""

    data: str
    terms: str
    trades: pl.DataFrame
    """A row for each order."""
    equity_curve: pl.DataFrame
    """The account at each order's deadline, with the position valued at the mid."""
    notes: list[str]
    """How this differs from what the agent was trained for, and why trading stopped early, if it did."""
    turnover: float
    """The value of all that was traded, in currency."""

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (("trades", self.trades), ("equity_curve", self.equity_curve)):
            write_text(
                folder / f"{name}.csv",
                table.with_columns(pl.col(pl.Float64).round(9).fill_nan(None)).write_csv(),
            )


def paper_trade(
    path: str | os.PathLike[str] | None,
    data: Data,
    *,
    agent: AgentLike | None = None,
    any_date: bool = False,
    track: Callable[[Sequence[int]], Iterable[int]] = iter,
    **settings: Any,
) -> Account:
    """Work one order after another through ``data``, each when the last one's outcome is known.

    From a flat position the side is drawn from the seed; any other order is against the position. The time that a
    language model thinks is added to its orders' latency. A parent order, or a task with any footprint, trades only
    after the train split of ``data``, on which those are fitted.

    Args:
        path: a campaign's folder or a saved agent's, which gives the agent, the harness and the task.
        data: one ticker, later than all that the agent has seen.
        agent: without ``path``, any agent that needs no training. With it, an object that could not be saved.
        any_date: whether to allow data that is not later.
        track: wraps the orders' numbers, to show progress.
        settings: a brief's keys, such as ``budget`` and ``plugins``; without ``path``, ``harness`` and ``task`` too.
    """
    campaign = Campaign.open(path) if path and Folder(path).manifest.exists() else None
    brief = campaign.brief(**settings) if campaign else make_brief(**settings)
    registry = Registry(brief.feature_set, brief.budget, brief.llm, own=agent if path else None)
    if (source := Path(path) if path else agent) is None:
        raise SettingError("name a campaign's folder, a saved agent's, or an agent")
    trainer, market = registry.trainer(source), Market(data, "all")
    harness = brief.start if settings.get("harness") else wide_harness(market.tapes)
    task = brief.task
    if trainer.saved:
        named_too = path and isinstance(agent, str) and not file_of(agent)
        if named_too and not isinstance(trainer.saved[0].policy, Named):
            raise SettingError(
                f"{path} holds its own agent; to play {agent}, give it and a harness without the folder"
            )
        given, costs = settings.get("task") or {}, {*FEE_SETTINGS, "multiplier"}
        then = vars(trainer.saved[0].origin.task)
        if (
            settings.get("harness")
            or not isinstance(given, dict)
            or any(value != then[key] for key, value in given.items() if key not in costs)
        ):
            raise SettingError("a saved agent trades with its own harness and task, but for the fees")
        harness = harness_of(trainer.saved[0], registry.features)
        task = dataclasses.replace(trainer.saved[0].origin.task, **given)
    harness = trainer.harness_for(harness)
    trainer.require(task)
    trainer.require_quantities(harness)
    (simulator := Simulator(market, task)).require_fees()
    if len({tape.info.ticker for tape in simulator.market.tapes}) > 1:
        raise SettingError("a paper account trades one ticker; pick it with PATH#TICKER")
    notes, view = list(_differences(campaign, trainer, simulator.market, any_date)), harness.compile()
    if trainer.saved:
        view = trainer.saved[0].view(view, market)
    elif view.fitted:
        notes += [
            f"{name} starts at 0, and is fitted anew as each quarter of this data's train split ends."
            for name in view.fitted
        ]
    arena = Arena(simulator, fitted_on_train(view, simulator))
    if leak := Audit(simulator.market, seed=brief.seed).of_view(arena.view):
        raise SettingError(f"the harness looks ahead: {leak}")
    notes += unaudited([arena.view], "result")
    trader = trainer.load(harness, Path())
    if isinstance(trainer, DeskTrainer) and str(trader) != trader.name:
        notes.append(f"{trader} is not tuned; evaluate saves tuned schedules, each in a folder of its own.")
    episodes = simulator.episodes_at(np.arange(0, simulator.positions, task.span_ns))
    if task.fitted:
        episodes = _after_train(simulator, episodes)
        notes.append("Trading starts after this data's train split, on which the market's models are fitted.")
    if task.impact:
        notes.append("Each order meets a market that the one before has not moved.")
    random, runs, position = np.random.default_rng(brief.seed), list[Run](), 0.0
    for number in track(range(len(episodes))):
        episode = episodes[number : number + 1]
        episode["sign"] = -np.sign(position) or random.choice([1, -1])
        past = Run.joined(runs[-HISTORY:]).outcomes if runs and arena.view.history else None
        try:
            runs.append(arena.run(trader, episode, past=past, timed=True))
        except BudgetExhaustedError as error:
            if not runs:
                raise
            notes.append(f"Trading stopped early: {error}.")
            break
        position += episode["sign"].item() * runs[-1].outcomes["size"].item()
    if not (multiplier := task.multiplier or market.tapes[0].info.multiplier):
        notes.append(
            "The contract's multiplier is unknown, so money is in points of price; --multiplier gives it."
        )
    trades, equity_curve, turnover = _books(simulator, Run.joined(runs), multiplier or 1.0)
    return Account(market.label, simulator.terms, trades, equity_curve, notes, turnover)


def _after_train(simulator: Simulator, episodes: Records) -> Records:
    """Those that the usual volume and the footprint, which an agent sees, were not fitted on."""
    market, last = simulator.market, simulator.market.train_segments[-1]
    dates, last_date = (
        np.array([tape.info.date for tape in market.tapes])[episodes["tape"]],
        last.tape.info.date,
    )
    later = (dates > last_date) | ((dates == last_date) & (episodes["start_ns"] > last.until_ns))
    if not later.any():
        raise DataError(
            f"{market.label} has no room for an order of {simulator.task.horizon:g} s after its train split, on which "
            "the market's models are fitted; give more data"
        )
    return episodes.compress(later)


def _differences(
    campaign: Campaign | None, trainer: Trainer, market: Market, any_date: bool
) -> Iterator[str]:
    """How this data differs from what the agent has seen. Data that is not later is refused."""
    known = campaign.manifest.tapes if campaign else ()
    spans = [span for saved in trainer.saved for span in saved.seen]
    last = max((tape.date for tape in known), default=None)
    seen = not known and (overlap(spans, market) or reaches(spans, market))
    for tape in (market.dataset[number] for number in range(len(market.dataset))):
        seen |= any(tape.digest == pinned.hash for pinned in known)
        seen |= last is not None and tape.info.date <= last and tape.info.venue != SYNTHETIC
    if seen and not any_date:
        raise SettingError(
            f"{market.label} is not later than the data that the agent has seen, so the result could flatter; "
            "--any-date allows it"
        )
    if seen:
        yield "The data is not later than what the agent has seen, so this can flatter."
    if known and (ticker := market.tapes[0].info.ticker) not in {tape.ticker for tape in known}:
        yield f"The campaign never saw {ticker}."
    if known and min(tape.levels for tape in market.tapes) < min(tape.levels for tape in known):
        yield "This data shows fewer levels than the campaign's, so some slots may differ."


def _books(simulator: Simulator, run: Run, multiplier: float) -> tuple[pl.DataFrame, pl.DataFrame, float]:
    """The orders, the equity curve and the turnover."""
    outcomes, task = run.outcomes, simulator.task
    tapes = [simulator.market.tapes[k] for k in outcomes["tape"]]
    deadlines = outcomes["start_ns"] + task.horizon_ns
    dates = [tape.info.date for tape in tapes]
    figures = ("mean_price", "passive_filled", "beyond_book", "fees", "shortfall_bps")
    parent_figures = ("impact_bps", "vwap_slippage_bps", "participation") if task.parent else ()
    actions = [
        " ".join(task.kind.action_name(one) for one in row if one != NO_ACTION)
        for row in run.actions.tolist()
    ]
    trades = pl.DataFrame({"date": dates, "time": outcomes["start_ns"] / NS}).with_columns(
        side=np.where(outcomes["sign"] > 0, "buy", "sell"),
        quantity=outcomes["size"] if task.sizes[0] < task.sizes[1] else task.quantity,
        **{name: outcomes[name] for name in (*figures, *parent_figures)},
        thinking_seconds=run.thinking_seconds,
        actions=pl.Series(actions),
    )
    events = [tape.events[tape.count_until(int(ns)) - 1] for tape, ns in zip(tapes, deadlines, strict=True)]
    mids = np.array([(int(event["bid"]) + int(event["ask"])) / 2 for event in events])
    mids /= [tape.info.price_scale for tape in tapes]
    bought = outcomes["sign"] * trades["quantity"].to_numpy()
    position = bought.cumsum()
    exposure = bought * multiplier  # in currency for one point of price
    if tapes[0].info.inverse:
        exposure /= outcomes["mean_price"]
    paid = exposure * outcomes["mean_price"]
    cash = -(paid + outcomes["fees"]).cumsum()
    equity = cash + exposure.cumsum() * mids
    drawdown = np.maximum.accumulate(np.maximum(equity, 0)) - equity
    marks = pl.DataFrame({"date": dates, "time": deadlines / NS, "mid": mids, "position": position})
    return trades, marks.with_columns(cash=cash, equity=equity, drawdown=drawdown), float(np.abs(paid).sum())
