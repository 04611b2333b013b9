"""Sets a policy that never saw a stock against that stock's own campaign, with each stock left out in turn.

Every tape is cut off where its usual test split begins, so none of those is read. A campaign that holds a stock out
reads the others only until that stock's test begins.

Usage: python scripts/check_holdout.py DATA DATA ... [--only TICKER ...]
"""

import argparse
import dataclasses
import statistics
import sys
import tempfile
import time

from harness_factory import evolve
from harness_factory.trainers.built_in import LearnerTrainer
from lob_gym import Dataset, Market, Tape
from lob_gym.data.venues import usual_fees
from lob_gym.evaluation import Estimate


class UnexplainedLearner(LearnerTrainer):
    """The default learner, in campaigns that skip the ablations and the other latencies."""

    effort = dataclasses.replace(LearnerTrainer.effort, ablations=0, latencies=0)


def list_before_test(path: str) -> list[Tape]:
    """List one instrument's tapes, up to its test split."""
    dataset = Dataset(path)
    return Market(dataset, "train").followed_by(Market(dataset, "validation")).tapes


def search(tapes: list[Tape], holdout_tickers: list[str], task: dict[str, float]) -> Estimate:
    """Run a campaign, and give its saving."""
    with tempfile.TemporaryDirectory() as folder:
        campaign = evolve(
            data=tapes,
            holdout_tickers=holdout_tickers,
            agent=UnexplainedLearner(),
            task=task,
            out=folder,
        )
    print(campaign.harness.text, file=sys.stderr)
    assert campaign.result and campaign.result.saving
    return campaign.result.saving.gain_bps


def main() -> None:
    """Print both savings for each stock, and their medians."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="one instrument each")
    parser.add_argument("--only", nargs="*", help="the tickers to leave out; by default all")
    arguments = parser.parse_args()
    instruments = [list_before_test(path) for path in arguments.data]
    everything = [tape for tapes in instruments for tape in tapes]
    own_bps = []
    held_out_bps = []
    for tapes in instruments:
        ticker = tapes[0].info.ticker
        if arguments.only and ticker not in arguments.only:
            continue
        began = time.process_time()
        task: dict[str, float] = {"decisions": 10}
        if usual_fees(tapes[0].info.venue) is None:
            task |= {"maker_fee": 0, "taker_fee": 0}
        own = search(tapes, [], task)
        held_out = search(everything, [ticker], task)
        own_bps.append(own.mean)
        held_out_bps.append(held_out.mean)
        print(
            f"{ticker}: own {own:+.3f}, held out {held_out:+.3f} ({time.process_time() - began:.0f} s)",
            flush=True,
        )
    print(f"Median: own {statistics.median(own_bps):+.3f}, held out {statistics.median(held_out_bps):+.3f}")


if __name__ == "__main__":
    main()
