"""What the benchmark is made of. Any change here, or to a tape that it names, needs a new ``VERSION``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lob_gym import SettingError, Synthetic, Task

NAME = "lob-gym-bench"
VERSION = 1
STEPS = 150_000
"""Of each training by reinforcement."""


@dataclass(frozen=True)
class Case:
    """One task on one market.

    Attributes:
        name: The task's name and the market's, as in ``placement/small-trades``.
        data: One synthetic day, whose last 30% is the test.
        task: The task.
        starts: The number of start times in the test.
    """

    name: str
    data: Synthetic
    task: Task
    starts: int


_FLEETING = Synthetic(seed=103, style="small-tick", carrier="trades", warning=0.3)
MARKETS = {
    "large-cancels": Synthetic(seed=101, style="large-tick", carrier="cancels"),
    "large-momentum": Synthetic(seed=102, style="large-tick", carrier="momentum", signal=0.6),
    "small-trades": _FLEETING,
    "slow-trader": _FLEETING,
    "nothing": Synthetic(seed=104, style="large-tick", signal=0.0),
}
"""Each market, by its name."""
_SLOW_LATENCY = 0.3
"""The slow trader's, in seconds. Half of the warnings are shorter."""
_FEES: dict[str, Any] = {"maker_fee": -0.002, "taker_fee": 0.003}
# Nobody in these markets reacts to our orders, so no task models that.
_TASKS = {
    "placement": (Task.of("LOBExecution-v0", size=100, **_FEES), 3_000),
    "parent": (
        Task.of("LOBParentOrder-v0", size="5%", horizon=120.0, decisions=12, reaction=False, **_FEES),
        600,
    ),
    "quoting": (
        Task.of("LOBMarketMaking-v0", size=100, horizon=60.0, decisions=20, reward="shortfall", **_FEES),
        300,
    ),
}


def _make_cases() -> dict[str, Case]:
    cases = {}
    for task_name, (task, starts) in _TASKS.items():
        for market_name, data in MARKETS.items():
            name = f"{task_name}/{market_name}"
            played = replace(task, latency=_SLOW_LATENCY) if market_name == "slow-trader" else task
            cases[name] = Case(name, data, played, starts)
    return cases


CASES = _make_cases()
"""Every case, by its name."""
SUITES = {
    "quick": (
        *(name for name in CASES if name.startswith("placement/")),
        "parent/small-trades",
        "quoting/small-trades",
    ),
    "full": tuple(CASES),
}
"""The names of each suite's cases. A case scores the same in any suite."""


def choose_cases(suite: str, names: Sequence[str] = ()) -> list[Case]:
    """List a suite's cases or, if there are ``names``, those that they name in full, by task or by market."""
    if suite.lower() not in SUITES:
        raise SettingError(f"no suite is named {suite!r:.40}; use {' or '.join(SUITES)}")
    if not names:
        return [CASES[name] for name in SUITES[suite.lower()]]
    chosen = set()
    for wanted in names:
        matches = {name for name in CASES if wanted.lower() in (name, *name.split("/"))}
        if not matches:
            raise SettingError(
                f"no case is named {wanted!r:.40}; a name is TASK/MARKET, or either alone. The tasks are "
                f"{', '.join(_TASKS)}, and the markets {', '.join(MARKETS)}"
            )
        chosen |= matches
    return [case for name, case in CASES.items() if name in chosen]
