"""Marks that choose the sandbox backends of a test."""

import pytest


def on(*backends):
    return pytest.mark.parametrize("backend", backends, indirect=True)


on_every_backend = on("docker", "bubblewrap", "local")
on_both_isolating = on("docker", "bubblewrap")
isolated = on("isolated")
