"""Reading a log that Claude Code or Codex wrote, with its secrets masked, and importing it as a trace."""

import hashlib
import io
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from pawbench_mcp.server.exchange.external import file_version
from pawbench_mcp.server.exchange.logs.claude_code import read_claude_code
from pawbench_mcp.server.exchange.logs.codex import read_codex
from pawbench_mcp.server.exchange.logs.session import Session
from pawbench_mcp.store.imports.records import ImportedRun, finished_cell
from pawbench_mcp.store.records import Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.json_values import read_object
from pawbench_mcp.tasks.common.limits import ASSET_BYTES, check_size
from pawbench_mcp.tasks.common.text import counted, one_line, printable
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.failure import NEVER_GRADED, Failure
from pawbench_mcp.tasks.model.files import Blobs, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.masking import Secrets, secrets_in_text
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.model.usage import Usage

SUITE = "logs"
NO_GRADE = "A log has no grade. add_task makes a task of it, and review_cell gives this cell a score by hand."

_LINES_TO_RECOGNISE = 1000
_ESCAPE = re.compile(r"""\\+(u[0-9a-f]{4}|[nrt"])""")


def is_log(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl" and path.is_file()


def read_log(file: Path, known_secrets: Mapping[str, str]) -> Session:
    """Read a log. What is amiss with it is among its builder's warnings. Raises InputError. Does blocking I/O."""
    check_size(file, ASSET_BYTES)
    content = file.read_bytes()
    session = Session(_harness_of(file, content))

    # A secret is masked wherever it stands, even if only one place shows what it is.
    unescaped = _ESCAPE.sub(lambda found: '"' if found[1] == '"' else "\n", content.decode(errors="replace"))
    suspected = {value: f"SECRET_{number}" for number, value in enumerate(secrets_in_text(unescaped), 1)}
    secrets = Secrets(suspected | dict(known_secrets))
    if masked := secrets.names_in(io.BytesIO(content)):
        session.builder.warnings.append(
            f"Masked {counted(len(masked), 'text')} that may be a key or a password."
        )

    read = read_codex if session.harness == "codex" else read_claude_code
    read(printable(file.name), secrets.mask(content), session)
    if not session.builder.steps:
        raise InputError(
            f"{file.name} holds no conversation. Give the log of a session in which something was asked."
        )
    return session


def run_of(file: Path, suite: str, session: Session, blobs: Blobs) -> ImportedRun:
    """Make a run of one cell with no score. A session that has grown updates its cell. Does blocking I/O."""
    steps, turn = session.builder.steps, 0
    for index, step in enumerate(steps):
        turn += step.is_users_message
        steps[index] = step.model_copy(update={"turn": max(1, turn)})

    usage = Usage(unpriced_calls=1, cached_tokens=None, reasoning_tokens=None)
    for step in steps:
        if step.role == "assistant":
            usage += Usage(**step.model_dump(include=set(Usage.model_fields)))

    # Sub-agents' logs have the id of their session, so the first step counts too.
    identity = hashlib.sha256(f"{session.harness} {session.id} {steps[0].text}".encode()).hexdigest()
    task, model = _placeholder_task(f"log-{identity[:8]}", session), session.model or "unknown"
    nothing = save_tree(blobs, {})
    episode = Episode(
        ended_by="finished",
        staged=nothing,
        workspace=nothing,
        logs=nothing,
        trace=session.builder.trace().save(blobs),
        setting=EpisodeEnvironment(
            task_hash=task.hash,
            sandbox="none",
            harness_version=session.version,
            model=model,
            workspace=session.folder,
            shared_verifier=True,  # So it is not regraded.
        ),
        seconds=steps[-1].seconds,
        steps=sum(len(step.tool_calls) for step in steps),
        usage=usage,
        warnings=tuple(session.builder.warnings),
    )
    # The number of steps stands for the time, so that a shorter copy never replaces a longer one.
    version = file_version(file, episode.trace, None).model_copy(update={"stated_at": float(len(steps))})
    failure = Failure(kind="grader", message=NO_GRADE, cause=NEVER_GRADED)
    grade = Grade(status="error", task_hash=task.hash, error=failure, imported_from=(version,))
    cell = finished_cell(
        PlannedCell(task, model, session.harness, episode=episode), grade, {"import_digest": identity}
    )

    harness = HarnessChoice(label=session.harness, name=session.harness, version=session.version)
    return ImportedRun(
        suite, printable(file.stem)[:100], Plan(kind="job", harnesses={harness.name: harness}), [cell]
    )


def _harness_of(file: Path, content: bytes) -> str:
    for line in islice(io.BytesIO(content), _LINES_TO_RECOGNISE):
        record = read_object(line)
        if record.get("type") in ("session_meta", "response_item"):
            return "codex"
        if "sessionId" in record and "type" in record:
            return "claude-code"
    raise InputError(
        f"{file.name} is not a log of Claude Code or Codex in UTF-8, with a JSON record on each line. "
        "They keep theirs in ~/.claude/projects and ~/.codex/sessions."
    )


def _placeholder_task(task_id: str, session: Session) -> Task:
    prompt = next(iter(session.messages), "The log has no message of the user's.")
    return Task(
        id=task_id,
        name=one_line(prompt)[:80],
        stem=task_id,
        declared_id=task_id,
        labels=Labels(),
        prompt=prompt,
        timeout_seconds=1,
        unsupported=("starting files and checks, which a log does not hold",),
    )
