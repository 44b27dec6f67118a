"""Adding a suite, and browsing its tasks. Nothing here gives away how a task is graded unless asked to."""

from typing import Annotated, Any

from anyio import to_thread
from pydantic import Field
from pydantic_core import to_json

from pawbench_mcp.server.api.operation import ASK_AGAIN, JobStatus, Limit, Offset, SliceText, SuiteName, Wait
from pawbench_mcp.server.core.context import Caller, ServerContext
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Job
from pawbench_mcp.server.core.paging import MAX_PAGE_BYTES, PAGE_BYTES, Page, fill_page, paginate, read_cursor
from pawbench_mcp.server.core.suite_cache import GAP, NOTE, name_without_hints
from pawbench_mcp.server.core.suites import (
    RESERVED_NAMES,
    default_note,
    find_header,
    find_suite,
    find_suite_task,
    new_suite_name,
    read_suite,
    source_warning,
    with_settings,
)
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.store.suites import count_tasks, load_task_range, save_suite
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Problem, Suite, Task, Weights
from pawbench_mcp.tasks.slices import Slice
from pawbench_mcp.tasks.sources import KNOWN_SOURCES, WORKBUDDY_LICENCE, default_name

TEXT_BYTES = 30_000
_MIN_SUMMARY_BYTES = 160
_USUAL_TASKS_ON_A_PAGE = PAGE_BYTES // _MIN_SUMMARY_BYTES
_MAX_TASKS_ON_A_PAGE = MAX_PAGE_BYTES // _MIN_SUMMARY_BYTES
_GRADING_TEXTS = ("expected_behavior", "criteria", "rubric", "checks", "solution")


class SuiteAdded(Frozen):
    status: JobStatus
    suite: str | None = None
    version: str | None = None
    task_count: int | None = None
    problems: list[Problem] = []
    problem_count: int = 0
    licence: str = ""
    warning: str = ""
    next: str


class SliceCount(Frozen):
    dimension: str
    value: str
    count: int


class Slices(Page):
    suite: str
    task_count: int
    slices: list[SliceCount]
    note: str
    next: str = "Use a value as the slice of list_tasks, start_run or get_leaderboard."


class TaskSummary(Frozen):
    id: str
    name: str
    scenario: str
    capabilities: tuple[str, ...]
    complexity: str
    modality: str
    environment: str
    source: str
    grading: str
    category: str
    subset: str
    tags: tuple[str, ...]

    @staticmethod
    def of(task: Task) -> "TaskSummary":
        return TaskSummary(
            id=task.id,
            name=name_without_hints(task),
            **task.labels.model_dump(include=set(TaskSummary.model_fields)),
        )


class Tasks(Page):
    suite: str
    slice: str
    tasks: list[TaskSummary]
    note: str
    next: str = "get_task shows one; start_run runs them; start_attempt lets you try one yourself."


class TurnOutline(Frozen):
    number: int
    new_session: bool


class TaskDetail(TaskSummary):
    suite: str
    hash: str
    timeout_seconds: float
    instrument: str
    prompt: str
    turns: list[TurnOutline] = []
    """The written turns of a conversation. The first one's message is `prompt`."""
    has_simulated_user: bool = False
    files: list[str]
    file_count: int
    sites: list[str] = []
    """The hosts of its simulated web."""
    warnings: list[str]
    later_turns: str | None = None
    persona: str | None = None
    expected_behavior: str | None = None
    criteria: str | None = None
    rubric: str | None = None
    checks: str | None = None
    tests: str | None = None
    solution: str | None = None
    weights: Weights | None = None
    answer_keys: list[str] | None = None
    next_offset: int | None
    note: str = ""
    next: str = "start_run(tasks=[...]) runs it, and start_attempt lets you try it yourself."


async def add_suite(
    context: ServerContext,
    source: Annotated[
        str,
        Field(
            description=f"A name ({', '.join(KNOWN_SOURCES)}), a folder, one task's file, an archive or its URL, "
            "or a git URL with optional #revision. workbuddy-security holds malware samples: ask the user first"
        ),
    ],
    name: Annotated[str, Field(description="Default: the last part of source")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> SuiteAdded:
    """Copy a suite of tasks into the store, in place of one of the same name. Add it again after editing it;
    earlier results keep their versions."""

    async def add(job: Job[Suite]) -> Suite:
        job.report("Reading the suite")
        return await _read_and_store(context, await context.admission.source(context, source), name)

    job = await context.jobs.join(("add", source, name), add, context.caller.poller(wait_seconds))
    suite = job.result
    if not suite:
        return SuiteAdded(status="running", warning=source_warning(source), next=ASK_AGAIN)

    return SuiteAdded(
        status="finished",
        suite=suite.name,
        version=suite.version,
        task_count=len(suite.tasks),
        problems=context.caller.paginate(suite.problems, None, "")[0],
        problem_count=len(suite.problems),
        licence=_licence_note(suite),
        warning=source_warning(source),
        next=_how_to_use(suite, source),
    )


def _how_to_use(suite: Suite, source: str) -> str:
    if not any(task.skill_case for task in suite.tasks):
        return "list_slices shows what it covers, audit_suite checks it, and start_run runs it."
    return (
        f"add_variant(name='with-skill', skills={[source]}) installs the skill. Then "
        f"start_run(suite='{suite.name}', harnesses=['HARNESS', 'HARNESS+with-skill']) tests it."
    )


async def _read_and_store(context: ServerContext, source: str, name: str) -> Suite:
    """Copy a suite into the store. One of the same name is replaced, and results keep the tasks that they ran."""
    source = unquoted(source)
    if not source:
        raise InputError(
            f"Give a source: a folder, a task file, an archive, a git URL, or one of {', '.join(KNOWN_SOURCES)}."
        )

    known = KNOWN_SOURCES | context.settings.sources
    name = new_suite_name(name.strip() or (source if source.lower() in known else default_name(source)))
    if name in RESERVED_NAMES:
        raise InputError(f"{name} is the name of a bundled suite. Give another name.")

    location = known.get(source.lower(), source)
    suite = await to_thread.run_sync(read_suite, name, location, context.store.blobs, abandon_on_cancel=True)
    if not suite.tasks:
        first = suite.problems[0]
        raise InputError(
            f"None of the {len(suite.problems)} tasks could be read, so nothing was added. {first}"
        )

    suite = with_settings(suite, context.settings)
    await save_suite(context.store, suite)
    return suite


def _licence_note(suite: Suite) -> str:
    """For a suite whose terms the user might not expect."""
    is_workbuddy = suite.name.startswith("workbuddy") or suite.tasks[0].labels.source.startswith("wb-bench")
    return WORKBUDDY_LICENCE if is_workbuddy else ""


async def list_slices(
    context: ServerContext, suite: SuiteName = "", limit: Limit = 500, cursor: str = ""
) -> Slices:
    """Every label value in a suite, with its number of tasks."""
    found = await find_suite(context, suite)
    slice_counts = await to_thread.run_sync(lambda: context.suites.indexed(found).slice_counts)
    listed: list[SliceCount] = []
    for dimension, counts in slice_counts.items():
        if dimension != "task":
            listed += [
                SliceCount(dimension=dimension, value=value, count=count)
                for value, count in counts.most_common()
            ]
    slices, position = context.caller.paginate(listed, limit, cursor)
    note = default_note(suite, found.name)
    return Slices(suite=found.name, task_count=len(found.tasks), slices=slices, note=note, **position)


async def list_tasks(
    context: ServerContext,
    suite: SuiteName = "",
    slice: SliceText = "",
    query: Annotated[str, Field(description="Text to find in the id, name, tags or prompt")] = "",
    limit: Limit = None,
    cursor: str = "",
) -> Tasks:
    """The tasks of a suite or a slice, with their labels."""
    name = (await find_header(context, suite)).name
    start = read_cursor(cursor)

    if slice or query or not context.caller.is_assistant:
        indexed = context.suites.indexed(await find_suite(context, name))
        chosen, matching = await to_thread.run_sync(indexed.search, slice, query)
        candidates, total = matching[start:], len(matching)
    else:  # One page of a whole suite needs only its own tasks to be parsed.
        count = min(limit or _USUAL_TASKS_ON_A_PAGE, _MAX_TASKS_ON_A_PAGE)
        candidates = await load_task_range(context.store, name, start, count)
        chosen, total = Slice(), await count_tasks(context.store, name)

    summaries = map(TaskSummary.of, candidates)
    if context.caller.is_assistant:
        tasks, position = fill_page(summaries, limit, start, total)
    else:
        tasks, position = context.caller.paginate(list(summaries), limit, cursor)
    return Tasks(suite=name, slice=str(chosen), tasks=tasks, note=_note(suite, name, tasks), **position)


async def get_task(
    context: ServerContext,
    task: str,
    suite: SuiteName = "",
    include_grading: Annotated[
        bool,
        Field(
            description="Also checks, rubric, solution, later turns, persona. Marks later attempts saw_grading"
        ),
    ] = False,
    offset: Annotated[Offset, Field(description="next_offset, for long texts")] = 0,
) -> TaskDetail:
    """One task's prompt, files and labels."""
    name, chosen = await find_suite_task(context, suite, task)

    await note_seen(context.store, name, chosen.id, "grading" if include_grading else "prompt")
    detail = task_detail(name, chosen, context.caller, include_grading, offset)
    return detail.model_copy(update={"note": _note(suite, name, [] if include_grading else [detail])})


def task_detail(
    suite: str, task: Task, caller: Caller, include_grading: bool = False, offset: int = 0
) -> TaskDetail:
    """Describe a task. If its texts are too long for one reply, each shows the same range of characters."""
    names = ["prompt", *_GRADING_TEXTS] if include_grading else ["prompt"]
    texts: dict[str, str] = {name: getattr(task, name) for name in names}
    if include_grading:
        texts |= _conversation_texts(task)
        if tests := task.repository_tests:
            texts["tests"] = "\n".join([tests.command, "", *tests.fail_to_pass])
    longest = max(map(len, texts.values()))

    def page() -> dict[str, str]:
        return {name: text[offset : offset + window] for name, text in texts.items()}

    window = min(longest, TEXT_BYTES) if caller.is_assistant else longest
    while caller.is_assistant and len(to_json(page())) > TEXT_BYTES:
        window = window * 3 // 4

    files = [path for path, entry in task.files.items() if entry.kind != "folder"]
    summary = TaskSummary.of(task)
    if include_grading:
        summary = summary.model_copy(update={"name": task.name})
    turns = [
        TurnOutline(number=number, new_session=turn.new_session) for number, turn in enumerate(task.turns, 1)
    ]
    shown: dict[str, Any] = page()
    return TaskDetail(
        **dict(summary),
        **shown,
        suite=suite,
        hash=task.hash,
        timeout_seconds=task.timeout_seconds,
        instrument=task.instrument,
        warnings=list(task.warnings),
        turns=turns,
        has_simulated_user=bool(task.persona),
        files=paginate(files, None, "")[0],
        file_count=len(files),
        sites=task.web.sites if task.web else [],
        weights=task.weights if include_grading else None,
        answer_keys=list(task.answer_keys)[:50] if include_grading else None,
        next_offset=offset + window if offset + window < longest else None,
    )


def _note(asked_suite: str, suite: str, shown: list[TaskSummary]) -> str:
    has_gaps = any(GAP in task.name for task in shown)
    return f"{default_note(asked_suite, suite)} {NOTE if has_gaps else ''}".strip()


def _conversation_texts(task: Task) -> dict[str, str]:
    """Write out what the user will say and knows. An agent that read this would not have to ask or remember."""
    texts: dict[str, str] = {}
    paragraphs: list[str] = []
    for number, turn in enumerate(task.turns[1:], start=2):
        paragraphs.append(f"## Turn {number}, in a new session" if turn.new_session else f"## Turn {number}")
        for edit in turn.edits:
            paragraphs.append(f"The user edits a file first: {edit.model_dump_json(exclude_defaults=True)}")
        paragraphs.append(turn.message)
    if paragraphs:
        texts["later_turns"] = "\n\n".join(paragraphs)

    if task.persona:
        background = [f"## {name}\n\n{text}" for name, text in task.persona.background.items()]
        texts["persona"] = "\n\n".join([task.persona.description, *background])
    return texts
