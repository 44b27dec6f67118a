"""Variants: changes to what an agent is given, which work with any harness that calls a model."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from ...tasks.common.errors import InputError
from ...tasks.common.files import Tree
from ...tasks.common.frozen import Frozen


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

    @property
    def version(self) -> str:
        """A hash of everything but the name. Defaults are left out, so that a field added later changes no version."""
        fields = self.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def skill_names(self) -> list[str]:
        return sorted({path.partition("/")[0] for path in self.skills})


STOCK_VARIANTS = {
    "context": Variant(name="context", describes_workspace=True),
    "few-tools": Variant(name="few-tools", keeps_core_tools=True),
    "verify": Variant(name="verify", checks_promised_files=True),
    "recover": Variant(name="recover", points_out_repeats=True),
}
"""PawBench's four principles."""

STOCK_SUMMARIES = {
    "context": "Says where the agent is, and which files and skills are there.",
    "few-tools": "Hides every tool but those for the shell, files, skills and MCP servers.",
    "verify": "Sends one more message if promised files are absent.",
    "recover": "Points out a failing call that is repeated.",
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
