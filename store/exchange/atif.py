"""A cell's trace in ATIF v1.8, the Agent Trajectory Interchange Format."""

import json
from pathlib import Path

from ...sandbox.episode.records import Episode
from ...sandbox.gateway.trace.model import MAIN, Step, Thread, Trace
from ...tasks.common.files import Blobs, read_bytes
from ...tasks.common.json_values import Json
from ...tasks.model import Task
from ..configurations import Configuration
from ..records import NO_MODEL, Cell, Run

_IMAGE_FILES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}


def write_atif(
    run: Run,
    cell: Cell,
    task: Task,
    episode: Episode,
    blobs: Blobs,
    file: Path,
    configuration: Configuration | None = None,
) -> None:
    """Write a cell's trace to `file`, and its images to the folder `images` beside it. Does blocking I/O."""
    trace = Trace.load(blobs, episode.trace)
    threads = {thread.id: thread for thread in trace.threads}
    main = threads.pop(MAIN, Thread(id=MAIN, kind="main"))
    others = [_trajectory(cell, episode, trace, thread, blobs) for thread in threads.values()]

    circumstances = {
        "saw_grading": episode.saw_grading,
        "suite": run.suite,
        "suite_version": run.plan.suite_version,
        "subset": task.labels.subset or None,
        "instrument": task.instrument,
        "configuration": configuration.known_settings() if configuration else None,
    }
    document = _trajectory(cell, episode, trace, main, blobs) | {
        "subagent_trajectories": [other for other in others if other["steps"]] or None,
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
    for step in trace.steps:
        for image in step.images:
            if path := _image_path(image.digest, image.media_type):
                image_file = file.parent / path
                image_file.parent.mkdir(exist_ok=True)
                image_file.write_bytes(read_bytes(blobs, image.digest))
    file.write_text(json.dumps(document, indent=1), encoding="utf-8")


def _trajectory(cell: Cell, episode: Episode, trace: Trace, thread: Thread, blobs: Blobs) -> Json:
    definitions = json.loads(read_bytes(blobs, thread.tool_definitions)) if thread.tool_definitions else None
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": cell.cell_id,
        "trajectory_id": f"{cell.cell_id}/{thread.id}",
        "agent": {
            "name": cell.harness,
            "version": episode.setting.harness_version or "unknown",
            "model_name": None if cell.model == NO_MODEL else cell.model,
            "tool_definitions": definitions,
            "extra": {"thread": thread.kind},
        },
        "steps": _steps(trace, thread),
    }


def _steps(trace: Trace, thread: Thread) -> list[Json]:
    """Convert one thread's steps to ATIF steps.

    ATIF stores a tool's result in the step that called the tool, which changes the numbering. So `extra.trace_step`
    gives the number that each step and result has in our trace.
    """
    steps: list[Json] = []
    callers: dict[str, Json] = {}

    for number, step in enumerate(trace.steps, start=1):
        if step.thread != thread.id:
            continue

        extra = {"trace_step": number, "seconds": step.seconds}
        if step.role == "tool" and step.call_id in callers:
            observation = callers[step.call_id].setdefault("observation", {"results": []})
            observation["results"].append(
                {"source_call_id": step.call_id, "content": _content(step), "extra": extra}
            )
            continue

        written: Json = {"step_id": len(steps) + 1, "source": _SOURCES[step.role], "message": _content(step)}
        if step.role == "assistant":
            written |= _agent_fields(step)
        written["extra"] = extra
        steps.append(written)
        for call in step.tool_calls:
            callers[call.id] = written
    return steps


def _agent_fields(step: Step) -> Json:
    calls = [
        {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments}
        for call in step.tool_calls
    ]
    return {
        "reasoning_content": step.reasoning or None,
        "tool_calls": calls or None,
        "metrics": {
            "prompt_tokens": step.input_tokens,
            "completion_tokens": step.output_tokens,
            "cached_tokens": step.cached_tokens,
            "extra": {"reasoning_tokens": step.reasoning_tokens},
        },
    }


def _content(step: Step) -> str | list[Json]:
    if not step.images:
        return step.text

    parts: list[Json] = [{"type": "text", "text": step.text}] if step.text else []
    for image in step.images:
        if path := _image_path(image.digest, image.media_type):
            parts.append({"type": "image", "source": {"media_type": image.media_type, "path": path}})
        else:
            parts.append({"type": "text", "text": f"[an image of type {image.media_type}]"})
    return parts


def _image_path(digest: str, media_type: str) -> str:
    """Return an image's path relative to the trace file, or "" if ATIF does not allow its type."""
    return f"images/{digest}.{_IMAGE_FILES[media_type]}" if media_type in _IMAGE_FILES else ""
