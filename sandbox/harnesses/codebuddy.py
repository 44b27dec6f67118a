"""CodeBuddy Code, by Tencent. This adapter has not been run against the real program."""

from .base import Assignment, Ending, Harness
from .packages import Package

MOST_TURNS = 200


async def play(assignment: Assignment) -> Ending:
    endpoint = assignment.endpoint
    model = {
        "id": endpoint.model,
        "name": endpoint.model,
        "vendor": "OpenAI",
        "url": f"{endpoint.url}/chat/completions",
        "apiKey": endpoint.token,
        "supportsToolCall": True,
        "supportsImages": assignment.gateway.model.sees_images,
    }
    await assignment.configure(
        ".codebuddy/models.json", {"models": [model], "availableModels": [endpoint.model]}
    )
    await assignment.copy_skills(".codebuddy/skills")

    command = [
        *(f"{assignment.prefix}/bin/node", f"{assignment.prefix}/bin/cbc"),
        *(
            "-p",
            "--output-format",
            "stream-json",
            "-y",
            "--model",
            endpoint.model,
            "--max-turns",
            str(MOST_TURNS),
        ),
        *("--", assignment.task.prompt),
    ]
    return await assignment.launch(command, {})


CODEBUDDY = Harness(
    play,
    "CodeBuddy Code. Not run against the real program.",
    package=Package("npm", "@tencent-ai/codebuddy-code", "2.109.1"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".codebuddy/projects", ".codebuddy/logs"),
    memory_mb=600,
)
