"""Recognises inverse contracts, each of which is worth a fixed number of dollars whatever the price.

The values are each venue's contract specification, as the ``crypto-contract-value`` library lists them. Venues go by
Tardis's names.
"""

import re

# By venue, the tickers of the contracts that are worth $1.
_ONE_DOLLAR = {
    "bybit": r"[A-Z0-9]+USD([FGHJKMNQUVXZ]\d\d)?",
    "bitmex": r"XBT(USD|[FGHJKMNQUVXZ]\d\d)",
    "deribit": r"(BTC|ETH)-(PERPETUAL|\d+[A-Z]{3}\d\d)",  # its sizes are dollars
    "cryptofacilities": r"[PF]I_.*",
}
# By venue, the tickers of those that are worth $10, or $100 on bitcoin.
_TEN_DOLLARS = {
    "binance-delivery": r".*",
    "okex-swap": r"[A-Z0-9]+-USD-SWAP",
    "okex-futures": r"[A-Z0-9]+-USD-\d+",
    "huobi-dm": r".*",
    "huobi-dm-swap": r".*",
}
# The tickers that only one venue spells so, for data that names no venue.
_VENUES_BY_TICKER = {
    r"[A-Z0-9]+USD_(PERP|\d{6})": "binance-delivery",
    r".*-USD-SWAP": "okex-swap",
    r"XBTUSD": "bitmex",
    r".*-PERPETUAL": "deribit",
}


def find_face_value(venue: str, ticker: str) -> float | None:
    """Return the dollars that one inverse contract is worth, or ``None`` if the instrument is not known to be one."""
    venue = re.sub(r"[\s_]", "-", venue.lower())
    if not venue:
        venue = _guess_venue(ticker)
    if venue in _ONE_DOLLAR and re.fullmatch(_ONE_DOLLAR[venue], ticker):
        return 1.0
    if venue in _TEN_DOLLARS and re.fullmatch(_TEN_DOLLARS[venue], ticker):
        return 100.0 if ticker.startswith("BTC") else 10.0
    return None


def _guess_venue(ticker: str) -> str:
    for pattern, venue in _VENUES_BY_TICKER.items():
        if re.fullmatch(pattern, ticker):
            return venue
    return ""
