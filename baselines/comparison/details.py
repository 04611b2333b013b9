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

EPISODES, FILLS = "episodes.parquet", "fills.parquet"
_STATES = {
    "SPREAD": "spread",
    "IMBALANCE": "imbalance",
    "VOLATILITY": "volatility",
    "TRADE_FLOW": "trade_signs",
}
_FIGURES = (
    "size",
    "fill_ratio",
    "time_to_fill",
    "signed_markout",
    "at_deadline",
    "beyond_book",
    "mean_price",
)
_PARENT_FIGURES = ("vwap_slippage_bps", "participation")


def market_states(simulator: Simulator, agent_states: Records) -> dict[str, NDArray[np.float32]]:
    """The slots by which results are broken down, over 100 events. Those that the data lacks are left out."""
    offered = BUILT_IN.offered(simulator.market.tapes)
    view = View(1, 100, features=tuple(name for name in _STATES if name in offered), known=BUILT_IN)
    rows = Arena(simulator, view).observe(agent_states)
    return {slot: rows[:, view.shown.index(slot)] for slot in _STATES.values() if slot in view.shown}


@dataclass(frozen=True)
class _Plays:
    """One seed's actions in some of the episodes."""

    agent: str
    seed: int
    view: View
    numbers: NDArray[np.intp]
    actions: NDArray[np.int16]


class Details:
    """What was played. It keeps the actions alone, as the simulator gives the rest again."""

    def __init__(
        self, simulator: Simulator, episodes: Records, policy: StaticPolicy, played: Sequence[Played]
    ) -> None:
        self.simulator, self._episodes, self._policy = simulator, episodes, policy
        every = np.arange(len(episodes))
        self._agents = [
            _Plays(one.name, seed, one.view, every, run.actions)
            for one in played
            for seed, run in enumerate(one.runs)
        ]

    def _plays(self) -> Iterator[_Plays]:
        actions = self._policy.run(self.simulator, self._episodes).actions
        pegs = np.zeros(len(self._episodes), np.intp)
        for static, numbers in self._policy.parts(self.simulator, self._episodes):
            pegs[numbers] = PEGS.index(static.peg)
        for peg in np.unique(pegs).tolist():
            numbers = np.flatnonzero(pegs == peg)
            yield _Plays(BEST_STATIC, 0, PEGS[peg].view, numbers, actions[numbers])
        yield from self._agents

    def episodes(self) -> pl.DataFrame:
        """A row for each agent, seed and episode."""
        simulator, named, frames = self.simulator, self._named(), []
        task, static = simulator.task, np.zeros(len(named))
        figures = _FIGURES + _PARENT_FIGURES * task.parent
        for one in self._plays():  # the static policy comes first
            outcomes = simulator.play(self._episodes[one.numbers], one.actions, one.view)
            costs = outcomes["shortfall_bps"]
            if one.agent == BEST_STATIC:
                static[one.numbers] = costs
            firsts, which = np.unique(one.actions[:, 0], return_inverse=True)
            columns = {
                "cost_bps": costs,
                **{name: outcomes[name] for name in PARTS},
                "vs_static_bps": costs - static[one.numbers],
                **{name: outcomes[name] for name in figures},
                "first_action": pl.Series([task.kind.action_name(k) for k in firsts.tolist()])[which],
            }
            frames.append(_of(one, named[one.numbers].hstack(pl.DataFrame(columns, nan_to_null=True))))
        table = pl.concat(frames)
        states = {name: values for name, values in self._at_arrival().items() if name not in table.columns}
        return table.hstack(pl.DataFrame(states)[table["episode"]])

    def fills(self) -> pl.DataFrame:
        """A row for each fill, the final crossing included."""
        named, frames = self._named(), []
        for one in self._plays():
            found = self.simulator.fills(self._episodes[one.numbers], one.actions, one.view)
            numbers, time_ns = one.numbers[found["episode"]], found["time_ns"]
            since_ns = time_ns - self._episodes["start_ns"][numbers]
            about = named.select("episode", "ticker", "date", "time", "timestamp", "side")[numbers]
            figures = {name: found[name] for name in ("price", "size", "passive", "fee", "mid", "impact")}
            figures["impact"] += 0.0  # a seller's is not minus zero
            stamps = pl.col("timestamp") + pl.Series(since_ns).cast(pl.Duration("ns"))
            frames.append(_of(one, about.with_columns(time=time_ns / NS, timestamp=stamps, **figures)))
        return pl.concat(frames)

    def _named(self) -> pl.DataFrame:
        """Which each episode is."""
        episodes, infos = self._episodes, [tape.info for tape in self.simulator.market.tapes]
        tapes, start_ns = episodes["tape"], episodes["start_ns"]
        midnights = np.array([midnight_ns(info.date or "1970-01-01", info.timezone) for info in infos])
        dates = pl.Series([info.date or None for info in infos], dtype=pl.String).str.to_date("%Y-%m-%d")
        since_1970 = midnights[tapes] + start_ns
        table = pl.DataFrame(
            {
                "episode": np.arange(len(episodes)),
                "ticker": pl.Series([info.ticker for info in infos])[tapes],
                "date": dates[tapes],
                "time": start_ns / NS,
                "timestamp": pl.Series(since_1970).cast(pl.Datetime("ns", "UTC")),
                "hour": start_ns // (3600 * NS) % 24,
                "side": np.where(episodes["sign"] > 0, "buy", "sell"),
                "tape": tapes,
                "block": episodes["block"],
                "stretch": np.unique(since_1970 // (2 * self.simulator.task.horizon_ns), return_inverse=True)[
                    1
                ],
            }
        )
        return table.with_columns(pl.when(pl.col("date").is_not_null()).then("timestamp"))

    def _at_arrival(self) -> dict[str, NDArray[Any]]:
        """The market's state, and each feature of the user's that an agent had."""
        simulator, episodes = self.simulator, self._episodes
        agent_states, mids = simulator.begin(episodes).agent_states, np.zeros(len(episodes))
        for number in np.unique(episodes["tape"]):
            tape, own = simulator.market.tapes[number], episodes["tape"] == number
            events = tape.events[np.searchsorted(tape.events["time"], episodes["start_ns"][own], "right") - 1]
            mids[own] = (events["bid"] / 2 + events["ask"] / 2) / tape.info.price_scale
        states: dict[str, NDArray[Any]] = {"mid": mids, **market_states(simulator, agent_states)}
        for view in (one.view for one in self._agents):
            for feature in view.used_features:
                if feature in view.known.own and (slot := feature.slots[0].name) not in states:
                    alone = View(1, view.lookback, features=(feature.name,), known=view.known)
                    states[slot] = Arena(simulator, alone).observe(agent_states)[:, alone.shown.index(slot)]
        return states


def _of(one: _Plays, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.lit(one.agent).alias("agent"), pl.lit(one.seed, pl.Int64).alias("seed"), pl.all())


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    with replacing(path) as file:
        table.write_parquet(file)


def read_parquet(path: Path) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise StorageError(f"{path} is damaged: {error}") from None
