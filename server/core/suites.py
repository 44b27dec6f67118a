"""Reading a suite from its source, and finding the one that a call means."""

import hashlib
from collections.abc import Sequence

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import naming_default_suite
from pawbench_mcp.server.core.settings import Settings, SuiteSettings
from pawbench_mcp.store import suites as stored
from pawbench_mcp.store.suites import BUNDLE_SOURCE, SUITE_NAME, SuiteHeader
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.git import without_password
from pawbench_mcp.tasks.model.files import Blobs
from pawbench_mcp.tasks.model.task import Problem, Suite, Task, find_task
from pawbench_mcp.tasks.slices import Slice, count_slices, labels_of, read_slice
from pawbench_mcp.tasks.sources import (
    BUNDLED,
    KNOWN_SOURCES,
    MALWARE_WARNING,
    fetched,
)

STARTER_NOTE = "This is the bundled starter suite. add_suite(source='pawbench') adds PawBench's 150 tasks."

RESERVED_NAMES = ("starter", "assistant", "workday")
"""A user's suite may have the name of any other bundled one, since it may have had it before that was bundled."""


def new_suite_name(given: str) -> str:
    """Return the name as suites are stored. Raises InputError if no suite could have it."""
    name = given.strip().lower()
    if not SUITE_NAME.fullmatch(name):
        raise InputError(
            f"{name[:100]!r} cannot name a suite. Use up to 64 letters, digits, dots and dashes."
        )
    return name


async def name_for_import(context: ServerContext, stated: str, given: str) -> tuple[str, list[str]]:
    """Name the suite of imported results that bring their own tasks, and return any note on that name.

    Such tasks must not pass for a published or configured suite that has yet to be added.
    """
    name = new_suite_name(given or stated)
    if name not in KNOWN_SOURCES | context.settings.sources or name in await suite_names(context):
        return name, []
    if given:
        raise InputError(
            f"The suite {name} has not been added yet, and an import cannot supply it. "
            f"Call add_suite(source='{name}') first, or give another name as suite."
        )

    renamed = f"{name[:55]}-imported"
    return renamed, [
        f"You have not added the suite {name}, so these results and their tasks are in the suite {renamed}. To have "
        f"them in {name}, delete the imported runs, call add_suite(source='{name}') and import them again."
    ]


def with_settings(suite: Suite, settings: Settings) -> Suite:
    """Apply the suite's table in config.toml. That gives its tasks new versions, since it changes their scores."""
    key = _reward_key(suite.name, suite.source, settings)
    if key is None or all(task.tests.reward_key == key for task in suite.tasks if task.tests):
        return suite
    return suite.model_copy(update={"tasks": tuple(task.with_reward_key(key) for task in suite.tasks)})


def _reward_key(name: str, source: str, settings: Settings) -> str | None:
    """It is None for a bundle's suite with no table. That keeps the sender's key, by which its results were scored."""
    if source == BUNDLE_SOURCE and name not in settings.suites:
        return None
    return settings.suites.get(name, SuiteSettings()).reward_key


def read_suite(name: str, source: str, blobs: Blobs) -> Suite:
    from pawbench_mcp.tasks.formats import harbor, read_tasks  # Their parsers are slow to import.

    with fetched(source) as (folder, commit):
        tasks, problems = read_tasks(folder, blobs)
        stated = harbor.stated_version(folder, blobs) if tasks else ""

    for task in tasks:
        if task.ignored_keys and not task.unsupported:
            problems.append(Problem(file=task.id, kind="ignored_key", message=task.what_is_ignored))

    exact = commit or version_of(tasks)
    return Suite(
        name=name,
        source=without_password(source),
        version=f"{stated}+{exact}" if stated else exact,
        tasks=tuple(tasks),
        problems=tuple(problems),
    )


def version_of(tasks: Sequence[Task]) -> str:
    return hashlib.sha256("".join(task.hash for task in tasks).encode()).hexdigest()[:12]


def source_warning(source: str) -> str:
    """Say what a user should know before this source is added, or return an empty string."""
    holds_malware = unquoted(source).lower() == "workbuddy-security" or "wb-bench-sec" in source.lower()
    return MALWARE_WARNING if holds_malware else ""


async def suite_names(context: ServerContext) -> list[str]:
    return list(dict.fromkeys([*BUNDLED, *await stored.suite_sizes(context.store)]))


async def default_suite_name(context: ServerContext) -> str:
    return "pawbench" if "pawbench" in await suite_names(context) else "starter"


async def find_suite(context: ServerContext, name: str) -> Suite:
    """Raises InputError. With no name, it is `pawbench` once that has been added, and `starter` until then."""
    header = await find_header(context, name)
    # Our scripts may run with no sandbox, so they come from this package and never from the store.
    is_ours = header.name in context.bundled and header.source == context.bundled[header.name].source
    suite = context.bundled[header.name] if is_ours else await context.suites.load(context.store, header)
    if not suite:
        raise unknown("suite", header.name, await suite_names(context))

    configured = with_settings(suite, context.settings)
    if configured is not suite:
        await stored.save_suite(context.store, configured)
        if is_ours:
            context.bundled[header.name] = configured
    return configured


async def find_header(context: ServerContext, name: str) -> SuiteHeader:
    """Do what `find_suite` does, without parsing the suite's tasks."""
    name = name.strip().lower() or await default_suite_name(context)
    if name in BUNDLED:
        await _store_bundled(context, name)

    if header := await stored.load_header(context.store, name):
        return header
    if name in KNOWN_SOURCES:
        message = f"The suite {name} has not been added yet. Call add_suite(source='{name}')."
        raise InputError(f"{message} {source_warning(name)}".strip())
    raise unknown("suite", name, await suite_names(context))


async def find_suite_task(context: ServerContext, suite_name: str, task_name: str) -> tuple[str, Task]:
    """Return the name of the suite, and its task. If the task is named by its exact id, no other is parsed."""
    header = await find_header(context, suite_name)
    task = await stored.load_task_by_id(context.store, header.name, task_name.strip())
    key = _reward_key(header.name, header.source, context.settings)
    if task and (key is None or task.with_reward_key(key) is task):
        return header.name, task

    suite = await find_suite(context, header.name)
    with naming_default_suite(suite_name, suite.name):
        return suite.name, find_task(suite.tasks, task_name)


def is_bundled(suite: Suite) -> bool:
    """Whether the suite is this package's own, so that its scripts may run with no sandbox."""
    return suite.name in BUNDLED and suite.source == str(BUNDLED[suite.name])


async def _store_bundled(context: ServerContext, name: str) -> None:
    """Store a bundled suite on first use, and again if another installation has stored its own copy since.

    Calls that arrive meanwhile wait for that one reading.
    """
    folder = str(BUNDLED[name])
    async with context.reading_bundled:
        header = await stored.load_header(context.store, name)
        source = header.source if header else folder
        is_the_users = name not in RESERVED_NAMES and not source.endswith(f"/tasks/bundled/{name}")
        is_current = header and name in context.bundled and source == folder
        if not (is_the_users or is_current):
            suite = await to_thread.run_sync(read_suite, name, folder, context.store.blobs)
            await stored.save_suite(context.store, suite)
            context.bundled[name] = suite


def default_note(asked: str, used: str) -> str:
    """Return a note for a caller who named no suite, and got the starter suite."""
    return STARTER_NOTE if not asked and used == "starter" else ""


def select_tasks(suite: Suite, slice_text: str, names: Sequence[str]) -> tuple[Slice, list[Task]]:
    """Return how the slice was read, and the named tasks, or else all, that lie in it."""
    chosen = read_slice(slice_text, count_slices(map(labels_of, suite.tasks))) if slice_text else Slice()
    named: dict[str, Task] = {}
    for name in names:
        task = find_task(suite.tasks, name)
        named[task.id] = task
    return chosen, [task for task in named.values() or suite.tasks if chosen.holds(labels_of(task))]
