"""Measures how the least gap between a guard's messages changes the cost of re-pegging, on each train split.

python scripts/check_guards.py GOOG.zip MSFT.zip lean/bac
"""

import sys
from unittest import mock

from lob_gym import Action, Market, Simulator, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.sim.guards import Guard

GAPS_MS = (0, 1, 10, 100, 1000)
REPEGGED = View(guards=(Guard.parse("WHEN TIME_LEFT > -1 THEN IMPROVE"),))
"""Its guard's condition always holds, so the order follows the best price."""

print("| Cost in bps (mean messages) | Not re-pegged |", *(f"{gap} ms |" for gap in GAPS_MS))
print("|---" * (2 + len(GAPS_MS)) + "|")
for data in sys.argv[1:]:
    simulator = Simulator(Market(data, "train"), Task(decisions=10))
    episodes = spread_episodes(simulator, 2000)
    cells = [f"{-simulator.play(episodes, Action.IMPROVE)['episode_return'].mean():.3f}"]
    for gap_ms in GAPS_MS:
        with mock.patch("lob_gym.sim.compiled_guards.MESSAGE_GAP_NS", gap_ms * 10**6):
            outcomes = simulator.play(episodes, Action.IMPROVE, REPEGGED)
        cells.append(f"{-outcomes['episode_return'].mean():.3f} ({outcomes['guard_messages'].mean():.1f})")
    print(f"| {simulator.market.tapes[0].info.ticker} | {' | '.join(cells)} |")
