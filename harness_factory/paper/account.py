"""A paper account, and the books from which it is made."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from lob_gym import Task
from lob_gym.data import TapeInfo
from lob_gym.data.layout import NS
from lob_gym.files import write_text
from lob_gym.live.commands import Sides
from lob_gym.live.paper.session import PaperOrder

_COLD = "It began before the features were warm"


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
        fault: What was wrong with the line at which a stream was given up, or an empty string.
    """

    data: str
    terms: str
    trades: pl.DataFrame
    equity_curve: pl.DataFrame
    notes: list[str]
    turnover: float
    fault: str = ""

    def write(self, folder: Path) -> None:
        """Write ``trades.csv`` and ``equity_curve.csv`` in a folder, which is made if need be."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (("trades", self.trades), ("equity_curve", self.equity_curve)):
            rounded = table.with_columns(pl.col(pl.Float64).round(9).fill_nan(None))
            write_text(folder / f"{name}.csv", rounded.write_csv())


class Ledger:
    """The orders of an account as they end.

    Attributes:
        orders: Those that have ended, to which a session adds.
    """

    def __init__(self, seed: int, task: Task) -> None:
        self._is_quoting = task.quoting
        self.orders: list[PaperOrder] = []
        self._random = np.random.default_rng(seed)
        self._position = 0.0
        self._counted = 0

    def next_side(self) -> Sides:
        """Give the side that is against the position, or draw one if that is flat. A market maker has both."""
        if self._is_quoting:
            return "both"
        for order in self.orders[self._counted :]:
            self._position += order.quantity if order.side == "buy" else -order.quantity
        self._counted = len(self.orders)
        sign = -np.sign(self._position) or self._random.choice([1, -1])
        return "buy" if sign > 0 else "sell"

    def account(
        self, label: str, terms: str, task: Task, info: TapeInfo, notes: Sequence[str], fault: str = ""
    ) -> Account:
        """Close the books, which must have an order."""
        notes = list(notes)
        multiplier = task.multiplier or info.multiplier
        if not multiplier:
            notes.append(
                "The contract's multiplier is unknown, so money is in points of price; --multiplier gives it."
            )
        trades = self._list_trades(task)
        equity_curve, turnover = self._keep_books(trades, task, multiplier or 1.0, info.inverse)
        return Account(label, terms, trades, equity_curve, notes, turnover, fault)

    def count_notes(self, counts_cold: bool) -> Iterator[str]:
        """Say how many orders have each of the trader's notes."""
        notes = (
            f"{_COLD}." if note.startswith(_COLD) else note for order in self.orders for note in order.notes
        )
        for note, count in collections.Counter(notes).items():
            if counts_cold or not note.startswith(_COLD):
                yield f"{count:,} of {len(self.orders):,} orders: {note}"

    def _list_trades(self, task: Task) -> pl.DataFrame:
        orders = self.orders
        quantities = np.array([order.quantity for order in orders])
        return pl.DataFrame(
            {
                "date": [order.date for order in orders],
                "time": np.array([order.time_ns for order in orders]) / NS,
                "side": [order.side for order in orders],
                "quantity": quantities.astype(np.float64) if task.has_many_sizes else quantities,
                **{name: [order.figures[name] for order in orders] for name in orders[0].figures},
                "thinking_seconds": [order.thinking_seconds for order in orders],
                "actions": [" ".join(map(task.kind.action_name, order.actions)) for order in orders],
            }
        )

    def _keep_books(
        self, trades: pl.DataFrame, task: Task, multiplier: float, is_inverse: bool
    ) -> tuple[pl.DataFrame, float]:
        """Work out the equity curve and the turnover."""
        mids = np.array([order.deadline_mid for order in self.orders])
        deadlines_ns = np.array([order.time_ns for order in self.orders]) + task.horizon_ns
        prices = trades["mean_price"].to_numpy()
        bought = np.where(trades["side"] == "buy", 1, -1) * trades["quantity"].to_numpy()
        exposure = bought * multiplier  # in currency for one point of price
        if is_inverse:
            exposure = exposure / prices
        paid = exposure * prices
        cash = -(paid + trades["fees"].to_numpy()).cumsum()
        turnover = float(np.abs(paid).sum())
        if self._is_quoting:  # each of its spells ends with no inventory
            bought = exposure = np.zeros(len(trades))
            cash = trades["pnl"].to_numpy().cumsum()
            turnover = multiplier * sum(order.traded for order in self.orders)
        equity = cash + exposure.cumsum() * mids
        curve = {
            "date": trades["date"],
            "time": deadlines_ns / NS,
            "mid": mids,
            "position": bought.cumsum(),
            "cash": cash,
            "equity": equity,
            "drawdown": np.maximum.accumulate(np.maximum(equity, 0)) - equity,
        }
        return pl.DataFrame(curve), turnover
