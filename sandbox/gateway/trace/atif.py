"""A trace in ATIF v1.8, the Agent Trajectory Interchange Format."""

import json
from dataclasses import dataclass

from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.trace import MAIN, Step, Thread, Trace

_IMAGE_FILES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}


@dataclass(frozen=True)
class Author:
    """Whose trajectory it is."""

    session_id: str
    harness: str
    version: str = "unknown"
    model: str | None = None


def atif_document(trace: Trace, author: Author, blobs: Blobs) -> Json:
    """Return the main thread's trajectory, with the other threads inside it. Does blocking I/O."""
    threads = {thread.id: thread for thread in trace.threads}
    main = threads.pop(MAIN, Thread(id=MAIN, kind="main"))
    others = [_trajectory(trace, thread, author, blobs) for thread in threads.values()]
    subagents = [other for other in others if other["steps"]]
    return _trajectory(trace, main, author, blobs) | {"subagent_trajectories": subagents or None}


def atif_images(trace: Trace) -> dict[str, str]:
    """Return the digest of each image that the document refers to, by its path relative to the document."""
    digests: dict[str, str] = {}
    for step in trace.steps:
        for image in step.images:
            if path := _image_path(image.digest, image.media_type):
                digests[path] = image.digest
    return digests


def _trajectory(trace: Trace, thread: Thread, author: Author, blobs: Blobs) -> Json:
    definitions = None
    if thread.tool_definitions:
        definitions = json.loads(read_bytes(blobs, thread.tool_definitions))
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": author.session_id,
        "trajectory_id": f"{author.session_id}/{thread.id}",
        "agent": {
            "name": author.harness,
            "version": author.version,
            "model_name": author.model,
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
    if media_type not in _IMAGE_FILES:
        return ""
    return f"images/{digest}.{_IMAGE_FILES[media_type]}"
