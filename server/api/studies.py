"""Reading a study, and adding a note to one."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.server.analysis.comparison import Summarised
from pawbench_mcp.server.analysis.selection import find_name
from pawbench_mcp.server.analysis.study import RunInStudy, StudyRecord, StudySummary, next_step, review_study
from pawbench_mcp.server.analysis.study_runs import load_study_runs, runs_of_study
from pawbench_mcp.server.api.operation import finish_job
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.paging import Page, fitted
from pawbench_mcp.store.runs import load_run, load_runs
from pawbench_mcp.store.studies import Note, StudyRun, StudySide, save_note
from pawbench_mcp.store.variants import load_variant
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.harness import STOCK_SUMMARIES, HarnessChoice, Variant
from pawbench_mcp.tasks.model.masking import Secrets

MAX_RUNS_SHOWN = 20
PAGE_BYTES = 16_000
"""For a page's runs. Its variants' content gets as much again, and the notes half as much."""
MAX_FILES_SHOWN = 20
MAX_TEXT_BYTES = 1_000_000


class VariantInStudy(Frozen):
    name: str
    harness: str
    """As its latest run named it."""
    content: dict[str, Any]
    """What each of its parts changes, by the part's name."""
    outcome: str
    """That of its latest try, unless it is the confirmed one."""
    run_ids: list[str]
    holds_answers_to: list[str]


class Study(Page, StudySummary, Summarised):  # The fields of the last base come first.
    variants: list[VariantInStudy]
    """Those of this page's runs, and the confirmed one."""
    runs: list[RunInStudy]
    """Newest first. These are what is paged."""
    notes: list[Note]
    """Newest first: all of them on the first page, as far as they fit, and then those of the page's runs."""
    next: str


class Studies(Page, Summarised):
    studies: list[StudySummary]
    next: str


class NoteAdded(Frozen):
    run_id: str
    next: str = "get_study shows it, with all that was tried."


async def get_study(
    context: ServerContext, suite: str = "", harness: str = "", model: str = "", cursor: str = ""
) -> Study | Studies:
    """All that was tried for a suite, model and base harness: variants, verdicts, notes, what held-out tasks
    confirmed, and the next step. No arguments: the latest, and a list."""
    key = ("get_study", suite, harness, model, cursor)
    return await finish_job(context, key, partial(_read_study, context, suite, harness, model, cursor))


async def add_note(
    context: ServerContext, run_id: str, text: Annotated[str, Field(max_length=4000)]
) -> NoteAdded:
    """Keep a conclusion about a run, for get_study to show in later conversations."""
    run = await load_run(context.store, run_id)
    if not text.strip():
        raise InputError("The note is empty. Write what you concluded, and why.")
    await save_note(context.store, run.id, Secrets(context.settings.secrets).mask_text(text.strip()))
    return NoteAdded(run_id=run.id)


async def _read_study(
    context: ServerContext, suite: str, harness: str, model: str, cursor: str
) -> Study | Studies:
    studies = await _find_studies(context, suite.strip(), harness.strip(), model.strip())
    if len(studies) == 1 and (suite or harness or model):
        return await _show(context, await _review(context, studies[0]), cursor)

    page, position = context.caller.paginate(range(len(studies)), MAX_RUNS_SHOWN, cursor)
    if not page:
        advice = "list_runs shows other runs. start_run with slice='split=dev' and a model begins a study."
        return Studies(summary="There is no such study yet.", studies=[], next=advice, **position)

    reviewed = [await _review(context, studies[index]) for index in page]
    latest = reviewed[0]
    summary = f"The latest of these studies ends at {latest.runs[-1].run_id}. {latest.describe()}"
    if notes := _newest_notes(latest.runs):
        summary += f" Its last note: {fitted(notes[0].text, 500)}"
    advice = f"{await next_step(context.store, latest)} get_study with a suite and a harness shows all that was tried."
    return Studies(summary=summary, studies=[study.overview() for study in reviewed], next=advice, **position)


def _newest_notes(runs: Iterable[StudyRun]) -> list[Note]:
    notes = [note for run in runs for note in run.notes]
    return sorted(notes, key=lambda note: note.noted_at)[::-1]


async def _find_studies(context: ServerContext, suite: str, harness: str, model: str) -> list[list[StudyRun]]:
    """Return the runs of each study that fits, the latest study first. Raises InputError for an unknown name."""
    runs = matching = await load_study_runs(context.store)
    for kind, given in (("suite", suite), ("harness", harness.partition("+")[0]), ("model", model)):
        if given and runs:
            name = find_name(kind, given, (name for run in runs for name in _names_of(run)[kind]))
            matching = [run for run in matching if name in _names_of(run)[kind]]

    studies: list[list[StudyRun]] = []
    placed: set[tuple[str, str, str]] = set()
    for run in reversed(matching):
        if (run.suite, run.model, run.family) not in placed:
            studies.append(await runs_of_study(context.store, runs, run.suite, (run.model, run.family)))
            placed.update((other.suite, other.model, other.family) for other in studies[-1])
    return studies


def _names_of(run: StudyRun) -> dict[str, set[str]]:
    names = {"suite": {run.suite}, "harness": {run.family}, "model": {run.model}}
    for side in run.sides:
        with_version = side.harness.partition("+")[0]
        names["harness"] |= {with_version, with_version.partition("@")[0]}
        names["model"].add(side.model)
    return names


async def _review(context: ServerContext, runs: Sequence[StudyRun]) -> StudyRecord:
    stored = {run.id: run for run in await load_runs(context.store)}
    return await review_study(
        context, [run for run in runs if run.is_deleted or run.run_id in stored], stored
    )


async def _show(context: ServerContext, study: StudyRecord, cursor: str) -> Study:
    newest_first = list(reversed(study.runs))
    shown = [study.show_run(run) for run in newest_first]
    runs, position = context.caller.paginate(shown, MAX_RUNS_SHOWN, cursor)
    while context.caller.is_assistant and len(runs) > 1 and _size(runs) > PAGE_BYTES:
        runs, position = context.caller.paginate(shown, len(runs) - 1, cursor)
    on_page = {run.run_id for run in runs}

    sides: dict[str, tuple[StudyRun, StudySide]] = {}
    for run in newest_first:
        for side in run.sides:
            is_confirmed = study.confirmed and study.confirmed.side.content == side.content
            if side.content in study.names and (run.run_id in on_page or is_confirmed):
                sides.setdefault(side.content, (run, side))
    room = PAGE_BYTES // max(1, len(sides)) if context.caller.is_assistant else MAX_TEXT_BYTES
    variants = [await _show_variant(context, study, run, side, room) for run, side in sides.values()]

    notes = _newest_notes(run for run in study.runs if not cursor or run.run_id in on_page)
    summary = study.describe()
    if context.caller.is_assistant and _size(notes) > PAGE_BYTES // 2:
        summary += f" Of its {len(notes)} notes, only the latest fit here. The command `study` shows all."
        while len(notes) > 1 and _size(notes) > PAGE_BYTES // 2:
            notes.pop()
    return Study(
        **dict(study.overview()),
        **position,
        summary=summary,
        variants=variants,
        runs=runs,
        notes=notes,
        next=await next_step(context.store, study),
    )


def _size(items: Sequence[Frozen]) -> int:
    return sum(len(item.model_dump_json().encode()) for item in items)


async def _show_variant(
    context: ServerContext, study: StudyRecord, run: StudyRun, side: StudySide, room: int
) -> VariantInStudy:
    """`room` is about how many bytes its content may take."""
    choice = None if run.is_deleted else study.stored[run.run_id].plan.harnesses.get(side.harness)
    definitions = {variant.name: variant for variant in choice.definitions} if choice else {}
    content: dict[str, Any] = {}
    for name, version in side.variants.items():
        variant = definitions.get(name) or await load_variant(context.store, name, version)
        if variant.is_stock if variant else name in STOCK_SUMMARIES or not version:
            content[name] = STOCK_SUMMARIES.get(name, "A switch of the harness.")
        elif variant:
            share = room // len(side.variants)
            content[name] = await to_thread.run_sync(_content_of, variant, context.store.blobs, share)

    tries = [one for one in study.tries if one.side.content == side.content]
    answered: set[str] = set()
    for one in tries:
        if one.comparison:
            answered.update(study.stored[one.run.run_id].plan.answers.get(one.side.harness, ()))
            for difference in one.comparison.differences:
                if difference.setting != "variants":
                    content[difference.setting] = difference.candidate

    is_confirmed = study.confirmed and study.confirmed.side.content == side.content
    shown = VariantInStudy(
        name=study.names[side.content],
        harness=side.harness,
        content=content,
        outcome="confirmed" if is_confirmed else tries[-1].outcome if tries else "control",
        run_ids=list(dict.fromkeys(one.run.run_id for one in tries))[-MAX_RUNS_SHOWN:],
        holds_answers_to=sorted(answered)[:MAX_FILES_SHOWN],
    )
    return Secrets(context.settings.secrets).mask_model(shown)


def _content_of(variant: Variant, blobs: Blobs, room: int) -> dict[str, Any]:
    """Give a variant as `add_variant` takes it, with its skills among the files. Does blocking I/O."""
    entries = variant.files | {f"skills/{path}": entry for path, entry in variant.skills.items()}
    paths = [path for path, entry in entries.items() if entry.kind == "file"]
    paths.sort(key=lambda path: path.startswith("skills/") and not path.endswith("/SKILL.md"))
    shown = paths[: max(1, min(MAX_FILES_SHOWN, room // 500))]
    share = room // (1 + len(shown) + len(variant.mcp_servers))

    files: list[dict[str, str]] = []
    for path in shown:
        try:
            text = read_bytes(blobs, entries[path].digest, MAX_TEXT_BYTES).decode()
        except (UnicodeDecodeError, FileNotFoundError):
            text = "[not readable as text]"
        files.append({"path": path, "content": fitted(text, share)})

    tokens = Secrets(HarnessChoice(label="", name="", version="", definitions=(variant,)).secrets)
    content = {
        "version": variant.version,
        "instructions": fitted(variant.instructions, share),
        "files": files,
        "files_not_shown": len(paths) - len(shown),
        "mcp_servers": [
            {"name": server.name, "command": fitted(tokens.mask_text(server.command), share)}
            for server in variant.mcp_servers
        ],
        "hide_tools": list(variant.hide_tools),
        "parameters": variant.parameters,
    }
    return {key: value for key, value in content.items() if value}
