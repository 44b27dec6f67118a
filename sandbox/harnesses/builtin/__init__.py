"""A small tool-calling agent that follows PawBench's four principles. Four variants each switch one of them off."""

import importlib
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from anyio import to_thread

from pawbench_mcp.sandbox.apps.chromium import find_chromium
from pawbench_mcp.sandbox.apps.running import BROWSER
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.builtin.agent import Agent, connect_to_servers
from pawbench_mcp.sandbox.harnesses.builtin.briefing import briefing
from pawbench_mcp.sandbox.harnesses.builtin.tools import SPARE_TOOLS, TOOLS, app_tools
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.failure import SandboxError


@asynccontextmanager
async def open_builtin(context: HarnessContext) -> AsyncGenerator[Session]:
    if BROWSER in context.variants:
        try:
            chromium = await find_chromium()
        except InputError as error:
            raise SandboxError(str(error), stops_run=True) from error

        # Playwright is an extra, and slow to import.
        await to_thread.run_sync(importlib.import_module, f"{__name__}.browsing")
        from pawbench_mcp.sandbox.harnesses.builtin.browsing import open_browser_agent

        async with open_browser_agent(context, chromium) as agent:
            yield agent
        return

    tools = list(TOOLS)
    if "many-tools" in context.variants:
        tools += SPARE_TOOLS
    if context.apps:
        tools += app_tools(context.apps)

    must_verify = "no-verify" not in context.variants
    async with connect_to_servers(context) as servers:
        yield Agent(context, await briefing(context), tools, servers, must_verify=must_verify)


BUILTIN = Harness(
    run_turn=None,
    summary="A small tool-calling agent that works with any model.",
    variants={
        "no-context": "Does not say where the model is or which skills exist.",
        "many-tools": "Offers 20 more tools, each of which the shell already covers.",
        "no-verify": "Does not check that the promised files exist before finishing.",
        "no-recovery": (
            "Stops at the first malformed call, empty reply or overlong conversation. "
            "Does not point out a repeated failing call, or continue a reply that was cut off."
        ),
        BROWSER: "For mail and calendar tasks: uses the apps in Chromium, and has no other tool.",
    },
    variant_memory_mb={BROWSER: 500},
    sessions=open_builtin,
    version="0.3.0",
    reports_mcp_failures=True,
)
