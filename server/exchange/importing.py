"""Importing results: telling what a path holds, and reading PawBench's submissions and run files."""

from pathlib import Path

from anyio import to_thread

from pawbench_mcp.sandbox.harnesses import HARNESSES
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.suites import find_suite, suite_names
from pawbench_mcp.server.exchange.bundle_import import import_bundle
from pawbench_mcp.server.exchange.imported import Imported, summary
from pawbench_mcp.server.exchange.job_import import import_trials
from pawbench_mcp.store.exchange.bundle.archive import is_bundle
from pawbench_mcp.store.exchange.harbor_jobs import find_trials
from pawbench_mcp.store.exchange.imports import Import, save_imports
from pawbench_mcp.store.exchange.reading import ResultFiles, read_results, refusal
from pawbench_mcp.store.exchange.run_file import RunFile, cells_of
from pawbench_mcp.store.exchange.submission import Submission
from pawbench_mcp.tasks.common.errors import InputError, some_of, unknown
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.model.task import Suite
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

DEFAULT_SUITE = "pawbench"
_FORMER_NAMES = {"copaw": "qwenpaw"}


async def import_results(
    context: ServerContext, path: str, suite_name: str = "", harness: str = ""
) -> Imported:
    """Import a bundle, Harbor's trials or PawBench's result files, whichever the path holds. Raises InputError."""
    if not unquoted(path):
        raise InputError("Give the path of a file of results, or of a folder of them.")
    location = await to_thread.run_sync(user_path, path)

    trials = await to_thread.run_sync(find_trials, location)
    if not (trials.is_harbors or await to_thread.run_sync(is_bundle, location)):
        return await _import_files(context, location, suite_name, harness)
    if harness.strip():
        raise InputError("These results name their own harnesses. Leave out harness.")
    if trials.is_harbors:
        return await import_trials(context, trials, suite_name.strip())
    return await import_bundle(context, location, suite_name.strip())


async def _import_files(context: ServerContext, path: Path, suite_name: str, harness: str) -> Imported:
    """Import every result file under the path. If one is invalid, raise InputError and import none."""
    found = await to_thread.run_sync(read_results, path)
    name = await _choose_suite(context, found, suite_name)

    # Only run files need the tasks, so published submissions can be read before the suite is downloaded.
    has_tasks = any(isinstance(result, RunFile) for _, result in found.results)
    suite = await find_suite(context, name) if has_tasks else Suite(name=name, source="", tasks=())
    imports = await to_thread.run_sync(
        lambda: [_prepare(file, result, suite, harness.strip().lower()) for file, result in found.results]
    )
    changes = await save_imports(context.store, imports)

    problems: list[str] = []
    if found.others:
        skipped = [file.name for file in found.others]
        problems.append(f"Skipped, as they hold no results: {some_of(skipped, 10)}.")
    return summary([name], changes, problems)


async def _choose_suite(context: ServerContext, found: ResultFiles, given: str) -> str:
    """Return the suite that the caller gave, or else the one that the files name, or else the default."""
    stated = {result.suite for _, result in found.results if isinstance(result, Submission) and result.suite}
    if len(stated) > 1 and not given:
        raise InputError(
            f"These files are for the suites {some_of(sorted(stated))}. Import each suite's files separately."
        )

    name = (given.strip() or next(iter(stated), DEFAULT_SUITE)).lower()
    known = [*await suite_names(context), *KNOWN_SOURCES]
    if name not in known:
        raise InputError(f"{unknown('suite', name, known)} add_suite adds another.")
    return name


def _prepare(file: Path, result: Submission | RunFile, suite: Suite, harness: str) -> Import:
    if isinstance(result, Submission):
        label = (result.run or file.stem)[:100]
        return Import(
            file=file,
            suite=suite.name,
            label=label,
            model=result.model,
            harness=result.harness,
            content=result.as_json(),
            written=result.updated,
            submission=result,
        )

    # A run file does not name its harness, but PawBench's runner saves it in a folder of that name.
    folder = _FORMER_NAMES.get(file.parent.name.lower(), file.parent.name.lower())
    if not harness and folder not in HARNESSES:
        raise refusal(
            file, "A run file does not name its harness, and nor does this one's folder. Give harness"
        )

    try:
        cells = cells_of(result, suite.tasks)
    except InputError as error:
        raise refusal(file, f"{error} If the file is not for {suite.name}, give its suite") from None
    return Import(
        file=file,
        suite=suite.name,
        label=file.stem[:100],
        model=result.model,
        harness=harness or folder,
        content=result.model_dump_json(),
        written=result.timestamp,
        cells=cells,
    )
