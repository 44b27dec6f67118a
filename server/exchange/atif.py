"""ATIF, the Agent Trajectory Interchange Format: reading a trial's trajectory as a trace, and writing a cell's."""

import json
import posixpath
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError

from pawbench_mcp.sandbox.gateway.trace.atif import Author, atif_document, atif_images
from pawbench_mcp.server.exchange.external import ExternalModel, Tokens, TrialFolder
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.json_values import Json, mapping, read_object
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import Blobs, put_bytes, read_bytes
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN, Picture, Role, Step, Thread, ThreadKind, ToolCall, Trace
from pawbench_mcp.tasks.model.usage import Usage

TRAJECTORY_FILE = "trajectory.json"
MAX_TRAJECTORY_FILES = 200

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class _Source(ExternalModel):
    media_type: str
    path: str


class _ContentPart(ExternalModel):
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
    content: str | list[_ContentPart] | None = None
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
    message: str | list[_ContentPart] | None = None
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


class TrajectoryFile:
    """A trajectory's file, which is read and parsed once, when this is made. Does blocking I/O."""

    def __init__(self, folder: TrialFolder, path: str) -> None:
        self.path = path
        self.document: Json = {}
        self.fault = ""
        """Why the file cannot be read, if it cannot."""
        try:
            self.document = folder.read_json(path)
        except InputError as error:
            self.fault = str(error)

    @property
    def model(self) -> str:
        """It is empty if the file names none."""
        return str(mapping(self.document.get("agent")).get("model_name") or "").strip()[:200]

    @property
    def usage(self) -> Usage:
        """The totals that the file states. Agents write a cost of 0 when they do not know it."""
        totals = _Totals()
        with suppress(ValidationError):
            totals = _Totals.model_validate(self.document.get("final_metrics"))
        return Usage(
            input_tokens=totals.total_prompt_tokens or 0,
            output_tokens=totals.total_completion_tokens or 0,
            cached_tokens=totals.total_cached_tokens,
            priced_usd=totals.total_cost_usd or 0,
            unpriced_calls=int(not totals.total_cost_usd),
        )


def find_trajectory(folder: TrialFolder, prefix: str) -> TrajectoryFile | None:
    """Find the agent's trajectory in a trial or in one of its steps. Does blocking I/O.

    An agent that writes it elsewhere has it collected as an artifact. A task's output may have that name too.
    """
    if folder.has(f"{prefix}agent/{TRAJECTORY_FILE}"):
        return TrajectoryFile(folder, f"{prefix}agent/{TRAJECTORY_FILE}")
    for path in folder.files_in(f"{prefix}artifacts"):
        if posixpath.basename(path) == TRAJECTORY_FILE:
            file = TrajectoryFile(folder, path)
            if str(file.document.get("schema_version")).startswith("ATIF"):
                return file
    return None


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

    def read(self, file: TrajectoryFile, thread: str = "", kind: ThreadKind = "main") -> None:
        """Add a file's steps to `thread`, or to a new thread. A file that cannot be read gives a warning."""
        self._files_read.add(file.path)
        if file.fault:
            self._leave_out(file.fault)
            return
        try:
            trajectory = _Trajectory.model_validate(file.document)
        except ValidationError as error:
            self._leave_out(f"{file.path}: {describe_invalid(error)}.")
        else:
            self._add(trajectory, file.path, thread or self._builder.new_thread(kind))

    def _follow(self, path: str, thread: str = "", kind: ThreadKind = "main") -> None:
        """Read a file that another one refers to, unless it has been read."""
        if path in self._files_read:
            return
        if len(self._files_read) >= MAX_TRAJECTORY_FILES:
            self._leave_out(f"{path} is past the limit of {MAX_TRAJECTORY_FILES} trajectory files.")
        else:
            self.read(TrajectoryFile(self._folder, path), thread, kind)

    def _leave_out(self, why: str) -> None:
        self._builder.warnings.append(f"A trajectory was left out: {why}")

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
            self._follow(_beside(file, trajectory.continued_trajectory_ref), thread)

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
            self._follow(_beside(file, reference.trajectory_path), kind=kind)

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

    def _content(
        self, content: str | list[_ContentPart] | None, file: str
    ) -> tuple[str, tuple[Picture, ...]]:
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


def write_atif(
    run: Run,
    cell: Cell,
    task: Task,
    episode: Episode,
    blobs: Blobs,
    file: Path,
    configuration: Configuration | None,
) -> None:
    """Write a cell's trace, results and circumstances to `file`, and its images to `images` beside it.

    Does blocking I/O.
    """
    trace = Trace.load(blobs, episode.trace)
    author = Author(
        session_id=cell.cell_id,
        harness=cell.harness,
        version=episode.setting.harness_version or "unknown",
        model=None if cell.model == NO_MODEL else cell.model,
    )

    circumstances = {
        "saw_grading": episode.saw_grading,
        "suite": run.suite,
        "suite_version": run.plan.suite_version,
        "subset": task.labels.subset or None,
        "instrument": task.instrument,
        "configuration": configuration.known_settings() if configuration else None,
    }
    document = atif_document(trace, author, blobs) | {
        "final_metrics": {
            "total_prompt_tokens": cell.input_tokens,
            "total_completion_tokens": cell.output_tokens,
            "total_cached_tokens": cell.cached_tokens,
            "total_cost_usd": cell.agent_cost_usd,
            "extra": {"total_reasoning_tokens": cell.reasoning_tokens},
        },
        "extra": cell.model_dump(mode="json") | circumstances,
    }

    # The images come first, so that a damaged one leaves no trajectory that refers to it.
    for path, digest in atif_images(trace).items():
        image_file = file.parent / path
        image_file.parent.mkdir(exist_ok=True)
        image_file.write_bytes(read_bytes(blobs, digest))
    file.write_text(json.dumps(document, indent=1), encoding="utf-8")


def _beside(file: str, path: str) -> str:
    """Make a path in a trajectory relative to the trial. In the container, the file's folder was /logs/agent."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path.removeprefix("/logs/agent/")))
