"""``check_orders``: the user's real orders against the simulator, and a policy against their cost."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.comparison import Entry
from baselines.spans import Span, day_of, spans_of
from harness_factory.agents.pretrained import Pretrained
from harness_factory.agents.rules import Hindsight
from harness_factory.agents.sb3_checkpoint import SB3Checkpoint
from harness_factory.agents.schedules import TunedRule
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.agents.trained import SB3Algorithm
from harness_factory.budget import Budget
from harness_factory.language import wide_harness
from harness_factory.plugins import features_with, file_of, paths_of
from harness_factory.policies.checks import choose_task
from harness_factory.policies.fitting import AsItIs, Fitting, OnTrainSplit
from harness_factory.policies.making import make_policy
from harness_factory.registry import AgentLike, Registry
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Data, as_dataset
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena
from lob_gym.evaluation.own_orders.agreement import measure_agreement
from lob_gym.evaluation.own_orders.costs import Play, compare_costs
from lob_gym.evaluation.own_orders.real import RealOrders
from lob_gym.evaluation.own_orders.result import OrderCheck
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.sim import Features, Records
from lob_gym.storage import settings_of
from lob_gym.tasks.task import REPLAY_CAVEAT

LATENCIES = (0.001, 0.01, 0.1)
TOLERANCE = 0.01
_LONGEST_SECONDS = 60


class _Contender(NamedTuple):
    """A policy that is ready to play the orders, with its name and the times that it was fitted on."""

    name: str
    play: Play
    seen: Sequence[Span]


def check_orders(
    orders: Any,
    data: Data = None,
    policy: AgentLike | None = None,
    *,
    task: Task | Mapping[str, Any] | None = None,
    env: str | None = None,
    latencies: Iterable[float] = LATENCIES,
    tolerance: float = TOLERANCE,
    timezone: str | None = None,
    plugins: Sequence[str | Path] = (),
    budget: Mapping[str, Any] | None = None,
) -> OrderCheck:
    """Replay your real orders, say how often the simulator agrees with them, and what a policy would have cost.

    Args:
        orders: A polars or pandas frame, or the path of a CSV or Parquet file, with a row for each order or each fill.
            It has ``time``, ``side``, ``size``, ``limit``, ``fill_time`` and ``fill_size``, and may have
            ``cancel_time``, ``fill_price``, ``order_id`` and ``ticker``.
        data: The market data of those times, as for :class:`lob_gym.Dataset`.
        policy: An agent's name, the path of a saved one, or an object. By default, the best static policy. One that
            needs fitting is fitted on the train split. Orders from the times that it saw are left out of the costs.
        task: The policy's task, or the settings that differ from a saved one's or from the defaults. The size is each
            order's own. Unless you give a ``latency``, it is the one measured from the orders, if that is longer.
        env: An environment's id, whose settings ``task`` then changes.
        latencies: Those at which the orders are replayed, in seconds, besides the measured one.
        tolerance: The seconds within which a replayed fill counts as at the real one's time.
        timezone: The zone of any times that have none. By default it is the market's.
        plugins: Python files that register the features of your own in a saved policy's harness.
        budget: For a language model, the keys of a brief's ``[budget]`` table.

    Returns:
        The agreement and the costs. Print it to read it.

    Raises:
        DataError: If the table is malformed, or the data covers none of its orders.
        SettingError: If a setting is not allowed, or the policy does not fit the task.

    Example:
        >>> from harness_factory import check_orders
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.own_orders.lifting import lift_orders
        >>> data = Synthetic(seconds=600)
        >>> check = check_orders(lift_orders(data, 100, latency=0.02), data, "constant:JOIN")
        >>> check.orders()["latency"].median()
        0.02
    """
    tried = sorted({_check_seconds("a latency", seconds) for seconds in np.ravel(list(latencies)).tolist()})
    if not tried:
        raise SettingError("latencies must hold at least one number of seconds")
    tolerance = _check_seconds("tolerance", tolerance)
    features = features_with([*paths_of(plugins), *filter(None, [file_of(policy)])])
    source = (
        None if policy is None else Registry(features, settings_of(Budget, budget, "budget")).source(policy)
    )
    if isinstance(source, Hindsight | SB3Algorithm):
        raise SettingError(
            f"{source.name} is no policy that can play as it is; name another, or a saved agent's folder"
        )
    played = choose_task(task, env, [source] if source else [])
    if played.quoting:
        raise SettingError("a market maker works no given order, so it cannot be priced on yours")

    real = RealOrders(orders, as_dataset(data), timezone)
    states_latency = isinstance(task, Task) or "latency" in (task or {})
    whole = Simulator(Market(real.dataset_without_them(), "all"), played)
    whole.require_fees()
    delayed = whole if states_latency else _with_measured_latency(whole, real)
    contender = _prepare_policy(source, delayed, real, features) if source else _choose_static(delayed, real)
    seen = [*contender.seen, *(_train_spans(real) if played.fitted else ())]
    costs, not_costed = compare_costs(real, delayed, contender.name, contender.play, _mark_seen(real, seen))
    agreement = measure_agreement(real, played, tried, tolerance)
    return OrderCheck(agreement, costs, real, tolerance, not_costed, list(_list_cautions(source, real)))


def _check_seconds(name: str, seconds: Any) -> float:
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, int | float)
        or not 0 <= seconds <= _LONGEST_SECONDS
    ):
        raise SettingError(f"{name} is {seconds!r}; it must be from 0 to {_LONGEST_SECONDS} seconds")
    return float(seconds)


def _with_measured_latency(simulator: Simulator, real: RealOrders) -> Simulator:
    """Give the policy the orders' own latencies. Shorter ones than the task's may only be the exchange's times."""
    seconds = np.maximum(real.delays_ns, 0) / NS
    if not len(seconds) or np.median(seconds) <= simulator.task.order_delays.mean:
        return simulator
    return simulator.but(latency=np.repeat(seconds, 2))  # twice each, so that two values are not a range


def _train_spans(real: RealOrders) -> tuple[Span, ...]:
    return spans_of(Market(real.dataset, "train"))


def _choose_static(simulator: Simulator, real: RealOrders) -> _Contender:
    """Choose the best static policy on the train split, for the orders' median size."""
    sizes = sorted(real.dataset[order.tape].info.quantity(order.size) for order in real.orders)
    task = dataclasses.replace(simulator.task, size=sizes[len(sizes) // 2])
    train = Simulator(Market(simulator.market.dataset, "train"), task)
    static = StaticPolicy.chosen_on(train)
    names = dict.fromkeys(str(choice) for choice in static.by_ticker.values())

    def play(sized: Simulator, episodes: Records) -> NDArray[np.float64]:
        return static.run(sized, episodes).costs

    return _Contender(f"the best static policy ({'/'.join(names)})", play, _train_spans(real))


def _prepare_policy(
    source: AgentSource, simulator: Simulator, real: RealOrders, features: Features
) -> _Contender:
    seen = [span for saved in source.saved for span in saved.seen]
    fitting: Fitting = AsItIs()
    harness = None
    if not source.saved:
        harness = source.harness_as_reference(wide_harness(simulator.market.tapes), simulator.task)
        if source.trainer or source.seeds_to_save([0]) or isinstance(source, TunedRule):
            train = Simulator(Market(simulator.market.dataset, "train").sealed(), simulator.task)
            fitting = OnTrainSplit(ComparisonData(train, [train], seeds=[0]))
            seen += _train_spans(real)
    policy = make_policy(source, harness, simulator, fitting=fitting, features=features)
    return _Contender(policy.name, functools.partial(_play_entry, policy.entry), seen)


def _play_entry(entry: Entry, simulator: Simulator, episodes: Records) -> NDArray[np.float64]:
    """Average the costs of an entry's seeds. Each size is played by fresh copies, which remember no later times."""
    arena = Arena(simulator, entry.view)
    return np.asarray(np.mean([arena.run(agent, episodes).costs for agent in entry.copy().agents], axis=0))


def _mark_seen(real: RealOrders, seen: Sequence[Span]) -> NDArray[np.bool_]:
    """Mark the orders that are no later than the end of some span. Tickers move together, so any ticker's counts."""
    is_seen = np.zeros(len(real), np.bool_)
    sent_ns = real.column("sent_ns")
    for number, on_tape in real.by_tape():
        tape = real.dataset[number]
        day = Span(day=day_of(tape), from_ns=0, until_ns=0)
        for span in seen:
            if span.day == day.day or (span.date and span.date == day.date):
                is_seen[on_tape] |= sent_ns[on_tape] <= span.until_ns
            elif span.date and day.date and span.date > day.date:
                is_seen[on_tape] = True
    return is_seen


def _list_cautions(source: AgentSource | None, real: RealOrders) -> Iterator[str]:
    if isinstance(source, SB3Checkpoint | Pretrained) and not source.saved:
        yield f"Nothing says what {source.name} was fitted on. If it saw these times, the saving flatters it."
    if any(sighting and sighting.taken for sighting in real.sightings):
        yield "What your orders took from the book stays taken, so a policy that crosses just after them pays more."
    yield REPLAY_CAVEAT
