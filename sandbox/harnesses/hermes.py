"""Hermes Agent, by Nous Research."""

from .base import MOST_OUTPUT_TOKENS, Assignment, Ending, Harness
from .packages import Package


async def play(assignment: Assignment) -> Ending:
    sandbox, endpoint, model = assignment.sandbox, assignment.endpoint, assignment.gateway.model
    settings: dict[str, object] = {
        "model": {
            "provider": "custom",
            "default": endpoint.model,
            "base_url": endpoint.url,
            "api_key": endpoint.token,
            "context_length": model.context_window,
            "max_tokens": MOST_OUTPUT_TOKENS,
            "supports_vision": model.sees_images,
        },
        "terminal": {"cwd": sandbox.workspace},
        # Each of these would download something, or call the model for nothing.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
        "auxiliary": {"title_generation": {"enabled": False}},
    }
    if assignment.skills:
        settings["skills"] = {"external_dirs": [assignment.skills]}
    await assignment.configure(".hermes/config.yaml", settings)

    command = [*assignment.python_program("hermes"), f"--oneshot={assignment.task.prompt}"]
    return await assignment.launch(command, {"HERMES_HOME": f"{sandbox.home}/.hermes"})


HERMES = Harness(
    play,
    "Hermes Agent.",
    package=Package("pypi", "hermes-agent", "0.19.0"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".hermes/logs", ".hermes/state.db", ".hermes/state.db-wal"),
)
