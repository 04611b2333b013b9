"""Run by test_ray.py, in a process of its own: a real Ray cluster on loopback, and the commands on it."""

import importlib.util
import os
import signal
import sys
import threading
import time
from pathlib import Path

from harness_factory.cli import main


def run(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        assert not stop.code, arguments


def kill_the_writer_of(ledger, killed):
    """Kill the worker that holds a fold's lock, once the fold is under way."""
    while not ledger.exists():
        time.sleep(0.005)
    inode = (ledger.parent / ".lock").stat().st_ino
    for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
        if fields[5].endswith(f":{inode}"):
            os.kill(int(fields[4]), signal.SIGKILL)
            killed.touch()


def scenario(folder):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster()
    try:
        cluster.add_node(**node, include_dashboard=False, no_monitor=True)
        cluster.add_node(**node)
        assert cluster.address.startswith("127.0.0.1:")
        days = folder / "days"
        run("data", "import", days, "--ray", cluster.address)
        (folder / "imported").write_text(str(len(list((folder / "cache").rglob("*.tape")))))
        watched = folder / "walk-ray" / "fold-2000-01-05" / "ledger.jsonl"
        threading.Thread(target=kill_the_writer_of, args=(watched, folder / "killed"), daemon=True).start()
        for name, where in (("ray", ["--ray", cluster.address]), ("here", ["--workers", 1])):
            walk = ["--walk-forward", "1,1,1", "--generations", 3, "--agent", "ridge", "--factory", "random"]
            run("evolve", "--data", days, *walk, "--out", folder / f"walk-{name}", *where)
            held_out = ["--holdout-tickers", "SYNTH2", "--generations", 0, "--agent", "constant:JOIN"]
            run("evolve", "--data", days, *held_out, "--out", folder / f"held-out-{name}", *where)
            trained = "ppo" if importlib.util.find_spec("stable_baselines3") else "random"
            agents = [
                "--agent",
                "learner",
                "--agent",
                trained,
                "--steps",
                2000,
                "--seeds",
                2,
                "--starts",
                500,
            ]
            run("evaluate", "--data", days, *agents, "--out", folder / f"table-{name}", *where)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    scenario(Path(sys.argv[1]))
