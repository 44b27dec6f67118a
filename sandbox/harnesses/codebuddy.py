"""CodeBuddy Code, by Tencent. This adapter has not been run against the real program."""

from .base import Ending, Harness, HarnessContext
from .packages import Package

MAX_TURNS = 200


async def run_codebuddy(context: HarnessContext) -> Ending:
    endpoint = context.endpoint
    model = {
        "id": endpoint.model,
        "name": endpoint.model,
        "vendor": "OpenAI",
        "url": f"{endpoint.url}/chat/completions",
        "apiKey": endpoint.token,
        "supportsToolCall": True,
        "supportsImages": context.gateway.model.sees_images,
    }
    await context.configure(
        ".codebuddy/models.json", {"models": [model], "availableModels": [endpoint.model]}
    )
    await context.copy_skills(".codebuddy/skills")

    command = [
        *(f"{context.prefix}/bin/node", f"{context.prefix}/bin/cbc"),
        *(
            "-p",
            "--output-format",
            "stream-json",
            "-y",
            "--model",
            endpoint.model,
            "--max-turns",
            str(MAX_TURNS),
        ),
        *("--", context.prompt),
    ]
    return await context.launch(command, {})


CODEBUDDY = Harness(
    run_codebuddy,
    "CodeBuddy Code. Not run against the real program.",
    package=Package("npm", "@tencent-ai/codebuddy-code", "2.109.1"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".codebuddy/projects", ".codebuddy/logs"),
    memory_mb=600,
)
