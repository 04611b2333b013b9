"""Lifts real orders from tapes, with a planted latency, and checks them as if they were a user's own.

python scripts/check_own_orders.py GOOG.zip MSFT.zip

The table keeps no order ids, so each order has to be found by its side, price, size and times.
"""

import argparse

import numpy as np

from harness_factory import check_orders
from lob_gym import load_tape
from lob_gym.evaluation.own_orders.lifting import lift_orders


def main() -> None:
    """Print the check of each tape, and how many orders were found as their very own add."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="tapes with order ids")
    parser.add_argument("--orders", type=int, default=2000)
    parser.add_argument(
        "--latency", type=float, nargs="+", default=[0.02], help="seconds, or a least and a most"
    )
    arguments = parser.parse_args()
    for data in arguments.data:
        tape = load_tape(data)
        table = lift_orders(tape, arguments.orders, arguments.latency)
        latencies = [0.001, float(np.mean(arguments.latency)), 0.1]
        check = check_orders(table.drop("order_id"), tape, latencies=latencies)
        found_ids = [
            tape.order_ids[sighting.add] == table["order_id"][order.row - 1]
            for order, sighting in zip(check.real.orders, check.real.sightings, strict=True)
            if sighting and sighting.add is not None
        ]
        print(f"{check}\n\n{np.count_nonzero(found_ids):,} were found as their own add.\n")


if __name__ == "__main__":
    main()
