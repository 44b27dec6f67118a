"""Ray listens on every interface and starts many processes, so its tests get namespaces of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.marks import on

NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


@pytest.mark.slow
@on("bubblewrap")
def test_a_cluster_of_two_nodes_on_loopback(backend):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("It needs unshare and ip.")

    tests = [sys.executable, "-m", "pytest", "--tb=short", Path(__file__).with_name("ray_cluster.py")]
    command = [*NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"', "sh", *tests]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)

    assert " 1 passed" in done.stdout, done.stdout + done.stderr
