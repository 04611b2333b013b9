"""Kill campaigns at random moments, resume them, and check that each ends exactly as an unbroken one does."""

import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

FILES = ("ledger.jsonl", "result.json", "best.harness")


def launch(folder: Path, options: str) -> subprocess.Popen[bytes]:
    """Start or resume a campaign, and return once it is under way."""
    resuming = (folder / "manifest.json").exists()
    where = ["--resume", str(folder)] if resuming else ["--out", str(folder), *shlex.split(options)]
    command = [sys.executable, "-u", "-m", "harness_factory.cli", "evolve", *where]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout and process.stdout.readline()
    return process


def main(kills: int = 50, options: str = "", seed: int = 0) -> None:
    """Each campaign is killed up to twice, at moments spread evenly over an unbroken one's time.

    `options` go to `lob-gym evolve`.
    """
    generator = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        launch(Path(scratch, "warm-up"), options).communicate()  # or compiling would be timed as the campaign
        unbroken = Path(scratch, "unbroken")
        process = launch(unbroken, options)
        began = time.monotonic()
        while not (unbroken / "result.json").exists() and process.poll() is None:
            time.sleep(0.01)
        seconds = time.monotonic() - began
        process.communicate()

        killed = 0
        campaigns = 0
        differing = 0
        while killed < kills:
            folder = Path(scratch, str(campaigns))
            for _ in range(min(2, kills - killed)):
                process = launch(folder, options)
                time.sleep(generator.uniform(0, seconds))
                process.kill()
                process.communicate()
                if (folder / "result.json").exists():
                    break  # it had already finished, so this kill does not count
                killed += 1
            launch(folder, options).communicate()
            campaigns += 1
            if any((folder / name).read_bytes() != (unbroken / name).read_bytes() for name in FILES):
                differing += 1
    print(f"{killed} kills in {campaigns} campaigns: {differing} differ from the unbroken one")
    raise typer.Exit(1 if differing else 0)


if __name__ == "__main__":
    typer.run(main)
