"""Export a cell's trace as an ATIF file, with the cell's results and circumstances."""

import json
from pathlib import Path

from pawbench_mcp.sandbox.gateway.trace.atif import Author, atif_document, atif_images
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import NO_MODEL, Cell, Run
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import Blobs, read_bytes
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace


def write_atif(
    run: Run,
    cell: Cell,
    task: Task,
    episode: Episode,
    blobs: Blobs,
    file: Path,
    configuration: Configuration | None,
) -> None:
    """Write a cell's trace to `file`, and its images to the folder `images` beside it. Does blocking I/O."""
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
