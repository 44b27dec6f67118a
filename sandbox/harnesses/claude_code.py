"""Claude Code, by Anthropic."""

from .base import Ending, Harness, HarnessContext
from .mcp_config import ALL_TRANSPORTS, mcp_servers_json
from .packages import Package


async def run_claude_code(context: HarnessContext) -> Ending:
    sandbox, endpoint = context.sandbox, context.endpoint
    if context.is_first_turn:
        await context.copy_skills(".claude/skills")

    command = [
        f"{context.prefix}/bin/claude",
        *("--print", "--model", endpoint.model, "--output-format", "stream-json", "--verbose"),
        *("--permission-mode", "bypassPermissions"),
        "--disallowedTools=WebSearch",  # It runs on Anthropic's servers, which the gateway does not allow.
    ]
    if context.is_continuing:
        command.append("--continue")
    if context.mcp_servers:
        await context.configure("mcp.json", {"mcpServers": mcp_servers_json(context.mcp_servers)})
        command.append(f"--mcp-config={sandbox.home}/mcp.json")

    env = {
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "IS_SANDBOX": "1",  # Else it refuses that permission mode to root.
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
        "ENABLE_TOOL_SEARCH": "false",  # It needs Anthropic's own servers.
    }
    model = context.gateway.model
    env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(model.context_window)
    if model.provider != "anthropic":
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(model.output_tokens)
    return await context.launch(command, env, stdin=context.prompt)


CLAUDE_CODE = Harness(
    run_claude_code,
    "Claude Code.",
    package=Package("npm", "@anthropic-ai/claude-code", "2.1.358"),
    variants={"skills": "Finds the workspace's skills/ folder."},
    logs=(".claude/projects",),
    memory_mb=400,
    mcp_transports=ALL_TRANSPORTS,
    resumes=True,
)
