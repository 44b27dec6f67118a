"""Marks that choose the sandbox backends of a test."""

import pytest


def on(*backends):
    return pytest.mark.parametrize("backend", backends, indirect=True)


on_every_backend = on("docker", "bubblewrap", "local")
on_both_isolating = on("docker", "bubblewrap")
on_both_but_docker_is_slow = on(pytest.param("docker", marks=pytest.mark.slow), "bubblewrap")
isolated = on("isolated")
