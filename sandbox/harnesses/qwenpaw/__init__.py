"""QwenPaw 2, by AgentScope, through its web server, which its cron jobs, sub-agents and own command all need."""

import json
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial

from pawbench_mcp.sandbox.harnesses.base import (
    REQUEST_TIMEOUT_SECONDS,
    Harness,
    HarnessContext,
    OneTurnSession,
    Session,
)
from pawbench_mcp.sandbox.harnesses.mcp_servers import mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import COLLECT_GARBAGE_LESS_OFTEN, Package
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import SandboxError

_HOME_SCRIPT = guest_source(__file__, "home.py")
"""Part of the toolkit's recipe, so any change to it makes every user install QwenPaw again."""

_SERVER_SCRIPT = guest_source(__file__, "server.py")
_TIMERS = ("STREAM_FIRST_CONTENT", "STREAM_IDLE", "ACQUIRE")


@asynccontextmanager
async def open_qwenpaw(context: HarnessContext) -> AsyncGenerator[Session]:
    """Keep the server running for one conversation. A later one finds the same folders, and so the same memory."""
    if context.is_first_turn:
        await _configure(context)

    serve = _script(context, _SERVER_SCRIPT, "serve")
    async with context.service(serve, _variables(context), ready=rb"Uvicorn running on") as is_ready:
        yield OneTurnSession(partial(_take_turn, is_ready), context, resumes=True)


async def _take_turn(is_ready: bool, context: HarnessContext) -> Ending:
    if not is_ready:
        return "harness_crash"

    env = _variables(context)
    conversation = "default" if context.session <= 1 else f"session-{context.session}"
    send = _script(context, _SERVER_SCRIPT, "send", conversation)
    stop = _script(context, _SERVER_SCRIPT, "stop", conversation)
    async with context.stopping_if_cut_off(partial(context.launch, stop, env)):
        return await context.launch(send, env, stdin=context.prompt)


async def _configure(context: HarnessContext) -> None:
    options = {
        "workspace": context.sandbox.workspace,
        "mcp_servers": mcp_servers_json(context.mcp_servers),
        "context_window": context.gateway.model.context_window,
    }
    for command in (
        _script(context, _HOME_SCRIPT, "copy", context.prefix, context.skills),
        _script(context, _SERVER_SCRIPT, "configure", json.dumps(options)),
    ):
        done = await context.sandbox.run(command, env=_variables(context))
        if done.exit_code:
            raise SandboxError(
                f"QwenPaw could not be configured. The adapter needs version 2. {done.text[-1000:]}"
            )


def _script(context: HarnessContext, source: str, *arguments: str) -> list[str]:
    return [f"{context.prefix}/bin/python", "-Ic", source, *arguments]


def _variables(context: HarnessContext) -> dict[str, str]:
    home, endpoint = context.sandbox.home, context.endpoint
    return {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "OPENAI_MODEL": endpoint.model,
        "QWENPAW_MODEL_INFO_JSON": json.dumps({"supports_image": context.gateway.model.sees_images}),
        "QWENPAW_WORKING_DIR": f"{home}/.qwenpaw",
        "QWENPAW_SECRET_DIR": f"{home}/.qwenpaw.secret",
        "QWENPAW_TELEMETRY_DISABLED": "1",
        "QWENPAW_TOOL_GUARD_ENABLED": "false",
        "QWENPAW_DISABLE_KEYRING": "1",
        **{f"QWENPAW_LLM_{timer}_TIMEOUT": str(REQUEST_TIMEOUT_SECONDS) for timer in _TIMERS},
        "QWENPAW_RUNNING_IN_CONTAINER": "1",
        # Cells may share the host's loopback. With these, the server refuses requests without this cell's token.
        "QWENPAW_RUNTIME_ID": "cell",
        "QWENPAW_RUNTIME_INTERNAL_TOKEN": endpoint.token,
    }


QWENPAW = Harness(
    run_turn=None,
    summary="QwenPaw.",
    package=Package(
        "pypi",
        "qwenpaw",
        "2.2.2.post1",
        after=(
            COLLECT_GARBAGE_LESS_OFTEN,
            'python home.py init "$PREFIX"',
            'chmod -R a+rX "$PREFIX/initialised"',
        ),
        texts={"home.py": _HOME_SCRIPT},
    ),
    variants={"skills": "Is given the workspace's skills."},
    logs=(".qwenpaw/workspaces/default/history.db", ".qwenpaw/workspaces/default/history.db-wal"),
    memory_mb=600,
    sessions=open_qwenpaw,
)
