"""Names the venue of each of Databento's publisher ids."""

CME = "CME"
CONSOLIDATED = "US"
TOKYO = "Tokyo"
_PUBLISHER_IDS = {
    "NASDAQ": (2, 46, 47, 52, 66, 81, 124),
    "NASDAQ BX": (3, 75, 86, 88, 112),
    "NASDAQ PSX": (4, 76, 87, 89, 127),
    "Cboe BZX": (5, 71, 129),
    "Cboe BYX": (6, 72, 128),
    "Cboe EDGA": (7, 73, 118),
    "Cboe EDGX": (8, 74, 119),
    "NYSE": (9, 44, 45, 53, 67, 92, 122),
    "NYSE National": (10, 13, 14, 40, 49, 63, 91, 113),
    "NYSE American": (11, 78, 111),
    "NYSE Texas": (12, 39, 48, 62, 121),
    "NYSE Arca": (43, 79, 123),
    "MEMX": (15, 77, 125),
    "MIAX Pearl": (16, 42, 51, 65, 116),
    "IEX": (38, 41, 50, 64, 126),
    "LTSE": (80, 120),
    "TXSE": (114,),
    "24X": (115,),
    "Blue Ocean": (107,),
    CONSOLIDATED: (59, 60, 93, 94, 95, 96, 134, 135),
    CME: (1,),
    "CFE": (105,),
    "ICE Europe": (57, 99),
    "ICE Endex": (58,),
    "ICE US": (97,),
    "Eurex": (101,),
    "EEX": (102,),
    TOKYO: (143,),
    "TOCOM": (144,),
    "Osaka": (145,),
}
VENUES = {publisher: venue for venue, publishers in _PUBLISHER_IDS.items() for publisher in publishers}
