"""QwenPaw 2, by AgentScope, over ACP. Its `task` command offers the model no shell and no file tools."""

import json

from ..runtime.errors import SandboxError
from ..runtime.guest_files import guest_source
from .acp import converse
from .base import Ending, Harness, HarnessContext
from .packages import Package

HOME_SCRIPT = guest_source("qwenpaw_home.py")


async def run_qwenpaw(context: HarnessContext) -> Ending:
    sandbox, endpoint, model = context.sandbox, context.endpoint, context.gateway.model
    abilities = {"supports_image": model.sees_images, "max_input_tokens": model.context_window}
    env = {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": endpoint.token,
        "OPENAI_MODEL": endpoint.model,
        "QWENPAW_MODEL_INFO_JSON": json.dumps(abilities),
        "QWENPAW_WORKING_DIR": f"{sandbox.home}/.qwenpaw",
        "QWENPAW_SECRET_DIR": f"{sandbox.home}/.qwenpaw.secret",
        "QWENPAW_TELEMETRY_DISABLED": "1",
        "QWENPAW_TOOL_GUARD_ENABLED": "false",
        "QWENPAW_DISABLE_KEYRING": "1",
    }

    prefix = context.prefix
    copied = await sandbox.run(
        [f"{prefix}/bin/python", "-Ic", HOME_SCRIPT, "copy", prefix, context.skills], env=env
    )
    if copied.exit_code:
        raise SandboxError(
            f"QwenPaw could not be configured. The adapter needs version 2. {copied.text[-1000:]}"
        )

    command = [
        *context.python_program("qwenpaw"),
        "acp",
        "--runtime-provider",
        "openai-env",
        "--local-diagnostics",
    ]
    return await converse(context, command, env)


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
