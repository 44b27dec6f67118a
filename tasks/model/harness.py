"""A harness as a run stores it: its settings, its version and its variants.

A variant changes what an agent is given, and works with any harness that calls a model.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.files import Tree, TreeRef
from pawbench_mcp.tasks.model.masking import secrets_in_command


class VariantServer(Frozen):
    """An MCP server that speaks on its standard streams."""

    name: str
    command: str
    """A line for bash, which runs in the agent's workspace."""


class Variant(Frozen):
    name: str
    instructions: str = ""
    files: Tree = {}
    """Paths are in the workspace, or in the agent's home folder if they start with `~/`."""
    skills: Tree = {}
    """One folder for each skill."""
    mcp_servers: tuple[VariantServer, ...] = ()
    hide_tools: tuple[str, ...] = ()
    parameters: dict[str, Any] = {}

    # Only the stock variants have these.
    describes_workspace: bool = False
    keeps_core_tools: bool = False
    checks_promised_files: bool = False
    points_out_repeats: bool = False
    adds_search: bool = False

    @property
    def version(self) -> str:
        """A hash of everything but the name. Defaults are left out, so that a field added later changes no version."""
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def is_stock(self) -> bool:
        return self == STOCK_VARIANTS.get(self.name)

    @property
    def skill_names(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.skills})


STOCK_VARIANTS = {
    "context": Variant(name="context", describes_workspace=True),
    "few-tools": Variant(name="few-tools", keeps_core_tools=True),
    "verify": Variant(name="verify", checks_promised_files=True),
    "recover": Variant(name="recover", points_out_repeats=True),
    "search": Variant(name="search", adds_search=True),
}
"""PawBench's four principles, and a search tool. A user's own variant called `search` replaces that one."""

BROWSER = "browser"
"""A switch that every harness with a model has."""

STOCK_SUMMARIES = {
    "context": "Says where the agent is, and which files and skills are there.",
    "few-tools": "Hides every tool but those for the shell, files, skills and MCP servers.",
    "verify": "Sends one more message if promised files are absent.",
    "recover": "Points out a failing call that is repeated.",
    "search": "Adds a tool that searches a task's simulated web.",
}


def plain_variant_name(written: str) -> str:
    return written.strip().lower().replace("_", "-")


def require_compatible(variants: Sequence[Variant]) -> None:
    """Raise InputError if two variants would set the same thing, so that one of them would be lost."""
    owners: dict[str, str] = {}
    for variant in variants:
        # The limit on a reply has two names.
        parameters = [name.replace("max_completion_tokens", "max_tokens") for name in variant.parameters]
        parts = [f"the parameter {name}" for name in parameters]
        parts += [f"the file {path}" for path in variant.files]
        parts += [f"the skill {name}" for name in variant.skill_names]
        parts += [f"the MCP server {server.name}" for server in variant.mcp_servers]
        for part in parts:
            if owners.setdefault(part, variant.name) != variant.name:
                raise InputError(
                    f"The variants {owners[part]} and {variant.name} both set {part}, so they cannot be combined. "
                    "To compare them, name the harness once with each."
                )


class HarnessSettings(Frozen):
    """A `[harnesses.NAME]` table."""

    base: str = ""
    """The bundled harness that this one is, with other settings."""
    command: str = ""
    continue_command: str = ""
    """Runs in place of `command` for a further message in the same conversation."""
    protocol: Literal["command", "acp"] = "command"
    files: Path | None = None
    """A folder that each cell gets a copy of, at `$HARNESS_FILES`."""
    pypi: str = ""
    npm: str = ""
    version: str = ""
    source: Path | None = None
    """A checkout, wheel or npm tarball to install in place of the published package."""
    pass_env: tuple[str, ...] = ()
    logs: tuple[str, ...] = ()
    memory_mb: PositiveInt = 500
    startup_seconds: PositiveFloat = 180
    """How long it may take to make its first model call."""

    @model_validator(mode="after")
    def _require_a_use_for_continue_command(self) -> Self:
        if self.continue_command and self.protocol == "acp":
            raise ValueError("An ACP agent keeps its session by itself. Remove continue_command.")
        return self

    def recipe(self, files: str) -> str:
        """The text whose hash is the version of a harness with a command. `files` is the hash of its files."""
        recipe = f"{self.protocol} {self.command} {files}"
        return f"{recipe} {self.continue_command}" if self.continue_command else recipe


class HarnessChoice(Frozen):
    """A harness as a run pins it, with all that is needed to run it again."""

    label: str
    name: str
    version: str
    """The package's exact version, or a hash of the user's own files."""
    variants: tuple[str, ...] = ()
    settings: HarnessSettings = HarnessSettings()
    source: TreeRef = ""
    """The tree of `settings.source`."""
    files: TreeRef = ""
    """The tree of `settings.files`."""
    commit: str = ""
    """The git commit that those trees were read from, if it was named with a revision."""
    definitions: tuple[Variant, ...] = ()
    """Those of its variants that are not switches of the harness itself."""
    senders_variables: tuple[str, ...] = ()
    """For a run from a bundle, the names of the variables that the sender passed on. Nothing is passed on here."""
    secret_files: tuple[str, ...] = ()
    """The files that were left out of its folders and skills, because such files hold secrets."""

    @property
    def secrets(self) -> dict[str, str]:
        """The tokens in its command and in those of its MCP servers, each with a name that can be shown."""
        commands = f"{self.settings.command}\n{self.settings.continue_command}"
        names = dict.fromkeys(secrets_in_command(commands), f"the token of {self.name}")
        for variant in self.definitions:
            for server in variant.mcp_servers:
                names |= dict.fromkeys(secrets_in_command(server.command), f"the token of {server.name}")
        return names

    @property
    def adds_search(self) -> bool:
        return any(variant.adds_search for variant in self.definitions)

    @property
    def passed_variables(self) -> tuple[str, ...]:
        return tuple(sorted({*self.settings.pass_env, *self.senders_variables}))

    @property
    def variant_versions(self) -> dict[str, str]:
        """Each variant's version by its name. A switch of the harness has none."""
        versions = dict.fromkeys(self.variants, "")
        return versions | {variant.name: variant.version for variant in self.definitions}
