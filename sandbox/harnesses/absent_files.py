"""Looks in a sandbox for the files that were promised, and words the reminder about those that are absent."""

from collections.abc import Sequence

from pawbench_mcp.sandbox.harnesses.claimed_files import absent_files
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox


async def find_absent_files(promised: Sequence[str], sandbox: Sandbox) -> list[str]:
    if not promised:
        return []

    alternatives: list[str] = []
    for path in promised:
        alternatives += ["-o", "-name", path.rpartition("/")[2]]
    found = await sandbox.run(["find", ".", *alternatives[1:]])
    return absent_files(promised, found.text.splitlines())


def reminder_of(absent: Sequence[str]) -> str:
    return f"Not found in the workspace: {', '.join(absent)}. Make any that the task needs, then answer."
