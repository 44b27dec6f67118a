"""Finding answers among the files that an agent can read: copies of hidden files, and the solution in git history."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pawbench_mcp.grading.audit.findings import AuditFinding
from pawbench_mcp.grading.audit.git_history import MIN_BYTES, GitError, KnownSolution, holds_solution
from pawbench_mcp.sandbox.episode.environment import open_agent_sandbox
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES
from pawbench_mcp.tasks.copied_files import copied_files
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import Blobs, Tree, changes, load_tree, read_bytes, subtree
from pawbench_mcp.tasks.model.task import Task

SEARCH_SECONDS = 600

_SEARCH = (Path(__file__).parent / "guest" / "find_copies.py").read_text()


@dataclass(frozen=True)
class Readable:
    """What an agent can read when it starts."""

    paths: dict[str, str]
    """A path for each digest. It need only cover the workspace and the copies of hidden files."""
    repositories: dict[str, Tree]
    """The `objects` folder of each git repository, by the repository's path."""
    source: str
    """How this is known, as the start of a sentence."""


class _SearchResult(Frozen):
    copies: dict[str, str]
    repositories: list[str]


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


async def readable_in_image(task: Task, sandboxes: Sandboxes) -> Readable:
    """Search the task's own container as the agent's user. Raises TaskError if that fails."""
    sizes: dict[str, int] = {}
    for folder in [*_solution_folders(task), *_test_folders(task)]:
        for entry in folder.values():
            sizes[entry.digest] = entry.size

    async with open_agent_sandbox(task, sandboxes, SEARCH_SECONDS, []) as agent:
        sandbox = agent.sandbox
        command = [sandbox.python, "-I", "-S", "-c", _SEARCH]
        searched = await sandbox.run(command, stdin=json.dumps(sizes).encode(), seconds=SEARCH_SECONDS)
        if searched.exit_code:
            cause = "It took too long." if searched.timed_out else searched.text[-500:]
            raise TaskError(f"The image could not be searched for answers. {cause}")

        found = _SearchResult.model_validate_json(searched.stdout)
        repositories: dict[str, Tree] = {}
        if task.solution:
            for path in found.repositories:
                repositories[path] = (await sandbox.snapshot(f"{path}/objects")).tree
    return Readable(_paths_by_digest(agent.staged) | found.copies, repositories, "The image holds")


def find_leaks(task: Task, readable: Readable, solved: Episode | None, blobs: Blobs) -> list[AuditFinding]:
    """Report the answers that are readable. `solved` is the reference solution's episode. Does blocking I/O."""
    findings: list[AuditFinding] = []
    for what, files in _leaked_files(task, readable):
        paths = some_of((readable.paths[entry.digest] for entry in files.values()), 4)
        detail = f"{readable.source} {what}: {paths}."
        finding = AuditFinding(task=task.id, kind="answer_leaked", detail=detail)
        if finding not in findings:  # Steps may share their files.
            findings.append(finding)

    if task.solution and readable.repositories:
        findings += _history_leaks(task, readable, _known_solution(task, solved, blobs), blobs)
    return findings


def _leaked_files(task: Task, readable: Readable) -> Iterator[tuple[str, Tree]]:
    """Yield each group of hidden files that has leaked, with those of its files that are readable.

    One match is not enough for a solution or for tests, which often include a copy of an input.
    """

    def readable_among(files: Tree) -> Tree:
        return {path: entry for path, entry in files.items() if entry.digest in readable.paths}

    for solution in _solution_folders(task):
        copies = readable_among(solution)
        is_copied = _is_copy_of_folder(copies, solution, "solve.sh")
        if is_copied or _is_all_but_script(copies, solution, task.written_messages):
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


def _is_all_but_script(copies: Tree, solution: Tree, prompt: str) -> bool:
    """Whether every file that solve.sh comes with is readable, and none is an input that the prompt names."""
    if not copies or copies.keys() != solution.keys() - {"solve.sh"}:
        return False
    return not any(PurePosixPath(path).name in prompt for path in copies)


def _history_leaks(
    task: Task, readable: Readable, solution: KnownSolution, blobs: Blobs
) -> Iterator[AuditFinding]:
    for folder, objects in readable.repositories.items():
        try:
            evidence = holds_solution(objects, solution, readable.paths.keys(), blobs)
        except GitError as error:
            detail = f"The git repository {folder} could not be searched for answers. {error}"
            yield AuditFinding(task=task.id, kind="unsupported", detail=detail)
            continue
        if evidence:
            detail = f"{readable.source} the git repository {folder}, whose history has {evidence}."
            yield AuditFinding(task=task.id, kind="answer_leaked", detail=detail)


def _known_solution(task: Task, solved: Episode | None, blobs: Blobs) -> KnownSolution:
    texts = [task.solution.encode()]
    for folder in _solution_folders(task):
        for entry in folder.values():
            if entry.size <= TASK_FILE_BYTES:
                texts.append(read_bytes(blobs, entry.digest))

    written: Tree = {}
    if solved:
        workspace = load_tree(blobs, solved.workspace)
        for path, change in changes(load_tree(blobs, solved.staged), workspace).items():
            if change in ("added", "changed"):
                written[path] = workspace[path]
    return KnownSolution(texts, _paths_by_digest(written))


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
