"""The queue simulator, and the slots and features that it can show.

A :class:`Market` is one split of a dataset. Its tapes are cut at the split's end, so nothing later can be read. A
:class:`Simulator` plays a :class:`Task` on a market, and a :class:`Batch` holds its lanes, each of which is an episode.
A :class:`Rollout` shows a batch to an agent through a :class:`View`, which is a compiled harness. It reads only agent
states, which hold neither the FIFO queue position nor an outcome that is not yet known.

``kernels`` is the numba code, which only this package and the live trader use. Every environment runs the one loop in
``kernels/event_loop.py``. At any one time the tape's events come first, then arriving messages, and then the guards.
Each fill rule exists once, and the tests compare it with a slow, plain reference.

Why it is fast:

- For each event and side, the tape stores the range of resting prices that the event can affect. The replay compares
  those a block at a time, and reads an event only if it can fill our order.
- Features are computed once for each event, and guards are checked only at events that can change their answer.
- One kernel call steps every lane of a vector environment, resets those that end, and writes the observations.
- Kernels are compiled without numba's runtime, so they neither allocate nor contend for reference counts. They reach
  tapes by address, so one call serves any number of tapes.

To add a rule to a kernel, mark its function ``@inline`` if it is small and always needed, or else ``@routine``. Both
are in :mod:`lob_gym.jit`. If a live trader can reach a new routine, let ``live/rehearsal.py`` reach it too. A routine
is compiled when an episode first reaches it, so a first run may pause again after its first step. If a step is
interrupted during such a pause, the next is refused until a reset.

Compiled kernels are cached in the user's cache folder, or in ``NUMBA_CACHE_DIR``, or failing that beside the package.
If nothing can be written, the run goes on uncached, with a warning. ``NUMBA_DISABLE_JIT`` does not affect the kernels.
"""

from lob_gym.features.feature import Feature
from lob_gym.features.registry import feature, registered_features
from lob_gym.features.sets import BUILT_IN, Features
from lob_gym.sim.context import Context
from lob_gym.sim.market import Market, Records
from lob_gym.sim.models.footprint import Footprint
from lob_gym.sim.observer import Observer
from lob_gym.sim.rollout import Rollout
from lob_gym.sim.simulator import Batch, Simulator
from lob_gym.sim.view import View
from lob_gym.tasks.actions import NO_ACTION, Action, ParentAction, Quantity, Quote, QuoteAction
from lob_gym.tasks.task import Task

__all__ = [
    "BUILT_IN",
    "NO_ACTION",
    "Action",
    "Batch",
    "Context",
    "Feature",
    "Features",
    "Footprint",
    "Market",
    "Observer",
    "ParentAction",
    "Quantity",
    "Quote",
    "QuoteAction",
    "Records",
    "Rollout",
    "Simulator",
    "Task",
    "View",
    "feature",
    "registered_features",
]
