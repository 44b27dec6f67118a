"""Applies a cell's variants, and says afterwards which of their parts never reached the model."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from anyio import to_thread

from pawbench_mcp.sandbox.episode.toolsets import describe_browser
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
from pawbench_mcp.sandbox.harnesses.skills import description_warnings, read_skills
from pawbench_mcp.sandbox.sites.search import SEARCH_SERVER, SEARCH_TOOL
from pawbench_mcp.tasks.common.json_values import without_keys
from pawbench_mcp.tasks.model.container import McpServer
from pawbench_mcp.tasks.model.failure import TaskError
from pawbench_mcp.tasks.model.files import (
    FOLDER,
    Blobs,
    Tree,
    file_entry,
    folders_above,
    parents,
    read_bytes,
    subtree,
)
from pawbench_mcp.tasks.model.harness import BROWSER, Variant
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.skills import SkillText

HOME = "~"
MAX_EXCERPT_LENGTH = 80

logger = logging.getLogger(__name__)


class AppliedVariants:
    def __init__(self, variants: Sequence[Variant], context: HarnessContext, blobs: Blobs) -> None:
        self.changes = RequestChanges()
        self.files = VariantFiles(context, blobs)
        self.skills: dict[str, SkillText] = {}
        """Those that the harness is told of."""
        self._variants = variants
        self._context = context
        self._blobs = blobs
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

    async def apply(self, more_skills: Tree) -> None:
        """Prepare the sandbox, the context and the gateway's changes, before the harness starts."""
        context = self._context
        files: Tree = {}
        skills = dict(more_skills)
        for variant in self._variants:
            files |= variant.files
            skills |= variant.skills
            for server in variant.mcp_servers:
                # Harnesses start a server in a folder of their own choice, so its command goes to the workspace first.
                arguments = ("-c", f'cd "$0" && {server.command}', context.sandbox.workspace)
                context.added_mcp_servers += (McpServer(name=server.name, command="bash", args=arguments),)
        await self.files.add(files)
        if skills:
            await self.files.add_skills(skills)

        self.skills = await read_skills(context.sandbox, context.skills)

        if any(variant.mcp_servers or variant.keeps_core_tools for variant in self._variants):
            logger.info("Trying the MCP servers")
            await try_mcp_servers(context)
        if BROWSER in context.variants and "no-context" not in context.variants:
            self.changes.instructions.append(describe_browser(context.task))
        for variant in self._variants:
            await self._change_requests(variant)
            await self._expect_parts(variant)

    def warnings(self) -> list[str]:
        """Say what the model was never sent. Call it once the agent has ended."""
        changes = self.changes
        found: list[str] = []
        if changes.first_request:
            descriptions = {name: skill.description for name, skill in self.skills.items()}
            found += description_warnings(descriptions, changes.first_request)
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

    async def _change_requests(self, variant: Variant) -> None:
        context, changes = self._context, self.changes
        if variant.describes_workspace:
            changes.instructions.append(await describe_workspace(context))
        if variant.instructions:
            changes.instructions.append(variant.instructions)
        if variant.keeps_core_tools:
            changes.kept_tools += CORE_TOOLS
            mcp_tools = [tool["name"] for toolset in context.toolsets.values() for tool in toolset.tools]
            for names in context.mcp_tools.values():
                mcp_tools += names
            if mcp_tools:
                changes.kept_tools += [*map(mcp_tool_pattern, mcp_tools), *TOOL_SEARCH]
        changes.hidden_tools += variant.hide_tools
        changes.points_out_repeats |= variant.points_out_repeats

    async def _expect_parts(self, variant: Variant) -> None:
        if variant.instructions:
            self._expect(variant, "no request held its instructions", [variant.instructions])
        if variant.adds_search:
            self._expect(variant, "no request named its tool", [SEARCH_SERVER, SEARCH_TOOL["description"]])
        for name in variant.skill_names:
            title = self.skills[name].name if name in self.skills else ""
            self._expect(variant, f"no request named its skill {name}", [name, title or name])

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


@dataclass
class VariantFiles:
    """Puts the variants' files in the sandbox, and takes them out so that they do not count as the agent's work."""

    context: HarnessContext
    blobs: Blobs
    _placed: Tree = field(default_factory=Tree)
    """What was put in the workspace."""

    async def add(self, files: Tree) -> None:
        """Markdown is added to the end of the task's file of the same name. Any other file replaces the task's."""
        sandbox = self.context.sandbox
        in_home = subtree(files, HOME)
        in_workspace = {path: entry for path, entry in files.items() if not path.startswith(f"{HOME}/")}
        if sandbox.home == sandbox.workspace:
            in_home, in_workspace = {}, in_workspace | in_home

        _require_room(in_workspace, self.context.staged)
        self._placed = await to_thread.run_sync(self._merged_with_the_tasks, in_workspace)
        if self._placed:
            await sandbox.put(self._placed)
        if in_home:
            await sandbox.put(in_home, sandbox.home)

    async def add_skills(self, skills: Tree) -> None:
        """Make one folder of these skills and those that the harness would get anyway, outside the workspace."""
        context = self.context
        folder = f"{context.sandbox.scratch}/variant-skills"
        await context.sandbox.put(skills, folder)
        if context.skills:
            copy = 'cp -RLn "$0"/. "$1"'
            await context.sandbox.run(["bash", "-c", copy, context.skills, folder])
        context.added_skills = folder

    async def remove(self) -> None:
        """Undo `add` for each file that the agent has left as it was."""
        if not self._placed:
            return

        sandbox, staged = self.context.sandbox, self.context.staged
        now = (await sandbox.snapshot(only=list(self._placed))).tree
        untouched = self._untouched_in(now)
        staged_folders = set(staged) | folders_above(staged)
        new_folders = folders_above(untouched) - staged_folders

        await sandbox.run(["rm", "-f", "--", *untouched])
        if new_folders:  # `rmdir` leaves a folder that the agent has put something in.
            await sandbox.run(["rmdir", "--", *sorted(new_folders, reverse=True)])
        await sandbox.put({path: staged[path] for path in untouched if path in staged})

    def left_out_of(self, workspace: Tree) -> Tree:
        """A snapshot of the workspace, as it would be after `remove`."""
        untouched, staged = self._untouched_in(workspace), self.context.staged
        kept = {path: entry for path, entry in workspace.items() if path not in untouched}
        return kept | {path: staged[path] for path in untouched if path in staged}

    def _untouched_in(self, workspace: Tree) -> list[str]:
        return [
            path for path, entry in self._placed.items() if workspace.get(path, FOLDER).digest == entry.digest
        ]

    def _merged_with_the_tasks(self, files: Tree) -> Tree:
        """Does blocking I/O."""
        merged = dict(files)
        for path, entry in files.items():
            original = self.context.staged.get(path)
            if not original:
                continue
            if original.kind == "file" and path.lower().endswith(".md"):
                contents = [read_bytes(self.blobs, file.digest) for file in (original, entry)]
                merged[path] = file_entry(self.blobs, b"\n\n".join(contents))
                self.context.warnings.add(
                    f"The task has its own {path}, so the variant's text was added to its end."
                )
            else:
                self.context.warnings.add(f"The variant's {path} replaced the task's while the agent worked.")
        return merged


def _require_room(files: Tree, staged: Tree) -> None:
    """Raise TaskError if a path is a file for the variant and a folder for the task, or the other way round."""
    staged_folders = {path for path, entry in staged.items() if entry == FOLDER} | folders_above(staged)
    for path in files:
        is_below_a_file = any(staged.get(parent, FOLDER).kind == "file" for parent in parents(path))
        if path in staged_folders or is_below_a_file:
            raise TaskError(
                f"The variant's file {path} does not fit among the task's files: one has a file where the other "
                "has a folder. Give the variant's file another path."
            )
