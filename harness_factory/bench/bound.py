"""The bound of a case: a rule that is told the planted signal, and whose actions are chosen on the test itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from baselines.comparison import Entry
from baselines.constant import Constant
from lob_gym import Action, Simulator, Synthetic, Tape, View
from lob_gym.evaluation import Arena, Quoter
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED, UNMOVED, UNPEGGED
from lob_gym.evaluation.static import Static
from lob_gym.features.feature import Feature
from lob_gym.sim import Features, Records
from lob_gym.sim.guards import Guard
from lob_gym.tasks.slots import Slot
from lob_gym.tasks.tuning import Alternatives, descend

BOUND = "bound"
_SLOT = Slot("planted", "1 if the mid is foretold to move against us, and -1 if our way", directional=True)
_CONDITIONS = {
    "if_running_away": "PLANTED > 0.5",
    "if_coming": "PLANTED < -0.5",
    "if_nothing": "PLANTED > -0.5 AND PLANTED < 0.5",
}
_PRICES = ("", "IMPROVE", "JOIN", "BEHIND_1", "BEHIND_4", "CANCEL")


@dataclass(frozen=True)
class _Rule:
    """A static policy, and the action of a guard in each state of the signal. An empty one is no guard."""

    static: Static
    if_running_away: str = ""
    if_coming: str = ""
    if_nothing: str = ""

    def enter(self, known: Features) -> Entry:
        actions = {condition: getattr(self, name) for name, condition in _CONDITIONS.items()}
        guards = [
            Guard.parse(f"WHEN {condition} THEN {action}") for condition, action in actions.items() if action
        ]
        base = self.static.base
        agent = Constant(base) if isinstance(base, Action) else base
        view = View(levels=1, known=known, guards=(*guards, *self.static.peg.guards))
        return Entry(BOUND, (agent,), view)


def find_bound(data: Synthetic, simulator: Simulator, episodes: Records, static: Static) -> Entry:
    """Find the cheapest rule on these very episodes. It starts from the static policy, so it never costs more."""
    times_ns, planted = data.planted()

    def reveal(tape: Tape, lookback: int) -> NDArray[np.int64]:
        return planted[np.searchsorted(times_ns, tape.events["time"], "right") - 1, None]

    known = Features([Feature("PLANTED", (_SLOT,), reveal, outside=True)])

    def cost(rule: _Rule) -> float:
        entry = rule.enter(known)
        return float(Arena(simulator, entry.view).run(entry.agents[0], episodes).costs.mean())

    kind = simulator.task.kind
    crossings = [] if simulator.task.quoting else ["CROSS"]
    if kind.quantities:
        crossings = ["CROSS SLICE", "CROSS QUADRUPLE", "CROSS ALL"]
    actions = [*_PRICES, *crossings]
    groups: list[Alternatives] = [[{name: action} for action in actions] for name in _CONDITIONS]
    bases = [Quoter("touch")] if simulator.task.quoting else [static.base]
    pegs = (UNPEGGED, REPEGGED, UNMOVED, KEEP_THE_LEAD)
    groups.append([{"static": Static(base, peg)} for base in bases for peg in pegs])
    # Never quoting may be the best static policy, and no guard is then the way to a better one.
    starts = dict.fromkeys([static, Static(bases[0], REPEGGED)] if simulator.task.quoting else [static])
    return min((descend(_Rule(start), groups, cost) for start in starts), key=cost).enter(known)
