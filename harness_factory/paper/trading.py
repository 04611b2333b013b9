"""The one entry to paper trading, on recorded data or on a stream."""

import os
from collections.abc import Callable
from typing import IO, Any, cast

from harness_factory.paper.account import Account
from harness_factory.paper.on_files import Tracker, trade_files
from harness_factory.paper.on_stream import StreamAccount
from harness_factory.paper.setup import Setup
from harness_factory.registry import AgentLike
from lob_gym import SettingError
from lob_gym.data import Data
from lob_gym.live.paper.session import PaperOrder


def paper_trade(
    path: str | os.PathLike[str] | None,
    data: Data | IO[bytes] | IO[str],
    *,
    agent: AgentLike | None = None,
    any_date: bool = False,
    track: Tracker = iter,
    on_order: Callable[[PaperOrder], None] | None = None,
    earlier: Data = None,
    given_orders: bool = False,
    **settings: Any,
) -> Account:
    """Let the live trader work one order after another at a simulated venue, each once the last one's outcome is known.

    From a flat position the side is drawn from the seed; any other order is against the position. The time that a
    language model thinks is added to its orders' latency. A parent order, or a task with any footprint, trades only
    after the train split of ``data``, on which those are fitted.

    Args:
        path: A campaign's folder or a saved agent's, which gives the agent, the harness and the task.
        data: One ticker, later than all that the agent has seen; or an open stream of messages, as lines of JSON.
        agent: Without ``path``, any agent that needs no training. With it, an object that could not be saved.
        any_date: Whether to allow data that is not later.
        track: Wraps the orders' numbers, to show progress on recorded data.
        on_order: It is called with each order as it ends.
        earlier: With a stream, recorded data of its instrument. That gives the tick, the fees and all that is fitted.
        given_orders: Whether a stream's own ``start`` messages begin the orders.
        settings: A brief's keys, such as ``budget`` and ``plugins``; without ``path``, ``harness`` and ``task`` too.

    Returns:
        The account, with its ``trades``, its ``equity_curve`` and its ``notes``.

    Raises:
        SettingError: If the data is not later, has several tickers, or does not fit the agent.
        DataError: If a stream ends, or has a bad line, before any order has ended.

    Example:
        >>> from harness_factory.paper import paper_trade
        >>> from lob_gym import Synthetic
        >>> account = paper_trade(None, Synthetic(seconds=400), agent="constant:CROSS")
        >>> account.trades["actions"].unique().to_list()
        ['CROSS']
    """
    setup = Setup.of(path, agent, any_date, settings)
    on_order = on_order or _ignore
    if hasattr(data, "readline"):
        return StreamAccount(setup, earlier, given_orders, on_order).trade(cast(IO[bytes], data))
    if earlier is not None or given_orders:
        raise SettingError("--earlier and --given-orders go with a stream, as in --data -")
    return trade_files(setup, data, track, on_order)


def _ignore(_order: PaperOrder) -> None:
    """Do nothing with an order."""
