"""The user's own harness: a command, or an agent that speaks ACP, described in `config.toml`."""

import json
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial

from pawbench_mcp.sandbox.harnesses.acp import open_acp
from pawbench_mcp.sandbox.harnesses.base import Harness, HarnessContext, Session
from pawbench_mcp.sandbox.harnesses.mcp_config import ALL_TRANSPORTS, mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.harness import HarnessSettings


def own_harness(settings: HarnessSettings, files: Tree) -> Harness:
    package = None
    if settings.pypi or settings.npm:
        package = Package("pypi" if settings.pypi else "npm", settings.pypi or settings.npm, settings.version)

    summary = f"Your own, from config.toml ({settings.protocol})."
    is_acp = settings.protocol == "acp"
    return Harness(
        partial(_run_acp_agent if is_acp else _run_command, settings, files),
        summary,
        package=package,
        logs=settings.logs,
        memory_mb=settings.memory_mb,
        sessions=partial(_open_acp_agent, settings, files) if is_acp else None,
        mcp_transports=ALL_TRANSPORTS,
        resumes=bool(settings.continue_command),
    )


async def _run_command(settings: HarnessSettings, files: Tree, context: HarnessContext) -> Ending:
    env = await _prepare(files, context) | {"TURN": str(context.turn)}
    if not context.is_first_turn:
        await context.sandbox.write(env["PROMPT_FILE"], context.prompt)

    command = settings.continue_command if context.is_continuing else settings.command
    return await context.launch(_with_path(settings, command), env, stdin=context.prompt)


@asynccontextmanager
async def _open_acp_agent(
    settings: HarnessSettings, files: Tree, context: HarnessContext
) -> AsyncGenerator[Session]:
    env = await _prepare(files, context)
    async with open_acp(context, _with_path(settings, settings.command), env) as session:
        yield session


async def _run_acp_agent(settings: HarnessSettings, files: Tree, context: HarnessContext) -> Ending:
    async with _open_acp_agent(settings, files, context) as session:
        return await session.send(context.prompt)


async def _prepare(files: Tree, context: HarnessContext) -> dict[str, str]:
    """Return the harness's variables. Before its first turn, write the files that they name."""
    sandbox, endpoint = context.sandbox, context.endpoint
    folder = sandbox.scratch if sandbox.home == sandbox.workspace else sandbox.home
    env = {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "GOOGLE_GEMINI_BASE_URL": endpoint.origin,
        "GEMINI_API_KEY": endpoint.token,
        "MODEL": endpoint.model,
        "PROMPT_FILE": f"{folder}/prompt.md",
        "MCP_CONFIG": f"{folder}/mcp.json",
        "HARNESS_FILES": f"{folder}/harness",
        "SKILLS_DIR": context.skills,
        "PREFIX": context.prefix,
    }
    if context.is_first_turn:
        await sandbox.write(env["PROMPT_FILE"], context.prompt)
        servers = {"mcpServers": mcp_servers_json(context.mcp_servers)}
        await sandbox.write(env["MCP_CONFIG"], json.dumps(servers, indent=1))
        await sandbox.put(files, env["HARNESS_FILES"])
    return env


def _with_path(settings: HarnessSettings, command: str) -> str:
    """A Node program finds its runtime through PATH. A Python one does not, and must not hide the task's Python."""
    path = 'PATH="$PREFIX/bin:$PATH"' if settings.npm else 'PATH="$PATH:$PREFIX/bin"'
    return f"{path}; {command}"
