"""Hermes Agent, by Nous Research."""

from .base import MAX_OUTPUT_TOKENS, Ending, Harness, HarnessContext
from .packages import Package


async def run_hermes(context: HarnessContext) -> Ending:
    sandbox, endpoint, model = context.sandbox, context.endpoint, context.gateway.model
    settings: dict[str, object] = {
        "model": {
            "provider": "custom",
            "default": endpoint.model,
            "base_url": endpoint.url,
            "api_key": endpoint.token,
            "context_length": model.context_window,
            "max_tokens": MAX_OUTPUT_TOKENS,
            "supports_vision": model.sees_images,
        },
        "terminal": {"cwd": sandbox.workspace},
        # Each of these would download something, or call the model for nothing.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
        "auxiliary": {"title_generation": {"enabled": False}},
    }
    if context.skills:
        settings["skills"] = {"external_dirs": [context.skills]}
    await context.configure(".hermes/config.yaml", settings)

    command = [*context.python_program("hermes"), f"--oneshot={context.task.prompt}"]
    return await context.launch(command, {"HERMES_HOME": f"{sandbox.home}/.hermes"})


HERMES = Harness(
    run_hermes,
    "Hermes Agent.",
    package=Package("pypi", "hermes-agent", "0.19.0"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".hermes/logs", ".hermes/state.db", ".hermes/state.db-wal"),
)
