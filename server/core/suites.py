"""Adding suites, and finding the one that a call means."""

import hashlib
import re
from collections.abc import Sequence

from anyio import to_thread

from ...store import suites as stored
from ...store.suites import BUNDLE_SOURCE
from ...tasks.common.errors import InputError, unknown
from ...tasks.common.files import Blobs
from ...tasks.common.text import unquoted
from ...tasks.model import Problem, Suite, Task, find_task
from ...tasks.slices import Slice, count_slices, labels_of, read_slice
from ...tasks.sources import (
    BUNDLED,
    KNOWN_SOURCES,
    WORKBUDDY_LICENCE,
    default_name,
    fetched,
    without_password,
)
from .context import ServerContext
from .settings import Settings, SuiteSettings

STARTER_NOTE = "This is the bundled starter suite. add_suite(source='pawbench') adds PawBench's 150 tasks."

_RESERVED_NAMES = ("starter", "assistant", "workday")
"""A user's suite may have the name of any other bundled one, since it may have had it before that was bundled."""


async def add_suite(context: ServerContext, source: str, name: str = "") -> Suite:
    """Copy a suite into the store. One of the same name is replaced, and results keep the tasks that they ran."""
    source = unquoted(source)
    if not source:
        raise InputError(
            f"Give a source: a folder, a task file, an archive, a git URL, or one of {', '.join(KNOWN_SOURCES)}."
        )

    known = KNOWN_SOURCES | context.settings.sources
    name = name.strip().lower() or (source.lower() if source.lower() in known else default_name(source))
    if name in _RESERVED_NAMES:
        raise InputError(f"{name} is the name of a bundled suite. Give another name.")
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(
            f"{name[:100]!r} cannot name a suite. Use up to 64 letters, digits, dots and dashes."
        )

    location = known.get(source.lower(), source)
    suite = await to_thread.run_sync(read_suite, name, location, context.store.blobs, abandon_on_cancel=True)
    if not suite.tasks:
        first = suite.problems[0]
        raise InputError(
            f"None of the {len(suite.problems)} tasks could be read, so nothing was added. {first}"
        )

    suite = _with_settings(suite, context.settings)
    await stored.save_suite(context.store, suite)
    return suite


def _with_settings(suite: Suite, settings: Settings) -> Suite:
    """Apply the suite's table in config.toml. That gives its tasks new versions, since it changes their scores."""
    if suite.source == BUNDLE_SOURCE and suite.name not in settings.suites:
        return suite  # It keeps the sender's settings, by which its results were scored.

    key = settings.suites.get(suite.name, SuiteSettings()).reward_key
    if all(task.tests.reward_key == key for task in suite.tasks if task.tests):
        return suite
    return suite.model_copy(update={"tasks": tuple(task.with_reward_key(key) for task in suite.tasks)})


def read_suite(name: str, source: str, blobs: Blobs) -> Suite:
    from ...tasks.formats import harbor, read_tasks  # Their parsers are slow to import.

    with fetched(source) as (folder, commit):
        tasks, problems = read_tasks(folder, blobs)
        stated = harbor.stated_version(folder, blobs) if tasks else ""

    for task in tasks:
        if task.ignored_keys and not task.unsupported:
            problems.append(Problem(file=task.id, kind="ignored_key", message=task.what_is_ignored))

    exact = commit or hashlib.sha256("".join(task.hash for task in tasks).encode()).hexdigest()[:12]
    return Suite(
        name=name,
        source=without_password(source),
        version=f"{stated}+{exact}" if stated else exact,
        tasks=tuple(tasks),
        problems=tuple(problems),
    )


def licence_note(suite: Suite) -> str:
    """For a suite whose terms the user might not expect."""
    is_workbuddy = suite.name.startswith("workbuddy") or suite.tasks[0].labels.source.startswith("wb-bench")
    return WORKBUDDY_LICENCE if is_workbuddy else ""


async def suite_names(context: ServerContext) -> list[str]:
    return list(dict.fromkeys([*BUNDLED, *await stored.suite_sizes(context.store)]))


async def default_suite_name(context: ServerContext) -> str:
    return "pawbench" if "pawbench" in await suite_names(context) else "starter"


async def find_suite(context: ServerContext, name: str = "") -> Suite:
    """Raises InputError. With no name, it is `pawbench` once that has been added, and `starter` until then."""
    name = name.strip().lower() or await default_suite_name(context)

    if await _names_a_bundled_suite(context, name):
        suite = await _bundled_suite(context, name)
    else:
        suite = await stored.load_suite(context.store, name)
    if suite:
        configured = _with_settings(suite, context.settings)
        if configured is not suite:
            await stored.save_suite(context.store, configured)
        return configured
    if name in KNOWN_SOURCES:
        raise InputError(f"The suite {name} has not been added yet. Call add_suite(source='{name}').")
    raise unknown("suite", name, await suite_names(context))


async def _names_a_bundled_suite(context: ServerContext, name: str) -> bool:
    if name in _RESERVED_NAMES or name not in BUNDLED:
        return name in BUNDLED
    header = await stored.load_header(context.store, name)
    return header is None or header.source.endswith(f"/tasks/bundled/{name}")


def is_bundled(suite: Suite) -> bool:
    """Whether the suite is this package's own, so that its scripts may run with no sandbox."""
    return suite.name in BUNDLED and suite.source == str(BUNDLED[suite.name])


async def _bundled_suite(context: ServerContext, name: str) -> Suite:
    """Read a bundled suite on first use. Calls that arrive meanwhile wait for that one reading."""
    async with context.reading_bundled:
        if name not in context.bundled:
            suite = await to_thread.run_sync(read_suite, name, str(BUNDLED[name]), context.store.blobs)
            await stored.save_suite(context.store, suite)
            context.bundled[name] = suite
    return context.bundled[name]


def default_note(asked: str, suite: Suite) -> str:
    return STARTER_NOTE if not asked and suite.name == "starter" else ""


def select_tasks(suite: Suite, slice_text: str, names: Sequence[str] = ()) -> tuple[Slice, list[Task]]:
    """The named tasks, or else all, that lie in the slice; and how the slice was read."""
    chosen = read_slice(slice_text, count_slices(map(labels_of, suite.tasks)))
    named = {task.id: task for task in (find_task(suite.tasks, name) for name in names)}
    return chosen, [task for task in named.values() or suite.tasks if chosen.holds(labels_of(task))]
