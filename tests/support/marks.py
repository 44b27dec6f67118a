"""Marks that choose the sandbox backends of a test."""

import pytest


def on(*backends):
    """Run the test once on each backend. Its run on Docker is in the second tier."""
    cases = [pytest.param(name, marks=pytest.mark.slow) if name == "docker" else name for name in backends]
    return pytest.mark.parametrize("backend", cases, indirect=True)


on_every_backend = on("docker", "bubblewrap", "local")
on_both_isolating = on("docker", "bubblewrap")
isolated = on("isolated")
