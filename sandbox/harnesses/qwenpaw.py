"""QwenPaw 2, by AgentScope, over ACP. Its `task` command offers the model no shell and no file tools."""

import json

from ..errors import SandboxError
from ..guest_files import guest_source
from .acp import converse
from .base import Assignment, Ending, Harness
from .packages import Package

HOME_SCRIPT = guest_source("qwenpaw_home.py")


async def play(assignment: Assignment) -> Ending:
    sandbox, endpoint, model = assignment.sandbox, assignment.endpoint, assignment.gateway.model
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

    prefix = assignment.prefix
    copied = await sandbox.run(
        [f"{prefix}/bin/python", "-Ic", HOME_SCRIPT, "copy", prefix, assignment.skills], env=env
    )
    if copied.exit_code:
        raise SandboxError(
            f"QwenPaw could not be configured. The adapter needs version 2. {copied.text[-1000:]}"
        )

    command = [
        *assignment.python_program("qwenpaw"),
        "acp",
        "--runtime-provider",
        "openai-env",
        "--local-diagnostics",
    ]
    return await converse(assignment, command, env)


QWENPAW = Harness(
    play,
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
