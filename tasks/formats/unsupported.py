"""What other benchmarks' Markdown tasks ask of their runners, and we do not do.

A key that only describes a task is ignored. A task with one of these would run differently than its author meant.
"""

from collections.abc import Mapping

from pydantic import BaseModel

from pawbench_mcp.tasks.formats.front_matter import FrontMatter
from pawbench_mcp.tasks.formats.sections import Section

_KEYS_BY_NEED = {
    "commands before the agent starts": "setup setup_commands setup_script pre_command pre_run warmup",
    "commands after the agent ends": "teardown post_command post_run",
    "installed programs": "prerequisites packages pip_packages apt_packages",
    "environment variables": "env env_vars environment_variables secrets",
    "an image of its own": "image docker_image dockerfile container",
    "services": "services mock_services mcp_servers",
    "a choice of tools": "tools allowed_tools disallowed_tools disabled_tools",
    "skills from outside the workspace": "skills",
    "a system prompt": "system_prompt",
    "a network setting outside labels.environment": "environment network allow_internet allowed_hosts",
    "a time limit outside timeout_seconds": "timeout timeout_sec timeout_minutes time_limit",
    "a limit on steps": "max_steps max_iterations max_tool_calls",
    "files outside the task's workspace_files": "files attachments fixtures workspace workspace_dir workspace_files",
    "turns outside sessions": "turns messages follow_ups followups",
    "a user outside '## User Persona'": "persona user_persona user_agent user_simulator simulated_user",
    "a pause between turns": "delay delay_seconds wait_seconds",
    "checks outside '## Automated Checks'": "grader grading_script verifier",
}
_FILE_KEYS_BY_NEED = {
    "a file in an encoding": "encoding base64 content_base64",
    "a file to download": "url",
    "a file's permissions": "mode executable",
}

RUNNER_SECTIONS = {
    "workspace path": "a data folder mounted at /tmp_workspace",
    "skills": "skills from outside the workspace",
    "env": "environment variables",
    "warmup": "commands before the agent starts",
}
"""WildClawBench's sections, by their lower-case titles."""


def unsupported_needs(front: FrontMatter, sections: Mapping[str, Section]) -> tuple[str, ...]:
    """List what a task asks for and we lack, each with the key or the section that asks for it."""
    needs = _needs_of(front, _KEYS_BY_NEED)
    for session in front.sessions:
        needs += _needs_of(session, _KEYS_BY_NEED)
    for file in front.workspace_files:
        needs += _needs_of(file, _FILE_KEYS_BY_NEED)

    if front.max_turns and "user persona" not in sections:
        needs.append("a limit on turns without a '## User Persona' (the key max_turns)")
    if (front.model_extra or {}).get("multi_session") and not front.sessions:
        needs.append("turns outside sessions (the key multi_session)")

    for title, need in RUNNER_SECTIONS.items():
        if title in sections and _has_content(sections[title]):
            needs.append(f"{need} (the section '## {title.title()}')")
    return tuple(dict.fromkeys(needs))


def _needs_of(block: BaseModel, keys_by_need: Mapping[str, str]) -> list[str]:
    needs: list[str] = []
    for key, value in (block.model_extra or {}).items():
        for need, keys in keys_by_need.items():
            if key.replace("-", "_") in keys.split() and _asks_for_something(value):
                needs.append(f"{need} (the key {key})")
    return needs


def _asks_for_something(value: object) -> bool:
    """Whether a value differs from what a task gets anyway."""
    if isinstance(value, str):
        return value.strip().lower() not in ("", "none", "closed", "utf-8", "utf8")
    return bool(value)


def _has_content(section: Section) -> bool:
    lines = map(str.strip, section.text.splitlines())
    return any(line and not line.startswith(("```", "#", "---")) for line in lines)
