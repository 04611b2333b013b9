"""What a live trader must know of an instrument before its first message. A saved agent keeps this."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Messages, Segment, Tape, TapeInfo, spans
from lob_gym.data.layout import NS, RESET
from lob_gym.data.tape import Ticks
from lob_gym.errors import SettingError
from lob_gym.sim import Simulator
from lob_gym.sim.models.volumes import usual_volume, volumes_of
from lob_gym.storage import Model
from lob_gym.tasks.slots import BOOK_LEVELS

_UNITS_A_TICK = 10
"""Prices are integers, and a trade may lie between two ticks."""
_UNKNOWN_QUIET_NS = 5 * NS


class Instrument(Model):
    """An instrument's units, what its data showed, and the market's models that an agent's own state rests on.

    Attributes:
        info: Its name, venue, units and time zone. A ``lot`` of 0 is unknown.
        ticks: Its price grid.
        levels: How many levels of the book the data had.
        has_trades: Whether the data had trades.
        longest_quiet_ns: The longest time in which the data had no event, while the market was open.
        longest_unquoted_ns: The longest time for which its book was crossed or one-sided.
        never_inside: Whether no order is priced inside the spread.
        usual_volume: The integer size units that usually trade over a horizon, or 0 if that is unknown.
        volume_curve: The running total of a usual day's volume at each minute. It is empty if the rate is even.
        impacts: The parts of the fraction by which one integer size unit moves the price.
        impact_rates: The rate, for each nanosecond, at which each of those parts decays.
    """

    info: TapeInfo
    ticks: Ticks
    levels: int = BOOK_LEVELS
    has_trades: bool = True
    longest_quiet_ns: int = _UNKNOWN_QUIET_NS
    longest_unquoted_ns: int = 0
    never_inside: bool = False
    usual_volume: float = 0.0
    volume_curve: tuple[float, ...] = ()
    impacts: tuple[float, ...] = ()
    impact_rates: tuple[float, ...] = ()

    @classmethod
    def all_of(cls, simulator: Simulator) -> tuple[Instrument, ...]:
        """Describe each ticker of a simulator's market, as it stands on its last tape."""
        market = simulator.market
        last_tapes = {tape.info.ticker: number for number, tape in enumerate(market.tapes)}
        instruments = []
        for ticker, number in last_tapes.items():
            segments = [segment for segment in market.segments if segment.tape.info.ticker == ticker]
            instruments.append(cls.of_tape(simulator, number, segments))
        return tuple(instruments)

    @classmethod
    def of_tape(cls, simulator: Simulator, number: int, segments: Sequence[Segment]) -> Instrument:
        """Describe the instrument of one of a simulator's tapes. ``segments`` show what its feed is like."""
        market = simulator.market
        task = simulator.task
        tape = market.tapes[number]
        record = simulator.tape_records[number]
        curve = volumes_of(market, task.horizon_ns)[number].curve if task.kind.follows_volume else np.zeros(1)
        usual_units = record["usual_volume"]
        if task.relative_size and task.relative_size.unit == "%":
            usual_units = usual_volume(market, tape, task.horizon_ns) / tape.info.size_step
        is_even = len(np.unique(np.diff(curve))) <= 1
        return cls(
            info=tape.info,
            ticks=tape.ticks,
            levels=min(tape.levels, BOOK_LEVELS),
            has_trades=any(segment.tape.has_trades for segment in segments),
            longest_quiet_ns=max(_longest_quiet_ns(segment) for segment in segments),
            longest_unquoted_ns=max(_longest_unquoted_ns(segment) for segment in segments),
            never_inside=simulator.never_inside,
            usual_volume=usual_units,
            volume_curve=() if is_even else curve.tolist(),
            impacts=record["impacts"].tolist(),
            impact_rates=record["impact_rates"].tolist(),
        )

    @classmethod
    def unknown(cls) -> Instrument:
        """Make one of which nothing is known. It needs a tick before it can be used."""
        return cls(info=TapeInfo("", "", "", 1, 0, 0, "UTC", 0, 0), ticks=Ticks(0, 0, 0))

    @property
    def known_timezone(self) -> str | None:
        """The time zone of its data, or ``None`` if nothing says what that was."""
        return self.info.timezone if self.info.ticker or self.info.venue else None

    def but(
        self,
        tick: float | None = None,
        size_step: float | None = None,
        lot: float | None = None,
        timezone: str | None = None,
    ) -> Instrument:
        """Change what a user states. The tick is in currency, and the other two in the instrument's own units."""
        for name, value in {"tick": tick, "size_step": size_step, "lot": lot}.items():
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if value is not None and not (is_number and 1e-12 <= value <= 1e15):
                raise SettingError(f"{name} is {value!r}; it must be a number above 0")
        changed = self if tick is None else self._with_tick(Fraction(f"{tick:.12g}"))
        if not changed.ticks.tick:
            raise SettingError("the policy does not say its instrument's tick: give it, as in tick=0.01")
        info = changed.info
        new_units_a_unit = info.size_step / (size_step or info.size_step)
        info = dataclasses.replace(
            info, size_step=size_step or info.size_step, timezone=timezone or info.timezone
        )
        lot_units = lot / info.size_step if lot else info.lot * new_units_a_unit
        changes = {
            "info": dataclasses.replace(info, lot=max(1, round(lot_units)) if lot_units else 0),
            "usual_volume": self.usual_volume * new_units_a_unit,
            "impacts": tuple(impact / new_units_a_unit for impact in self.impacts),
        }
        return changed.model_copy(update=changes)

    def _with_tick(self, tick: Fraction) -> Instrument:
        if tick * self.info.price_scale in (self.ticks.tick, self.ticks.low_tick):
            return self
        units = tick.numerator * _UNITS_A_TICK
        info = dataclasses.replace(
            self.info,
            price_scale=tick.denominator * _UNITS_A_TICK,
            tick=units,
            coarse_tick=0,
            tick_boundary=0,
        )
        return self.model_copy(update={"info": info, "ticks": Ticks(units, units, 0)})

    def quoted_at(self, bid: int, ask: int) -> Tape:
        """Make a tape of one quote, in integer price units, for what takes an instrument's facts from a tape."""
        info = dataclasses.replace(self.info, lot=max(1, self.info.lot), unseen_size=1, unseen_ticks=1)
        messages = Messages(*np.array([[0], [RESET], [0], [0], [0], [0]]))
        return Tape.build(info, messages, [[[[bid, 1]], [[ask, 1]]]])

    def quantity(self, units: int) -> float:
        """Convert integer size units into the instrument's own."""
        return units if self.info.size_step == 1 else self.info.quantity(units)


def _longest_quiet_ns(segment: Segment) -> int:
    times_ns = segment.tape.events["time"]
    return _longest_while_open_ns(segment, times_ns[:-1], times_ns[1:])


def _longest_unquoted_ns(segment: Segment) -> int:
    quoted_ns = segment.tape.quoted_ns
    return _longest_while_open_ns(segment, quoted_ns[:-1, 1], quoted_ns[1:, 0])


def _longest_while_open_ns(segment: Segment, from_ns: NDArray[np.int64], until_ns: NDArray[np.int64]) -> int:
    """Measure the longest of some spans, within a segment and apart from its halts and breaks."""
    tape = segment.tape
    from_ns = np.clip(from_ns, segment.from_ns, segment.until_ns)
    lengths_ns = np.clip(until_ns, segment.from_ns, segment.until_ns) - from_ns
    is_paused = spans.holds(spans.union(tape.halts_ns, tape.breaks_ns), from_ns + lengths_ns // 2)
    return int(lengths_ns[~is_paused].max(initial=0))
