"""An episode as a picture: quotes, trades, our order, its queue and its fills."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, FuncFormatter, MaxNLocator, MultipleLocator
from matplotlib.transforms import Bbox, TransformedBbox
from numpy.typing import NDArray
from PIL import Image

from lob_gym.data.layout import EXECUTE, HIDDEN, NS
from lob_gym.data.tape import clock_time, number_text
from lob_gym.envs.ladder import price_decimals, size_text
from lob_gym.errors import SettingError
from lob_gym.figures import save_figure
from lob_gym.files import replacing
from lob_gym.sim.trace import Trace
from lob_gym.tasks.task import REPLAY_CAVEAT

SUFFIXES = (".png", ".pdf", ".svg", ".gif")
_BID, _ASK, _OURS, _TRADE = "#0072b2", "#d55e00", "#009e73", "#444444"
_CROSS, _CHILD = "#cc79a7", "#cdeee3"
_GUARD, _GUARD_HOLDS = "#7b3294", "#d9c2e6"
_FRAMES, _FRAME_MS, _LAST_FRAME_MS = 30, 150, 3000
_MOST_NAMED = 12
_LAST_SHOWN = 1.015
"""In horizons."""


class Picture:
    """Prices above, and below them the shares ahead of our order and those still unfilled. Guards go between.

    A parent order's fills and its child are set against an even pace, in a panel of their own.

    Args:
        player: who traded, for the title.
    """

    def __init__(self, trace: Trace, player: str = "") -> None:
        self._trace, self._player, parent = trace, player, trace.task.parent
        self._figure = Figure(figsize=(10, 7) if parent else (8, 4.8), dpi=100)
        self._canvas: Any = FigureCanvasAgg(self._figure)
        lower = [2.2, 0.9] if parent else [1.1]
        heights = [3, *([0.36 * len(trace.guards)] if trace.guards else []), *lower]
        self._prices, *strips, self._shares = self._figure.subplots(
            len(heights), sharex=True, height_ratios=heights
        )
        self._progress = strips.pop() if parent else None
        top, bottom = (0.875, 0.11) if parent else (0.84, 0.13)
        self._figure.subplots_adjust(left=0.11, right=0.98, top=top, bottom=bottom, hspace=0.08)
        self._draw_market()
        self._draw_order()
        self._draw_fills()
        if self._progress:
            self._draw_progress(self._progress)
        for strip in strips:
            self._draw_guards(strip)
        self._label()

    def pixels(self) -> NDArray[np.uint8]:
        """[row, column, red | green | blue]."""
        self._canvas.draw()
        return np.array(np.asarray(self._canvas.buffer_rgba())[..., :3])

    def save(self, path: Path) -> None:
        """Write a PNG, a PDF, an SVG, or a GIF in which the episode unfolds."""
        if path.suffix.lower() not in SUFFIXES:
            raise SettingError(f"{path} must end in one of {', '.join(SUFFIXES)}")
        if not path.parent.is_dir():
            raise SettingError(f"there is no folder {path.parent}")
        if path.suffix.lower() in (".pdf", ".svg"):
            save_figure(self._figure, path)
            return
        whole = Image.fromarray(self.pixels())
        with replacing(path) as file:
            if path.suffix.lower() == ".png":
                whole.save(file, "PNG", optimize=True)
                return
            last = whole.quantize(64, Image.Quantize.FASTOCTREE)
            frames = [
                frame.quantize(palette=last, dither=Image.Dither.NONE)
                for frame in [*self._unfolding(), whole]
            ]
            durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
            frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)

    def _unfolding(self) -> list[Image.Image]:
        frames = []
        self._result.set_visible(False)
        for shown in [*np.linspace(0, 1, _FRAMES, endpoint=False), 1]:
            for axes in self._figure.axes:
                window = TransformedBbox(Bbox.from_bounds(0, 0, shown, 1), axes.transAxes)
                for artist in (*axes.lines, *axes.collections):
                    artist.set_clip_box(window)
            frames.append(Image.fromarray(self.pixels()))
        self._result.set_visible(True)
        return frames

    def _seconds(self, times_ns: Any) -> Any:
        return np.maximum(np.asarray(times_ns) - self._trace.start_ns, 0) / NS

    def _draw_market(self) -> None:
        tape, scale = self._trace.tape, self._trace.tape.info.price_scale
        events = tape.events[tape.count_until(self._trace.start_ns) - 1 :]
        seconds = self._seconds(np.append(events["time"], self._trace.now_ns))
        for name, colour in (("ask", _ASK), ("bid", _BID)):
            prices = np.append(events[name], events[name][-1]) / scale
            self._prices.step(
                seconds, prices, where="post", color=colour, lw=1.2, label=name, marker=".", markevery=[-1]
            )
        for kind, face, label in ((EXECUTE, _TRADE, "trade"), (HIDDEN, "white", "hidden trade")):
            trades = events[1:][events[1:]["kind"] == kind]
            areas = np.clip(16 * np.sqrt(trades["size"] / tape.info.lot), 5, 80)
            areas /= 4 if self._progress else 1  # minutes hold many more
            dots = self._seconds(trades["time"]), trades["price"] / scale
            self._prices.scatter(*dots, areas, face, edgecolors=_TRADE, linewidths=0.6, zorder=3)
            self._prices.scatter([], [], 16, face, edgecolors=_TRADE, linewidths=0.6, label=label)

    def _draw_order(self) -> None:
        trace = self._trace
        moments, seconds = trace.moments, self._seconds(trace.moments["time_ns"])
        resting = moments["resting"] == 1
        prices = trace.sign * moments["price"][:-1] / trace.tape.info.price_scale
        held = resting[:-1]
        spans = prices[held], seconds[:-1][held], seconds[1:][held]
        self._prices.hlines(*spans, color="#8fd6c0", lw=6, label="our order", zorder=1)
        known = resting & (moments["ahead"] >= 0)
        step = trace.tape.info.size_step
        ahead = np.where(known, moments["ahead"], 0) * step
        self._shares.fill_between(seconds, ahead, step="post", color="#c4c4c4", lw=0, label="ahead of us")
        top = max(float(ahead.max()), step * (trace.tape.info.lot if self._progress else trace.size))
        if (unknown := resting & ~known).any():
            label = "queue deeper than the data shows"
            self._shares.fill_between(seconds, unknown * top, step="post", color="#f3e9d2", lw=0, label=label)
        if not self._progress:
            self._shares.step(
                seconds, moments["unfilled"] * step, where="post", color=_OURS, label="unfilled"
            )
        self._shares.set_ylim(0, 1.45 * top)  # room for the legend

    def _draw_fills(self) -> None:
        trace = self._trace
        moments, last = trace.moments, trace.last
        shares = -np.diff(np.append(moments["unfilled"], last["unfilled"]))
        paid = np.diff(np.append(moments["paid"], last["paid"]))
        passive = np.diff(np.append(moments["passive"], last["passive"])) > 0
        seconds = self._seconds(np.append(moments["time_ns"][1:], trace.now_ns))
        for chosen, marker, colour, label in (
            (passive, "*", _OURS, "passive fill"),
            ((shares > 0) & ~passive, "X", _CROSS, "we cross"),
        ):
            prices = trace.sign * paid[chosen] / shares[chosen] / trace.tape.info.price_scale
            style = {"edgecolors": "black", "linewidths": 0.6, "zorder": 4, "label": label}
            area = (150 if marker == "*" else 80) / (2 if self._progress else 1)
            self._prices.scatter(seconds[chosen], prices, area, colour, marker=marker, **style)

    def _draw_progress(self, axes: Any) -> None:
        trace, step = self._trace, self._trace.tape.info.size_step
        moments = np.append(trace.moments, [trace.last] * 2)
        seconds = self._seconds(np.append(trace.moments["time_ns"], [trace.now_ns] * 2))
        if trace.outcome["done"]:  # so that a crossing at the deadline has a width
            seconds[-1] = _LAST_SHOWN * trace.task.horizon
        filled = (trace.size - moments["unfilled"]) * step
        child = (moments["unfilled"] - moments["held"]) * moments["resting"] * step
        passive = moments["passive"] * step
        axes.plot(
            [0, trace.task.horizon], [0, trace.size * step], "--", color=_TRADE, lw=1, label="even pace"
        )
        for low, high, colour, label in (
            (0, passive, _OURS, "filled passively"),
            (passive, filled, _CROSS, "crossed"),
            (filled, filled + child, _CHILD, "child that rests"),
        ):
            axes.fill_between(seconds, low, high, step="post", color=colour, lw=0, label=label)
        axes.step(seconds, filled, where="post", color="black", lw=1)
        axes.set(ylim=(0, 1.2 * trace.size * step), ylabel="size")  # room for the legend

    def _draw_guards(self, strip: Any) -> None:
        """A row for each guard: its text, a mark each time that it fires, and a bar while it holds."""
        moments, seconds = self._trace.moments, self._seconds(self._trace.moments["time_ns"])
        for number, guard in enumerate(self._trace.guards, 1):
            holds = moments["guard"] == number
            fires = seconds[holds & ~np.append(False, holds[:-1])]
            bottom = number - 0.3 * (holds & (moments["unfilled"] > 0))
            strip.fill_between(seconds, bottom, number, step="post", color=_GUARD_HOLDS, lw=0)
            strip.axhline(number, color=_GUARD_HOLDS, lw=0.5)
            strip.vlines(fires, number - 0.35, number, color=_GUARD, lw=1)
            strip.text(0, number - 0.35, str(guard), size=6.5, color=_GUARD, va="bottom", clip_on=True)
        strip.set(ylim=(len(self._trace.guards) + 0.05, -0.05), yticks=[])
        strip.set_ylabel("guards", rotation=0, ha="right", va="center")
        strip.spines[["top", "right", "bottom"]].set_visible(False)
        strip.tick_params(bottom=False)

    def _make_room(self) -> None:
        """Widen the left margin for long sizes and prices."""
        longest = max(len(text.get_text()) for axes in self._figure.axes for text in axes.get_yticklabels())
        self._figure.subplots_adjust(left=max(0.11, 0.045 + 0.009 * longest))

    def _label(self) -> None:
        trace, task, info = self._trace, self._trace.task, self._trace.tape.info
        side = "buy" if trace.sign > 0 else "sell"
        size = size_text(trace.tape, trace.size)
        title = f"{info.label}, {clock_time(trace.start_ns)}: {side} {size} in {task.horizon:g} s"
        title += f", {self._player:.80}" * bool(self._player)
        self._figure.text(
            0.11, 0.955, title, size=min(11, 1000 / len(title)), weight="bold", parse_math=False
        )
        self._result = self._figure.text(0.11, 0.925 if task.parent else 0.915, result_of(trace), size=9)
        fees = task.fees(info, trace.tape.events[-1]["bid"] < trace.tape.dollar)
        approximate = " on approximate queues" * info.consolidated
        terms = f"{task.queue.capitalize()} fills{approximate}, {fees if task.knows_fees(info) else 'fees unknown'}."
        impact = "\nOur fills' prices include our impact; the quotes do not." * bool(task.impact)
        if task.participation:
            impact += "\n" * (not impact) + f" The cap of {100 * task.participation:g}% ends at the deadline."
        self._figure.text(
            0.98,
            0.012,
            f"{terms.replace('Fifo', 'FIFO')} {REPLAY_CAVEAT}{impact}",
            size=7,
            ha="right",
            color="#666666",
        )
        if len(trace.actions) <= _MOST_NAMED and (not task.parent or task.decisions <= _MOST_NAMED):
            for number, action in enumerate(trace.actions):
                place = number * task.horizon / task.decisions, 0.985
                across = self._prices.get_xaxis_transform()
                self._prices.text(
                    *place,
                    task.kind.action_name(action),
                    transform=across,
                    size=6.5,
                    va="top",
                    color="#666666",
                )
        low, high = self._prices.dataLim.intervaly
        lowest = round(low * info.price_scale)
        tick = trace.tape.tick_at(lowest) / info.price_scale
        margin = max(0.6 * tick, 0.12 * (high - low))
        self._prices.set(ylim=(low - margin, high + margin), ylabel="price")
        every = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, (high - low + 2 * margin) / tick)
        self._prices.yaxis.set_major_locator(MultipleLocator(tick * max(1, every[1] - every[0])))
        self._prices.yaxis.set_major_formatter(FormatStrFormatter(f"%.{price_decimals(trace.tape, lowest)}f"))
        self._shares.set(
            xlim=(-0.01 * task.horizon, _LAST_SHOWN * task.horizon), xlabel="seconds", ylabel="size"
        )
        for axes in (sizes := [self._shares, *filter(None, [self._progress])]):
            axes.yaxis.set_major_locator(MaxNLocator(3, integer=info.size_step >= 1))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda size, _: number_text(size)))
        self._make_room()
        style = {
            "frameon": False,
            "fontsize": 8,
            "borderaxespad": 0,
            "columnspacing": 1.2,
            "handletextpad": 0.5,
        }
        self._prices.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=7, **style)
        self._shares.legend(loc="upper right", ncols=3, **style)
        if self._progress:
            self._progress.legend(loc="upper left", ncols=4, **style)
        for axes in (self._prices, *sizes):
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8)


def result_of(trace: Trace) -> str:
    """What the episode has come to so far."""
    tape, last, outcome = trace.tape, trace.last, trace.outcome
    taken = trace.moments[0]["unfilled"] - last["unfilled"] - last["passive"]
    rest = (
        f"shortfall {outcome['shortfall_bps']:.2f} bps"
        if outcome["done"]
        else f"{size_text(tape, last['unfilled'])} unfilled"
    )
    if trace.task.parent and outcome["done"]:
        slippage = outcome["vwap_slippage_bps"]
        rest += f", {slippage:+.2f} against VWAP" * bool(np.isfinite(slippage))
        rest += f"; {outcome['participation']:.1%} of the volume"
    if trace.guards:
        rest += (
            f"; guards sent {outcome['guard_messages']:,} message{'s' * int(outcome['guard_messages'] != 1)}"
        )
    return f"{size_text(tape, last['passive'])} filled passively, {size_text(tape, taken)} crossed; {rest}"
