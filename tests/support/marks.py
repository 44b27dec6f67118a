"""Marks that choose the sandbox backends of a test, and when it is run."""

import pytest


def on(*backends):
    """Run the test once on each backend. Its run on Docker is in the second tier."""
    cases = [pytest.param(name, marks=pytest.mark.slow) if name == "docker" else name for name in backends]
    return pytest.mark.parametrize("backend", cases, indirect=True)


on_every_backend = on("docker", "bubblewrap", "local")
on_both_isolating = on("docker", "bubblewrap")
isolated = on("isolated")

ON_REQUEST = pytest.mark.real("PAWBENCH_TEST_EVERY_HARNESS")
"""For a real harness's cell that adds too little for its time to be run by default."""


def on_request(*values):
    """Parameters whose tests run only on request."""
    return [pytest.param(value, marks=ON_REQUEST) for value in values]


# A harness has to be installed once for each backend.
in_docker_and_on_request_in_bubblewrap = pytest.mark.parametrize(
    "backend", ["docker", *on_request("bubblewrap")], indirect=True
)
