"""Claude Code, by Anthropic."""

from .base import MOST_OUTPUT_TOKENS, Assignment, Ending, Harness
from .packages import Package


async def play(assignment: Assignment) -> Ending:
    sandbox, endpoint = assignment.sandbox, assignment.endpoint
    await assignment.copy_skills(".claude/skills")

    command = [
        f"{assignment.prefix}/bin/claude",
        *("--print", "--model", endpoint.model, "--output-format", "stream-json", "--verbose"),
        *("--permission-mode", "bypassPermissions"),
    ]
    if assignment.apps:
        await assignment.configure(
            "mcp.json", {"mcpServers": {"apps": {"type": "http", "url": assignment.apps.url}}}
        )
        command.append(f"--mcp-config={sandbox.home}/mcp.json")

    env = {
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "IS_SANDBOX": "1",  # Else it refuses that permission mode to root.
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
        "ENABLE_TOOL_SEARCH": "false",  # It needs Anthropic's own servers.
        "CLAUDE_CODE_MAX_RETRIES": "0",  # The gateway retries.
    }
    if assignment.gateway.model.provider != "anthropic":
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(MOST_OUTPUT_TOKENS)
    return await assignment.launch(command, env, stdin=assignment.task.prompt)


CLAUDE_CODE = Harness(
    play,
    "Claude Code.",
    package=Package("npm", "@anthropic-ai/claude-code", "2.1.358"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".claude/projects",),
    memory_mb=400,
)
