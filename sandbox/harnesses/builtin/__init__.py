"""A small tool-calling agent that follows PawBench's four principles. Four variants each switch one of them off."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.builtin.agent import Agent, connect_to_servers
from pawbench_mcp.sandbox.harnesses.builtin.briefing import added_skills_in_full, briefing, role
from pawbench_mcp.sandbox.harnesses.builtin.tools import SPARE_TOOLS, TOOLS, toolset_tools
from pawbench_mcp.tasks.model.harness import BROWSER


@asynccontextmanager
async def open_builtin(context: HarnessContext) -> AsyncGenerator[Session]:
    apps = context.task.apps
    async with connect_to_servers(context) as servers:
        if apps and BROWSER in context.variants:
            # As in PA-bench, it has no shell, and its task's limit on actions covers all its sessions.
            paragraphs = [role(context.task)]
            if "no-context" not in context.variants:
                paragraphs += await added_skills_in_full(context)
            actions = max(1, apps.step_limit - len(context.screens))
            tools = toolset_tools(context)
            yield Agent(
                context, "\n\n".join(paragraphs), tools, servers, must_verify=False, most_calls=actions
            )
            return

        tools = list(TOOLS)
        if "many-tools" in context.variants:
            tools += SPARE_TOOLS
        tools += toolset_tools(context)
        must_verify = "no-verify" not in context.variants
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
    },
    sessions=open_builtin,
    version="0.3.0",
    reports_mcp_failures=True,
)
