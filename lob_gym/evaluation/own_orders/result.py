"""The result of checking a user's orders, and how it reads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from lob_gym import display
from lob_gym.data.layout import NS
from lob_gym.data.tape import duration_text
from lob_gym.evaluation.own_orders.agreement import Agreement
from lob_gym.evaluation.own_orders.costs import Costs
from lob_gym.evaluation.own_orders.placing import count_in_words
from lob_gym.evaluation.own_orders.real import RealOrders
from lob_gym.evaluation.statistics import FEWEST_BLOCKS
from lob_gym.tasks.latency import format_latency

_HEADINGS = ("Queue", "Latency", "Same fate", "Too early", "Too late", "Any fill", "Quantity", "Against best")
_LEAST_FOUND_SHARE = 0.8
_MOSTLY = 0.5


@dataclass(frozen=True, repr=False)
class OrderCheck:
    """How the simulator compares with a user's real orders, and a policy with their cost. Print it to read it.

    Attributes:
        agreement: A row for each queue model and latency, with ``same_fate``, ``too_early``, ``too_late``,
            ``same_filled``, ``same_quantity``, ``behind_best`` and ``is_worse``.
        costs: The policy against the orders, with ``real``, ``simulated`` and ``saving`` in bps; or ``None`` if no
            order can be compared.
        real: The orders, as they were found in the data.
        tolerance: The seconds within which two fills count as at the same time.
        not_costed: How many of the orders ``costs`` leaves out, by the reason.
        cautions: What else a reader of the costs must know.
    """

    agreement: Sequence[Agreement]
    costs: Costs | None
    real: RealOrders
    tolerance: float
    not_costed: Counter[str]
    cautions: Sequence[str] = ()

    @property
    def best(self) -> Agreement:
        """The row that most often has the same fate. Of equal ones, it is the first."""
        return max(self.agreement, key=lambda row: row.same_fate)

    def orders(self) -> pl.DataFrame:
        """List the orders that were replayed.

        Returns:
            For each, its first ``row`` in your table, ``ticker``, ``date``, ``time`` in seconds after midnight,
            ``side``, ``size`` and ``filled``; its ``latency`` in seconds if it was found in the data; and
            ``cost_bps`` and ``policy_cost_bps`` if it was compared.
        """
        real = self.real
        rows = []
        for order, sighting in zip(real.orders, real.sightings, strict=True):
            info = real.dataset[order.tape].info
            row = {
                "row": order.row,
                "ticker": info.ticker,
                "date": info.date,
                "time": order.sent_ns / NS,
                "side": "buy" if order.sign > 0 else "sell",
                "size": info.quantity(order.size),
                "filled": info.quantity(order.filled),
                "latency": (sighting.arrived_ns - order.sent_ns) / NS if sighting else np.nan,
            }
            rows.append(row)
        unknown = np.full(len(real), np.nan)
        costs = {
            "cost_bps": self.costs.real_bps if self.costs else unknown,
            "policy_cost_bps": self.costs.policy_bps if self.costs else unknown,
        }
        return pl.DataFrame(rows).hstack(pl.DataFrame(costs)).fill_nan(None)

    def paragraphs(self) -> tuple[list[str], list[str]]:
        """Put the result in words.

        Returns:
            The paragraphs that go above the table of agreement, and those that go below it.
        """
        legend = (
            f"Same fate: the replay first filled within {duration_text(round(self.tolerance * NS))} of the real order, "
            "or neither filled. Too early flatters a result. Any fill and Quantity: the two agree on whether, and on "
            "how much, it filled."
        )
        below = [legend, " ".join(self._judge_models()), *self._describe_costs()]
        return [" ".join(self._describe_orders())], below

    def table(self) -> list[tuple[str, ...]]:
        """Write the agreement as text.

        Returns:
            The headings, and then each row.
        """
        lines: list[tuple[str, ...]] = [_HEADINGS]
        for row in self.agreement:
            shares = row.same_fate, row.too_early, row.too_late, row.same_filled, row.same_quantity
            verdict = "worse" if row.is_worse else "cannot tell"
            cells = [f"{share:.2%}" for share in shares]
            lines.append(
                (row.queue, _name_latency(row.latency), *cells, "best" if row is self.best else verdict)
            )
        return lines

    def text_table(self) -> str:
        """Lay out :meth:`table` in columns.

        Returns:
            Lines for a fixed-width font.
        """
        lines = self.table()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = []
        for name, *cells in lines:
            figures = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
            padded.append("  ".join([name.ljust(widths[0]), *figures]))
        return "\n".join(padded)

    def __repr__(self) -> str:
        above, below = self.paragraphs()
        return "\n\n".join([*above, self.text_table(), *below])

    def _repr_html_(self) -> str:
        above, below = self.paragraphs()
        headings, *lines = self.table()
        return display.card(
            "Your orders against the simulator", *above, display.grid(headings, lines), *below
        )

    def _describe_orders(self) -> Iterator[str]:
        real = self.real
        labels = [real.dataset[tape].info.label for tape, _ in real.by_tape()]
        data = labels[0] if len(labels) == 1 else f"{len(labels)} tapes, {labels[0]} to {labels[-1]}"
        yield f"Orders replayed on {data}: {len(real):,}, of which {np.count_nonzero(real.column('filled')):,} filled."
        if real.left_out:
            yield f"Left out: {count_in_words(real.left_out)}."
        delays_ns = real.delays_ns
        if len(delays_ns):
            low, median, high = (duration_text(round(ns)) for ns in np.quantile(delays_ns, [0.05, 0.5, 0.95]))
            yield (
                f"{len(delays_ns):,} were found in the data, and taken out of its book. They reached the exchange in "
                f"a median of {median}, and nine in ten in {low} to {high}."
            )
            if any(real.dataset[tape].info.sample_ns for tape, _ in real.by_tape()):
                yield "That includes the wait for the book's next sample."
            if np.median(delays_ns) <= 0:
                yield "So the table's times are the exchange's, or from a clock that is ahead, and show no latency."
        if len(delays_ns) < _LEAST_FOUND_SHARE * len(real):
            yield (
                f"{len(real) - len(delays_ns):,} were not found within a second of their time. They may be hidden, "
                "deeper than the data, or on another venue; or your clock or time zone is off. One that is in the "
                "book all the same may queue behind itself."
            )

    def _judge_models(self) -> Iterator[str]:
        """Say which queue models the orders tell apart at the best latency, and likewise which latencies."""
        best = self.best
        if best.behind_best.margin is None:
            yield (
                f"These orders cannot tell the queue models or the latencies apart: that takes {FEWEST_BLOCKS} "
                f"separate blocks of time, and they make {best.behind_best.blocks}."
            )
            return
        others = [row for row in self.agreement if row is not best]
        queues = {str(row.queue): row.is_worse for row in others if row.latency == best.latency}
        latencies = {_name_latency(row.latency): row.is_worse for row in others if row.queue == best.queue}
        yield _judge("Queue model", best.queue, queues)
        if latencies:
            yield _judge("Latency", _name_latency(best.latency), latencies)

    def _describe_costs(self) -> Iterator[str]:
        costs = self.costs
        left_out = f" Left out: {count_in_words(self.not_costed)}." if self.not_costed else ""
        if costs is None:
            yield f"No order can be compared with the policy.{left_out}"
            return
        saving = costs.saving
        if saving.margin is None:
            verdict = f"These orders make under {FEWEST_BLOCKS} blocks of time, so there is no interval."
        elif abs(saving.mean) <= saving.margin:
            verdict = "That is within noise."
        else:
            verdict = f"The policy is {'cheaper' if saving.mean > 0 else 'dearer'} beyond noise."
        yield (
            f"Orders compared with {costs.policy}: {costs.count:,}. Yours cost {costs.real.mean:.2f} bps, and the "
            f"policy would have cost {costs.simulated.mean:.2f}: a saving of {saving:.2f} bps. {verdict}{left_out}"
        )
        task = costs.task
        feed = f", feed latency {format_latency(task.feed_latency)}" if task.feed_latency else ""
        yield (
            f"Both get {task.horizon:g} s and the same fees, and then cross what is unfilled, which was "
            f"{costs.completed_share:.0%} of yours. The policy's fills are simulated: {task.queue} queue, latency "
            f"{format_latency(task.latency)}{feed}."
        )
        if costs.completed_share > _MOSTLY:
            yield (
                "So most of your cost is that crossing, which you did not make. If you cancel and send again, or had "
                "no need to fill, the saving flatters the policy."
            )
        yield from self.cautions


def _name_latency(latency: float | None) -> str:
    return "measured" if latency is None else format_latency(latency)


def _judge(subject: str, best: str, is_worse: dict[str, bool]) -> str:
    worse = " or ".join(name for name in is_worse if is_worse[name])
    alike = " or ".join(name for name in is_worse if not is_worse[name])
    clauses = []
    if worse:
        clauses.append(f"{best} agrees more often than {worse}")
    if alike:
        clauses.append(f"these orders cannot tell {best} from {alike}")
    return f"{subject}: {'; '.join(clauses)}."
