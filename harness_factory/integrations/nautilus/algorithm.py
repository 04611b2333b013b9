"""The execution algorithm: it feeds a live trader for each instrument, and wakes it on time."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from nautilus_trader.common.component import LiveClock, TimeEvent
from nautilus_trader.config import ExecAlgorithmConfig
from nautilus_trader.execution.algorithm import ExecAlgorithm
from nautilus_trader.model.data import OrderBookDeltas, OrderBookDepth10, QuoteTick, TradeTick
from nautilus_trader.model.enums import AggressorSide, BookType, RecordFlag
from nautilus_trader.model.events import OrderEvent
from nautilus_trader.model.identifiers import ClientOrderId, InstrumentId
from nautilus_trader.model.orders import Order, OrderList

from harness_factory.integrations.nautilus import primaries
from harness_factory.integrations.nautilus.router import Ledger, Router
from harness_factory.policies.making import load_policy
from lob_gym import Task
from lob_gym.errors import DataError, SettingError, StorageError
from lob_gym.live import NEVER_NS, LiveTrader, ParentOrder
from lob_gym.live.commands import Side
from lob_gym.live.rolling_tape import Levels
from lob_gym.tasks.slots import BOOK_LEVELS

_AGGRESSORS: dict[AggressorSide, Side] = {AggressorSide.BUYER: "buy", AggressorSide.SELLER: "sell"}
_BOOK_TYPES = {"deltas": BookType.L2_MBP, "orders": BookType.L3_MBO}
_FEEDS = (*_BOOK_TYPES, "depth", "quotes")
_LEVELS_READ = BOOK_LEVELS + 2
"""A level that holds only our own order does not count."""
_BACKTEST_PATIENCE = 5.0
"""A backtest loses no message, but its venue answers only at the next market event or timer."""
_ORDER_EVENTS = "events.order.*"


class PolicyAlgorithmConfig(ExecAlgorithmConfig, frozen=True):  # type: ignore[misc, call-arg]
    """The settings of a :class:`PolicyAlgorithm`.

    Attributes:
        policy: A finished campaign's folder, or a saved agent's.
        instrument_ids: What it trades. It follows their markets from its start, so that the features are warm.
        feed: How it follows the book: by the ``deltas`` of levels, by those of single ``orders``, by snapshots of
            ``depth``, or by ``quotes``.
        plugins: Python files that register the features of your own in the policy's harness.
        trader: Arguments of ``Policy.trader``, such as ``collar_bps`` or ``task``.
    """

    policy: str
    instrument_ids: list[InstrumentId]
    feed: Literal["deltas", "orders", "depth", "quotes"] = "deltas"
    plugins: tuple[str, ...] = ()
    trader: dict[str, Any] | None = None


@dataclass
class _Saved:
    """The state of one instrument."""

    time_ns: int
    trader: str
    ledger: Ledger


class PolicyAlgorithm(ExecAlgorithm):  # type: ignore[misc]
    """Works each market order that names it by a policy, in limit orders.

    Args:
        config: The policy, and what it trades.

    Raises:
        SettingError: If the policy cannot be loaded, or a setting is not allowed.
    """

    def __init__(self, config: PolicyAlgorithmConfig) -> None:
        super().__init__(config)
        if config.feed not in _FEEDS:
            raise SettingError(f"feed is {config.feed!r}; it must be one of {', '.join(_FEEDS)}")
        if isinstance(config.instrument_ids, str | InstrumentId) or not config.instrument_ids:
            raise SettingError("instrument_ids must be a list of the instruments that the policy trades")
        self.policy = load_policy(config.policy, plugins=config.plugins)
        if self.policy.task.kind.order_count > 1:
            raise SettingError(
                "this algorithm works one child at a time; drive a market maker or a ladder by policy.trader()"
            )
        self._instrument_ids = [InstrumentId.from_str(str(name)) for name in config.instrument_ids]
        self._routers: dict[InstrumentId, Router] = {}
        self._saved: dict[str, _Saved] = {}
        self._alert_ns = NEVER_NS
        self._on_alert: Callable[[TimeEvent], Any] = self._wake

    def trader_for(self, instrument_id: InstrumentId) -> LiveTrader:
        """Give an instrument's live trader, for such as ``is_warm``, ``fault`` and ``on_feature``."""
        if instrument_id not in self._routers:
            raise SettingError(f"{instrument_id} is not in instrument_ids, or the algorithm has not started")
        return self._routers[instrument_id].trader

    def progress_of(self, client_order_id: ClientOrderId) -> ParentOrder | None:
        """Give a primary order's status, fills, cost and notes, or ``None`` if it was denied or ended long ago."""
        for router in self._routers.values():
            parent_id = router.parent_id(client_order_id)
            if parent_id is not None:
                return router.trader.orders[parent_id]
        return None

    def on_start(self) -> None:
        """Make the traders, go on from any state that was loaded, and subscribe to the markets."""
        if isinstance(self.clock, LiveClock):  # its alerts come on another thread
            loop = asyncio.get_running_loop()
            self._on_alert = lambda event: loop.call_soon_threadsafe(self._wake, event)
        self._routers = {name: self._make_router(name) for name in self._instrument_ids}
        # The base class would miss events within a strategy's first order, after a restart, and once stopped.
        if not self.msgbus.is_subscribed(_ORDER_EVENTS, self._report):
            self.msgbus.subscribe(_ORDER_EVENTS, self._report)
        for instrument_id, router in self._routers.items():
            if instrument_id.value in self._saved:
                router.catch_up(self._saved.pop(instrument_id.value).time_ns)
            self._abandon_strays(instrument_id, router)
            self._subscribe(instrument_id, router.trader)
        self._set_alert()

    def _make_router(self, instrument_id: InstrumentId) -> Router:
        instrument = self.cache.instrument(instrument_id)
        if instrument is None:
            raise SettingError(f"Nautilus has no instrument {instrument_id}: add or load it before the start")
        is_live = isinstance(self.clock, LiveClock)
        settings: dict[str, Any] = {
            "tick": instrument.price_increment.as_double(),
            "size_step": instrument.size_increment.as_double(),
            "feed_shows_orders": is_live,
            "order_events": False,
        }
        if not is_live:
            settings["patience"] = _BACKTEST_PATIENCE
        if self.config.feed == "quotes":
            settings["levels"] = 1
        known = self.policy.entry.saved[0].origin.instruments
        if instrument_id.symbol.value.upper() in [other.info.ticker.upper() for other in known]:
            settings["ticker"] = instrument_id.symbol.value
        settings.update(self.config.trader or {})
        saved = self._saved.get(instrument_id.value)
        trader = self.policy.trader(state=saved.trader if saved else None, **settings)
        return Router(self, instrument, trader, saved.ledger if saved else Ledger())

    def _abandon_strays(self, instrument_id: InstrumentId, router: Router) -> None:
        """Withdraw what an earlier run left behind, if no state was saved of it."""
        for order in self.cache.orders_for_exec_algorithm(self.id, instrument_id=instrument_id):
            primary = self.cache.order(order.exec_spawn_id)
            if order.is_closed or order.is_emulated or primary is None:
                continue
            if router.parent_id(primary.client_order_id) not in router.ledger.working:
                router.abandon(primary)

    def _subscribe(self, instrument_id: InstrumentId, trader: LiveTrader) -> None:
        if self.config.feed == "quotes":
            self.subscribe_quote_ticks(instrument_id)
        elif self.config.feed == "depth":
            self.subscribe_order_book_depth(instrument_id, managed=False)
        else:
            self.subscribe_order_book_deltas(instrument_id, _BOOK_TYPES[self.config.feed])
        if trader.settings.trades:
            self.subscribe_trade_ticks(instrument_id)

    def on_stop(self) -> None:
        """Withdraw every order for good."""
        self._alert_ns = NEVER_NS
        for router in self._routers.values():
            router.send(router.trader.stop(self.clock.timestamp_ns()))

    def on_resume(self) -> None:
        """Note that market messages were missed."""
        for router in self._routers.values():
            router.send(router.trader.on_gap(self.clock.timestamp_ns()))
        self._set_alert()

    def on_degrade(self) -> None:
        """Withdraw every order for good, as Nautilus gives a degraded component no market data."""
        self.on_stop()

    def on_fault(self) -> None:
        """Withdraw every order for good."""
        self.on_stop()

    def on_reset(self) -> None:
        """Forget the traders, and any state that was loaded."""
        self._routers = {}
        self._saved = {}

    def on_save(self) -> dict[str, bytes]:
        """Write down each instrument's trader and orders."""
        saved = {
            instrument_id.value: _Saved(self.clock.timestamp_ns(), router.trader.save(), router.ledger)
            for instrument_id, router in self._routers.items()
        }
        return {self.id.value: msgspec.json.encode(saved or self._saved)}

    def on_load(self, state: dict[str, bytes]) -> None:
        """Take what ``save`` gave, to go on from at the start. Other keys of the dictionary are ignored."""
        if self.is_running:
            raise SettingError("load the algorithm's state before it starts")
        try:
            self._saved = msgspec.json.decode(state.get(self.id.value, b"{}"), type=dict[str, _Saved])
        except msgspec.DecodeError as error:
            raise StorageError(f"the state of {self.id} is damaged: {error}") from None

    def on_order(self, order: Order) -> None:
        """Begin to work a primary order, or deny it with the cause."""
        router = self._routers.get(order.instrument_id)
        reason = primaries.why_unworkable(order)
        if router is None or reason:
            primaries.deny(self, order, reason or f"{order.instrument_id} is not in instrument_ids")
            return
        try:
            router.start(order)
        except SettingError as error:
            primaries.deny(self, order, str(error))
            return
        if not isinstance(self.clock, LiveClock):
            self._time_decisions(order, router.trader.playbook.task)
        self._set_alert()

    def _time_decisions(self, primary: Order, task: Task) -> None:
        """Set a timer for an order's decisions. In a backtest, an alert that another sets waits for market data."""
        now_ns = self.clock.timestamp_ns()
        interval_ns = math.ceil(task.horizon_ns / task.decisions)
        stop_ns = now_ns + task.decisions * interval_ns
        self.clock.set_timer_ns(primary.client_order_id.value, interval_ns, now_ns, stop_ns, self._on_alert)

    def on_order_list(self, order_list: OrderList) -> None:
        """Deny every order of a list."""
        for order in order_list.orders:
            primaries.deny(self, order, "a policy works single orders, and no list of them")

    def _report(self, event: OrderEvent) -> None:
        router = self._routers.get(event.instrument_id)
        order = self.cache.order(event.client_order_id)
        if router and order is not None:
            router.report(event, order)
            self._set_alert()

    def on_order_book_deltas(self, deltas: OrderBookDeltas) -> None:
        """Give the trader the book that Nautilus keeps."""
        book = self.cache.order_book(deltas.instrument_id)
        bids = [(level.price.as_double(), level.size()) for level in book.bids()[:_LEVELS_READ]]
        asks = [(level.price.as_double(), level.size()) for level in book.asks()[:_LEVELS_READ]]
        self._take_book(deltas, bids, asks, is_last=bool(deltas.flags & RecordFlag.F_LAST))

    def on_order_book_depth(self, depth: OrderBookDepth10) -> None:
        """Give the trader a snapshot of ten levels."""
        bids = _shown((order.price, order.size) for order in depth.bids)
        asks = _shown((order.price, order.size) for order in depth.asks)
        self._take_book(depth, bids, asks, is_last=True)

    def on_quote_tick(self, tick: QuoteTick) -> None:
        """Give the trader a book of one level."""
        bids = _shown([(tick.bid_price, tick.bid_size)])
        asks = _shown([(tick.ask_price, tick.ask_size)])
        self._take_book(tick, bids, asks, is_last=True)

    def _take_book(self, message: Any, bids: Levels, asks: Levels, is_last: bool) -> None:
        router = self._routers[message.instrument_id]
        trader = router.trader
        try:
            commands = trader.on_book(message.ts_init, bids, asks)
        except DataError as error:
            self.log.error(f"Withdrawing from {message.instrument_id} until its book is sound: {error}")
            commands = trader.on_gap(message.ts_init)
        if is_last:
            commands += trader.on_time(message.ts_init)
        router.send(commands)
        self._set_alert()

    def on_trade_tick(self, tick: TradeTick) -> None:
        """Give the trader a trade."""
        router = self._routers[tick.instrument_id]
        aggressor = _AGGRESSORS.get(tick.aggressor_side)
        try:
            commands = router.trader.on_trade(tick.ts_init, float(tick.price), float(tick.size), aggressor)
        except DataError as error:
            self.log.error(f"Ignoring a trade of {tick.instrument_id}: {error}")
            return
        router.send(commands)
        self._set_alert()

    def _set_alert(self) -> None:
        """Have the clock call by the time that any trader asks for. An alert that comes too early does no harm."""
        wake_ns = min(router.trader.wake_ns for router in self._routers.values())
        now_ns = self.clock.timestamp_ns()
        if wake_ns == NEVER_NS or now_ns < self._alert_ns <= wake_ns or self.is_stopped:
            return
        name = f"{self.id}-wake"
        with contextlib.suppress(KeyError):  # there is none, or it has just gone off
            self.clock.cancel_timer(name)
        self._alert_ns = max(wake_ns, now_ns + 1)
        self.clock.set_time_alert_ns(name, self._alert_ns, self._on_alert)

    def _wake(self, _event: TimeEvent) -> None:
        if not self.is_running:
            return
        self._alert_ns = NEVER_NS
        for router in self._routers.values():
            router.send(router.trader.on_time(self.clock.timestamp_ns()))
        self._set_alert()


def _shown(levels: Iterable[tuple[Any, Any]]) -> Levels:
    """Convert levels to numbers, without the empty ones with which Nautilus pads a side."""
    return [(price.as_double(), size.as_double()) for price, size in levels if size.raw]
