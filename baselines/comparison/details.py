"""Every episode and every fill behind a table of results, as polars frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from baselines.comparison.rows import BEST_STATIC, PARTS, Played
from lob_gym import Simulator, View
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import NS
from lob_gym.errors import StorageError
from lob_gym.evaluation import Arena
from lob_gym.evaluation.pegs import PEGS
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.files import replacing
from lob_gym.sim import BUILT_IN, Records

EPISODES = "episodes.parquet"
FILLS = "fills.parquet"
_STATES = {
    "SPREAD": "spread",
    "IMBALANCE": "imbalance",
    "VOLATILITY": "volatility",
    "TRADE_FLOW": "trade_signs",
}
"""The features by which results are broken down, each with the slot that is used."""
_STATE_LOOKBACK = 100
_EPISODE_FIGURES = (
    "size",
    "fill_ratio",
    "time_to_fill",
    "signed_markout",
    "at_deadline",
    "beyond_book",
    "mean_price",
)
_PROFIT_FIGURES = (
    "fees",
    "maker_fees",
    "passive_filled",
    "mean_inventory",
    "markout_100ms",
    "markout_1s",
    "markout_30s",
)
_FILL_FIGURES = ("price", "size", "passive", "fee", "mid", "impact")


def market_states(simulator: Simulator, agent_states: Records) -> dict[str, NDArray[np.float32]]:
    """Read the slots by which results are broken down. Those that the data cannot give are left out."""
    offered = BUILT_IN.offered(simulator.market.tapes)
    features = tuple(name for name in _STATES if name in offered)
    view = View(levels=1, lookback=_STATE_LOOKBACK, features=features, known=BUILT_IN)
    rows = Arena(simulator, view).observe(agent_states)
    return {slot: rows[:, view.shown.index(slot)] for slot in _STATES.values() if slot in view.shown}


@dataclass(frozen=True)
class _Actions:
    """What one seed of an agent played, through one view, in the episodes with these numbers."""

    agent: str
    seed: int
    view: View
    numbers: NDArray[np.intp]
    actions: NDArray[np.int16]

    def label(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Put the agent and the seed in front of a frame's columns."""
        return rows.select(
            pl.lit(self.agent).alias("agent"), pl.lit(self.seed, pl.Int64).alias("seed"), pl.all()
        )


class Details:
    """What was played under one condition. It keeps the actions alone, as the simulator gives the rest again.

    Args:
        simulator: Where it was played.
        episodes: Those of every run.
        static: The best static policy.
        played: The agents' runs.
    """

    def __init__(
        self, simulator: Simulator, episodes: Records, static: StaticPolicy, played: Sequence[Played]
    ) -> None:
        self.simulator = simulator
        self._episodes = episodes
        self._static = static
        self._made_for = {agent.name: agent.made_for for agent in played if agent.made_for}
        every_number = np.arange(len(episodes))
        self._of_agents = [
            _Actions(agent.name, seed, agent.view, every_number, run.actions)
            for agent in played
            for seed, run in enumerate(agent.runs)
        ]

    def _all_actions(self) -> Iterator[_Actions]:
        """Yield the static policy's actions, under each peg that it has, and then the agents'."""
        actions = self._static.run(self.simulator, self._episodes).actions
        peg_numbers = np.zeros(len(self._episodes), np.intp)
        for static, numbers in self._static.parts(self.simulator, self._episodes):
            peg_numbers[numbers] = PEGS.index(static.peg)
        for peg_number in np.unique(peg_numbers).tolist():
            numbers = np.flatnonzero(peg_numbers == peg_number)
            yield _Actions(BEST_STATIC, 0, PEGS[peg_number].view, numbers, actions[numbers])
        yield from self._of_agents

    def episodes(self) -> pl.DataFrame:
        """Make a frame with a row for each agent, seed and episode."""
        kind = self.simulator.task.kind
        described = self._describe_episodes()
        more_figures = _PROFIT_FIGURES if "pnl" in kind.figures else ()
        static_bps = np.zeros(len(described))
        frames = []
        for played in self._all_actions():
            outcomes = self.simulator.play(self._episodes[played.numbers], played.actions, played.view)
            costs_bps = outcomes["shortfall_bps"]
            if played.agent == BEST_STATIC:  # it comes first
                static_bps[played.numbers] = costs_bps
            first_actions, places = np.unique(played.actions[:, 0], return_inverse=True)
            first_names = pl.Series([kind.action_name(action) for action in first_actions.tolist()])
            columns = {
                "cost_bps": costs_bps,
                **{name: outcomes[name] for name in PARTS},
                "vs_static_bps": costs_bps - static_bps[played.numbers],
                **{name: outcomes[name] for name in (*_EPISODE_FIGURES, *kind.figures, *more_figures)},
                "first_action": first_names[places],
            }
            figures = pl.DataFrame(columns, nan_to_null=True)
            frames.append(played.label(described[played.numbers].hstack(figures)))
        table = pl.concat(frames)
        states = {name: values for name, values in self._at_arrival().items() if name not in table.columns}
        return self._note_conditions(table.hstack(pl.DataFrame(states)[table["episode"]]))

    def fills(self) -> pl.DataFrame:
        """Make a frame with a row for each fill, the final crossing included."""
        described = self._describe_episodes().select("episode", "ticker", "date", "time", "timestamp", "side")
        frames = []
        for played in self._all_actions():
            fills = self.simulator.fills(self._episodes[played.numbers], played.actions, played.view)
            numbers = played.numbers[fills["episode"]]
            since_start_ns = fills["time_ns"] - self._episodes["start_ns"][numbers]
            timestamps = pl.col("timestamp") + pl.Series(since_start_ns).cast(pl.Duration("ns"))
            figures: dict[str, Any] = {name: fills[name] for name in _FILL_FIGURES}
            figures["side"] = pl.Series(np.where(fills["sign"] > 0, "buy", "sell"), dtype=pl.String)
            figures["impact"] += 0.0  # or a seller's would be minus zero
            rows = described[numbers].with_columns(
                time=fills["time_ns"] / NS, timestamp=timestamps, **figures
            )
            frames.append(played.label(rows))
        return self._note_conditions(pl.concat(frames))

    def _note_conditions(self, table: pl.DataFrame) -> pl.DataFrame:
        """Add the column ``made_for``, if any agent was made for other conditions than these."""
        if not self._made_for:
            return table
        return table.with_columns(made_for=pl.col("agent").replace_strict(self._made_for, default=None))

    def _describe_episodes(self) -> pl.DataFrame:
        """Say which each episode is: its ticker, its time, its side and its block."""
        episodes = self._episodes
        tapes = episodes["tape"]
        start_ns = episodes["start_ns"]
        infos = [tape.info for tape in self.simulator.market.tapes]
        dates = pl.Series([info.date or None for info in infos], dtype=pl.String).str.to_date("%Y-%m-%d")
        midnights_ns = np.array([midnight_ns(info.date or "1970-01-01", info.timezone) for info in infos])
        since_epoch_ns = midnights_ns[tapes] + start_ns
        _, stretches = np.unique(since_epoch_ns // (2 * self.simulator.task.horizon_ns), return_inverse=True)
        sides = np.where(episodes["sign"] > 0, "buy", "sell")
        if self.simulator.task.kind.side_count > 1:
            sides = np.full(len(episodes), "both")
        table = pl.DataFrame(
            {
                "episode": np.arange(len(episodes)),
                "ticker": pl.Series([info.ticker for info in infos])[tapes],
                "date": dates[tapes],
                "time": start_ns / NS,
                "timestamp": pl.Series(since_epoch_ns).cast(pl.Datetime("ns", "UTC")),
                "hour": start_ns // (3600 * NS) % 24,
                "side": sides,
                "tape": tapes,
                "block": episodes["block"],
                "stretch": stretches,
            }
        )
        return table.with_columns(pl.when(pl.col("date").is_not_null()).then("timestamp"))

    def _at_arrival(self) -> dict[str, NDArray[Any]]:
        """Read the market's state at each episode's start, and each feature of the user's that an agent had."""
        agent_states = self.simulator.begin(self._episodes).agent_states
        states: dict[str, NDArray[Any]] = {"mid": self._mids(), **market_states(self.simulator, agent_states)}
        for played in self._of_agents:
            view = played.view
            for feature in view.used_features:
                slot = feature.slots[0].name
                if feature in view.known.own and slot not in states:
                    alone = View(levels=1, lookback=view.lookback, features=(feature.name,), known=view.known)
                    rows = Arena(self.simulator, alone).observe(agent_states)
                    states[slot] = rows[:, alone.shown.index(slot)]
        return states

    def mean_order_value(self) -> float | None:
        """Work out what an order is worth at arrival, on average. It is ``None`` if a multiplier is unknown."""
        simulator = self.simulator
        tapes = self._episodes["tape"]
        if not all(simulator.task.multiplier or tape.info.multiplier for tape in simulator.market.tapes):
            return None
        records = simulator.tape_records
        prices = np.where(records["inverse"][tapes], 1.0, abs(self._mids()))
        return float(np.mean(simulator.begin(self._episodes).sizes * prices * records["multiplier"][tapes]))

    def _mids(self) -> NDArray[np.float64]:
        episodes = self._episodes
        mids = np.zeros(len(episodes))
        for number in np.unique(episodes["tape"]):
            tape = self.simulator.market.tapes[number]
            on_tape = episodes["tape"] == number
            latest = np.searchsorted(tape.events["time"], episodes["start_ns"][on_tape], "right") - 1
            events = tape.events[latest]
            mids[on_tape] = (events["bid"] / 2 + events["ask"] / 2) / tape.info.price_scale
        return mids


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    """Replace a Parquet file, atomically."""
    with replacing(path) as file:
        table.write_parquet(file)


def read_parquet(path: Path) -> pl.DataFrame:
    """Read a Parquet file, or raise a :class:`StorageError` if it is damaged."""
    try:
        return pl.read_parquet(path, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise StorageError(f"{path} is damaged: {error}") from None
