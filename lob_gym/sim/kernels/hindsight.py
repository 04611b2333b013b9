"""Moves of the mid that lie ahead of a lane's clock. They take noise out of training, and no agent ever sees them."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.tape_access import index_at, mid2_at, tape_of


@kernel
def coming_moves(configs: Array, lanes: Array, moves_bps: Array) -> None:
    """Write how far the mid will move against each lane by its next decision."""
    for k, lane in enumerate(lanes):
        trader = lane.trader
        tape = tape_of(configs[0], lane.book.tape)
        move2 = mid2_at(tape, index_at(tape, trader.step_known_ns)) - mid2_at(tape, lane.book.cursor)
        moves_bps[k] = trader.sign * move2 / abs(trader.arrival_mid2) * 1e4


@inline
def _move_between(tape: Record, trader: Record, from_ns: int, until_ns: int) -> float:
    """Give the mid's move against a trader between two times, as a fraction of the mid at arrival."""
    move2 = mid2_at(tape, index_at(tape, until_ns)) - mid2_at(tape, index_at(tape, from_ns))
    return float(trader.sign * move2 / abs(trader.arrival_mid2))


@kernel
def add_drifts(
    configs: Array,
    lanes: Array,
    chosen: Array,
    filled_before: Array,
    passive_before: Array,
    taken_ns: Array,
    from_ns: Array,
    lags_ns: Array,
    drifts_bps: Array,
) -> None:
    """For what the last step traded, add the mid's move in our favour from ``from_ns`` to the trade, each a lag later.

    Neither time goes past the deadline, as no later move is in any reward. ``taken_ns`` is when the step crossed, if it
    did. That and the two arrays before it have a value for each of ``chosen``, and the others one for each lane.
    """
    for k, number in enumerate(chosen):
        trader = lanes[number].trader
        account = trader.account
        tape = tape_of(configs[0], lanes[number].book.tape)
        end_ns = trader.start_ns + configs[0].horizon_ns
        rested = account.passive - passive_before[k]
        taken = account.filled - filled_before[k] - rested - account.at_deadline
        trades = ((rested, account.last_fill_ns), (taken, taken_ns[k]), (account.at_deadline, end_ns))
        for shares, time_ns in trades:
            if shares <= 0:
                continue
            for lag_ns in lags_ns:
                move = _move_between(
                    tape, trader, min(from_ns[number] + lag_ns, end_ns), min(time_ns + lag_ns, end_ns)
                )
                drifts_bps[number] -= 1e4 * move * shares / trader.size / len(lags_ns)
