"""One outside agent's episodes. It chooses an instrument and its actions, and never a time or a side."""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselines.typical_outcomes import TYPICAL_STARTS, TypicalOutcome, measure_typical_outcomes
from harness_factory.audit import Audit
from harness_factory.language import Harness
from harness_factory.llm.prompting import name_choices, observation_text, rules_text
from harness_factory.policies.checks import LookAheadError, require_no_look_ahead
from harness_factory.policies.fitting import add_feature_models
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Data, Split
from lob_gym.data.layout import NS
from lob_gym.data.tape import SYNTHETIC
from lob_gym.evaluation import Context, Quoter, Schedule, spread_episodes
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED, UNPEGGED
from lob_gym.evaluation.static import Static, StaticPolicy, constants_under
from lob_gym.evaluation.statistics import estimate
from lob_gym.sim import Batch, Records, Rollout
from lob_gym.tasks.task import REPLAY_CAVEAT

FORMAT = 1
_DATE_SPACING_NS = 7 * 86_400 * NS
"""Dates are laid this far apart on the shared clock, which leaves room for a tape that runs past midnight."""
_FIGURES = ("fill_ratio", "time_to_fill", "signed_markout")
_ONLY_LANE = np.zeros(1, np.int64)

Json = dict[str, Any]


@dataclass
class _Instrument:
    """One ticker's episodes, and the lane on which they are played."""

    ticker: str
    episodes: Records
    starts_ns: NDArray[np.int64]
    """When each episode starts, on the clock that all instruments share."""
    context: Context
    synthetic: bool
    rollout: Rollout
    played: int = 0


@dataclass
class _Episode:
    """The episode that is under way."""

    instrument: _Instrument
    record: Records
    actions: list[str] = field(default_factory=list)
    fallbacks: int = 0


class Session:
    """Deals episodes to an outside agent, forward in time. The docstrings of its tools are what that agent reads.

    Instruments share one clock, because they move together: a later hour of one would foretell another.

    Args:
        data: As for :class:`lob_gym.Dataset`.
        harness: What the agent sees and may do. By default, the starting harness.
        task: By default, one decision on a small order.
        split: ``train`` or ``validation``.
        episodes: About how many start times each instrument has, evenly spread over the split.
        seed: ``None`` picks new episodes each time, so that an agent cannot meet those that it remembers.
        log: A file that gets a line of JSON for each episode, with the ticker and time that the agent is not told.

    Attributes:
        instruments: By the names that the agent knows them under.
        kind: The kind of task.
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
        self.kind = self._simulator.task.kind
        self.harness = (harness or Harness()).on(self._simulator.task)
        self._simulator.require_fees()
        self._view = add_feature_models(self.harness.compile(), self._simulator)
        try:
            require_no_look_ahead(self._view, Audit(self._simulator.market))
        except LookAheadError as error:
            raise SettingError(f"the harness would show the future: {error.leak}") from None

        if self.kind.side_count > 1:
            self._static_sort = "quoter"
            self._statics = [Static(Quoter("no-quotes")), Static(Quoter("touch"))]
        elif self.kind.schedules:
            self._static_sort = "schedule"
            self._statics = [Static(Schedule())]
        else:
            self._static_sort = "constant"
            self._statics = constants_under([UNPEGGED, REPEGGED, KEEP_THE_LEAD])
        self.instruments = self._deal_episodes(episodes, np.random.default_rng(seed))
        self._log = log
        if log:
            log.touch()  # so that a path which cannot be written is refused at once
        self._clock_ns = 0
        self._running: _Episode | None = None
        self._outcomes: list[Json] = []
        self._blocks: list[int] = []

    def _deal_episodes(self, count: int, random: np.random.Generator) -> dict[str, _Instrument]:
        """Spread about ``count`` start times over each ticker, each with a side drawn at random."""
        simulator = self._simulator
        infos = [tape.info for tape in simulator.market.tapes]
        tickers = np.array([info.ticker for info in infos])
        _, day_numbers = np.unique([info.date for info in infos], return_inverse=True)
        episodes = spread_episodes(simulator, count * len(set(tickers)), int(random.integers(2**32)))
        if self.kind.side_count == 1:  # each start is there as a buy and as a sell
            sides = random.integers(2, size=len(episodes) // 2)
            episodes = episodes[np.arange(0, len(episodes), 2) + sides]

        instruments = {}
        for number, ticker in enumerate(np.unique(tickers[episodes["tape"]]).tolist(), 1):
            own = episodes[tickers[episodes["tape"]] == ticker]
            tape = simulator.market.tapes[own["tape"][0]]
            # A model may remember what a named stock did, so it gets a number.
            instruments[f"instrument-{number}"] = _Instrument(
                ticker=ticker,
                episodes=own,
                starts_ns=day_numbers[own["tape"]] * _DATE_SPACING_NS + own["start_ns"],
                context=Context.of([tape], simulator.task, self._view, self._view.shown),
                synthetic=tape.info.venue == SYNTHETIC,
                rollout=Rollout(Batch.idle(simulator, 1), self._view),
            )
        return instruments

    def list_instruments(self) -> Json:
        """List the instruments that can be traded, and the harness through which you see and act."""
        listed = [
            {"instrument": name, "synthetic": found.synthetic, "has_episodes": self._has_episodes(found)}
            for name, found in self.instruments.items()
        ]
        return {"instruments": listed, "harness": self.harness.text, "task": self._simulator.terms}

    def start_episode(self, instrument: str | None = None) -> Json:
        """Start an instrument's next episode; by default, whichever is due. Gives the rules and what you see."""
        if self._running:
            raise SettingError("an episode is under way: act until it is done")
        chosen = self._choose_instrument((instrument or "").strip().lower())
        number = self._next_episode(chosen)
        record = chosen.episodes[number : number + 1]
        self._running = _Episode(chosen, record)
        chosen.rollout.batch.begin(record)
        chosen.played += 1
        # The next may start only when all of this one's outcome, markout included, is in the past.
        self._clock_ns = int(chosen.starts_ns[number]) + self._simulator.task.span_ns
        return {
            "rules": rules_text(chosen.context, typical_outcomes=self._typical_outcomes),
            **self.observe(),
        }

    def _choose_instrument(self, name: str) -> _Instrument:
        """Find the one with this name, or with no name the one that is due. Those that would overlap take turns."""
        if name and name not in self.instruments:
            raise SettingError(f"there is no such instrument; there are {', '.join(self.instruments)}")
        named = [self.instruments[name]] if name else self.instruments.values()
        candidates = [instrument for instrument in named if self._has_episodes(instrument)]
        if not candidates:
            raise SettingError("no episode is left, as time only moves forward; results has the score")

        def next_start_ns(instrument: _Instrument) -> int:
            return int(instrument.starts_ns[self._next_episode(instrument)])

        first_end_ns = min(map(next_start_ns, candidates)) + self._simulator.task.span_ns
        due = [instrument for instrument in candidates if next_start_ns(instrument) < first_end_ns]
        return min(due, key=lambda instrument: instrument.played)

    def observe(self) -> Json:
        """See the current decision again. Time moves only when you act."""
        episode = self._require_running()
        rollout = episode.instrument.rollout
        context = rollout.describe(episode.instrument.context, _ONLY_LANE, _ONLY_LANE)
        seen = {
            "done": False,
            "decisions_left": context.task.decisions - len(episode.actions),
            "observation": observation_text(rollout.observe()[0], context),
        }
        prices, quantities = self._name_choices()
        if quantities:
            return seen | {"prices": prices, "quantities": quantities}
        return seen | {"prices" if self.kind.side_count > 1 else "actions": prices}

    def act(self, action: str) -> Json:
        """Play an action by name. Gives the next observation or, once the episode is done, its outcome.

        An action that the harness forbids becomes its fallback.
        """
        episode = self._require_running()
        try:
            asked = self.kind.action_named(action)
        except SettingError:
            legal = [", ".join(names) for names in self._name_choices() if names]
            raise SettingError(
                f"there is no such action; use {', with a quantity of '.join(legal)}"
            ) from None
        rollout = episode.instrument.rollout
        played, replaced = rollout.allowed([asked])
        rollout.batch.step(played)
        episode.actions.append(self.kind.action_name(int(played[0])))
        episode.fallbacks += int(replaced[0])
        step = {"played": episode.actions[-1], "fallback": bool(replaced[0])}
        if len(rollout.batch.live):
            return step | self.observe()
        return step | {"done": True, **self._finish(episode)}

    def send_child(self, price: str, quantity: str) -> Json:
        """Choose the child's price and quantity, by name. Gives the next observation or, at the end, the outcome.

        A choice that the harness forbids becomes its fallback.
        """
        return self.act(f"{price.strip()}_{quantity.strip()}")

    def quote(self, bid: str, ask: str) -> Json:
        """Choose the price of each quote, by name. Gives the next observation or, at the end, the outcome.

        A choice that the harness forbids becomes its fallback.
        """
        return self.act(f"{bid.strip()}_{ask.strip()}")

    def results(self) -> Json:
        """Score the finished episodes, beside the static policies on the same ones. Lower costs are better."""
        outcomes = self._outcomes
        summary: Json = {"episodes": len(outcomes), "unit": self._simulator.task.unit}
        if not outcomes:
            return summary
        key = f"cost_by_{self._static_sort}"
        gains = {
            name: self._estimate([outcome[key][name] - outcome["cost"] for outcome in outcomes])
            for name in outcomes[0][key]
        }
        return summary | {
            "cost": self._estimate([outcome["cost"] for outcome in outcomes]),
            f"gain_over_{self._static_sort}": gains,
            "fill_ratio": round(float(np.mean([outcome["fill_ratio"] for outcome in outcomes])), 5),
            "fallbacks": sum(outcome["fallbacks"] for outcome in outcomes),
            "synthetic": any(instrument.synthetic for instrument in self.instruments.values()),
            "task": self._simulator.terms,
            "caveat": REPLAY_CAVEAT,
        }

    def _estimate(self, by_episode: list[float]) -> Json:
        found = estimate(by_episode, self._blocks)
        margin = None if found.margin is None else round(found.margin, 5)
        return {"mean": round(found.mean, 5), "margin_95": margin}

    def _name_choices(self) -> tuple[list[str], list[str]]:
        """Name the prices and the quantities that the harness allows."""
        prices, quantities = name_choices(self._view)
        return list(prices), list(quantities)

    def _next_episode(self, instrument: _Instrument) -> int:
        return int(np.searchsorted(instrument.starts_ns, self._clock_ns))

    def _has_episodes(self, instrument: _Instrument) -> bool:
        return self._next_episode(instrument) < len(instrument.episodes)

    def _require_running(self) -> _Episode:
        if self._running is None:
            raise SettingError("no episode is under way: call start_episode")
        return self._running

    @functools.cached_property
    def _train(self) -> Simulator:
        return Simulator(Market(self._simulator.market.dataset, "train"), self._simulator.task)

    @functools.cached_property
    def _best_static(self) -> StaticPolicy:
        return StaticPolicy.chosen_on(self._train)

    @functools.cached_property
    def _typical_outcomes(self) -> dict[str, TypicalOutcome]:
        """How each price did on the train split, unless that is the one being played."""
        if self._simulator.market.split == "train":
            return {}
        return measure_typical_outcomes(self._train, spread_episodes(self._train, TYPICAL_STARTS))

    def _static_costs(self, record: Records) -> Json:
        """Give an episode's cost under some plain rules, and under the best static policy of the train split."""
        runs = {static.name: static.run(self._simulator, record) for static in self._statics}
        runs["best"] = self._best_static.run(self._simulator, record)
        return {name: _rounded(run.costs[0]) for name, run in runs.items()}

    def _finish(self, episode: _Episode) -> Json:
        """End an episode, and give what the agent is told of it."""
        rollout = episode.instrument.rollout
        rollout.remember()
        outcome = rollout.batch.outcomes[0]
        told = {
            "cost": _rounded(-outcome["episode_return"]),
            "unit": self._simulator.task.unit,
            **{name: _rounded(outcome[name]) for name in (*_FIGURES, *self.kind.figures)},
            "fallbacks": episode.fallbacks,
            f"cost_by_{self._static_sort}": self._static_costs(episode.record),
            **{name: counts.tolist() for name, counts in rollout.guard_figures(0).items()},
        }
        self._outcomes.append(told)
        self._blocks.append(int(episode.record["block"][0]))
        self._running = None
        if self._log:
            with self._log.open("a", encoding="utf-8") as file:
                print(json.dumps(self._identify(episode) | told), file=file)
        return told

    def _identify(self, episode: _Episode) -> Json:
        """Give what the log says of an episode, and the agent is not told."""
        record = episode.record[0]
        return {
            "format": FORMAT,
            "tape": self._simulator.market.tapes[record["tape"]].info.label,
            "time": int(record["start_ns"]) / NS,
            "side": "both" if self.kind.side_count > 1 else "buy" if record["sign"] > 0 else "sell",
            "harness": self.harness.hash,
            "actions": episode.actions,
        }


def _rounded(value: float) -> float | None:
    """Make a figure fit for JSON, which has no NaN."""
    return None if np.isnan(value) else round(float(value), 5) + 0.0
