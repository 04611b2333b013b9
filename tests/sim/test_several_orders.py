"""One trader's orders, each with a side of its own, meet the tape as the orders of separate traders do."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lob_gym import Market, Simulator
from lob_gym.jit import kernel
from lob_gym.sim.kernels.event_loop import run_until
from lob_gym.sim.kernels.exchange import open_book
from lob_gym.sim.kernels.orders import open_order
from lob_gym.sim.kernels.sending import send
from lob_gym.sim.kernels.state import SHARED_BOOK, trader_type
from lob_gym.sim.kernels.tape_access import index_at, tape_of, touch_at
from lob_gym.sim.kernels.traders import begin_trader
from tests.sim.cases import seeds, tasks
from tests.sim.tapes import BUY, SELL, random_tape

SLOTS = 3


@kernel
def rest_orders(configs, books, traders, turns, start_ns, signs, ticks_behind):
    """Send an order for each sign, dealt to the traders in turn, and play to the deadline."""
    config, book = configs[0], books[0]
    tape = tape_of(config, 0)
    open_book(tape, book, index_at(tape, start_ns), start_ns)
    for k in range(len(traders)):
        traders[k].number, traders[k].sign, traders[k].start_ns = k, 1, start_ns
        begin_trader(config, tape, traders[k])
    for number in range(len(signs)):
        trader, slot = traders[number % len(traders)], number // len(traders)
        open_order(trader.orders[slot], signs[number], trader.size)
        limit = touch_at(tape, book.cursor, signs[number])[0] - ticks_behind[number] * tape.tick
        send(config, tape, trader, start_ns, slot, limit, trader.size, False)
    run_until(config, book, traders, turns, start_ns + config.horizon_ns)


def traders_after(simulator, start_ns, count, orders):
    traders = np.zeros(count, trader_type(SLOTS))
    signs, ticks_behind = np.array(orders).T.copy()
    rest_orders(
        simulator.configs, np.zeros(1, SHARED_BOOK), traders, np.arange(count), start_ns, signs, ticks_behind
    )
    return traders


@settings(max_examples=200)
@given(
    seeds,
    tasks,
    st.lists(st.tuples(st.sampled_from([BUY, SELL]), st.integers(0, 1)), min_size=2, max_size=SLOTS),
)
def test_one_trader_with_several_orders_gets_what_a_trader_for_each_would(seed, task, orders):
    simulator = Simulator(Market(random_tape(seed), "all"), task)
    start_ns = simulator.episodes_at(np.array([seed % simulator.positions]))["start_ns"][0]
    (together,) = traders_after(simulator, start_ns, 1, orders)
    apart = traders_after(simulator, start_ns, len(orders), orders)
    assert together["orders"]["filled"][: len(orders)].tolist() == apart["orders"]["filled"][:, 0].tolist()
    for name in ("filled", "passive", "paid"):
        assert together["account"][name] == apart["account"][name].sum()
