"""The files that a text asks for or claims to have made, and which are absent. A heuristic, since prompts are prose."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from pawbench_mcp.sandbox.runtime.sandbox import Sandbox

_EXTENSIONS = (
    "md|txt|json|jsonl|csv|tsv|html|css|py|js|ts|sh|sql|yaml|yml|toml|xml|ics|pdf|png|jpg|svg|xlsx|docx|pptx"
)
_FILE = re.compile(
    rf"(?<![\w./<>{{}}*:@-])(?:\./)?((?:[\w-]+/)*\w[\w.-]*\.(?:{_EXTENSIONS}))(?![\w/])", re.ASCII
)
_MAKING = re.compile(
    r"\b(sav|writ|wrote|creat|generat|produc|output|export|stor|deliver)|保存|写入|生成|输出|创建", re.I
)
_DENYING = re.compile(r"\b(not|never|cannot|unable|couldn't|don't|failed)\b|不要|无法", re.IGNORECASE)


def promised_files(text: str, workspace: str = "/workspace") -> list[str]:
    """Relative paths that follow a verb of making, in a sentence that denies nothing."""
    found: list[str] = []
    for sentence in re.split(r"(?<=[.!?])\s+|。|\n\s*\n|(?<!:)\n", text.replace(f"{workspace}/", "")):
        verb = _MAKING.search(sentence)
        if verb and not _DENYING.search(sentence):
            found += _FILE.findall(sentence[verb.start() :])
    return [path for path in dict.fromkeys(found) if path.lower() != "node.js"]


def absent_files(promised: Collection[str], present: Collection[str]) -> list[str]:
    """A promise is kept by a file at that path below any folder."""
    names = {PurePosixPath(path).name for path in promised}
    candidates = [f"/{path}" for path in present if PurePosixPath(path).name in names]
    return [path for path in promised if not any(candidate.endswith(f"/{path}") for candidate in candidates)]


async def find_absent_files(promised: Sequence[str], sandbox: Sandbox) -> list[str]:
    """Return the promised files that the sandbox's workspace lacks."""
    if not promised:
        return []

    alternatives: list[str] = []
    for path in promised:
        alternatives += ["-o", "-name", path.rpartition("/")[2]]
    found = await sandbox.run(["find", ".", *alternatives[1:]])
    return absent_files(promised, found.text.splitlines())


def reminder_of(absent: Sequence[str]) -> str:
    return f"Not found in the workspace: {', '.join(absent)}. Make any that the task needs, then answer."
