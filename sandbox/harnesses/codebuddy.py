"""CodeBuddy Code, by Tencent. This adapter has been run against its headless build, but not its npm package."""

from pawbench_mcp.sandbox.harnesses.base import SKILLS_VARIANT, Harness, HarnessContext
from pawbench_mcp.sandbox.harnesses.mcp_servers import mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.model.episode import Ending

MAX_TURNS = 200

_MCP_FILE = ".codebuddy/servers.json"


async def run_codebuddy(context: HarnessContext) -> Ending:
    if context.is_first_turn:
        await _configure(context)

    command = [*context.node_program("cbc"), "-p", "--output-format", "stream-json", "-y"]
    command += ["--model", context.endpoint.model, "--max-turns", str(MAX_TURNS)]
    if context.is_continuing:
        command.append("--continue")
    if context.mcp_servers:
        command.append(f"--mcp-config={context.sandbox.home}/{_MCP_FILE}")
    return await context.launch([*command, "--", context.prompt], {})


async def _configure(context: HarnessContext) -> None:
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
    models = {"models": [model], "availableModels": [endpoint.model]}
    await context.configure(".codebuddy/models.json", models)
    await context.copy_skills(".codebuddy/skills")
    if context.mcp_servers:
        await context.configure(_MCP_FILE, {"mcpServers": mcp_servers_json(context.mcp_servers)})


CODEBUDDY = Harness(
    run_codebuddy,
    "CodeBuddy Code. Not run against the real program from npm.",
    package=Package("npm", "@tencent-ai/codebuddy-code", "2.109.1"),
    variants=SKILLS_VARIANT,
    logs=(".codebuddy/projects", ".codebuddy/logs"),
    memory_mb=600,
    resumes=True,
    has_own_timers=True,
)
