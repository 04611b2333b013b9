"""A tape as Nautilus's instrument and market data, and a backtest on those."""

import itertools
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from nautilus_trader.backtest.engine import BacktestEngine
from nautilus_trader.backtest.models import FeeModel, LatencyModel
from nautilus_trader.config import BacktestEngineConfig, LoggingConfig
from nautilus_trader.model.data import BookOrder, OrderBookDelta, OrderBookDeltas, TradeTick
from nautilus_trader.model.enums import (
    AccountType,
    AggressorSide,
    BookAction,
    BookType,
    LiquiditySide,
    OmsType,
    OrderSide,
    RecordFlag,
)
from nautilus_trader.model.identifiers import InstrumentId, Symbol, TradeId, Venue
from nautilus_trader.model.instruments import CurrencyPair, Instrument
from nautilus_trader.model.objects import Currency, Money, Price, Quantity
from nautilus_trader.model.orders import Order

from lob_gym import SettingError, Tape, Task
from lob_gym.data.venues import Fees
from lob_gym.live.replay import MarketMessage, market_messages

_AGGRESSORS = {"buy": AggressorSide.BUYER, "sell": AggressorSide.SELLER, None: AggressorSide.NO_AGGRESSOR}
_MOST_DECIMALS = 9
"""Every build of Nautilus has so many."""
_BALANCE = 10**9


def tape_instrument(tape: Tape, currency: str = "USD") -> Instrument:
    """Describe a tape's instrument to Nautilus, as ``TICKER.SIM``.

    Args:
        tape: The tape.
        currency: That of its prices.

    Returns:
        A spot instrument with the tape's tick, size step and multiplier. It has no fees of its own.

    Raises:
        SettingError: If the tape is of an inverse contract.
    """
    info = tape.info
    if info.inverse:
        raise SettingError(f"{info.ticker} is an inverse contract: make its Nautilus instrument yourself")
    symbol = Symbol(info.ticker or "TAPE")
    price_precision = _decimals(1 / info.price_scale)  # finer than the tick, as a trade may lie between two
    size_precision = _decimals(info.size_step)
    multiplier = info.multiplier or 1
    return CurrencyPair(
        instrument_id=InstrumentId(symbol, Venue("SIM")),
        raw_symbol=symbol,
        base_currency=Currency.from_str(symbol.value),
        quote_currency=Currency.from_str(currency),
        price_precision=price_precision,
        size_precision=size_precision,
        price_increment=Price(info.tick / info.price_scale, price_precision),
        size_increment=Quantity(info.size_step, size_precision),
        multiplier=Quantity(multiplier, _decimals(multiplier)),
        ts_event=0,
        ts_init=0,
    )


def _decimals(step: float) -> int:
    exponent = Decimal(f"{step:.12g}").normalize().as_tuple().exponent
    return min(_MOST_DECIMALS, max(0, -int(exponent)))


def tape_data(
    tape: Tape, instrument: Instrument, first: int = 0, end: int | None = None
) -> Iterator[TradeTick | OrderBookDeltas]:
    """Convert a tape's events into Nautilus's trades, and its deltas of a book of price levels.

    Args:
        tape: The tape.
        instrument: What :func:`tape_instrument` gave, or one of your own.
        first: The number of the first event. Its deltas build the whole book.
        end: That of the event after the last. By default, the tape's end.

    Yields:
        Each event's trade, if it is one, and then its deltas. The last delta of a time stamp has ``F_LAST``.
    """
    book: dict[tuple[OrderSide, float], float] = {}
    messages = itertools.chain(market_messages(tape, first, end), [None])
    for number, (message, following) in enumerate(itertools.pairwise(messages), first):
        assert message
        if message.trade:
            yield _trade_tick(instrument, message, number)
        before = book
        book = {(OrderSide.BUY, price): size for price, size in message.bids}
        book.update({(OrderSide.SELL, price): size for price, size in message.asks})
        changes = [(level, 0.0) for level in before if level not in book]
        changes += [(level, size) for level, size in book.items() if before.get(level) != size]
        # An event that changes nothing still shows that the feed is alive.
        changes = changes or list(book.items())[:1]
        ends_stamp = following is None or following.time_ns > message.time_ns
        deltas = []
        for count, ((side, price), size) in enumerate(changes, 1):
            order = BookOrder(side, *_price_and_size(instrument, price, size), 0)
            action = BookAction.UPDATE if size else BookAction.DELETE
            flags = RecordFlag.F_LAST if ends_stamp and count == len(changes) else 0
            time_ns = message.time_ns
            deltas.append(OrderBookDelta(instrument.id, action, order, flags, number, time_ns, time_ns))
        if deltas:
            yield OrderBookDeltas(instrument.id, deltas)


def _price_and_size(instrument: Instrument, price: float, size: float) -> tuple[Price, Quantity]:
    return Price(price, instrument.price_precision), Quantity(size, instrument.size_precision)


def _trade_tick(instrument: Instrument, message: MarketMessage, number: int) -> TradeTick:
    assert message.trade
    price, size, aggressor = message.trade
    return TradeTick(
        instrument.id,
        *_price_and_size(instrument, price, size),
        _AGGRESSORS[aggressor],
        TradeId(str(number)),
        message.time_ns,
        message.time_ns,
    )


class _TaskFees(FeeModel):  # type: ignore[misc]
    """Charges a task's fees, which may be by the share as well as by value."""

    def __init__(self, fees: Fees) -> None:
        super().__init__()
        self._fees = fees

    def get_commission(
        self, order: Order, fill_qty: Quantity, fill_px: Price, instrument: Instrument
    ) -> Money:
        fees = self._fees
        is_passive = order.liquidity_side == LiquiditySide.MAKER
        unit_value = fill_px.as_double() * instrument.multiplier.as_double()
        unit_fee = fees.maker if is_passive else fees.taker
        unit_fee += unit_value * (fees.maker_bps if is_passive else fees.taker_bps) / 1e4
        return Money(unit_fee * fill_qty.as_double(), instrument.quote_currency)


def make_backtest(
    tape: Tape, task: Task, first: int = 0, end: int | None = None, **settings: Any
) -> BacktestEngine:
    """Set up Nautilus's backtest engine with a tape, on a venue that has a task's fees and latency.

    Args:
        tape: The market. Its instrument is that of :func:`tape_instrument`.
        task: Such as ``policy.task``. Its order and feed latencies are added up, as the venue has only the one.
        first: As for :func:`tape_data`.
        end: As for :func:`tape_data`.
        settings: Those of ``BacktestEngineConfig``. By default, only errors are logged.

    Returns:
        The engine, to which you add a strategy and an algorithm.
    """
    instrument = tape_instrument(tape)
    engine = BacktestEngine(BacktestEngineConfig(**{"logging": LoggingConfig(log_level="ERROR"), **settings}))
    is_below_dollar = bool(0 < tape.book[first, 0, 0, 0] < tape.info.price_scale)
    engine.add_venue(
        instrument.id.venue,
        OmsType.NETTING,
        AccountType.MARGIN,
        [Money(_BALANCE, instrument.quote_currency)],
        base_currency=instrument.quote_currency,
        book_type=BookType.L2_MBP,
        trade_execution=False,  # later versions would fill from any trade at our price, with nobody ahead
        fee_model=_TaskFees(task.fees(tape.info, is_below_dollar)),
        latency_model=LatencyModel(round(task.total_latency * 1e9)),
    )
    engine.add_instrument(instrument)
    engine.add_data(list(tape_data(tape, instrument, first, end)))
    return engine
