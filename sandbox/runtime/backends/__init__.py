"""Sandbox backends. Each is a module with a class that implements `Backend`, and a `FIX` message."""

from importlib import import_module

from pawbench_mcp.sandbox.runtime.backends.base import Backend, SandboxSettings

# Each module's class. A module is imported on use, since the Docker SDK is slow to load.
BACKENDS = {"docker": "Docker", "bubblewrap": "Bubblewrap", "local": "Local"}


def load_backend(name: str, settings: SandboxSettings) -> Backend:
    return getattr(import_module(f".{name}", __name__), BACKENDS[name])(settings)


def fix_for(name: str) -> str:
    """Tell the user what to do when the backend does not work."""
    return import_module(f".{name}", __name__).FIX
