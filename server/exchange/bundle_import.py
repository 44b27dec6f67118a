"""Importing a bundle: what this home folder keeps as it is, and what the user is told about that."""

from contextlib import ExitStack
from pathlib import Path

from anyio import to_thread

from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.suites import find_suite, name_for_import, suite_names
from pawbench_mcp.server.exchange.imported import Imported, summary
from pawbench_mcp.store.exchange.bundle.reading import Bundle, open_bundle
from pawbench_mcp.store.exchange.bundle.saving import Destination, Saved, save_bundle, variants_in
from pawbench_mcp.store.exchange.reading import refusal
from pawbench_mcp.store.variants import load_variant
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.harness import STOCK_VARIANTS, plain_variant_name


async def import_bundle(context: ServerContext, path: Path, suite_name: str) -> Imported:
    """Import what this home folder lacks. Raises InputError, and stores nothing, if the bundle is faulty."""
    with ExitStack() as stack:
        try:
            bundle = await to_thread.run_sync(stack.enter_context, open_bundle(path))
            return await _import(context, bundle, suite_name)
        except InputError as error:
            raise refusal(path, str(error)) from None


async def _suite_names(
    context: ServerContext, bundle: Bundle, given: str
) -> tuple[dict[str, str], list[str]]:
    """Return the name here of each of the bundle's suites, and any notes on them."""
    stated = list(dict.fromkeys(run["suite"] for run in bundle.runs))
    if given and len(stated) > 1:
        raise InputError(
            f"It has the suites {some_of(stated)}, so they cannot get one name. Leave out suite."
        )

    names: dict[str, str] = {}
    notes: list[str] = []
    for name in stated:
        names[name], notes_on_name = await name_for_import(context, name, given)
        notes += notes_on_name
    return names, notes


async def _import(context: ServerContext, bundle: Bundle, suite_name: str) -> Imported:
    names, naming_notes = await _suite_names(context, bundle, suite_name)
    destination = Destination(
        suite_names=names,
        taken_suites=await suite_names(context),
        taken_variants=[*STOCK_VARIANTS, *map(plain_variant_name, context.settings.variants)],
        sandbox=await _sandbox_for_regrades(context),
    )
    saved = await save_bundle(context.store, bundle, destination)

    new_ids = {run["id"]: saved.run_ids[run["id"]] for run in saved.tables["runs"]}
    problems = naming_notes if new_ids else []
    problems += await _suite_notes(context, saved, destination) + await _variant_notes(context, saved)
    if renumbered := [f"{old} is {new}" for old, new in new_ids.items() if old != new]:
        problems.append(f"The sender's runs have other ids here: {some_of(renumbered, 20)}.")
    return summary(list(names.values()), saved.changes, problems)


async def _sandbox_for_regrades(context: ServerContext) -> str:
    """The sender's choice is never used, since it may be to run checks with no isolation."""
    if context.settings.sandbox != "auto":
        return context.settings.sandbox
    try:
        return (await choose_sandboxes(context)).name
    except InputError:  # Results can be read with no sandbox. A regrade will then say how to get this one.
        return "docker"


async def _suite_notes(context: ServerContext, saved: Saved, destination: Destination) -> list[str]:
    notes: list[str] = []
    for suite in saved.tables["suites"]:
        name = destination.suite_names[suite["name"]]
        if name not in destination.taken_suites:
            continue
        own_tasks = {task.hash for task in (await find_suite(context, name)).tasks}
        bundled = {row["hash"] for row in saved.tables["suite_tasks"] if row["suite"] == suite["name"]}
        if differing := len(bundled - own_tasks):
            notes.append(
                f"Your suite {name} was kept. It lacks {differing} of the bundle's tasks, or has other versions of "
                "them. To rank the bundle's runs on their own tasks, name them in run_ids."
            )
    return notes


async def _variant_notes(context: ServerContext, saved: Saved) -> list[str]:
    kept: set[str] = set()
    for variant in await to_thread.run_sync(variants_in, saved.tables):
        if variant.name in STOCK_VARIANTS or variant.name in saved.added_variants:
            continue
        own = await load_variant(context.store, variant.name)
        if own != variant:
            kept.add(variant.name)

    notes: list[str] = []
    if saved.added_variants:
        notes.append(
            f"These variants were added, and run only if you name them: {some_of(saved.added_variants)}."
        )
    if kept:
        notes.append(f"Your own variants were kept, though the bundle's may differ: {some_of(sorted(kept))}.")
    return notes
