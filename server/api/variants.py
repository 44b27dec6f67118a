"""Adding a variant, and finding the ones that a run names."""

from typing import Annotated, Any

from anyio import to_thread
from pydantic import Field

from pawbench_mcp.sandbox.harnesses.choice import choose_harness, variants_named_in
from pawbench_mcp.server.api.operation import text_fields
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.settings import Settings
from pawbench_mcp.server.core.variants import ServerSettings, VariantSettings, read_variant
from pawbench_mcp.store.variants import load_variant, load_variant_versions, save_variant
from pawbench_mcp.tasks.common.errors import InputError, unknown
from pawbench_mcp.tasks.common.text import unquoted
from pawbench_mcp.tasks.folders import note_on_secret_files
from pawbench_mcp.tasks.git import is_git_url
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import TextFile
from pawbench_mcp.tasks.model.harness import HarnessChoice, Variant, plain_variant_name
from pawbench_mcp.tasks.model.options import Unset

File = Annotated[TextFile, text_fields("path", "content")]
Server = Annotated[ServerSettings, text_fields("name", "command")]


class VariantAdded(Frozen):
    variant: str
    version: str
    skills: list[str]
    files: list[str]
    note: str
    next: str


async def add_variant(
    context: ServerContext,
    name: str,
    instructions: Annotated[str, Field(description="Added to the system prompt")] = "",
    files: Annotated[
        list[File] | Unset, Field(description="Such as AGENTS.md. skills/NAME/SKILL.md is a skill")
    ] = None,
    skills: Annotated[list[str] | Unset, Field(description="Folders or git URLs")] = None,
    mcp_servers: Annotated[list[Server] | Unset, Field(description="stdio; run in the sandbox")] = None,
    hide_tools: Annotated[list[str] | Unset, Field(description="Names; * matches anything")] = None,
    parameters: Annotated[
        dict[str, Any] | Unset, Field(description="Such as temperature or reasoning_effort")
    ] = None,
) -> VariantAdded:
    """Define a change to try on any harness, as in harnesses=['qwenpaw', 'qwenpaw+NAME'].
    Stock ones: +context, +few-tools, +verify, +recover."""
    name = name.strip().removeprefix("+")
    if plain_variant_name(name) in _configured(context.settings):
        raise InputError(
            f"config.toml already has [variants.{name}]. Edit that table, or choose another name."
        )

    sources: list[str] = []
    for source in map(unquoted, skills or ()):
        admit = context.admission.source if is_git_url(source) else context.admission.path
        sources.append(await admit(context, source))
    settings = VariantSettings(
        instructions=instructions,
        files=tuple(files or ()),
        skills=tuple(sources),
        mcp_servers=tuple(mcp_servers or ()),
        hide_tools=tuple(hide_tools or ()),
        parameters=parameters or {},
    )
    secret_files: list[str] = []
    variant = await to_thread.run_sync(read_variant, name, settings, context.store.blobs, secret_files)

    earlier = await load_variant(context.store, variant.name)
    await save_variant(context.store, variant)
    notes = [note_on_secret_files(secret_files)] if secret_files else []
    if earlier and earlier.version != variant.version:
        notes.append(f"The earlier version is still there, as +{earlier.name}@{earlier.version}.")
    return VariantAdded(
        variant=variant.name,
        version=variant.version,
        skills=variant.skill_names[:100],
        files=list(variant.files)[:100],
        note=" ".join(notes),
        next=f"Test it beside its control: start_run(harnesses=['HARNESS', 'HARNESS+{variant.name}']), then compare.",
    )


async def resolve_harness(context: ServerContext, text: str) -> HarnessChoice:
    """Resolve `name@version+variant`, with the user's harnesses and variants. Raises InputError."""
    variants: dict[str, Variant] = {}
    secret_files: list[str] = []
    for written in variants_named_in(text):
        if variant := await _find_variant(context, written, secret_files):
            variants[written] = variant

    # These are only there to be suggested, if a name is mistyped.
    suggestions = {name: Variant(name=name) for name in await variant_names(context)}
    choice = await to_thread.run_sync(
        choose_harness, text, context.settings.harnesses, context.store.blobs, suggestions | variants
    )
    return choice.model_copy(update={"secret_files": (*choice.secret_files, *secret_files)})


async def variant_names(context: ServerContext) -> list[str]:
    """The names of the user's variants."""
    return sorted({*_configured(context.settings), *await load_variant_versions(context.store)})


async def _find_variant(context: ServerContext, written: str, secret_files: list[str]) -> Variant | None:
    name, _, version = written.partition("@")
    configured = _configured(context.settings).get(name)
    if configured:
        try:
            variant = await to_thread.run_sync(
                read_variant, name, configured, context.store.blobs, secret_files
            )
        except InputError as error:
            raise InputError(f"[variants.{name}] in config.toml cannot be used. {error}") from None
        if version in ("", variant.version):
            return variant

    stored = await load_variant(context.store, name, version)
    if version and not stored:
        versions = await load_variant_versions(context.store)
        raise unknown(f"version of the variant {name}:", version, versions.get(name, []))
    return stored


def _configured(settings: Settings) -> dict[str, VariantSettings]:
    return {plain_variant_name(name): table for name, table in settings.variants.items()}
