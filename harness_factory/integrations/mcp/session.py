"""One outside agent's episodes. It chooses an instrument and its actions, and never a time or a side."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from baselines.feature_models.fitting import fitted_on_train
from harness_factory.audit import Audit
from harness_factory.language import Harness
from harness_factory.llm.prompting import choices_of, observation_text, rules_text
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Data, Split
from lob_gym.data.layout import NS
from lob_gym.data.tape import SYNTHETIC
from lob_gym.evaluation import Context, Schedule, spread_episodes
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED, UNPEGGED
from lob_gym.evaluation.static import Static, StaticPolicy, constants_under
from lob_gym.evaluation.statistics import estimate
from lob_gym.sim import Batch, Records, Rollout
from lob_gym.tasks.task import REPLAY_CAVEAT

FORMAT = 1
_DAY_NS = 7 * 86_400 * NS
"""Dates are laid this far apart on one clock, which leaves room for a tape that runs past midnight."""
_PARENT_FIGURES = ("size", "impact_bps", "vwap_slippage_bps", "participation")
_LANE = np.zeros(1, np.int64)

Json = dict[str, Any]


@dataclass
class _Instrument:
    ticker: str
    episodes: Records
    clocks_ns: Records
    """When each episode starts, on the clock that all instruments share."""
    context: Context
    synthetic: bool
    rollout: Rollout
    played: int = 0


@dataclass
class _Episode:
    instrument: _Instrument
    record: Records
    actions: list[str] = field(default_factory=list)
    fallbacks: int = 0


class Session:
    """Instruments share one clock, because they move together: a later hour of one would foretell another.

    Args:
        episodes: about how many start times each instrument has, evenly spread over the split.
        seed: ``None`` picks new episodes each time, so that an agent cannot meet those that it remembers.
        log: a file that gets a line of JSON for each episode, with the ticker and time that the agent is not told.
    """

    def __init__(
        self,
        data: Data = None,
        harness: Harness | None = None,
        task: Task | None = None,
        *,
        split: Split = "train",
        episodes: int = 100,
        seed: int | None = None,
        log: Path | None = None,
    ) -> None:
        if split not in ("train", "validation"):
            raise SettingError(f"split is {split!r}; an outside agent may play only train or validation")
        self._simulator = Simulator(Market(data, split), task)
        self.harness, self._log = (harness or Harness()).on(self._simulator.task), log
        self._bars = "schedule" if self._simulator.task.parent else "constant"
        self._simulator.require_fees()
        self._view = fitted_on_train(self.harness.compile(), self._simulator)
        if self._view.used_features and (leak := Audit(self._simulator.market).of_view(self._view)):
            raise SettingError(f"the harness would show the future: {leak}")
        self.instruments = self._schedule(episodes, np.random.default_rng(seed))
        if log:
            log.touch()  # a path that cannot be written is refused now
        self._clock_ns = 0
        self._running: _Episode | None = None
        self._finished: list[tuple[int, Json]] = []

    def _schedule(self, count: int, random: np.random.Generator) -> dict[str, _Instrument]:
        infos = [tape.info for tape in self._simulator.market.tapes]
        tickers = np.array([info.ticker for info in infos])
        days = np.unique([info.date for info in infos], return_inverse=True)[1]
        pairs = spread_episodes(self._simulator, count * len(set(tickers)), int(random.integers(2**32)))
        episodes = pairs[np.arange(0, len(pairs), 2) + random.integers(2, size=len(pairs) // 2)]
        instruments = {}
        for number, ticker in enumerate(np.unique(tickers[episodes["tape"]]).tolist(), 1):
            own = episodes[tickers[episodes["tape"]] == ticker]
            tape = self._simulator.market.tapes[own["tape"][0]]
            context = Context.of([tape], self._simulator.task, self._view, self._view.shown)
            rollout = Rollout(Batch.idle(self._simulator, 1), self._view)
            clocks_ns = days[own["tape"]] * _DAY_NS + own["start_ns"]
            # A model may remember what a named stock did, so it gets a number.
            instruments[f"instrument-{number}"] = _Instrument(
                ticker, own, clocks_ns, context, tape.info.venue == SYNTHETIC, rollout
            )
        return instruments

    def list_instruments(self) -> Json:
        """List the instruments that can be traded, and the harness through which you see and act."""
        listed = [
            {"instrument": name, "synthetic": one.synthetic, "has_episodes": len(self._ahead(one)) > 0}
            for name, one in self.instruments.items()
        ]
        return {"instruments": listed, "harness": self.harness.text, "task": self._simulator.terms}

    def start_episode(self, instrument: str | None = None) -> Json:
        """Start an instrument's next episode; by default, whichever is due. Gives the rules and what you see."""
        if self._running:
            raise SettingError("an episode is under way: act until it is done")
        name = (instrument or "").strip().lower()
        if name and name not in self.instruments:
            raise SettingError(f"there is no such instrument; there are {', '.join(self.instruments)}")
        named = [self.instruments[name]] if name else self.instruments.values()
        if not (open_ones := [one for one in named if len(self._ahead(one))]):
            raise SettingError("no episode is left, as time only moves forward; results has the score")
        # The next may start only when all of this one's outcome, markout included, is in the past.
        length_ns = self._simulator.task.span_ns
        starts_ns = [int(one.clocks_ns[self._ahead(one)[0]]) for one in open_ones]
        due = (one for one, ns in zip(open_ones, starts_ns, strict=True) if ns < min(starts_ns) + length_ns)
        chosen = min(due, key=lambda one: one.played)  # those that would overlap take turns
        number = self._ahead(chosen)[0]
        record = chosen.episodes[number : number + 1]
        self._running = _Episode(chosen, record)
        chosen.rollout.batch.begin(record)
        self._clock_ns = int(chosen.clocks_ns[number]) + length_ns
        chosen.played += 1
        return {"rules": rules_text(chosen.context), **self.observe()}

    def observe(self) -> Json:
        """See the current decision again. Time moves only when you act."""
        episode = self._episode()
        context = episode.instrument.rollout.describe(episode.instrument.context, _LANE, _LANE)
        row = episode.instrument.rollout.observe()[0]
        prices, quantities = ([one.name for one in part] for part in choices_of(context.view))
        return {
            "done": False,
            "decisions_left": context.task.decisions - len(episode.actions),
            "observation": observation_text(row, context),
            **({"prices": prices, "quantities": quantities} if quantities else {"actions": prices}),
        }

    def act(self, action: str) -> Json:
        """Play an action by name. Gives the next observation or, once the episode is done, its outcome.

        An action that the harness forbids becomes its fallback.
        """
        episode, view = self._episode(), self._view
        try:
            named = view.kind.action_named(action)
        except SettingError:
            legal = (", ".join(one.name for one in part) for part in choices_of(view) if part)
            raise SettingError(
                f"there is no such action; use {', with a quantity of '.join(legal)}"
            ) from None
        played, replaced = (rollout := episode.instrument.rollout).allowed([named])
        rollout.batch.step(played)
        episode.actions.append(view.kind.action_name(int(played[0])))
        episode.fallbacks += int(replaced[0])
        step = {"played": episode.actions[-1], "fallback": bool(replaced[0])}
        return step | (self.observe() if len(rollout.batch.live) else {"done": True, **self._finish(episode)})

    def send_child(self, price: str, quantity: str) -> Json:
        """Choose the child's price and quantity, by name. Gives the next observation or, at the end, the outcome.

        A choice that the harness forbids becomes its fallback.
        """
        return self.act(f"{price.strip()}_{quantity.strip()}")

    def results(self) -> Json:
        """Score the finished episodes, beside the static policies on the same ones. Lower costs are better."""
        summary: Json = {"episodes": len(self._finished), "unit": self._simulator.task.unit}
        if not self._finished:
            return summary
        blocks, outcomes = zip(*self._finished, strict=True)

        def mean(values: list[float]) -> Json:
            found = estimate(values, blocks)
            return {"mean": round(found.mean, 5), "margin_95": found.margin and round(found.margin, 5)}

        return summary | {
            "cost": mean([outcome["cost"] for outcome in outcomes]),
            f"gain_over_{self._bars}": {
                name: mean([one[f"cost_by_{self._bars}"][name] - one["cost"] for one in outcomes])
                for name in outcomes[0][f"cost_by_{self._bars}"]
            },
            "fill_ratio": round(float(np.mean([outcome["fill_ratio"] for outcome in outcomes])), 5),
            "fallbacks": sum(outcome["fallbacks"] for outcome in outcomes),
            "synthetic": any(one.synthetic for one in self.instruments.values()),
            "task": self._simulator.terms,
            "caveat": REPLAY_CAVEAT,
        }

    def _ahead(self, instrument: _Instrument) -> range:
        return range(int(np.searchsorted(instrument.clocks_ns, self._clock_ns)), len(instrument.episodes))

    def _episode(self) -> _Episode:
        if self._running is None:
            raise SettingError("no episode is under way: call start_episode")
        return self._running

    @functools.cached_property
    def _best_static(self) -> StaticPolicy:
        train = Simulator(Market(self._simulator.market.dataset, "train"), self._simulator.task)
        return StaticPolicy.chosen_on(train)

    def _static_costs(self, record: Records) -> Json:
        """Give the cost of the constants, or of TWAP for a parent order, and of the best static policy on train."""
        constants = constants_under([UNPEGGED, REPEGGED, KEEP_THE_LEAD])
        statics = [Static(Schedule())] if self._view.parent else constants
        runs = {static.name: static.run(self._simulator, record) for static in statics}
        runs["best"] = self._best_static.run(self._simulator, record)
        return {name: _plain(run.costs[0]) for name, run in runs.items()}

    def _finish(self, episode: _Episode) -> Json:
        (rollout := episode.instrument.rollout).remember()
        outcome, record = rollout.batch.outcomes[0], episode.record[0]
        figures = ("fill_ratio", "time_to_fill", "signed_markout", *_PARENT_FIGURES * self._view.parent)
        told = {
            "cost": _plain(-outcome["episode_return"]),
            "unit": self._simulator.task.unit,
            **{name: _plain(outcome[name]) for name in figures},
            "fallbacks": episode.fallbacks,
            f"cost_by_{self._bars}": self._static_costs(episode.record),
        } | {name: counts.tolist() for name, counts in rollout.guard_figures(0).items()}
        self._finished.append((int(record["block"]), told))
        self._running = None
        if self._log:
            untold = {
                "format": FORMAT,
                "tape": self._simulator.market.tapes[record["tape"]].info.label,
                "time": int(record["start_ns"]) / NS,
                "side": "buy" if record["sign"] > 0 else "sell",
                "harness": self.harness.hash,
                "actions": episode.actions,
            }
            with self._log.open("a", encoding="utf-8") as file:
                print(json.dumps(untold | told), file=file)
        return told


def _plain(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 5) + 0.0
