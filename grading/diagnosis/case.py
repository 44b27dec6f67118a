"""The input of a diagnosis rule (`Case`), its output (`RuleMatch`), and how rules are registered."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pawbench_mcp.grading.scoring import PASS
from pawbench_mcp.sandbox.gateway.unparsed import WrittenCall, find_written_call
from pawbench_mcp.tasks.common.text import one_line
from pawbench_mcp.tasks.model.episode import Ending
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN, Picture, Step, ToolCall, Trace

Owner = Literal["model", "harness", "task", "infrastructure"]

MAX_RESULTS = 50
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?["']?([A-Za-z_]\w*)""")
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filename", "file")
_WRITING_TOOL = re.compile(r"write|create|save|edit", re.IGNORECASE)
_REDIRECTION = re.compile(r"""(?:(?:^|\s)>>?|\btee(?: -a)?\s)\s*["']?((?:/|~/|\$HOME/|\.\./)[\w./-]+)""")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add File|Update File|Move to): (.+)$", re.MULTILINE)

ERROR_REPLY = re.compile(r"""\s*(<tool_use_error>|Error\b|MCP error|\{[^{}]{0,80}"error"(,|:\s*"))""")
"""How harnesses begin a tool's result when the call failed."""
_REFUSAL = re.compile(
    r"\s*(There is no tool|Tool \S+ not found|\S+ takes a JSON object|Validation failed|E[A-Z]{4,}: "
    r"|Could not (find|edit)|File (not found|does not exist)|[^\n]{0,200}: (Is a directory|Permission denied)\s*$)"
)
_EXIT_CODE = re.compile(r"""\b(exit[ _]code|exited with code)"?:? -?[1-9]""", re.IGNORECASE)


def mentions(text: str, path: str) -> bool:
    """Tell whether a text has a file's name as a whole word."""
    name = posixpath.basename(path)
    is_there = bool(name) and name in text
    return is_there and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text, re.ASCII))


def named_inputs(task: Task, staged: Tree) -> list[str]:
    """List the staged files that a task's messages name. A plain word such as `data` is not taken for a name."""
    messages = task.written_messages
    named: list[str] = []
    for path, entry in staged.items():
        if (
            entry.kind == "file"
            and entry.size
            and "." in posixpath.basename(path)
            and mentions(messages, path)
        ):
            named.append(path)
    return named


@dataclass(frozen=True)
class Action:
    """A tool call, and its result if one came."""

    step: int
    thread: str
    call: ToolCall
    result_step: int | None = None
    result: str = ""
    pictures: tuple[Picture, ...] = ()

    @cached_property
    def arguments(self) -> str:
        return json.dumps(self.call.arguments, ensure_ascii=False, sort_keys=True)

    @property
    def tool(self) -> str:
        """The name of the tool that was used. A harness that loads tools on demand calls them via `tool_call`."""
        if self.call.name == "tool_call":
            return str(self.call.arguments.get("id") or self.call.arguments.get("name", ""))
        return self.call.name

    @cached_property
    def command(self) -> str:
        """The shell command, without the text that it feeds to programs in here-documents. Empty for other calls."""
        command = self.call.arguments.get("command") or self.call.arguments.get("cmd")
        if not isinstance(command, str):
            return ""

        lines: list[str] = []
        delimiter = ""
        for line in command.splitlines():
            if not delimiter:
                lines.append(line)
                if opened := _HERE_DOCUMENT.search(line):
                    delimiter = opened[1]
            elif line.strip() == delimiter:
                delimiter = ""
        return "\n".join(lines)

    @property
    def paths(self) -> list[str]:
        """The paths that were given to a file tool."""
        values = map(self.call.arguments.get, _PATH_ARGUMENTS)
        return [value for value in values if isinstance(value, str)]

    @property
    def written_paths(self) -> list[str]:
        """The paths that it writes to, judging by its patch, its shell redirections or its path arguments."""
        if self.call.name == "apply_patch":
            return _PATCHED_FILE.findall("\n".join(map(str, self.call.arguments.values())))
        if self.command:
            return _REDIRECTION.findall(self.command)
        return self.paths if _WRITING_TOOL.search(self.call.name) else []

    @cached_property
    def has_failed(self) -> bool:
        """Whether the harness refused the call, or says at either end of the result that the command failed."""
        ends = f"{self.result[:120]}\n{self.result[-120:]}"
        return bool(ERROR_REPLY.match(self.result) or _REFUSAL.match(self.result) or _EXIT_CODE.search(ends))

    @property
    def steps(self) -> tuple[int, ...]:
        return (self.step, self.result_step) if self.result_step else (self.step,)


@dataclass(frozen=True)
class Case:
    """Everything that the rules may inspect about one cell."""

    task: Task
    score: float | None
    """The cell's score, or its automated part if the cell still needs a judge."""
    ended_by: Ending | None = None
    error: Failure | None = None
    trace: Trace = field(default_factory=Trace)
    snapshot: Tree | None = None
    """The final workspace. None if there is no agent's work to examine, as for `oracle` or an imported cell."""
    workspace: str = "/workspace"
    """Empty if the agent's files were not kept, as in a Harbor job."""
    is_only_workspace_graded: bool = True
    """False where a task's tests may look anywhere in its container."""
    skills: Mapping[str, str] = field(default_factory=dict[str, str])
    """The text of each SKILL.md that was staged, by path."""
    tool_definitions: str = ""
    changed_tests: Mapping[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """The text before and after of each staged test file that the agent changed, by path. A deleted one is empty."""
    harness: str = ""
    """The harness's name, without its version or variants."""
    staged: Tree = field(default_factory=Tree)
    """The workspace before the agent started."""
    changed_inputs: Mapping[str, tuple[str, str]] = field(default_factory=dict[str, tuple[str, str]])
    """As `changed_tests`, for the files in `inputs`."""

    @property
    def has_failed(self) -> bool:
        return self.score is None or self.score < PASS

    @cached_property
    def inputs(self) -> list[str]:
        return named_inputs(self.task, self.staged)

    @cached_property
    def written_files(self) -> list[str]:
        """The files in the final workspace that are new or changed."""
        files = (self.snapshot or {}).items()
        return [path for path, entry in files if entry.kind != "folder" and entry != self.staged.get(path)]

    @cached_property
    def replies(self) -> list[tuple[int, Step]]:
        """The model's replies in the main thread, with their step numbers."""
        return [
            (number, step)
            for number, step in self.numbered
            if step.thread == MAIN and step.role == "assistant"
        ]

    @cached_property
    def numbered(self) -> list[tuple[int, Step]]:
        return list(enumerate(self.trace.steps, start=1))

    @cached_property
    def tools(self) -> tuple[str, ...]:
        """The tools offered in the main thread. Empty if the agent did not work through our gateway."""
        for thread in self.trace.threads:
            if thread.id == MAIN:
                return thread.tools
        return ()

    @cached_property
    def actions(self) -> list[Action]:
        """Every tool call with its result, in order."""
        # Some providers use a call's id again in later turns, so a result answers the latest call with its id.
        results: dict[tuple[str, str], tuple[int | None, str, tuple[Picture, ...]]] = {}
        actions: list[Action] = []
        for number, step in reversed(self.numbered):
            if step.role == "tool":
                results[step.thread, step.call_id] = number, step.text, step.images
            for call in reversed(step.tool_calls):
                result = results.pop((step.thread, call.id), (None, "", ()))
                actions.append(Action(number, step.thread, call, *result))
        return actions[::-1]

    @cached_property
    def written_calls(self) -> dict[int, WrittenCall]:
        """The calls in the text of replies that made no real one, by step."""
        found: dict[int, WrittenCall] = {}
        for number, step in self.replies:
            if not step.tool_calls and (written := find_written_call(step.text, self.tools)):
                found[number] = written
        return found

    @cached_property
    def empty_replies(self) -> list[int]:
        return [number for number, step in self.replies if not (step.tool_calls or step.text.strip())]

    @cached_property
    def briefing(self) -> list[tuple[int, str]]:
        """The main thread's system and user messages with their step numbers, without the task's prompt."""
        prompt = one_line(self.task.prompt)
        messages: list[tuple[int, str]] = []
        for number, step in self.numbered:
            if step.thread == MAIN and step.role in ("system", "user"):
                messages.append((number, one_line(step.text).replace(prompt, "")))
        return messages

    @property
    def first_step(self) -> tuple[int, ...]:
        """The number of the first system or user message, as a tuple that is empty if there is none."""
        return tuple(number for number, _ in self.briefing[:1])

    @property
    def last_reply(self) -> tuple[int, ...]:
        """The number of the model's last reply, as a tuple that is empty if there is none."""
        return tuple(number for number, _ in self.replies[-1:])

    @property
    def step_to_redo(self) -> int | None:
        """The last reply that may have written one of the results, or else the last of all."""
        for action in reversed(self.actions):
            may_write = action.written_paths or action.command
            if may_write and any(
                mentions(action.arguments, path) for path in self.written_files[:MAX_RESULTS]
            ):
                return action.step
        return self.last_reply[0] if self.last_reply else None


@dataclass(frozen=True)
class RuleMatch:
    """What a rule saw in a cell, and the steps of the trace that show it."""

    detail: str
    steps: tuple[int, ...] = ()


@dataclass(frozen=True)
class Rule:
    kind: str
    owner: Owner
    meaning: str
    fix: str
    find: Callable[[Case], RuleMatch | None]
    explains_loss: bool = True
    """False if a match says nothing of why one cell failed, as with a trait that all of a harness's cells share."""
    is_shown_in_a_pass: bool = True
    """False if a match matters only where points were lost. It is still counted in the cells that passed."""


@dataclass
class RuleSet:
    """One module's rules. A rule's kind is its function's name, and its meaning is the docstring."""

    rules: list[Rule] = field(default_factory=list[Rule])

    def add(
        self, owner: Owner, fix: str, *, explains_loss: bool = True, is_shown_in_a_pass: bool = True
    ) -> Callable[[Callable[[Case], RuleMatch | None]], Rule]:
        def register(find: Callable[[Case], RuleMatch | None]) -> Rule:
            meaning = one_line(find.__doc__ or "")
            rule = Rule(find.__name__, owner, meaning, fix, find, explains_loss, is_shown_in_a_pass)
            self.rules.append(rule)
            return rule

        return register
