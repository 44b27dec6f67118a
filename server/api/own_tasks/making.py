"""The steps of `add_task`: a request and its source are joined into a task, which is tried, and kept if sound."""

import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio
from anyio import to_thread

from pawbench_mcp.server.api.audits import audit_executor
from pawbench_mcp.server.api.own_tasks import saving, validation
from pawbench_mcp.server.api.own_tasks.records import (
    Draft,
    RejectedError,
    Status,
    TaskAdded,
    TaskRequest,
    Validation,
)
from pawbench_mcp.server.api.own_tasks.sources import Source, SourceReader
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.suites import new_suite_name
from pawbench_mcp.server.worker.executors import LocalExecutor
from pawbench_mcp.store.blobs import BlobFolder
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import counted, fair_share, shorten
from pawbench_mcp.tasks.folders import is_secret_name
from pawbench_mcp.tasks.formats.writing import NewTask, write_task
from pawbench_mcp.tasks.model.files import (
    Blobs,
    TextFile,
    Tree,
    file_entry,
    folders_above,
    overlay,
    relative_path,
)
from pawbench_mcp.tasks.model.task import Task, is_test_file
from pawbench_mcp.tasks.projects import usual_commands

DRAFT_CHARACTERS = 6000
MAX_NAMES_SHOWN = 20
PROJECT_SECONDS = 1800
"""The agent's time for a task in a project."""
TURN_SECONDS = 600
MAX_SECONDS = 86_400

_TASK_ID = re.compile(r"[^\W_][\w.-]{0,63}")


async def make_task(context: ServerContext, request: TaskRequest, report: Callable[[str], None]) -> TaskAdded:
    """Raises InputError for a request that cannot be understood. A task that is unsound is rejected instead."""
    suite = new_suite_name(request.suite)
    folder = await saving.folder_of(context, suite)
    scratch = Path(await to_thread.run_sync(tempfile.mkdtemp, "", "pawbench-task-"))
    try:
        # Whatever is not accepted must leave nothing in the store.
        blobs = BlobFolder(scratch / "blobs")
        report("Reading the source")
        source = await SourceReader(context, blobs, folder).read(request.source, request.workspace)
        maker = _Maker(context, request, source, suite, folder, scratch, blobs, report, notes=source.notes)
        try:
            return await maker.make()
        except RejectedError as error:
            maker.validations.append(error.validation)
            return maker.rejected()
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(shutil.rmtree, scratch)


@dataclass
class _Maker:
    context: ServerContext
    request: TaskRequest
    source: Source
    suite: str
    folder: Path
    scratch: Path
    blobs: Blobs
    report: Callable[[str], None]
    notes: list[str]
    validations: list[Validation] = field(default_factory=list[Validation])
    task_id: str = ""

    async def make(self) -> TaskAdded:
        request, source, commit = self.request, self.source, self.source.commit
        if source.candidates is not None:
            advice = "Call add_task with source='REPOSITORY#COMMIT' for one of them. That runs its tests."
            return self._reply("draft", advice, draft=Draft(commits=source.candidates))
        if source.session and not (request.checks or request.test_command or request.rubric):
            return self._draft_of_log()
        if commit:
            validation.require_fix_and_tests(commit, bool(request.checks or request.test_command))

        new = await to_thread.run_sync(assemble, request, source, self.blobs)
        is_draft = not new.messages
        self.task_id = new.id
        if not is_draft:
            await saving.refuse_taken_id(self.context, self.suite, self.folder, new.id, request.replace)
        executor = await self._executor(new)

        failures: list[str] = []
        if new.test_command:
            self.report("Running the tests, without the solution and with it")
            _, task = await self._write(replace(new, messages=new.messages or ["A draft."]))
            tests = await validation.count_tests(task, executor)
            new.fail_to_pass, new.pass_to_pass = tests.fail_to_pass, tests.pass_to_pass
            failures = tests.failures_before
            detail = f"{len(new.fail_to_pass)} go from failing to passing, and {len(new.pass_to_pass)} keep passing."
            self.validations.append(Validation(check="tests", passed=True, detail=detail))
            self.notes += tests.notes

        if commit:
            names = await to_thread.run_sync(commit.needed_names, failures) if new.test_command else []
            if is_draft:
                return self._draft_of_commit(new, names)
            self.validations.append(
                await to_thread.run_sync(validation.check_request, request.prompt, commit, names)
            )
            if not self.validations[-1].passed:
                return self.rejected()
        return await self._audit_and_save(new, executor)

    def rejected(self) -> TaskAdded:
        return self._reply(
            "rejected", "Nothing was saved. Change what validation says, and call add_task again."
        )

    async def _audit_and_save(self, new: NewTask, executor: LocalExecutor) -> TaskAdded:
        self.report("Auditing the task")
        written, task = await self._write(new)
        validations, notes = await validation.audit(task, executor)
        self.validations += validations
        self.notes += notes
        if not all(each.passed for each in validations):
            return self.rejected()

        path = await saving.save(self.context, self.suite, self.folder, written, self.request.replace)
        if self.context.caller.is_assistant:  # It knows the answer, so the task is not held out from it.
            await note_seen(self.context.store, self.suite, new.id, "grading")
        advice = (
            f"start_run(suite='{self.suite}', tasks=['{new.id}']) runs it. "
            f"After editing its files, call add_suite(source='{self.folder}', name='{self.suite}')."
        )
        return self._reply("accepted", advice, path=str(path))

    async def _executor(self, new: NewTask) -> LocalExecutor:
        backend = (await choose_sandboxes(self.context)).name
        if backend == "local" and (self.request.source or new.setup):
            raise InputError("A source or a setup is tried only in a sandbox. Set PAWBENCH_SANDBOX to auto.")
        return audit_executor(backend, self.context.settings, self.blobs, self.report)

    async def _write(self, new: NewTask) -> tuple[Path, Task]:
        folder = Path(await to_thread.run_sync(tempfile.mkdtemp, "", "suite-", str(self.scratch)))
        try:
            return await to_thread.run_sync(write_task, new, folder, self.blobs)
        except InputError as error:
            raise RejectedError("loads", str(error)) from None

    def _draft_of_commit(self, new: NewTask, names: list[str]) -> TaskAdded:
        assert self.source.commit
        draft = Draft(
            message=shorten(self.source.commit.message, DRAFT_CHARACTERS // 4),
            change=shorten(self.source.commit.fix.decode(errors="replace"), DRAFT_CHARACTERS),
            setup=new.setup,
            test_command=new.test_command,
            fail_to_pass=new.fail_to_pass[:MAX_NAMES_SHOWN],
            fail_to_pass_count=len(new.fail_to_pass),
            pass_to_pass_count=len(new.pass_to_pass),
            needed_names=names,
        )
        advice = (
            "Call add_task again with a prompt: a short request in a colleague's words. Say what is wrong or wanted, "
            "with any needed_names, and not how to do it."
        )
        return self._reply("draft", advice, draft=draft)

    def _draft_of_log(self) -> TaskAdded:
        assert self.source.session
        messages = self.source.messages
        most = max(60, fair_share([len(message) for message in messages], DRAFT_CHARACTERS))
        draft = Draft(
            turns=[shorten(message, most) for message in messages[:100]],
            edited_files=list(self.source.session.originals)[:MAX_NAMES_SHOWN],
        )
        also = (
            ", and workspace: the folder or REPOSITORY#COMMIT that it began with"
            if self.source.lacks_start
            else ""
        )
        advice = (
            f"Call add_task again with a solution, and checks or a test_command{also}. "
            f"A prompt would take the place of the log's {counted(len(messages), 'turn')}."
        )
        return self._reply("draft", advice, draft=draft)

    def _reply(
        self, status: Status, advice: str, path: str | None = None, draft: Draft | None = None
    ) -> TaskAdded:
        return TaskAdded(
            status=status,
            suite=self.suite,
            task=self.task_id,
            path=path,
            validation=self.validations,
            draft=draft,
            notes=self.notes,
            next=advice,
        )


def assemble(request: TaskRequest, source: Source, blobs: Blobs) -> NewTask:
    """Raises RejectedError if a part is missing. Only a commit's draft has no message. Does blocking I/O."""
    given = _given_files(request.files, blobs)
    messages = [request.prompt.strip()] if request.prompt.strip() else source.messages
    new = NewTask(
        id=_task_id(request.task.strip(), source, messages),
        messages=messages,
        files=overlay(source.files, given),
        is_repository=source.is_repository,
        labels=request.labels,
        setup=request.setup,
        checks=request.checks,
        test_command=request.test_command,
        rubric=request.rubric,
        solution=_in_last_turn(request.solution, len(messages)),
        wrong_solutions=[_in_last_turn(script, len(messages)) for script in request.wrong_solutions],
        origin=source.origin,
    )
    if source.files or source.session:
        new.timeout_seconds = min(MAX_SECONDS, max(PROJECT_SECONDS, TURN_SECONDS * len(messages)))
    if source.commit and not new.solution:
        new.solution = source.commit.solution()

    if source.commit and (new.test_command or not new.checks):
        for path, entry in overlay(source.commit.after, given).items():
            if is_test_file(path) and not is_secret_name(path):
                new.test_files[path] = entry
    if new.test_files or (source.files and new.test_command):
        usual = usual_commands(new.files | new.test_files, blobs)
        new.setup = new.setup or usual.setup
        new.test_command = new.test_command or usual.test_command

    missing: list[str] = []
    if not (messages or source.commit):
        missing.append("Give a prompt: the request, as a colleague would write it.")
    if source.lacks_start and not given:
        missing.append("Give workspace or files, as the log's starting files were not found.")
    if not (new.checks or new.test_command):
        missing.append(
            "Give checks or a test_command. No model is called, so a rubric alone cannot be tested."
        )
    if not new.solution:
        missing.append("Give a solution: bash that does the task, to show that the checks can be passed.")
    if missing:
        raise RejectedError("complete", " ".join(missing))
    return new


def _given_files(files: list[TextFile], blobs: Blobs) -> Tree:
    paths = [relative_path(file.path) for file in files]
    folders = folders_above(paths)
    tree: Tree = {}
    for path, file in zip(paths, files, strict=True):
        if path in tree or path in folders:
            raise InputError(
                f"files has {path!r} twice, or as both a file and a folder. Give each path once."
            )
        tree[path] = file_entry(blobs, file.content.encode(errors="replace"))
    return tree


def _task_id(given: str, source: Source, messages: list[str]) -> str:
    if given and not _TASK_ID.fullmatch(given):
        raise InputError(
            f"{given[:100]!r} cannot be a task's id. Use up to 64 letters, digits, dots and dashes."
        )
    if given:
        return given
    if source.commit:
        return f"commit-{source.commit.hash[:8]}"
    words = re.findall(r"[^\W_]+", "".join(messages[:1]).lower())
    return "-".join(words[:5])[:64] or "task"


def _in_last_turn(script: str, turns: int) -> str:
    """A solution runs in every turn. One that does not ask which it is was written to run once."""
    if turns < 2 or not script.strip() or re.search(r"\$\{?TURN\b", script):
        return script
    return f'[ "$TURN" = {turns} ] || exit 0\n{script}'
