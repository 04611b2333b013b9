"""Kill campaigns at random moments, resume them, and check that each ends exactly as an unbroken one does."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

FILES = ("ledger.jsonl", "result.json", "best.harness")


def launch(folder: Path, generations: int) -> subprocess.Popen[bytes]:
    """Start or resume a campaign, and return once it is under way."""
    resuming = (folder / "manifest.json").exists()
    where = (
        ["--resume", str(folder)] if resuming else ["--out", str(folder), "--generations", str(generations)]
    )
    command = [sys.executable, "-u", "-m", "harness_factory.cli", "evolve", *where]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout and process.stdout.readline()
    return process


def main(kills: int = 50, generations: int = 30, seed: int = 0) -> None:
    """Each campaign is killed up to twice, at moments spread evenly over an unbroken one's time."""
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        launch(Path(scratch, "warm-up"), 1).communicate()  # or compiling would be timed as the campaign
        unbroken = Path(scratch, "unbroken")
        process, began = launch(unbroken, generations), time.monotonic()
        while not (unbroken / "result.json").exists() and process.poll() is None:
            time.sleep(0.01)
        seconds = time.monotonic() - began
        process.communicate()

        killed = campaigns = differing = 0
        while killed < kills:
            folder = Path(scratch, str(campaigns))
            for _ in range(min(2, kills - killed)):
                process = launch(folder, generations)
                time.sleep(chance.uniform(0, seconds))
                process.kill()
                process.communicate()
                if (folder / "result.json").exists():
                    break  # too late to count
                killed += 1
            launch(folder, generations).communicate()
            campaigns += 1
            differing += any((folder / name).read_bytes() != (unbroken / name).read_bytes() for name in FILES)
    print(f"{killed} kills in {campaigns} campaigns: {differing} differ from the unbroken one")
    raise typer.Exit(int(differing > 0))


if __name__ == "__main__":
    typer.run(main)
