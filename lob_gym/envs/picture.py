"""Draws an episode as a picture: quotes, trades, our order, its queue and its fills."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, FuncFormatter, MaxNLocator, MultipleLocator
from matplotlib.transforms import Bbox, TransformedBbox
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from lob_gym.data.layout import EXECUTE, HIDDEN, NS
from lob_gym.data.tape import clock_time, number_text
from lob_gym.envs.ladder import order_text, price_decimals, size_text
from lob_gym.envs.quoting_picture import draw_quoting, profit_text
from lob_gym.errors import SettingError
from lob_gym.figures import save_figure
from lob_gym.files import replacing
from lob_gym.sim.trace import Trace
from lob_gym.tasks.task import REPLAY_CAVEAT

Panel: TypeAlias = Any
"""A matplotlib ``Axes``."""

SUFFIXES = (".png", ".pdf", ".svg", ".gif")

_BID_COLOUR = "#0072b2"
_ASK_COLOUR = "#d55e00"
_TRADE_COLOUR = "#444444"
_ORDER_COLOUR = "#8fd6c0"
_PASSIVE_COLOUR = "#009e73"
_CROSS_COLOUR = "#cc79a7"
_CHILD_COLOUR = "#cdeee3"
_QUEUE_COLOUR = "#c4c4c4"
_UNKNOWN_QUEUE_COLOUR = "#f3e9d2"
_GUARD_COLOUR = "#7b3294"
_GUARD_HOLDS_COLOUR = "#d9c2e6"
_NOTE_COLOUR = "#666666"
_LEGEND_STYLE = {
    "frameon": False,
    "fontsize": 8,
    "borderaxespad": 0,
    "columnspacing": 1.2,
    "handletextpad": 0.5,
}

_FRAMES = 30
_FRAME_MS = 150
_LAST_FRAME_MS = 3000
_MOST_NAMED_ACTIONS = 12
_SHOWN_HORIZONS = 1.015
"""The time axis runs a little past the deadline."""
_LEFT_MARGIN = 0.11
_PRICES_HEIGHT = 3
_GUARD_ROW_HEIGHT = 0.36


@dataclass(frozen=True)
class _Layout:
    """A picture's measures. Places are fractions of the figure's height, and panels' heights are relative."""

    inches: tuple[float, float]
    top: float
    bottom: float
    result_place: float
    pace_height: float
    queue_height: float
    trade_scale: float
    fill_scale: float
    profit_height: float = 0


_WITHOUT_PACE = _Layout(
    inches=(8, 4.8),
    top=0.84,
    bottom=0.13,
    result_place=0.915,
    pace_height=0,
    queue_height=1.1,
    trade_scale=1,
    fill_scale=1,
)
# A paced order lasts minutes, which hold many more trades and fills, so their marks are smaller.
_WITH_PACE = _Layout(
    inches=(10, 7),
    top=0.875,
    bottom=0.11,
    result_place=0.925,
    pace_height=2.2,
    queue_height=0.9,
    trade_scale=0.25,
    fill_scale=0.5,
)
_QUOTING = dataclasses.replace(_WITH_PACE, pace_height=0, queue_height=1.2, profit_height=1.4)


class Picture:
    """An episode in panels that share a time axis.

    From the top they show the prices; any guards; the fills against an even pace, if the task is paced by the market's
    volume; and the shares ahead of our order. A market maker's has its profit and its inventory in place of those two.

    Args:
        trace: The episode so far.
        player: Who traded, for the title.
    """

    def __init__(self, trace: Trace, player: str = "") -> None:
        self._trace = trace
        self._layout = _WITH_PACE if trace.task.kind.follows_volume else _WITHOUT_PACE
        if trace.task.quoting:
            self._layout = _QUOTING
        self._figure = Figure(figsize=self._layout.inches, dpi=100)
        self._canvas: Any = FigureCanvasAgg(self._figure)
        self._moment_seconds = self._seconds_in(trace.moments["time_ns"])

        panels = self._add_panels()
        self._prices = panels["prices"]
        self._queue = panels["queue"]
        self._pace = panels.get("pace")

        self._draw_quotes_and_trades()
        self._draw_order()
        if trace.task.quoting:
            draw_quoting(trace, self._prices, panels["profit"], self._queue)
        else:
            self._draw_queue()
            self._draw_fills()
        if self._pace:
            self._draw_pace(self._pace)
        if trace.guards:
            self._draw_guards(panels["guards"])

        self._write_title(player)
        self._result = self._figure.text(_LEFT_MARGIN, self._layout.result_place, result_of(trace), size=9)
        self._figure.text(0.98, 0.012, _footnote(trace), size=7, ha="right", color=_NOTE_COLOUR)
        self._name_actions()
        self._scale_prices()
        self._finish_axes()

    def pixels(self) -> NDArray[np.uint8]:
        """Render the picture as [row, column, red | green | blue]."""
        self._canvas.draw()
        return np.array(np.asarray(self._canvas.buffer_rgba())[..., :3])

    def save(self, path: Path) -> None:
        """Write a PNG, a PDF, an SVG, or a GIF in which the episode unfolds."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise SettingError(f"{path} must end in one of {', '.join(SUFFIXES)}")
        if not path.parent.is_dir():
            raise SettingError(f"there is no folder {path.parent}")
        if suffix in (".pdf", ".svg"):
            save_figure(self._figure, path)
            return
        whole = Image.fromarray(self.pixels())
        with replacing(path) as file:
            if suffix == ".png":
                whole.save(file, "PNG", optimize=True)
            else:
                _write_gif([*self._unfold(), whole], file)

    def _unfold(self) -> list[Image.Image]:
        """Render frames that show more and more of the horizon, and hide the result."""
        frames = []
        self._result.set_visible(False)
        for fraction in [*np.linspace(0, 1, _FRAMES, endpoint=False), 1]:
            for panel in self._figure.axes:
                window = TransformedBbox(Bbox.from_bounds(0, 0, fraction, 1), panel.transAxes)
                for artist in (*panel.lines, *panel.collections):
                    artist.set_clip_box(window)
            frames.append(Image.fromarray(self.pixels()))
        self._result.set_visible(True)
        return frames

    def _add_panels(self) -> dict[str, Panel]:
        layout = self._layout
        heights = {
            "prices": _PRICES_HEIGHT,
            "guards": _GUARD_ROW_HEIGHT * len(self._trace.guards),
            "pace": layout.pace_height,
            "profit": layout.profit_height,
            "queue": layout.queue_height,
        }
        shown = {name: height for name, height in heights.items() if height}
        panels = self._figure.subplots(len(shown), sharex=True, height_ratios=list(shown.values()))
        self._figure.subplots_adjust(
            left=_LEFT_MARGIN, right=0.98, top=layout.top, bottom=layout.bottom, hspace=0.08
        )
        return dict(zip(shown, panels, strict=True))

    def _seconds_in(self, times_ns: ArrayLike) -> NDArray[np.float64]:
        """Turn times on the tape into seconds since the episode's start. Earlier ones count as 0."""
        return np.asarray(np.maximum(np.asarray(times_ns) - self._trace.start_ns, 0) / NS)

    def _draw_quotes_and_trades(self) -> None:
        trace = self._trace
        info = trace.tape.info
        events = trace.tape.events[trace.tape.count_until(trace.start_ns) - 1 :]
        seconds = self._seconds_in(np.append(events["time"], trace.now_ns))
        for name, colour in (("ask", _ASK_COLOUR), ("bid", _BID_COLOUR)):
            prices = np.append(events[name], events[name][-1]) / info.price_scale
            self._prices.step(
                seconds, prices, where="post", color=colour, lw=1.2, label=name, marker=".", markevery=[-1]
            )

        since_start = events[1:]
        outline = {"edgecolors": _TRADE_COLOUR, "linewidths": 0.6}
        for kind, colour, label in ((EXECUTE, _TRADE_COLOUR, "trade"), (HIDDEN, "white", "hidden trade")):
            trades = since_start[since_start["kind"] == kind]
            areas = np.clip(16 * np.sqrt(trades["size"] / info.lot), 5, 80) * self._layout.trade_scale
            prices = trades["price"] / info.price_scale
            self._prices.scatter(self._seconds_in(trades["time"]), prices, areas, colour, zorder=3, **outline)
            self._prices.scatter(
                [], [], 16, colour, label=label, **outline
            )  # the legend's dot has a fixed size

    def _draw_order(self) -> None:
        """Draw a bar at the price of each order of ours, from each moment at which it rests until the next."""
        trace = self._trace
        moments = trace.moments[:-1]
        prices = np.abs(np.column_stack([moments["price"], moments["other_prices"]]))
        rows, slots = np.nonzero(np.column_stack([moments["resting"], moments["other_shares"]]))
        is_alone = trace.task.kind.order_count == 1
        self._prices.hlines(
            prices[rows, slots] / trace.tape.info.price_scale,
            self._moment_seconds[rows],
            self._moment_seconds[rows + 1],
            color=_ORDER_COLOUR,
            lw=6 if is_alone else 4,
            label="our order" if is_alone else "our orders",
            zorder=1,
        )

    def _draw_queue(self) -> None:
        """Draw the shares ahead of our order, and those still unfilled unless the pace's panel shows them."""
        trace = self._trace
        info = trace.tape.info
        moments = trace.moments
        seconds = self._moment_seconds
        rests = (moments["resting"] == 1) | moments["other_shares"].any(axis=1)
        is_known = rests & (moments["ahead"] >= 0)
        is_unknown = rests & ~is_known
        ahead = np.where(is_known, moments["ahead"], 0) * info.size_step
        least_units = info.lot if self._pace else trace.size
        highest = max(float(ahead.max()), info.size_step * least_units)

        self._queue.fill_between(seconds, ahead, step="post", color=_QUEUE_COLOUR, lw=0, label="ahead of us")
        if is_unknown.any():
            label = "queue deeper than the data shows"
            self._queue.fill_between(
                seconds, is_unknown * highest, step="post", color=_UNKNOWN_QUEUE_COLOUR, lw=0, label=label
            )
        if not self._pace:
            unfilled = moments["unfilled"] * info.size_step
            self._queue.step(seconds, unfilled, where="post", color=_PASSIVE_COLOUR, label="unfilled")
        self._queue.set_ylim(0, 1.45 * highest)  # room for the legend

    def _draw_fills(self) -> None:
        """Mark what filled from each moment to the next, at its mean price."""
        trace = self._trace

        def changes_in(name: str) -> NDArray[Any]:
            return np.diff(np.append(trace.moments[name], trace.last[name]))

        shares = -changes_in("unfilled")
        paid = changes_in("paid")
        is_passive = changes_in("passive") > 0
        is_crossing = (shares > 0) & ~is_passive
        seconds = self._seconds_in(np.append(trace.moments["time_ns"][1:], trace.now_ns))
        for chosen, marker, area, colour, label in (
            (is_passive, "*", 150, _PASSIVE_COLOUR, "passive fill"),
            (is_crossing, "X", 80, _CROSS_COLOUR, "we cross"),
        ):
            prices = trace.sign * paid[chosen] / shares[chosen] / trace.tape.info.price_scale
            self._prices.scatter(
                seconds[chosen],
                prices,
                area * self._layout.fill_scale,
                colour,
                marker=marker,
                edgecolors="black",
                linewidths=0.6,
                zorder=4,
                label=label,
            )

    def _draw_pace(self, panel: Panel) -> None:
        """Stack the passive fills, the crossed ones and the resting child, against an even pace."""
        trace = self._trace
        size_step = trace.tape.info.size_step
        # The last moment stands twice, so that a crossing at the deadline can be given a width.
        moments = np.append(trace.moments, [trace.last] * 2)
        seconds = self._seconds_in(np.append(trace.moments["time_ns"], [trace.now_ns] * 2))
        if trace.outcome["done"]:
            seconds[-1] = _SHOWN_HORIZONS * trace.task.horizon
        passive = moments["passive"] * size_step
        filled = (trace.size - moments["unfilled"]) * size_step
        child = (moments["unfilled"] - moments["held"]) * moments["resting"] * size_step
        child = child + moments["other_shares"].sum(axis=1) * size_step

        whole = trace.size * size_step
        panel.plot([0, trace.task.horizon], [0, whole], "--", color=_TRADE_COLOUR, lw=1, label="even pace")
        for low, high, colour, label in (
            (0, passive, _PASSIVE_COLOUR, "filled passively"),
            (passive, filled, _CROSS_COLOUR, "crossed"),
            (filled, filled + child, _CHILD_COLOUR, "resting" if trace.task.ladder else "child that rests"),
        ):
            panel.fill_between(seconds, low, high, step="post", color=colour, lw=0, label=label)
        panel.step(seconds, filled, where="post", color="black", lw=1)
        panel.set(ylim=(0, 1.2 * trace.size * size_step), ylabel="size")  # room for the legend

    def _draw_guards(self, panel: Panel) -> None:
        """Draw a row for each guard: its text, a mark each time that it fires, and a bar while it holds."""
        moments = self._trace.moments
        seconds = self._moment_seconds
        for number, guard in enumerate(self._trace.guards, 1):
            holds = (moments["guard"] == number) | (moments["ask_guard"] == number)
            held_before = np.append(False, holds[:-1])
            bar_edge = np.where(
                holds & ((moments["unfilled"] > 0) | self._trace.task.quoting), number - 0.3, number
            )
            panel.fill_between(seconds, bar_edge, number, step="post", color=_GUARD_HOLDS_COLOUR, lw=0)
            panel.axhline(number, color=_GUARD_HOLDS_COLOUR, lw=0.5)
            panel.vlines(seconds[holds & ~held_before], number - 0.35, number, color=_GUARD_COLOUR, lw=1)
            panel.text(0, number - 0.35, str(guard), size=6.5, color=_GUARD_COLOUR, va="bottom", clip_on=True)
        panel.set(ylim=(len(self._trace.guards) + 0.05, -0.05), yticks=[])
        panel.set_ylabel("guards", rotation=0, ha="right", va="center")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(bottom=False)

    def _write_title(self, player: str) -> None:
        trace = self._trace
        when = f"{trace.tape.info.label}, {clock_time(trace.start_ns)}"
        title = (
            f"{when}: {order_text(trace)} {'for' if trace.task.quoting else 'in'} {trace.task.horizon:g} s"
        )
        if player:
            title += f", {player:.80}"
        font_size = min(11, 1000 / len(title))
        self._figure.text(_LEFT_MARGIN, 0.955, title, size=font_size, weight="bold", parse_math=False)

    def _name_actions(self) -> None:
        """Write each action's name above its decision, if there is room."""
        task = self._trace.task
        actions = self._trace.actions
        # A paced order plays on to its last decision, whereas another may end after a few.
        names_to_fit = task.decisions if self._pace or task.quoting else len(actions)
        if names_to_fit > _MOST_NAMED_ACTIONS:
            return
        for number, action in enumerate(actions):
            self._prices.text(
                number * task.horizon / task.decisions,
                0.985,
                task.kind.action_name(action),
                transform=self._prices.get_xaxis_transform(),
                size=6.5,
                va="top",
                color=_NOTE_COLOUR,
            )

    def _scale_prices(self) -> None:
        """Fit the axis of prices to what is drawn, and label it at whole ticks."""
        tape = self._trace.tape
        low, high = self._prices.dataLim.intervaly
        lowest_integer = round(low * tape.info.price_scale)
        tick = tape.tick_at(lowest_integer) / tape.info.price_scale
        margin = max(0.6 * tick, 0.12 * (high - low))
        self._prices.set(ylim=(low - margin, high + margin), ylabel="price")
        ticks_shown = (high - low + 2 * margin) / tick
        round_counts = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, ticks_shown)
        ticks_a_label = max(1, round_counts[1] - round_counts[0])
        self._prices.yaxis.set_major_locator(MultipleLocator(tick * ticks_a_label))
        self._prices.yaxis.set_major_formatter(
            FormatStrFormatter(f"%.{price_decimals(tape, lowest_integer)}f")
        )

    def _finish_axes(self) -> None:
        """Label the time and the sizes, and add the legends."""
        horizon = self._trace.task.horizon
        self._queue.set(xlim=(-0.01 * horizon, _SHOWN_HORIZONS * horizon), xlabel="seconds")
        self._queue.set_ylabel("inventory" if self._trace.task.quoting else "size")
        size_panels = [self._queue, self._pace] if self._pace else [self._queue]
        for panel in size_panels:
            panel.yaxis.set_major_locator(MaxNLocator(3, integer=self._trace.tape.info.size_step >= 1))
            panel.yaxis.set_major_formatter(FuncFormatter(lambda size, _: number_text(size)))
        self._widen_left_margin()

        self._prices.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=8, **_LEGEND_STYLE)
        self._queue.legend(loc="upper right", ncols=3, **_LEGEND_STYLE)
        if self._pace:
            self._pace.legend(loc="upper left", ncols=4, **_LEGEND_STYLE)
        for panel in (self._prices, *size_panels):
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize=8)

    def _widen_left_margin(self) -> None:
        """Make room for long sizes and prices."""
        labels = [label.get_text() for panel in self._figure.axes for label in panel.get_yticklabels()]
        longest = max(map(len, labels))
        self._figure.subplots_adjust(left=max(_LEFT_MARGIN, 0.045 + 0.009 * longest))


def _write_gif(images: list[Image.Image], file: IO[bytes]) -> None:
    """Write an endless loop that rests on its last image, whose colours serve for all."""
    palette = images[-1].quantize(64, Image.Quantize.FASTOCTREE)
    first, *later = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    durations_ms = [_FRAME_MS] * len(later) + [_LAST_FRAME_MS]
    first.save(file, "GIF", save_all=True, append_images=later, duration=durations_ms, loop=0)


def _footnote(trace: Trace) -> str:
    """State the fill model and the fees, and on a second line whatever else a reader could mistake."""
    task = trace.task
    info = trace.tape.info
    queue = "FIFO" if task.queue == "fifo" else task.queue.capitalize()
    approximate = " on approximate queues" if info.consolidated else ""
    is_below_dollar = trace.tape.events[-1]["bid"] < trace.tape.dollar
    fees = task.fees(info, is_below_dollar) if task.knows_fees(info) else "fees unknown"
    terms = f"{queue} fills{approximate}, {fees}. {REPLAY_CAVEAT}"

    warnings = ""
    if task.impact:
        warnings += "Our fills' prices include our impact; the quotes do not."
    if task.participation:
        warnings += f" The cap of {100 * task.participation:g}% ends at the deadline."
    return f"{terms}\n{warnings}" if warnings else terms


def result_of(trace: Trace) -> str:
    """Say what the episode has come to so far."""
    tape = trace.tape
    last = trace.last
    crossed = trace.size - last["unfilled"] - last["passive"]
    parts = [f"{size_text(tape, last['passive'])} filled passively, {size_text(tape, crossed)} crossed"]
    if trace.task.quoting:
        parts.append(profit_text(trace))
    elif trace.outcome["done"]:
        parts += _final_figures(trace)
    else:
        parts.append(f"{size_text(tape, last['unfilled'])} unfilled")
    if trace.guards:
        messages = trace.outcome["guard_messages"]
        parts.append(f"guards sent {messages:,} {'message' if messages == 1 else 'messages'}")
    return "; ".join(parts)


def _final_figures(trace: Trace) -> list[str]:
    """Word the shortfall, and those of the task kind's own figures that belong beside it."""
    outcome = trace.outcome
    figures = trace.task.kind.figures
    cost = f"shortfall {outcome['shortfall_bps']:.2f} bps"
    if "vwap_slippage_bps" in figures and np.isfinite(outcome["vwap_slippage_bps"]):
        cost += f", {outcome['vwap_slippage_bps']:+.2f} against VWAP"
    if "participation" in figures:
        return [cost, f"{outcome['participation']:.1%} of the volume"]
    return [cost]
