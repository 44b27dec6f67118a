"""Applies a cell's variants, and says afterwards which of their parts never reached the model."""

import re
from collections.abc import Sequence

from anyio import to_thread

from pawbench_mcp.sandbox.episode.variant_files import VariantFiles
from pawbench_mcp.sandbox.gateway.fitting import OUTPUT_LIMITS
from pawbench_mcp.sandbox.gateway.variant import (
    CORE_TOOLS,
    TOOL_SEARCH,
    RequestChanges,
    matches,
    mcp_tool_pattern,
)
from pawbench_mcp.sandbox.harnesses.base import HarnessContext, try_mcp_servers
from pawbench_mcp.sandbox.harnesses.builtin.briefing import describe_workspace
from pawbench_mcp.sandbox.harnesses.skills import description_warnings, read_descriptions
from pawbench_mcp.tasks.common.json_values import without_keys
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes
from pawbench_mcp.tasks.model.harness import Variant
from pawbench_mcp.tasks.model.llm import Model

MAX_EXCERPT_LENGTH = 80


class AppliedVariants:
    def __init__(self, variants: Sequence[Variant], context: HarnessContext, blobs: Blobs) -> None:
        self.changes = RequestChanges()
        self.files = VariantFiles(context, blobs)
        self._variants = variants
        self._context = context
        self._blobs = blobs
        self._descriptions: dict[str, str] = {}
        """Of the skills that the harness is told of."""
        self._expected: list[tuple[Variant, str, list[str]]] = []
        """Each part that the model should be sent, with texts of which any one shows that it was."""

    @property
    def checks_promised_files(self) -> bool:
        return any(variant.checks_promised_files for variant in self._variants)

    def model_for(self, model: Model) -> Model:
        """The model with the variants' parameters, which override its own and the harness's."""
        parameters = model.parameters
        for variant in self._variants:
            if any(name in variant.parameters for name in OUTPUT_LIMITS):
                parameters = without_keys(parameters, *OUTPUT_LIMITS)
            parameters = parameters | variant.parameters
        return model.model_copy(update={"parameters": parameters})

    async def apply(self) -> None:
        """Prepare the sandbox, the context and the gateway's changes, before the harness starts."""
        files: Tree = {}
        skills: Tree = {}
        for variant in self._variants:
            files |= variant.files
            skills |= variant.skills
            self._context.added_mcp_servers += self._servers_of(variant)
        await self.files.add(files)
        if skills:
            await self.files.add_skills(skills)

        self._descriptions = await read_descriptions(self._context.sandbox, self._context.skills)

        if any(variant.mcp_servers or variant.keeps_core_tools for variant in self._variants):
            await try_mcp_servers(self._context)
        for variant in self._variants:
            await self._change_requests(variant)
            await self._expect_parts(variant)

    def warnings(self) -> list[str]:
        """Say what the model was never sent. Call it once the agent has ended."""
        changes = self.changes
        found = (
            description_warnings(self._descriptions, changes.first_request) if changes.first_request else []
        )
        for variant, part, texts in self._expected:
            if changes.seen.isdisjoint(texts):
                found.append(f"The variant {variant.name} never reached the model: {part}.")

        for variant in self._variants:
            for pattern in variant.hide_tools:
                if not any(matches(tool, [pattern]) for tool in changes.offered_tools):
                    offered = ", ".join(sorted(changes.offered_tools))[:1000] or "none"
                    found.append(
                        f"The variant {variant.name} never reached the model: it hides {pattern}, "
                        f"and the harness offered no such tool. It offered: {offered}."
                    )
            if variant.keeps_core_tools and changes.sent_tools == changes.offered_tools:
                found.append(f"The variant {variant.name} never reached the model: it found no tool to hide.")
        return found

    def _servers_of(self, variant: Variant) -> tuple[McpServer, ...]:
        """Harnesses start a server in a folder of their own choice, so its command goes to the workspace first."""
        workspace = self._context.sandbox.workspace
        return tuple(
            McpServer(
                name=server.name, command="bash", args=("-c", f'cd "$0" && {server.command}', workspace)
            )
            for server in variant.mcp_servers
        )

    async def _change_requests(self, variant: Variant) -> None:
        changes = self.changes
        if variant.describes_workspace:
            changes.instructions.append(await describe_workspace(self._context))
        if variant.instructions:
            changes.instructions.append(variant.instructions)
        if variant.keeps_core_tools:
            changes.kept_tools += CORE_TOOLS
            if mcp_tools := self._mcp_tools():
                changes.kept_tools += [*map(mcp_tool_pattern, mcp_tools), *TOOL_SEARCH]
        changes.hidden_tools += variant.hide_tools
        changes.points_out_repeats |= variant.points_out_repeats

    def _mcp_tools(self) -> list[str]:
        context = self._context
        tools = [tool["name"] for tool in context.apps.tools] if context.apps else []
        for names in context.mcp_tools.values():
            tools += names
        return tools

    async def _expect_parts(self, variant: Variant) -> None:
        if variant.instructions:
            self._expect(variant, "no request held its instructions", [variant.instructions])
        for name in variant.skill_names:
            self._expect(variant, f"no request named its skill {name}", [name])

        for server in variant.mcp_servers:
            tools = self._context.mcp_tools[server.name]
            spellings = [*tools, *(re.sub(r"\W", "_", tool) for tool in tools)]
            self._expect(variant, f"no request named a tool of its MCP server {server.name}", spellings)

        # A file that the variant's own instructions or commands name may be there to be run, not to be read.
        mentions = " ".join([variant.instructions, *(server.command for server in variant.mcp_servers)])
        is_used_by_name = any(path.rpartition("/")[2] in mentions for path in variant.files)
        if variant.files and not is_used_by_name:
            excerpts = await to_thread.run_sync(self._excerpts, variant.files)
            part = "the harness did not load its files, and the agent did not read them"
            self._expect(variant, part, excerpts)

    def _expect(self, variant: Variant, part: str, texts: list[str]) -> None:
        self.changes.watched.update(texts)
        self._expected.append((variant, part, texts))

    def _excerpts(self, files: Tree) -> list[str]:
        """The start of each file's longest line. Does blocking I/O."""
        excerpts: list[str] = []
        for entry in files.values():
            lines = read_bytes(self._blobs, entry.digest).decode(errors="replace").splitlines()
            if longest := max(lines, key=len, default="").strip():
                excerpts.append(longest[:MAX_EXCERPT_LENGTH])
        return excerpts
