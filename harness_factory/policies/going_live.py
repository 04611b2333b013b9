"""From a policy to a live trader: its playbook, and what is known of its instrument."""

import dataclasses
from typing import Any

from baselines.constant import Constant
from baselines.saved import Origin
from lob_gym import Market, SettingError, Simulator, Tape, Task, View
from lob_gym.data import Data, venues
from lob_gym.evaluation import Agent, Schedule
from lob_gym.live import Instrument, Playbook
from lob_gym.sim.sizing import resolve_size
from lob_gym.tasks.task import FEE_SETTINGS

_LAST_DAY_OF_ROUND_HUNDREDS = "2025-10-31"
"""Until then, the round lot of every US stock was 100 shares."""


def make_playbook(
    agent: Agent, view: View, task: Task, timezone: str | None, tape: Tape | None = None
) -> Playbook:
    """Put together what a live trader runs.

    Args:
        agent: Who decides.
        view: Its compiled harness, with the fitted feature models.
        task: Its task, under the trader's conditions.
        timezone: That of the data which the models were fitted on, if it is known.
        tape: The recorded day that it will be fed, if any.
    """
    if type(agent) in (Constant, Schedule):  # it reads only the own state, so the feed need not have the rest
        view = dataclasses.replace(view, levels=1, features=(), raw_events=False, history=0)
    fits = {name: view.feature_models[name] for name in view.fitted if name in view.feature_models}
    return Playbook(agent, view, task, {name: fit.timeline(timezone, tape) for name, fit in fits.items()})


def find_instrument(origin: Origin | None, task: Task, ticker: str | None, data: Data) -> Instrument:
    """Describe the instrument: from the train split of ``data`` if that is given, or else as the agent was saved."""
    instruments = origin.instruments if origin else ()
    if data is not None:
        instruments = Instrument.all_of(Simulator(Market(data, "train"), task))
    if not instruments:
        return _infer_instrument(origin)
    by_ticker = {instrument.info.ticker.upper(): instrument for instrument in instruments}
    if ticker is None and len(by_ticker) == 1:
        return instruments[0]
    if str(ticker).upper() not in by_ticker:
        raise SettingError(
            f"the policy knows {', '.join(by_ticker)}: name one as ticker=, or give data= of another instrument"
        )
    return by_ticker[str(ticker).upper()]


def _infer_instrument(origin: Origin | None) -> Instrument:
    """Make do for an agent that was saved without its instrument. Only a US stock's fees give anything away."""
    unknown = Instrument.unknown()
    if origin is None:
        return unknown
    is_us_stock = venues.usual_fees("NASDAQ", False) in origin.fees
    last_date = max((span.date or "" for span in origin.trained_on), default="")
    if not is_us_stock or last_date > _LAST_DAY_OF_ROUND_HUNDREDS:
        return unknown
    info = dataclasses.replace(unknown.info, venue="NASDAQ", lot=venues.US_LOT, timezone="America/New_York")
    return unknown.model_copy(update={"info": info})


def task_for(task: Task, instrument: Instrument, origin: Origin | None) -> Task:
    """Make a relative size a number, and state the fees that an agent was trained with if the venue is unknown."""
    if task.relative_size:
        size = resolve_size(task.relative_size, instrument.info, instrument.usual_volume)
        task = dataclasses.replace(task, size=size)
    if origin is None or task.knows_fees(instrument.info):
        return task
    fees: dict[str, Any] = dict(zip(FEE_SETTINGS, origin.fees[0], strict=True))
    return dataclasses.replace(
        task, **{name: fee for name, fee in fees.items() if getattr(task, name) is None}
    )
