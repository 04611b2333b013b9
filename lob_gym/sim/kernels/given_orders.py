"""Orders with prices and times of their own, each played alone through the exchange."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.accounts import fees_paid
from lob_gym.sim.kernels.episode import begin_episode
from lob_gym.sim.kernels.event_loop import run_until
from lob_gym.sim.kernels.layout import WITHDRAWN
from lob_gym.sim.kernels.messages import push_message
from lob_gym.sim.kernels.orders import open_order
from lob_gym.sim.kernels.samples import next_sample_ns
from lob_gym.sim.kernels.tape_access import tape_of


@inline
def _deliver_at(config: Record, lane: Record, time_ns: int, limit: int) -> int:
    """Let a message for the whole order arrive, play until it has acted, and return when that was."""
    tape = tape_of(config, 0)
    trader = lane.trader
    acted_ns = next_sample_ns(tape, time_ns) if tape.sample_ns else time_ns
    push_message(trader.wire, acted_ns, 0, limit, trader.size, False)
    run_until(config, lane.book, (trader,), (0,), acted_ns)
    return acted_ns


@kernel
def play_orders(configs: Array, lanes: Array, orders: Array, results: Array) -> None:
    """Play each ``GIVEN_ORDER`` on the first tape of a task, and write its ``ORDER_RESULT``."""
    config = configs[0]
    lane = lanes[0]
    trader = lane.trader
    account = trader.account
    for k in range(len(orders)):
        order = orders[k]
        trader.sign = order.sign
        trader.start_ns = order.arrives_ns
        begin_episode(config, lane)
        trader.size = order.size
        open_order(trader.orders[0], order.sign, order.size)
        arrived_ns = _deliver_at(config, lane, order.arrives_ns, order.limit)
        _deliver_at(config, lane, max(arrived_ns, order.leaves_ns), WITHDRAWN)

        result = results[k]
        result.filled = account.filled
        result.first_fill_ns = arrived_ns if account.filled > account.passive else account.first_fill_ns
        result.paid = account.paid + fees_paid(tape_of(config, 0), account)
