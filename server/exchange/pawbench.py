"""PawBench's own files: reading its run files and submissions, and making submissions for its site.

A run file is what PawBench's runner writes: one model's results in one harness, task by task. A submission holds only
means (`store/submissions.py`), and by PawBench's convention they count a gap as 0.
"""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from anyio import to_thread
from pydantic import Field, FiniteFloat, ValidationError, model_validator

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.server.analysis.pairs import PairResults, is_chosen
from pawbench_mcp.server.analysis.results import Results, View, start_run_call
from pawbench_mcp.server.analysis.scores import Summary, is_covered, lower_bound, summarise
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, suite_names
from pawbench_mcp.server.exchange.external import (
    MAX_FILE_BYTES,
    MAX_FOLDERS,
    ExternalModel,
    Tokens,
    file_version,
    is_searched,
    refusal,
)
from pawbench_mcp.store.imports.records import CellRows, ImportedRun, finished_cell, numbered
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.store.submissions import Name, Submission
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid, some_of, unknown
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.text import counted, shorten
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.grade import Grade, Verdict
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.task import Labels, Suite, Task, find_task
from pawbench_mcp.tasks.slices import DIMENSIONS, Slice
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

DEFAULT_SUITE = "pawbench"
IMPORTED = "imported"
"""The harness version that is recorded for imported results."""
DIGITS = 4
"""The decimal places of a mean in a submission."""
MAX_NOTES = 20

_FORMER_NAMES = {"copaw": "qwenpaw"}
_LABEL_TABLES: dict[str, Callable[[Labels], Iterable[str]]] = {
    **{name: values for name, values in DIMENSIONS.items() if name not in ("subset", "tag")},
    "scenario": lambda labels: [labels.scenario],
    "scenario_top": lambda labels: [labels.scenario.partition("/")[0]],
    "channel": lambda labels: labels.channels,
    "subcategory": lambda labels: [labels.subcategory],
}

Amount = Annotated[FiniteFloat, Field(ge=0, strict=True)]


class TokenUsage(ExternalModel):
    prompt_tokens: Tokens = 0
    completion_tokens: Tokens = 0


class TaskResult(ExternalModel):
    task_id: Name
    task_name: str = ""
    score: Amount
    max_score: Annotated[Amount, Field(gt=0)] = 1
    status: Literal["success", "timeout", "error"] = "success"
    grading_type: str = ""
    breakdown: dict[str, FiniteFloat] = {}
    notes: str | None = None
    error: str | None = None
    execution_time: Amount | None = None
    usage: TokenUsage = TokenUsage()
    timed_out: bool = False

    @model_validator(mode="after")
    def _score_is_in_range(self) -> Self:
        if self.score > self.max_score:
            raise ValueError("score is above max_score")
        return self

    @property
    def is_graded(self) -> bool:
        """The status `error` alone means that the agent exited with an error. Its work is graded even so."""
        if self.grading_type:
            return self.grading_type != "error"
        return self.status != "error"

    @property
    def ending(self) -> Ending | None:
        if self.timed_out or self.status == "timeout":
            return "timeout"
        if not self.is_graded:
            return None
        return "harness_crash" if self.status == "error" else "finished"


class RunFile(ExternalModel):
    model: Name
    results: Annotated[list[TaskResult], Field(min_length=1)]
    timestamp: object = Field(default=None, exclude=True)
    """When the runner last wrote the file, which it does after every task."""


_Document = tuple[Path, Submission | RunFile]
"""A submission or a run, with its file. One file may hold several."""


async def read_files(
    context: ServerContext, path: Path, suite_name: str, harness: str
) -> tuple[list[ImportedRun], list[str]]:
    """Read a result file, or all those under a folder, as runs of one suite. Also returns notes.

    Raises InputError at the first file that is invalid, or if there are no results.
    """
    documents, others = await to_thread.run_sync(_read_documents, path)
    name = await _choose_suite(context, documents, suite_name)

    # Only run files need the tasks, so published submissions can be read before the suite is downloaded.
    has_tasks = any(isinstance(document, RunFile) for _, document in documents)
    suite = await find_suite(context, name) if has_tasks else Suite(name=name, source="", tasks=())
    runs = await to_thread.run_sync(_runs_of, documents, suite, harness.strip().lower())
    notes = [f"Skipped, as they hold no results: {some_of(others, 10)}."] if others else []
    return runs, notes


def submissions_of(loaded: Sequence[Results]) -> tuple[list[tuple[str, Submission]], list[str]]:
    """Make a submission for each pair and subset, with its suite's name. Also returns notes.

    A pair is left out unless it was asked to run nearly all of the tasks. Raises InputError if that leaves none.
    """
    made: list[tuple[str, Submission]] = []
    notes: list[str] = []
    with_gaps: list[str] = []
    for results in loaded:
        for view in results.views(Slice()):
            notes += view.notes
            for pair in view.pairs:
                if pair.submission:
                    made.append((results.suite, pair.submission))
                    continue
                summary = summarise(pair, view.slice_tasks, view.slice)
                if obstacle := _obstacle(pair, summary, view):
                    notes.append(f"Left out: {pair.name} {obstacle}")
                    continue
                made.append((results.suite, _submission_of(pair, summary, view)))
                if summary.score_bounds and summary.score_bounds[0] < summary.score_bounds[1]:
                    with_gaps.append(f"{pair.name} ({summary.coverage:.0%} of its tasks scored)")

    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"{len(notes) - MAX_NOTES} more are left out."]
    if not made:
        raise InputError(f"There is nothing to submit. {' '.join(notes)} csv and html take any results.")
    if with_gaps:
        notes.append(f"As in PawBench, gaps count as 0, so these are lower bounds: {some_of(with_gaps, 5)}.")
    if varied := sum("variation" in submission.model_fields_set for _, submission in made):
        notes.append(
            f"{varied} of these ran with different settings, which the field variation names in each file."
        )
    return made, notes


def _read_documents(path: Path) -> tuple[list[_Document], list[str]]:
    """Parse the result files, and name the JSON files that hold something else. Does blocking I/O."""
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a file or a folder of results on the server's machine."
        )

    documents: list[_Document] = []
    others: list[str] = []
    for file in _json_files(path) if path.is_dir() else [path]:
        try:
            found = _read(file)
        except InputError as error:
            raise refusal(file, str(error)) from None
        documents += [(file, document) for document in found]
        if not found:
            others.append(file.name)

    if not documents:
        raise InputError(
            f"{path} holds no PawBench results. A submission is a JSON file with model, harness and overall, "
            "and a run file is one with model and results. It is no Harbor job either, whose trials each have a "
            "folder with a result.json. To import a bundle, give its file."
        )
    return documents, others


def _json_files(folder: Path) -> list[Path]:
    if (folder / "submissions").is_dir():  # A checkout of PawBench.
        folder /= "submissions"

    files: list[Path] = []
    for count, (parent, folders, names) in enumerate(os.walk(folder)):
        if count > MAX_FOLDERS:
            raise InputError(f"{folder} has over {MAX_FOLDERS} folders. Give the one that holds the results.")
        folders[:] = [name for name in folders if is_searched(name)]
        files += [Path(parent, name) for name in names if name.lower().endswith(".json") and name[0] != "."]
    return sorted(files)


def _read(file: Path) -> list[Submission | RunFile]:
    if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"It is not a plain file of at most {MAX_FILE_BYTES // MEGABYTE} MB.")
    try:
        content: Any = json.loads(file.read_bytes())
        json.dumps(content, ensure_ascii=False).encode()  # Rejects an escaped lone surrogate.
    except UnicodeError:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}.") from None

    is_list = isinstance(content, list)
    documents: list[Any] = content if is_list else [content]  # pyright: ignore[reportUnknownVariableType]
    if not any(map(_looks_like_results, documents)):
        return []
    if not is_list:
        return [_parse(content, "")]
    return [_parse(document, f"item {index}: ") for index, document in enumerate(documents)]


def _looks_like_results(document: Any) -> bool:
    """Tell whether a document has any of the main fields of a result file.

    The test is loose, so that a result file with a missing field is reported as an error instead of being skipped.
    """
    return isinstance(document, dict) and any(
        name in document for name in ("harness", "overall", "results", "benchmark")
    )


def _parse(document: Any, place: str) -> Submission | RunFile:
    is_run_file = isinstance(document, dict) and ("results" in document or "summary" in document)
    model = RunFile if is_run_file else Submission
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise InputError(place + describe_invalid(error)) from None


async def _choose_suite(context: ServerContext, documents: Sequence[_Document], given: str) -> str:
    """Return the suite that the caller gave, or else the one that the files name, or else the default."""
    stated = {result.suite for _, result in documents if isinstance(result, Submission) and result.suite}
    if len(stated) > 1 and not given:
        raise InputError(
            f"These files are for the suites {some_of(sorted(stated))}. Import each suite's files separately."
        )

    name = (given.strip() or next(iter(stated), DEFAULT_SUITE)).lower()
    known = [*await suite_names(context), *KNOWN_SOURCES]
    if name not in known:
        raise InputError(f"{unknown('suite', name, known)} add_suite adds another.")
    return name


def _runs_of(documents: Sequence[_Document], suite: Suite, given_harness: str) -> list[ImportedRun]:
    """Make a run of each document. Does blocking I/O."""
    runs: list[ImportedRun] = []
    positions = Counter[tuple[Path, str, str]]()
    for file, document in documents:
        if isinstance(document, Submission):
            submission, cells = document, []
            label, harness = document.run or file.stem, document.harness
            content, written = document.as_json(), document.updated
        else:
            label, harness = file.stem, given_harness or _harness_of(file)
            submission, cells = None, _cells_of(file, document, harness, suite)
            content, written = document.model_dump_json(), document.timestamp

        # The content is in a canonical form, so that a file that was imported before is recognised.
        digest = hashlib.sha256(json.dumps([suite.name, harness, content]).encode()).hexdigest()
        version = file_version(file, digest, written, positions[file, document.model, harness])
        positions[file, document.model, harness] += 1

        choice = HarnessChoice(label=harness, name=harness, version=IMPORTED)
        plan = Plan(
            kind="import", models=(document.model,), harnesses={harness: choice}, imported_from=(version,)
        )
        runs.append(ImportedRun(suite.name, label[:100], plan, cells, submission))
    return runs


def _harness_of(file: Path) -> str:
    """A run file does not name its harness, but PawBench's runner saves it in a folder of that name."""
    folder = file.parent.name.lower()
    harness = _FORMER_NAMES.get(folder, folder)
    if harness not in HARNESSES:
        raise refusal(
            file, "A run file does not name its harness, and nor does this one's folder. Give harness"
        )
    return harness


def _cells_of(file: Path, run: RunFile, harness: str, suite: Suite) -> list[CellRows]:
    """Match each result with its task and grade it. Raises InputError, naming the field, for an unknown task."""
    by_declared_id = defaultdict[str, list[Task]](list)
    for task in suite.tasks:
        by_declared_id[task.declared_id].append(task)

    cells: list[CellRows] = []
    for index, result in enumerate(run.results):
        try:
            task = _task_of(result, by_declared_id[result.task_id]) or find_task(suite.tasks, result.task_id)
        except InputError as error:
            fault = f"results.{index}.task_id: {error} If the file is not for {suite.name}, give its suite"
            raise refusal(file, fault) from None
        columns = {
            "ended_by": result.ending,
            "seconds": result.execution_time,
            "input_tokens": result.usage.prompt_tokens,
            "output_tokens": result.usage.completion_tokens,
        }
        cells.append(finished_cell(PlannedCell(task, run.model, harness), _grade(result, task), columns))
    return numbered(cells)


def _task_of(result: TaskResult, declaring: list[Task]) -> Task | None:
    """Pick the task that declares the result's id. If several do, the name decides."""
    if len(declaring) > 1:
        declaring = [task for task in declaring if task.name == result.task_name]
    return declaring[0] if len(declaring) == 1 else None


def _grade(result: TaskResult, task: Task) -> Grade:
    if not result.is_graded:
        message = shorten(result.error or result.notes or "The file gives no cause.", 1000)
        failure = Failure(kind="sandbox" if result.status == "error" else "grader", message=message)
        return Grade(status="error", task_hash=task.hash, error=failure)

    score = result.score / result.max_score
    checks, automated = _part(result, task, "automated")
    criteria, judged = _part(result, task, "llm_judge")
    return Grade(
        status="scored",
        task_hash=task.hash,
        score=score,
        automated=automated,
        checks=checks,
        verdict=None if judged is None else Verdict(scores=criteria, total=judged, notes=result.notes or ""),
    )


def _part(result: TaskResult, task: Task, part: str) -> tuple[dict[str, float], float | None]:
    """Return the values and the score of one part of the grade, which is `automated` or `llm_judge`.

    In a hybrid task, each name in the breakdown starts with its part. In other tasks, the names have no prefix.
    """
    if (result.grading_type or task.labels.grading) == part:
        return result.breakdown, result.score / result.max_score

    prefix = f"{part}."
    values = {
        name.removeprefix(prefix): value
        for name, value in result.breakdown.items()
        if name.startswith(prefix)
    }
    if not values:
        return {}, None
    return values, min(1, max(0, fmean(values.values())))


def _obstacle(pair: PairResults, summary: Summary, view: View) -> str:
    """Say why a pair cannot be submitted, or return ""."""
    tasks = view.slice_tasks
    if not is_covered(len(pair.cells) / len(tasks)):
        rest = [task for task in tasks if task not in pair.cells]
        asked = f"was asked to run {len(pair.cells)} of {counted(len(tasks), 'task')}."
        can_rerun = view.results.runs[pair.run_ids[-1]].plan.traits.runs_harnesses
        call = start_run_call(pair, view, rest, view.results.runs)
        return f"{asked} {call} runs the rest." if can_rerun else asked
    if summary.is_unfinished:
        waiting = summary.counts.get("queued", 0) + summary.counts.get("running", 0)
        return f"is unfinished, with {len(pair.all_cells) - waiting} of {len(pair.all_cells)} cells done."
    if waiting := summary.counts.get("needs_judge"):
        return f"needs a judge for {counted(waiting, 'cell')}. regrade_run with a judge scores them."
    return "" if pair.scored_tasks else "has no score for any task."


def _submission_of(pair: PairResults, summary: Summary, view: View) -> Submission:
    results, tasks = view.results, view.slice_tasks
    errored = missing = 0
    for task in tasks:
        statuses = {cell.status for cell in pair.cells.get(task, ())}
        missing += statuses <= {"cancelled"}
        errored += "error" in statuses

    assert summary.score_bounds
    runs = [results.runs[run_id] for run_id in pair.run_ids]
    fields: dict[str, object] = {
        "run": runs[-1].label or runs[-1].id,
        "model": pair.model,
        "harness": pair.harness,
        "overall": round(summary.score_bounds[0], DIGITS),
        "tasks": len(tasks),
        "tasks_total": len(tasks),
        "tasks_errored": errored,
        "tasks_missing": missing,
        "missing_metadata": 0,
        "updated": runs[-1].created_at.date().isoformat(),
        **_label_tables(view, pair),
        "suite": results.suite,
        "suite_version": ", ".join(sorted({run.plan.suite_version for run in runs} - {""})),
        "coverage": round(summary.coverage, DIGITS),
    }
    # PawBench's site cannot read a null, so an unknown mean is left out. The site shows it as 0.
    if summary.automated is not None:
        fields["automated"] = round(summary.automated, DIGITS)
    if summary.judge is not None:
        fields["judge"] = round(summary.judge, DIGITS)
    if view.subset:
        fields |= {"subset": view.subset, "instrument": view.instrument}
    if pair.configuration_id:
        fields["configuration_id"] = pair.configuration_id
    if variation := str(pair.variation):
        fields["variation"] = variation

    marks = summary.reviews | {
        "chosen": sum(is_chosen(cell, results.runs[cell.run_id]) for cell in pair.all_cells),
        "saw_grading": sum(cell.saw_grading for cell in pair.all_cells),
    }
    fields |= {f"cells_{name}": count for name, count in marks.items() if count}
    as_run = {task: repeats[0].task_hash for task, repeats in pair.cells.items()}
    fields["task_hashes"] = {task: as_run.get(task) or results.catalogue.versions[task] for task in tasks}
    return Submission.model_validate(fields)


def _label_tables(view: View, pair: PairResults) -> dict[str, dict[str, float]]:
    """Compute the submission's `by_...` tables, which hold the mean score for each value of a label."""
    task_scores = {task: lower_bound(pair.cells.get(task, ())) for task in view.slice_tasks}
    tables: dict[str, dict[str, float]] = {}
    for name, values_of in _LABEL_TABLES.items():
        by_value = defaultdict[str, list[float]](list)
        for task, score in task_scores.items():
            for value in filter(None, values_of(view.results.catalogue.labels[task])):
                by_value[value].append(score)
        if by_value:
            tables[f"by_{name}"] = {value: round(fmean(scores), DIGITS) for value, scores in by_value.items()}
    return tables
