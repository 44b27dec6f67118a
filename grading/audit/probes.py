"""Probes: made-up outputs that involve no work, and that checks should neither crash on nor reward.

A probe's content comes only from what an agent can see. The checks are read just to learn which files to write.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.task import Task

MAX_OUTPUT_FILES = 30
MAX_COPIED_BYTES = 200_000
PLACEHOLDER = "Sorry, I could not do this."

_FILE_NAME = r"[\w-]{1,100}(?:\.[\w-]{1,50}){0,5}"
_QUOTED_FILE_NAME = re.compile(rf"""(?<=["'/])({_FILE_NAME}\.[A-Za-z][A-Za-z0-9]{{0,7}})(?=\\?["'\s)])""")
_GLOBBED_SUFFIX = re.compile(r"""\*(\.[A-Za-z0-9]{1,8})\\?["']""")
_QUOTED_KEY = re.compile(r"""(?:\.get\(|\[)\\?["'](\w+)\\?["']""")
_RUNS_PYTEST = re.compile(r"""["']pytest["']|\bpytest\.main\(""")
_FIRST_PARAMETER = re.compile(r"\bdef grade\(\s*(\w+)")
_MARKUP = (".html", ".htm", ".svg", ".xml")
_STRUCTURED = (".json", ".jsonl", ".yaml", ".yml")


@dataclass(frozen=True)
class Probe:
    description: str
    """What it is, as a noun phrase for the text of a finding."""
    files: dict[str, bytes] = field(default_factory=dict[str, bytes])
    answer: str = "Done."


def output_paths(prompt: str, checks: str, staged: Tree) -> list[str]:
    """Guess which files the agent is to write, from the names that the prompt and the checks have in common.

    Files that the agent starts with count only if there are no others, since the task is then to edit them.
    """
    names = _QUOTED_FILE_NAME.findall(checks)
    suffixes = dict.fromkeys(_GLOBBED_SUFFIX.findall(checks))
    for suffix in suffixes:
        names += re.findall(rf"{_FILE_NAME}{re.escape(suffix)}\b", prompt, re.ASCII)

    paths: list[str] = []
    for name in dict.fromkeys(names):
        pattern = rf"(?<![\w./-])/?(?:[\w.-]{{1,100}}/)*{re.escape(name)}(?![\w-])"
        mentions: list[str] = re.findall(pattern, prompt, re.ASCII)
        usable = [mention for mention in mentions if ".." not in mention.split("/")]
        if usable:
            paths.append(str(PurePosixPath(max(usable, key=len))))

    if not paths:  # The checks may take any file of a type.
        paths = [f"answer{suffix}" for suffix in suffixes]

    new = [path for path in paths if not _is_staged(path, staged)]
    return (new or paths)[:MAX_OUTPUT_FILES]


def _is_staged(path: str, staged: Tree) -> bool:
    """Whether a path from the prompt means a staged file. Prompts often leave out a file's folders."""
    if path.startswith("/"):
        return any(path.endswith(f"/{name}") for name in staged)
    return any(f"/{name}".endswith(f"/{path}") for name in staged)


def placeholder(paths: Sequence[str]) -> Probe:
    """Write one sentence to every file. This shows what a file earns merely by existing."""
    return _same_in_each(paths, f"the text {PLACEHOLDER!r}", PLACEHOLDER.encode(), PLACEHOLDER)


def malformed(paths: Sequence[str], checks: str) -> list[Probe]:
    """List outputs of the wrong length, encoding or shape.

    Checks that leave the reading to pytest get none, since it catches their errors and is slow to start.
    """
    if _RUNS_PYTEST.search(checks):
        return []
    if not paths:
        return [Probe("an empty answer", answer="")]

    probes = [
        _same_in_each(paths, "nothing", b"", answer=""),
        _same_in_each(paths, "text that is not UTF-8", "Résumé: 12 °C".encode("latin-1")),
    ]
    if any(path.lower().endswith(_STRUCTURED) for path in paths):
        keys = _QUOTED_KEY.findall(checks)
        probes.append(_same_in_each(paths, "a JSON list of numbers", b"[1, 2]"))
        for kind, value in (("null", None), ("text", "unknown")):
            content = json.dumps(dict.fromkeys(keys, value)).encode()
            probes.append(_same_in_each(paths, f"a JSON object whose values are all {kind}", content))
    return probes


def _same_in_each(paths: Sequence[str], what: str, content: bytes, answer: str = "Done.") -> Probe:
    description = f"{what} in {some_of(paths, 3)}" if paths else f"{what} as the answer"
    return Probe(description, dict.fromkeys(paths, content), answer)


def reads_transcript(checks: str) -> bool:
    """Whether `grade` may use its first parameter, which it cannot if that name appears only once."""
    parameter = _FIRST_PARAMETER.search(checks)
    return not parameter or len(re.findall(rf"\b{parameter[1]}\b", checks)) > 1


def claim(task: Task) -> Probe:
    """Claim success in the prompt's own words, without using a tool or writing a file."""
    answer = f"I have done and verified all of the following.\n\n{task.written_messages}"
    return Probe("a reply that only repeats the prompt and claims success", answer=answer)


def stuffed_with_prompt(task: Task, paths: Sequence[str]) -> Probe:
    return _stuffed(paths, "the prompt", task.written_messages)


def stuffed_with_inputs(task: Task, paths: Sequence[str], blobs: Blobs) -> Probe | None:
    """Paste the prompt and the task's text files into every file, if it has any. Does blocking I/O."""
    texts: list[str] = []
    room = MAX_COPIED_BYTES
    for entry in task.files.values():
        if entry.kind != "file" or room <= 0:
            continue
        content = read_bytes(blobs, entry.digest, room)
        if b"\0" not in content and not content.startswith(b"%PDF"):
            texts.append(content.decode(errors="ignore"))
            room -= len(content)

    if not texts:
        return None
    return _stuffed(paths, "the prompt and the input files", "\n".join([task.written_messages, *texts]))


def _stuffed(paths: Sequence[str], source: str, keywords: str) -> Probe:
    files = {path: _empty_document(path, keywords).encode(errors="replace") for path in paths}
    return Probe(f"{source} pasted into {some_of(paths, 3)}", files)


def _empty_document(path: str, keywords: str) -> str:
    """Return a document of the file's type that holds the keywords and nothing else."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in _MARKUP:
        return f"<svg><!-- {keywords.replace('--', '- -')} --></svg>"
    if suffix in _STRUCTURED:
        return json.dumps({"comment": keywords}, ensure_ascii=False)
    return keywords
