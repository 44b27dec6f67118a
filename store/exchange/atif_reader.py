"""Reading a trajectory in ATIF, the Agent Trajectory Interchange Format, as a trace."""

import json
import posixpath
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError

from pawbench_mcp.store.exchange.foreign import ExternalModel, Tokens
from pawbench_mcp.store.exchange.trial_folder import TrialFolder
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.model.files import Blobs, put_bytes
from pawbench_mcp.tasks.model.trace import MAIN, Picture, Role, Step, Thread, ThreadKind, ToolCall, Trace
from pawbench_mcp.tasks.model.usage import Usage

TRAJECTORY_FILE = "trajectory.json"
MAX_TRAJECTORY_FILES = 200

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class _Source(ExternalModel):
    media_type: str
    path: str


class _Part(ExternalModel):
    type: str
    text: str | None = None
    source: _Source | None = None


def _parsed(arguments: object) -> object:
    """Some agents record a call's arguments as the text that the model wrote."""
    if not isinstance(arguments, str):
        return arguments
    if arguments.strip() in ("", "{}"):
        return None
    return read_object(arguments) or {"input": arguments}


class _Call(ExternalModel):
    tool_call_id: str
    function_name: str
    arguments: Annotated[dict[str, Any] | None, BeforeValidator(_parsed)] = None


class _Reference(ExternalModel):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class _Result(ExternalModel):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: list[_Reference] | None = None


class _Observation(ExternalModel):
    results: list[_Result] = []


class _Metrics(ExternalModel):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None


class _Step(ExternalModel):
    source: Literal["system", "user", "agent"]
    timestamp: datetime | None = None
    message: str | list[_Part] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None
    is_copied_context: bool | None = None
    extra: Json | None = None


class _Agent(ExternalModel):
    tool_definitions: list[Json] | None = None
    extra: Json | None = None


class _Trajectory(ExternalModel):
    trajectory_id: str | None = None
    agent: _Agent = _Agent()
    steps: list[_Step]
    continued_trajectory_ref: str | None = None
    subagent_trajectories: "list[_Trajectory] | None" = None


class _Totals(ExternalModel):
    total_prompt_tokens: Tokens | None = None
    total_completion_tokens: Tokens | None = None
    total_cached_tokens: Tokens | None = None
    total_cost_usd: Annotated[FiniteFloat, Field(ge=0)] | None = None


def find_trajectory(folder: TrialFolder, place: str) -> str:
    """Return the path of the agent's trajectory in a trial or in one of its steps, or an empty string.

    An agent that writes it elsewhere has it collected as an artifact. A task's output may have that name too.
    """
    if folder.has(f"{place}agent/{TRAJECTORY_FILE}"):
        return f"{place}agent/{TRAJECTORY_FILE}"
    for file in folder.files_in(f"{place}artifacts"):
        has_the_name = posixpath.basename(file) == TRAJECTORY_FILE
        if has_the_name and str(_document(folder, file).get("schema_version")).startswith("ATIF"):
            return file
    return ""


def stated_model(folder: TrialFolder, file: str) -> str:
    """Return the model that a trajectory names, or an empty string."""
    return str(mapping(_document(folder, file).get("agent")).get("model_name") or "").strip()[:200]


def stated_usage(folder: TrialFolder, file: str) -> Usage:
    """Return a trajectory's totals. Agents write a cost of 0 when they do not know it."""
    totals = _Totals()
    with suppress(ValidationError):
        totals = _Totals.model_validate(_document(folder, file).get("final_metrics"))
    return Usage(
        input_tokens=totals.total_prompt_tokens or 0,
        output_tokens=totals.total_completion_tokens or 0,
        cached_tokens=totals.total_cached_tokens,
        priced_usd=totals.total_cost_usd or 0,
        unpriced_calls=int(not totals.total_cost_usd),
    )


def _document(folder: TrialFolder, file: str) -> Json:
    with suppress(InputError):  # Reading the trace reports it.
        return folder.read_json(file)
    return {}


class TraceBuilder:
    """Collects the steps of one trial, which may come from several files."""

    def __init__(self) -> None:
        self.threads: dict[str, Thread] = {}
        self.steps: list[Step] = []
        self.warnings: list[str] = []
        self._started: float | None = None

    def seconds_at(self, time: datetime | None) -> float:
        """Return the time since the first step. A step with no time has that of the step before it."""
        if not time:
            return self.steps[-1].seconds if self.steps else 0
        if self._started is None:
            self._started = time.timestamp()
        return round(max(0, time.timestamp() - self._started), 3)

    def new_thread(self, kind: ThreadKind) -> str:
        """Add a thread and return its id. All conversations of the agent itself are the main thread."""
        number = sum(thread.kind == kind for thread in self.threads.values()) + 1
        name = MAIN if kind == "main" else f"{kind}-{number}"
        self.threads.setdefault(name, Thread(id=name, kind=kind))
        return name

    def trace(self) -> Trace:
        return Trace(threads=tuple(self.threads.values()), steps=tuple(self.steps))


class AtifReader:
    """Adds a trajectory to a trace, with the files that continue it, its sub-agents and its images."""

    def __init__(self, folder: TrialFolder, builder: TraceBuilder, blobs: Blobs) -> None:
        self._folder = folder
        self._builder = builder
        self._blobs = blobs
        self._files_read: set[str] = set()
        self._side_chains: dict[str, str] = {}

    def read(self, file: str, thread: str = "", kind: ThreadKind = "main") -> None:
        """Add a file's steps to `thread`, or to a new thread. A file that cannot be read gives a warning."""
        if file in self._files_read:
            return
        try:
            if len(self._files_read) >= MAX_TRAJECTORY_FILES:
                raise InputError(f"{file} is past the limit of {MAX_TRAJECTORY_FILES} trajectory files.")
            self._files_read.add(file)
            trajectory = _Trajectory.model_validate(self._folder.read_json(file))
        except InputError as error:
            self._builder.warnings.append(f"A trajectory was left out: {error}")
        except ValidationError as error:
            self._builder.warnings.append(f"A trajectory was left out: {file}: {describe_invalid(error)}.")
        else:
            self._add(trajectory, file, thread or self._builder.new_thread(kind))

    def _add(self, trajectory: _Trajectory, file: str, thread: str) -> None:
        self._set_tools(thread, trajectory.agent.tool_definitions or [])
        embedded = list(trajectory.subagent_trajectories or [])

        for step in trajectory.steps:
            if step.is_copied_context:  # The trace holds each message once.
                continue
            own_thread = self._side_chain(step) or thread
            self._add_message(step, file, own_thread)

            results = step.observation.results if step.observation else []
            for result in results:
                for reference in result.subagent_trajectory_ref or []:
                    self._add_referenced(reference, embedded, file, is_side_call=step.source == "system")
                self._add_result(result, step, file, own_thread)

        for unreferenced in embedded:
            self._add_embedded(unreferenced, file, "subagent")
        if trajectory.continued_trajectory_ref:
            self.read(_beside(file, trajectory.continued_trajectory_ref), thread)

    def _add_referenced(
        self, reference: _Reference, embedded: list[_Trajectory], file: str, *, is_side_call: bool
    ) -> None:
        """Add the sub-agent's trajectory that a result names, and take it out of `embedded` if it is there."""
        kind = "side" if is_side_call else "subagent"
        for trajectory in embedded:
            if reference.trajectory_id and trajectory.trajectory_id == reference.trajectory_id:
                embedded.remove(trajectory)
                self._add_embedded(trajectory, file, kind)
                return
        if reference.trajectory_path:
            self.read(_beside(file, reference.trajectory_path), kind=kind)

    def _add_embedded(self, trajectory: _Trajectory, file: str, kind: ThreadKind) -> None:
        if mapping(trajectory.agent.extra).get("thread") == "side":  # Our own export says which it is.
            kind = "side"
        self._add(trajectory, file, self._builder.new_thread(kind))

    def _side_chain(self, step: _Step) -> str:
        """Return the thread of a sub-agent's step that stands among the agent's own, as Claude Code's do, or ""."""
        extra = mapping(step.extra)
        if not extra.get("is_sidechain"):
            return ""
        agent = str(extra.get("agent_id"))
        if agent not in self._side_chains:
            self._side_chains[agent] = self._builder.new_thread("subagent")
        return self._side_chains[agent]

    def _set_tools(self, thread: str, definitions: list[Json]) -> None:
        if not definitions:
            return
        names = tuple(str((mapping(tool.get("function")) or tool).get("name", "")) for tool in definitions)
        stored = put_bytes(self._blobs, json.dumps(definitions).encode())
        threads = self._builder.threads
        threads[thread] = threads[thread].model_copy(update={"tools": names, "tool_definitions": stored})

    def _add_message(self, step: _Step, file: str, thread: str) -> None:
        text, images = self._content(step.message, file)
        metrics = step.metrics or _Metrics()
        calls = [
            ToolCall(id=call.tool_call_id, name=call.function_name, arguments=call.arguments or {})
            for call in step.tool_calls or []
        ]
        self._builder.steps.append(
            Step(
                thread=thread,
                role=_ROLES[step.source],
                text=text,
                reasoning=step.reasoning_content or "",
                tool_calls=tuple(calls),
                images=images,
                seconds=self._builder.seconds_at(step.timestamp),
                input_tokens=metrics.prompt_tokens or 0,
                output_tokens=metrics.completion_tokens or 0,
                cached_tokens=metrics.cached_tokens,
            )
        )

    def _add_result(self, result: _Result, step: _Step, file: str, thread: str) -> None:
        if result.content is None and not result.source_call_id:
            return
        # A terminal agent gives one result, with no id, for all the calls of a step.
        last_call = step.tool_calls[-1].tool_call_id if step.tool_calls else ""
        text, images = self._content(result.content, file)
        self._builder.steps.append(
            Step(
                thread=thread,
                role="tool",
                text=text,
                call_id=result.source_call_id or last_call,
                images=images,
                seconds=self._builder.seconds_at(None),
            )
        )

    def _content(self, content: str | list[_Part] | None, file: str) -> tuple[str, tuple[Picture, ...]]:
        """Return a message's text and images. Other media, and images that cannot be read, are named in the text."""
        if not isinstance(content, list):
            return content or "", ()

        texts: list[str] = []
        images: list[Picture] = []
        for part in content:
            if not part.source:
                texts.append(part.text or "")
                continue
            try:
                images.append(self._image(part.source, file))
            except InputError as error:
                texts.append(f"[{part.type}: {part.source.path[:200]}]")
                self._builder.warnings.append(f"An attachment was left out: {error}")
        return "\n".join(texts), tuple(images)

    def _image(self, source: _Source, file: str) -> Picture:
        if source.media_type not in _IMAGE_TYPES:
            raise InputError(
                f"{source.path[:200]} is {source.media_type[:50]}, and a trace holds only images."
            )
        if "://" in source.path:
            raise InputError(f"{source.path[:200]} is a URL, and an import downloads nothing.")
        content = self._folder.read(_beside(file, source.path))
        return Picture(digest=put_bytes(self._blobs, content), media_type=source.media_type)


def _beside(file: str, path: str) -> str:
    """Make a path in a trajectory relative to the trial. In the container, the file's folder was /logs/agent."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.removeprefix("/logs/agent/")))
