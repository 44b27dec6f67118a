"""Tools for browsing a suite. None gives away how a task is graded unless asked to."""

from typing import Annotated

from anyio import to_thread
from pydantic import Field
from pydantic_core import to_json

from pawbench_mcp.server.core.paging import MAX_PAGE_BYTES, PAGE_BYTES, Page, fill_page, paginate, read_cursor
from pawbench_mcp.server.core.suite_cache import GAP, NOTE, name_without_hints
from pawbench_mcp.server.core.suites import default_note, find_header, find_suite, find_suite_task
from pawbench_mcp.server.mcp.tools.base import Call, Limit, Offset, SliceText, SuiteName, Toolset, context_of
from pawbench_mcp.store.attempts import note_reveal
from pawbench_mcp.store.suites import count_tasks, load_task_range
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Task, Weights
from pawbench_mcp.tasks.slices import Slice

TOOLS = Toolset()

TEXT_BYTES = 30_000
_MIN_SUMMARY_BYTES = 160
_USUAL_TASKS_ON_A_PAGE = PAGE_BYTES // _MIN_SUMMARY_BYTES
_MAX_TASKS_ON_A_PAGE = MAX_PAGE_BYTES // _MIN_SUMMARY_BYTES
_GRADING_TEXTS = ("expected_behavior", "criteria", "rubric", "checks", "solution")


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
    warnings: list[str]
    later_turns: str | None = None
    persona: str | None = None
    expected_behavior: str | None = None
    criteria: str | None = None
    rubric: str | None = None
    checks: str | None = None
    solution: str | None = None
    weights: Weights | None = None
    answer_keys: list[str] | None = None
    next_offset: int | None
    note: str = ""
    next: str = "start_run(tasks=[...]) runs it, and start_attempt lets you try it yourself."


def task_detail(suite: str, task: Task, include_grading: bool = False, offset: int = 0) -> TaskDetail:
    """Describe a task. If its texts are too long for one reply, each shows the same range of characters."""
    names = ["prompt", *_GRADING_TEXTS] if include_grading else ["prompt"]
    texts: dict[str, str] = {name: getattr(task, name) for name in names}
    if include_grading:
        texts |= _conversation_texts(task)
    longest = max(map(len, texts.values()))

    def page() -> dict[str, str]:
        return {name: text[offset : offset + window] for name, text in texts.items()}

    window = min(longest, TEXT_BYTES)
    while len(to_json(page())) > TEXT_BYTES:
        window = window * 3 // 4

    files = [path for path, entry in task.files.items() if entry.kind != "folder"]
    fields: dict[str, object] = {
        **dict(TaskSummary.of(task)),
        **page(),
        "suite": suite,
        "hash": task.hash,
        "timeout_seconds": task.timeout_seconds,
        "instrument": task.instrument,
        "warnings": task.warnings,
        "turns": [
            TurnOutline(number=number, new_session=turn.new_session)
            for number, turn in enumerate(task.turns, start=1)
        ],
        "has_simulated_user": bool(task.persona),
        "files": paginate(files, None, "")[0],
        "file_count": len(files),
        "next_offset": offset + window if offset + window < longest else None,
    }
    if include_grading:
        fields |= {"name": task.name, "weights": task.weights, "answer_keys": list(task.answer_keys)[:50]}
    return TaskDetail.model_validate(fields)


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


@TOOLS.add("reads")
async def list_slices(call: Call, suite: SuiteName = "", limit: Limit = 500, cursor: str = "") -> Slices:
    """Every label value in a suite, with its number of tasks."""
    context = context_of(call)
    found = await find_suite(context, suite)
    slice_counts = await to_thread.run_sync(lambda: context.suites.indexed(found).slice_counts)
    counted = [
        SliceCount(dimension=dimension, value=value, count=count)
        for dimension, counts in slice_counts.items()
        if dimension != "task"
        for value, count in counts.most_common()
    ]
    slices, position = paginate(counted, limit, cursor)
    note = default_note(suite, found)
    return Slices(suite=found.name, task_count=len(found.tasks), slices=slices, note=note, **position)


@TOOLS.add("reads")
async def list_tasks(
    call: Call,
    suite: SuiteName = "",
    slice: SliceText = "",
    query: Annotated[str, Field(description="Text to find in the id, name, tags or prompt")] = "",
    limit: Limit = None,
    cursor: str = "",
) -> Tasks:
    """The tasks of a suite or a slice, with their labels."""
    context = context_of(call)
    name = (await find_header(context, suite)).name
    start = read_cursor(cursor)

    if slice or query:
        indexed = context.suites.indexed(await find_suite(context, name))
        chosen, matching = await to_thread.run_sync(indexed.search, slice, query)
        candidates, total = matching[start : start + _MAX_TASKS_ON_A_PAGE], len(matching)
    else:
        count = min(limit or _USUAL_TASKS_ON_A_PAGE, _MAX_TASKS_ON_A_PAGE)
        candidates = await load_task_range(context.store, name, start, count)
        chosen, total = Slice(), await count_tasks(context.store, name)

    tasks, position = fill_page(map(TaskSummary.of, candidates), limit, start, total)
    return Tasks(suite=name, slice=str(chosen), tasks=tasks, note=_note(suite, name, tasks), **position)


@TOOLS.add("reads")
async def get_task(
    call: Call,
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
    context = context_of(call)
    name, chosen = await find_suite_task(context, suite, task)

    if include_grading:
        await note_reveal(context.store, name, chosen.id)
    detail = task_detail(name, chosen, include_grading, offset)
    return detail.model_copy(update={"note": _note(suite, name, [] if include_grading else [detail])})
