"""Score shapes of the proportional queue model against the fates of real orders, on tapes stripped of their ids.

python scripts/fit_queue.py DATA... [--powers 0.5 1 2 3]
"""

import argparse

from lob_gym import Dataset
from lob_gym.evaluation.twins import validate_tape
from lob_gym.sim import units

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", nargs="+", help="order-by-order files")
parser.add_argument("--powers", nargs="+", type=float, default=[0.25, 0.5, 1, 1.5, 2, 3, 5])
arguments = parser.parse_args()

for path in arguments.data:
    for source in Dataset(path).sources:
        tape = source.open()
        print(f"{tape}\n  power  too early  too late  conservative late fills removed")
        for power in arguments.powers:
            units.CANCEL_POWER = power
            fates = validate_tape(tape).fates  # the proportional model never reads an id
            proportional = fates["proportional"]
            conservative_late = fates["conservative"].too_late
            removed = 1 - proportional.too_late / max(conservative_late, 1)
            counts = f"{proportional.too_early:10,} {proportional.too_late:9,}"
            print(f"{power:7g} {counts}  {removed:.0%} of {conservative_late:,}")
