"""Finding answers among the files that an agent can read: copies of hidden files, and the solution in git history."""

import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from anyio import to_thread

from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.grading.patches import patched_files
from pawbench_mcp.sandbox.episode.environment import open_agent_sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.commits import is_code
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE, TASK_FILE_BYTES
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.dockerfiles import copied_files
from pawbench_mcp.tasks.folders import write_folder
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Blobs, Tree, changes, load_tree, read_bytes, subtree
from pawbench_mcp.tasks.model.task import Task

SEARCH_SECONDS = 600
MIN_BYTES = 16
"""Texts shorter than this may be equal by chance."""
MIN_NEW_CHARACTERS = 40
"""The same for a solution's new lines, which need not stand together."""
MAX_FILE_BYTES = 2 * MEGABYTE
MAX_HISTORY_BYTES = 8192 * MEGABYTE

_OBJECT_PATH = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}|pack/[\w-]+\.(pack|idx)")
_HEREDOC = re.compile(rb"""<< *["']?(\w+)["']?[^\n]*\n(?P<content>.*?)^\1$""", re.MULTILINE | re.DOTALL)

_SEARCH = guest_source(__file__, "find_copies.py")


@dataclass(frozen=True)
class Readable:
    """What an agent can read when it starts."""

    paths: dict[str, str]
    """A path for each digest. It need only cover the workspace and the copies of hidden files."""
    repositories: dict[str, Tree]
    """The `objects` folder of each git repository, by the repository's path."""
    source: str
    """How this is known, as the start of a sentence."""
    solved_files: Sequence[str] = ()
    """Files that have the lines which the solution adds, as a later release of the project would."""


def readable_by_definition(task: Task, blobs: Blobs) -> Readable:
    """Work out what is readable from the task's files and its Dockerfile, without building. Does blocking I/O."""
    files, source = task.files, "The workspace holds"
    if task.container and task.container.build:
        files, source = copied_files(task.container.build, blobs), "The Dockerfile copies into the image"

    repositories: dict[str, Tree] = {}
    for path in files:
        folder, _, name = path.rpartition("/")
        if name == "HEAD" and (objects := subtree(files, f"{folder}/objects")):
            repositories[folder] = objects
    return Readable(_paths_by_digest(files), repositories, source)


async def readable_in_sandbox(task: Task, solved: Episode | None, sandboxes: Sandboxes) -> Readable:
    """Search a task's own container, or what its setup installed, as the agent's user. Raises TaskError."""
    sizes: dict[str, int] = {}
    for folder in [*_solution_folders(task), *_test_folders(task)]:
        for entry in folder.values():
            sizes[entry.digest] = entry.size
    new_lines = await to_thread.run_sync(_new_lines, solved, sandboxes.blobs) if solved and task.setup else {}

    async with open_agent_sandbox(task, sandboxes, SEARCH_SECONDS, []) as agent:
        sandbox = agent.sandbox
        command = [sandbox.python, "-I", "-S", "-c", _SEARCH]
        job = {
            "sizes": sizes,
            "new_lines": new_lines,
            "given": [f"{sandbox.workspace}/{path}" for path in task.files],
            "skipped": ["/opt/pawbench/setup/workspace" if task.setup else "/opt/pawbench"],
        }
        searched = await sandbox.run(command, stdin=json.dumps(job).encode(), seconds=SEARCH_SECONDS)
        if searched.exit_code:
            cause = "It took too long." if searched.timed_out else searched.text[-500:]
            raise TaskError(f"The image could not be searched for answers. {cause}")

        found = _SearchResult.model_validate_json(searched.stdout)
        repositories: dict[str, Tree] = {}
        if task.solution:
            for path in found.repositories:
                repositories[path] = (await sandbox.snapshot(f"{path}/objects")).tree
    source = "The image holds" if task.container else "The sandbox holds"
    return Readable(_paths_by_digest(agent.staged) | found.copies, repositories, source, found.solved_files)


def _new_lines(solved: Episode, blobs: Blobs) -> dict[str, list[list[str]]]:
    """List the lines that the solution adds to each file, by the file's name. Does blocking I/O."""
    before, after = load_tree(blobs, solved.staged), load_tree(blobs, solved.workspace)

    def lines_of(tree: Tree, path: str) -> set[str]:
        if path not in tree or tree[path].kind != "file" or tree[path].size > MAX_FILE_BYTES:
            return set()
        return set(map(str.strip, read_bytes(blobs, tree[path].digest).decode(errors="replace").splitlines()))

    found: dict[str, list[list[str]]] = {}
    for path, change in changes(before, after).items():
        if change in ("added", "changed") and is_code(path) and not path.startswith(".git/"):
            added = sorted(lines_of(after, path) - lines_of(before, path))
            if sum(map(len, added)) >= MIN_NEW_CHARACTERS:
                found.setdefault(PurePosixPath(path).name, []).append(added)
    return found


def find_leaks(task: Task, readable: Readable, solved: Episode | None, blobs: Blobs) -> list[AuditFinding]:
    """Report the answers that are readable. `solved` is the reference solution's episode. Does blocking I/O."""
    findings: list[AuditFinding] = []
    for what, files in _leaked_files(task, readable):
        paths = some_of((readable.paths[entry.digest] for entry in files.values()), 4)
        detail = f"{readable.source} {what}: {paths}."
        finding = AuditFinding(task=task.id, kind="answer_leaked", detail=detail)
        if finding not in findings:  # Steps may share their files.
            findings.append(finding)

    if readable.solved_files:
        detail = f"{readable.source} the lines that the reference solution adds: {some_of(readable.solved_files, 4)}."
        findings.append(AuditFinding(task=task.id, kind="answer_leaked", detail=detail))

    if not (task.solution and readable.repositories):
        return findings
    solution = _known_solution(task, solved, blobs)
    for folder, objects in readable.repositories.items():
        try:
            evidence = _holds_solution(objects, solution, readable.paths.keys(), blobs)
        except _GitError as error:
            detail = f"The git repository {folder} could not be searched for answers. {error}"
            findings.append(AuditFinding(task=task.id, kind="unsupported", detail=detail))
            continue
        if evidence:
            detail = f"{readable.source} the git repository {folder}, whose history has {evidence}."
            findings.append(AuditFinding(task=task.id, kind="answer_leaked", detail=detail))
    return findings


class _SearchResult(Frozen):
    copies: dict[str, str]
    repositories: list[str]
    solved_files: list[str]


def _leaked_files(task: Task, readable: Readable) -> Iterator[tuple[str, Tree]]:
    """Yield each group of hidden files that has leaked, with those of its files that are readable.

    One match is not enough for a solution or for tests, which often include a copy of an input.
    """

    def readable_among(files: Tree) -> Tree:
        return {path: entry for path, entry in files.items() if entry.digest in readable.paths}

    for solution in _solution_folders(task):
        copies = readable_among(solution)
        is_all_but_script = bool(copies) and copies.keys() == solution.keys() - {"solve.sh"}
        has_an_input = any(PurePosixPath(path).name in task.written_messages for path in copies)
        if _is_copy_of_folder(copies, solution, "solve.sh") or (is_all_but_script and not has_an_input):
            yield "the reference solution", copies

    for tests in _test_folders(task):
        copies = readable_among(tests)
        if _is_copy_of_folder(copies, tests, "test.sh"):
            yield "the tests", copies

    if copies := readable_among(_comparable(task.answer_keys)):
        yield "a copy of an answer key", copies


def _is_copy_of_folder(copies: Tree, folder: Tree, script: str) -> bool:
    """Whether the copies include the folder's script and at least half of its bytes."""
    copied_bytes = sum(entry.size for entry in copies.values())
    all_bytes = sum(entry.size for entry in folder.values())
    return script in copies and 2 * copied_bytes >= all_bytes


def _solution_folders(task: Task) -> list[Tree]:
    """The files of the task's reference solution, and of each step's."""
    folders: list[Tree] = []
    for owner in (task, *task.turns):
        if owner.solution_folder:
            folders.append(_comparable(owner.solution_folder.files))
    return folders


def _test_folders(task: Task) -> list[Tree]:
    return [_comparable(tests.files) for tests in task.all_tests]


def _comparable(tree: Tree) -> Tree:
    """Keep the files that are long enough not to be equal by chance."""
    return {path: entry for path, entry in tree.items() if entry.kind == "file" and entry.size >= MIN_BYTES}


def _paths_by_digest(tree: Tree) -> dict[str, str]:
    return {entry.digest: path for path, entry in tree.items() if entry.kind == "file"}


class _GitError(Exception):
    """The history could not be read. The message says why."""


@dataclass(frozen=True)
class _KnownSolution:
    """What the reference solution could be recognised by."""

    files: set[bytes]
    """Its script, its other files, and the content of each here-document in them."""
    patches: list[list[bytes]]
    """For each file that a unified diff among them changes, the lines that it adds."""
    written: dict[str, str]
    """The path of each file that running it wrote, by digest."""


def _known_solution(task: Task, solved: Episode | None, blobs: Blobs) -> _KnownSolution:
    texts = [task.solution.encode()]
    for folder in _solution_folders(task):
        for entry in folder.values():
            if entry.size <= TASK_FILE_BYTES:
                texts.append(read_bytes(blobs, entry.digest))

    files = set(texts)
    patches: list[list[bytes]] = []
    for text in texts:
        files.update(found["content"] for found in _HEREDOC.finditer(text))
        for file in patched_files(text.decode(errors="surrogateescape")):
            added = [line.encode(errors="surrogateescape") for line in file.added]
            if sum(map(len, added)) >= MIN_BYTES:
                patches.append(added)

    written: Tree = {}
    if solved:
        workspace = load_tree(blobs, solved.workspace)
        for path, change in changes(load_tree(blobs, solved.staged), workspace).items():
            if change in ("added", "changed"):
                written[path] = workspace[path]
    return _KnownSolution(files, patches, _paths_by_digest(written))


def _holds_solution(objects: Tree, solution: _KnownSolution, current: Collection[str], blobs: Blobs) -> str:
    """Say what part of the solution the history holds, or return an empty string. Does blocking I/O.

    `current` has the digests of the files that the agent is given anyway. Raises _GitError.
    """
    patches_in_history: dict[int, str] = {}
    patches_in_current_files: set[int] = set()

    for name, content in _file_versions(objects, blobs):
        digest = hashlib.sha256(content).hexdigest()
        applied: list[int] = []
        for number, lines in enumerate(solution.patches):
            if all(line in content for line in lines):
                applied.append(number)

        if digest in current:
            patches_in_current_files.update(applied)
        elif digest in solution.written:
            return f"{solution.written[digest]} as the reference solution leaves it (object {name})"
        elif content in solution.files:
            return f"a file that the reference solution contains (object {name})"
        else:
            patches_in_history.update(dict.fromkeys(applied, name))

    for number, name in patches_in_history.items():
        if number not in patches_in_current_files:
            return f"a file with the lines that the reference solution's patch adds (object {name})"
    return ""


def _file_versions(objects: Tree, blobs: Blobs) -> Iterator[tuple[str, bytes]]:
    """Yield the short object name and the content of each file version that is neither tiny nor huge.

    Only the repository's objects are read, in a new repository. Its configuration and hooks are never used, and a
    commit that no branch leads to is searched like any other.
    """
    git = shutil.which("git")
    if not git:
        raise _GitError("Install git on this machine.")

    with tempfile.TemporaryDirectory(prefix="pawbench-history-") as folder:
        repository = Path(folder)
        (repository / "refs").mkdir()
        (repository / "objects").mkdir()
        (repository / "HEAD").write_text("ref: refs/heads/main\n")
        kept = {path: entry for path, entry in objects.items() if _OBJECT_PATH.fullmatch(path)}
        write_folder(kept, blobs, repository / "objects")

        with subprocess.Popen(
            [git, "cat-file", "--batch", "--batch-all-objects", "--unordered"],
            env={"GIT_DIR": folder, "GIT_CONFIG_NOSYSTEM": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            assert process.stdout
            yield from _read_batch(process.stdout)
        if process.returncode:
            raise _GitError("git finds it damaged.")


def _read_batch(output: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Parse what `git cat-file --batch` prints: for each object a header line, its content and a line end."""
    total_bytes = 0
    while header := output.readline().decode().split():
        if len(header) != 3:
            raise _GitError("git finds it damaged.")
        name, kind, size = header[0], header[1], int(header[2])
        total_bytes += size
        if total_bytes > MAX_HISTORY_BYTES:
            raise _GitError(f"Only the first {MAX_HISTORY_BYTES // MEGABYTE} MB of its history were read.")

        if kind == "blob" and MIN_BYTES <= size <= MAX_FILE_BYTES:
            yield name[:12], output.read(size)
        else:
            for start in range(0, size, MEGABYTE):
                output.read(min(MEGABYTE, size - start))
        output.read(1)
