"""Runs the `hermes` program, whose path and arguments follow, for one unattended turn. It runs on Hermes's own Python.

Hermes has no setting for either of the two things that this adds.
"""

import importlib
import runpy
import sys

if __name__ == "__main__":
    del sys.argv[0]
    importlib.import_module("hermes_cli.main")  # Importing it reads the profile and the settings.

    # `hermes --oneshot` does not wait for its MCP servers, so the model would be offered none of their tools.
    importlib.import_module("tools.mcp_tool").discover_mcp_tools()

    # `hermes chat --query` would exit without its sub-agents' results. `--oneshot` makes this same call.
    importlib.import_module("gateway.session_context").declare_stateless_channel()

    runpy.run_path(sys.argv[0], run_name="__main__")
