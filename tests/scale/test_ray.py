import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs
import pytest

SET_UP = 'ip link set lo up && mount --bind "$0" /etc/nsswitch.conf && exec "$@"'


@pytest.mark.skipif(
    not importlib.util.find_spec("ray") or sys.platform != "linux", reason="needs Ray, on Linux"
)
@pytest.mark.slow
def test_a_cluster_gives_one_machines_results_and_survives_a_lost_worker(cli, tmp_path):
    cli("data", "synth", tmp_path / "days", "--days", 4, "--tickers", 2, "--seconds", 1500, "--levels", 3)
    # Even with usage statistics off, Ray's head asks cloud metadata addresses who hosts it, unless it finds
    # this file. And it looks for a route to a public address, unless it is told to stay on one machine.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "NUMBA_CACHE_DIR": os.environ.get("NUMBA_CACHE_DIR")
        or str(platformdirs.user_cache_path("lob-gym") / "kernels"),
        "LOB_GYM_CACHE": str(tmp_path / "cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # A network of its own keeps that true if Ray's defaults change, and keeps its ports from other machines.
    # Names are looked up in /etc/hosts alone there, as Ray would otherwise ask the name server.
    (lookups := tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    only_loopback = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", SET_UP, lookups]
    if (
        not shutil.which("unshare")
        or subprocess.run([*only_loopback, "true"], capture_output=True).returncode
    ):
        pytest.skip("cannot make a network namespace to keep Ray on loopback")
    with tempfile.TemporaryDirectory() as short:  # the paths of Ray's sockets have a limit
        command = [*only_loopback, sys.executable, Path(__file__).with_name("ray_scenario.py"), tmp_path]
        done = subprocess.run(
            command, env=environment | {"RAY_TMPDIR": short}, capture_output=True, text=True, timeout=600
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "killed").exists() and (tmp_path / "imported").read_text() == "8"
    for name in (
        "walk-{}/walk-forward.json",
        "walk-{}/fold-2000-01-05/ledger.jsonl",
        "table-{}/results.csv",
        "held-out-{}/ledger.jsonl",
        "held-out-{}/episodes.parquet",
    ):
        assert (tmp_path / name.format("ray")).read_bytes() == (tmp_path / name.format("here")).read_bytes()
