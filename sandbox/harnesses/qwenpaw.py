"""QwenPaw 2, by AgentScope, through its web server, which its cron jobs, sub-agents and own command all need."""

import json

from ..runtime.errors import SandboxError
from ..runtime.guest_files import guest_source
from .base import Ending, Harness, HarnessContext
from .packages import Package

HOME_SCRIPT = guest_source("qwenpaw_home.py")
"""Part of the toolkit's recipe, so any change to it makes every user install QwenPaw again."""

_SERVER_SCRIPT = guest_source("qwenpaw_server.py")


async def run_qwenpaw(context: HarnessContext) -> Ending:
    python = [f"{context.prefix}/bin/python", "-Ic"]
    env = _variables(context)

    copied = await context.sandbox.run(
        [*python, HOME_SCRIPT, "copy", context.prefix, context.skills], env=env
    )
    if copied.exit_code:
        raise SandboxError(
            f"QwenPaw could not be configured. The adapter needs version 2. {copied.text[-1000:]}"
        )

    options = {
        "workspace": context.sandbox.workspace,
        "apps_url": context.apps.url if context.apps else "",
        "context_window": context.gateway.model.context_window,
    }
    serve = [*python, _SERVER_SCRIPT, "serve", json.dumps(options)]
    send = [*python, _SERVER_SCRIPT, "send", "default"]  # Running this again continues the conversation.

    async with context.service(serve, env, ready=rb"Uvicorn running on") as is_ready:
        if not is_ready:
            return "harness_crash"
        return await context.launch(send, env, stdin=context.prompt)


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
        # The gateway waits out a rate limit in silence, and after 30 s QwenPaw would take that for a dead stream.
        "QWENPAW_LLM_STREAM_FIRST_CONTENT_TIMEOUT": "3600",
        "QWENPAW_RUNNING_IN_CONTAINER": "1",
        # Cells may share the host's loopback. With these, the server refuses requests without this cell's token.
        "QWENPAW_RUNTIME_ID": "cell",
        "QWENPAW_RUNTIME_INTERNAL_TOKEN": endpoint.token,
    }


QWENPAW = Harness(
    run_qwenpaw,
    "QwenPaw.",
    package=Package(
        "pypi",
        "qwenpaw",
        "2.2.2.post1",
        after=('python home.py init "$PREFIX"', 'chmod -R a+rX "$PREFIX/initialised"'),
        texts={"home.py": HOME_SCRIPT},
    ),
    variants={"skills": "Is given the workspace's skills."},
    logs=(".qwenpaw/workspaces/default/history.db", ".qwenpaw/workspaces/default/history.db-wal"),
    memory_mb=600,
)
