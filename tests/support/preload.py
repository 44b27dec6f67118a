"""The imports that the fork server makes once, for all of its children. See forks.py."""

import gc
import os
from importlib import import_module

# LiteLLM reads these when it is imported. The gateway sets them too.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

# The commands are not among these, because their consoles read the environment when they are imported.
MODULES = [
    "pytest",  # multiprocessing imports the parent's main module in each child.
    "anyio._backends._asyncio",
    "litellm",
    "openai.resources",
    "typer",
    "pawbench_mcp.server.mcp.app",
    "pawbench_mcp.server.worker.main",
    "tests.support.forks",
]

gc.disable()
for module in MODULES:
    import_module(module)
gc.freeze()
gc.enable()
