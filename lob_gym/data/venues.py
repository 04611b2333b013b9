"""Looks up what follows from a venue's name: its usual fees, and the tick and round lot of a US stock.

Fees are those of the lowest volume tier, and are not looked up by date. Sources:

- NASDAQ and Cboe EDGX: Interactive Brokers' tables of exchange fees. NASDAQ's rebate varies about $0.0020 by year.
- Binance, OKX and Bybit: each one's fee page, as the loweef and NexuAlpha fee indexes quoted it in late 2026.
- Hyperliquid's perpetuals: its base tier, as the HyperNode documentation lists it.
"""

import re
from typing import NamedTuple

SYNTHETIC = "synthetic"
US_LOT = 100


class Fees(NamedTuple):
    """What a resting order (maker) and a crossing one (taker) pay. A negative fee is a rebate.

    Attributes:
        maker: The maker's fee in currency, for each share, contract or coin.
        taker: The taker's fee in currency, for each share, contract or coin.
        maker_bps: What the maker pays on top, in basis points of the value traded.
        taker_bps: What the taker pays on top, in basis points of the value traded.
    """

    maker: float = 0.0
    taker: float = 0.0
    maker_bps: float = 0.0
    taker_bps: float = 0.0

    def __str__(self) -> str:
        maker = _describe_fee(self.maker, self.maker_bps)
        taker = _describe_fee(self.taker, self.taker_bps)
        return f"maker fee {maker}, taker fee {taker}"


def _describe_fee(per_unit: float, bps: float) -> str:
    if not bps:
        return f"{per_unit:g}"
    if not per_unit:
        return f"{bps:g} bps"
    return f"{per_unit:g} + {bps:g} bps"


def _normalise(venue: str) -> str:
    return re.sub(r"[\s_-]", "", venue).lower()


_NASDAQ = Fees(-0.0020, 0.0030), Fees(taker_bps=30)
_US_FEES = {
    "nasdaq": _NASDAQ,
    "us": _NASDAQ,  # quotes of all exchanges
    SYNTHETIC: _NASDAQ,
    "cboeedgx": (Fees(-0.0016, 0.0030), Fees(-0.00003, taker_bps=30)),
}
"""Each venue's fees at prices from $1 up, and below $1."""
_CRYPTO_FEES = {
    "binance": Fees(maker_bps=10, taker_bps=10),
    "binancefutures": Fees(maker_bps=2, taker_bps=5),
    "okexswap": Fees(maker_bps=2, taker_bps=5),
    "bybit": Fees(maker_bps=2, taker_bps=5.5),
    "hyperliquid": Fees(maker_bps=1.5, taker_bps=4.5),
}
"""The venues go by Tardis's names, in which ``bybit`` is the derivatives market."""
_US_STOCKS = re.compile(
    r"us|synthetic|iex|memx|miaxpearl|arca|ltse|txse|24x|blueocean|cboe(bzx|byx|edga|edgx)"
    r"|nasdaq(us|(omx)?(bx|psx)|texas|stockmarket|gs|gm|cm|(global(select)?|capital)(market)?|basic)?"
    r"|nasdaq(totalview)?(itch)?|nyse(us|arca|american|amex|mkt|national|texas|chicago)?"
)
"""Each is listed, because Nasdaq, NYSE and Cboe also give their names to markets in other countries and assets."""
_FUTURES = re.compile(r"cme|cbot|nymex|comex|cfe|ice(us|europe|endex)?|eurex|eex|osaka|tocom")
_ROUND_LOTS_FROM = "2025-11-03"


def is_us_stock(venue: str) -> bool:
    """Say whether the venue trades US stocks. The synthetic market counts as one."""
    return bool(_US_STOCKS.fullmatch(_normalise(venue)))


def is_overnight(venue: str) -> bool:
    """Say whether the venue trades US stocks from 20:00 to 04:00 in New York, which lies within one UTC day."""
    return _normalise(venue) == "blueocean"


def is_futures(venue: str) -> bool:
    """Say whether it is a futures exchange, where a contract is worth a multiple of its price."""
    return bool(_FUTURES.fullmatch(_normalise(venue)))


def usual_fees(venue: str, below_dollar: bool = False) -> Fees | None:
    """Return a venue's usual fees, or ``None`` if they are not known.

    A futures exchange charges maker and taker alike, which cannot change a ranking, so its fees are left at zero.

    Args:
        venue: Its name, in any letter case.
        below_dollar: Whether the trade is under $1, where US exchanges charge by value.
    """
    key = _normalise(venue)
    if key in _US_FEES:
        fees_from_dollar, fees_below_dollar = _US_FEES[key]
        return fees_below_dollar if below_dollar else fees_from_dollar
    return Fees() if is_futures(venue) else _CRYPTO_FEES.get(key)


def round_lot(price: float, date: str) -> int:
    """Return the round lot of a US stock at a price in dollars, under Rule 600 of Regulation NMS."""
    if date < _ROUND_LOTS_FROM or price <= 250:
        return US_LOT
    if price <= 1_000:
        return 40
    if price <= 10_000:
        return 10
    return 1
