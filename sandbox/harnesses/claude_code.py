"""Claude Code, by Anthropic."""

from pawbench_mcp.sandbox.harnesses.base import (
    ASKS_THE_USER,
    REQUEST_TIMEOUT_MS,
    RUNS_AT_PROVIDER,
    SKILLS_VARIANT,
    Harness,
    HarnessContext,
)
from pawbench_mcp.sandbox.harnesses.mcp_servers import mcp_servers_json
from pawbench_mcp.sandbox.harnesses.packages import Package
from pawbench_mcp.tasks.model.episode import Ending

_NO_TIMERS = {
    "API_TIMEOUT_MS": str(REQUEST_TIMEOUT_MS),
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": str(REQUEST_TIMEOUT_MS),
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS": str(REQUEST_TIMEOUT_MS),
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    "API_FORCE_IDLE_TIMEOUT": "0",
}
# Skills' descriptions get 1% of a Claude model's window. Other models get less, which its own skills use up.
_SKILL_CHARACTERS_PER_TOKEN = 0.04
_CLAUDES_WINDOW = 200_000


async def run_claude_code(context: HarnessContext) -> Ending:
    sandbox, endpoint = context.sandbox, context.endpoint
    if context.is_first_turn:
        await context.copy_skills(".claude/skills")

    command = [f"{context.prefix}/bin/claude", "--print", "--model", endpoint.model]
    command += ["--output-format", "stream-json", "--verbose", "--permission-mode", "bypassPermissions"]
    # WebSearch runs on Anthropic's servers, which the gateway does not allow.
    command.append("--disallowedTools=WebSearch")
    if context.task.web:  # Else WebFetch first asks Anthropic's servers about each site.
        command.append('--settings={"skipWebFetchPreflight": true}')
    if context.is_continuing:
        command.append("--continue")
    if context.mcp_servers:
        await context.configure("mcp.json", {"mcpServers": mcp_servers_json(context.mcp_servers)})
        command.append(f"--mcp-config={sandbox.home}/mcp.json")

    model = context.gateway.model
    skill_characters = round(max(model.context_window, _CLAUDES_WINDOW) * _SKILL_CHARACTERS_PER_TOKEN)
    env = {
        "ANTHROPIC_BASE_URL": endpoint.origin,
        "ANTHROPIC_API_KEY": endpoint.token,
        "IS_SANDBOX": "1",  # Else it refuses that permission mode to root.
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
        "ENABLE_TOOL_SEARCH": "false",  # It needs Anthropic's own servers.
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context_window),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.output_tokens),
        "SLASH_COMMAND_TOOL_CHAR_BUDGET": str(skill_characters),
        **_NO_TIMERS,
    }
    return await context.launch(command, env, stdin=context.prompt)


CLAUDE_CODE = Harness(
    run_claude_code,
    "Claude Code.",
    package=Package("npm", "@anthropic-ai/claude-code", "2.1.358"),
    variants=SKILLS_VARIANT,
    logs=(".claude/projects",),
    memory_mb=400,
    resumes=True,
    switched_off={"offers_search": RUNS_AT_PROVIDER, "catches_outside_writes": ASKS_THE_USER},
)
