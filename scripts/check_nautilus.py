"""Works a split's orders in NautilusTrader's backtest, by a policy and by Nautilus's own TWAP.

python scripts/check_nautilus.py RUN DATA
"""

import functools
import itertools
import warnings
from typing import Annotated, Any

import numpy as np
import typer
from engine_checks import Window, cost_bps, mean_and_error, windows_of
from nautilus_trader.config import RiskEngineConfig, StrategyConfig
from nautilus_trader.examples.algorithms.twap import TWAPExecAlgorithm
from nautilus_trader.model import events
from nautilus_trader.model.enums import LiquiditySide, OrderSide
from nautilus_trader.trading import Strategy

from harness_factory import load_policy
from harness_factory.integrations.nautilus import (
    PolicyAlgorithm,
    PolicyAlgorithmConfig,
    make_backtest,
    tape_instrument,
)
from lob_gym import DataWarning, Market, Simulator, Task
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.live import Fill
from lob_gym.live.commands import Side
from lob_gym.live.replay import epoch_offset_ns
from lob_gym.sim import Records

_TWAP_SLICES = 10
_PLAN_AHEAD_NS = 120 * 10**9
_NO_THROTTLE = "1000000/00:00:01"
"""The episodes overlap, and would together pass the risk engine's usual limits."""
_SENT = (events.OrderSubmitted, events.OrderPendingUpdate, events.OrderPendingCancel)
_ASSUMPTIONS = """\
Nautilus has no queue: a resting order fills only once the other side of the book reaches its price, which overstates
the cost of resting. A fill takes nothing from its book, which flatters TWAP's slices and any large order.
What the visible levels cannot fill is later filled at the collar, or for TWAP never."""


class Submitter(Strategy):  # type: ignore[misc]
    """Submits each episode's order at its start, and keeps the fills.

    Nautilus's venue takes in commands only at a market event or a timer, and a timer that is set within another waits
    for the next market event. So this sets one, ahead where it can, for each time at which a command arrives.
    """

    def __init__(self, window: Window, task: Task, episodes: Records, sizes: Any, algorithm_id: Any) -> None:
        super().__init__(StrategyConfig(log_events=False, log_commands=False))
        self.fills: dict[int, list[Fill]] = {number: [] for number in window.numbers.tolist()}
        self._instrument = tape_instrument(window.tape)
        self._offset_ns = epoch_offset_ns(window.tape)
        self._task = task
        self._episodes = episodes
        self._sizes = sizes
        self._algorithm_id = algorithm_id
        self._numbers: dict[Any, int] = {}
        self._alerts = itertools.count()
        self._latency_ns = round(task.total_latency * 1e9)

    def on_start(self) -> None:
        self._set_alert(self.clock.timestamp_ns() + 1, self._plan_next)
        starts_ns = self._episodes["start_ns"]
        self._unplanned = sorted(self.fills, key=lambda number: -starts_ns[number])

    def _set_alert(self, time_ns: int, callback: Any = id) -> None:
        self.clock.set_time_alert_ns(f"alert-{next(self._alerts)}", time_ns, callback)

    def _plan_next(self, _event: Any) -> None:
        """Set the timers of the next minutes' episodes. Nautilus looks at every timer at every event."""
        task = self._task
        now_ns = self.clock.timestamp_ns()
        while self._unplanned:
            start_ns = int(self._episodes["start_ns"][self._unplanned[-1]]) + self._offset_ns
            if start_ns > now_ns + 2 * _PLAN_AHEAD_NS:
                self._set_alert(start_ns - _PLAN_AHEAD_NS, self._plan_next)
                return
            self._set_alert(start_ns, functools.partial(self._submit, self._unplanned.pop()))
            for steps in {task.decisions, _TWAP_SLICES}:
                for step in range(steps + 1):
                    self._set_alert(start_ns + step * task.horizon_ns // steps + self._latency_ns)

    def _submit(self, number: int, _event: Any) -> None:
        horizon = self._task.horizon
        order = self.order_factory.market(
            self._instrument.id,
            OrderSide.BUY if self._episodes["sign"][number] > 0 else OrderSide.SELL,
            self._instrument.make_qty(self._sizes[number]),
            exec_algorithm_id=self._algorithm_id,
            exec_algorithm_params={"horizon_secs": horizon, "interval_secs": horizon / _TWAP_SLICES},
        )
        self._numbers[order.client_order_id] = number
        self.submit_order(order)

    def on_order_event(self, event: Any) -> None:
        if isinstance(event, _SENT):
            self._set_alert(self.clock.timestamp_ns() + self._latency_ns)
        elif isinstance(event, events.OrderFilled):
            number = self._numbers[self.cache.order(event.client_order_id).exec_spawn_id]
            side: Side = "buy" if event.is_buy else "sell"
            is_passive = event.liquidity_side == LiquiditySide.MAKER
            self.fills[number].append(
                Fill(event.ts_event, float(event.last_px), float(event.last_qty), is_passive, side)
            )


def work(window: Window, task: Task, episodes: Records, sizes: Any, algorithm: Any) -> dict[int, list[Fill]]:
    """Have an algorithm work a window's orders, and give the fills of each."""
    risk = RiskEngineConfig(max_order_submit_rate=_NO_THROTTLE, max_order_modify_rate=_NO_THROTTLE)
    engine = make_backtest(window.tape, task, window.first, window.end, risk_engine=risk, run_analysis=False)
    strategy = Submitter(window, task, episodes, sizes, algorithm.id)
    engine.add_exec_algorithm(algorithm)
    engine.add_strategy(strategy)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        engine.run()
    engine.dispose()
    return strategy.fills


def main(
    run: Annotated[str, typer.Argument(help="A campaign's folder, or a saved agent's.")],
    data: Annotated[str, typer.Argument(help="Its market data.")],
    split: Annotated[str, typer.Option(help="The split to play.")] = "test",
    starts: Annotated[int, typer.Option(help="Each is played as a buy and as a sell.")] = 250,
) -> None:
    """Print how many orders complete, and their mean cost beside the simulator's and TWAP's."""
    policy = load_policy(run)
    task = policy.task
    simulator = Simulator(Market(data, split), task)  # type: ignore[arg-type]
    episodes = spread_episodes(simulator, starts)
    ours = Arena(simulator, policy.view).run(policy.agent, episodes).outcomes
    sizes = ours["size"]
    fills: dict[str, dict[int, list[Fill]]] = {"the policy": {}, "TWAP": {}}
    for window in windows_of(simulator, episodes):
        config = PolicyAlgorithmConfig(policy=run, instrument_ids=[tape_instrument(window.tape).id])
        fills["the policy"].update(work(window, task, episodes, sizes, PolicyAlgorithm(config)))
        fills["TWAP"].update(work(window, task, episodes, sizes, TWAPExecAlgorithm()))

    passive_share = ours["passive_filled"].sum() / sizes.sum()
    print(f"{len(episodes):,} orders of the {split} split. Costs are in bps, with fees, ± a standard error.")
    print(
        f"lob-gym, the policy: {mean_and_error(ours['shortfall_bps'], episodes)}; {passive_share:.0%} passive"
    )
    costs = {}
    for name, by_episode in fills.items():
        listed = [by_episode[number] for number in range(len(episodes))]
        costs[name] = np.array(
            [
                cost_bps(
                    simulator.market.tapes[episode["tape"]], task, episode["start_ns"], episode["sign"], own
                )
                for episode, own in zip(episodes, listed, strict=True)
            ]
        )
        complete = np.isclose(
            [sum(fill.size for fill in own) for own in listed], sizes, rtol=1e-9, atol=0
        ).sum()
        passive_share = sum(fill.size for own in listed for fill in own if fill.passive) / sizes.sum()
        cost = mean_and_error(costs[name], episodes)
        print(f"Nautilus, {name}: {cost}; {passive_share:.0%} passive; {complete:,} complete")
    print(f"Nautilus, TWAP less the policy: {mean_and_error(costs['TWAP'] - costs['the policy'], episodes)}")
    print(_ASSUMPTIONS)


if __name__ == "__main__":
    typer.run(main)
