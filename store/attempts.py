"""A caller's requests to the worker that holds its sandbox, and the marks on work that followed feedback."""

import time
from typing import Literal

from pawbench_mcp.store.database import Store
from pawbench_mcp.store.seen import first_seen, note_seen
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.files import TreeRef
from pawbench_mcp.tasks.model.masking import Secrets

SAW_GRADING = "This task's checks, rubric or answer keys were asked for before the work was submitted."
RETRY = "This is a retry: it followed feedback on earlier work on the same task."

RequestKind = Literal["command", "look", "view", "submit"]
"""`look` asks for a snapshot of the workspace. `view` reports that the caller was shown an image."""

# A bundle's attempts are someone else's.
_CALLERS_CELLS = """task = :task AND run_id IN (
    SELECT id FROM runs WHERE suite = :suite
        AND iif(json_valid(plan), json_extract(plan, '$.kind'), '') IN ('attempt', 'output')
        AND iif(json_valid(plan), json_extract(plan, '$.from_bundle'), NULL) IS NULL)"""


class Request(Frozen):
    number: int
    cell_id: str
    kind: RequestKind
    text: str
    """The command, the answer, or the path of a viewed image."""
    stdin: str
    state: Literal["asked", "running", "done"]
    output: bytes
    read_to: int | None
    """How many bytes of the output the caller has read. None until it has read some, or has seen the exit code."""
    exit_code: int | None
    done_at: float | None
    workspace: TreeRef
    """The tree of the workspace when the request was done."""


class NextTurn(Frozen):
    """The user's next message in an attempt. The worker gives it as the output of the submission that it follows."""

    turn: int
    message: str
    new_session: bool
    """The user starts a new conversation. Only the files carry over from the earlier ones."""

    @staticmethod
    def of(submission: Request) -> "NextTurn":
        return NextTurn.model_validate_json(submission.output)


async def ask(store: Store, cell_id: str, kind: RequestKind, text: str = "", stdin: str = "") -> int:
    [[number]] = await store.execute(
        "INSERT INTO requests (cell_id, kind, text, stdin) VALUES (?, ?, ?, ?) RETURNING number",
        [cell_id, kind, text, stdin],
    )
    return number


async def submit(store: Store, cell_id: str, turn: int, answer: str) -> None:
    """Store the answer that ends a turn, unless a simultaneous call has just ended that turn."""
    await store.execute(
        """INSERT INTO requests (cell_id, kind, text, stdin) SELECT :cell_id, 'submit', :answer, ''
        WHERE (SELECT count(*) FROM requests WHERE cell_id = :cell_id AND kind = 'submit') < :turn""",
        {"cell_id": cell_id, "turn": turn, "answer": answer},
    )


async def note_view(store: Store, cell_id: str, path: str, image: bytes, media_type: str) -> None:
    """Ask the worker to add an image that the caller saw to the trace. Its media type is kept as `stdin`."""
    await store.execute(
        "INSERT INTO requests (cell_id, kind, text, stdin, output) VALUES (?, 'view', ?, ?, ?)",
        [cell_id, path, media_type, image],
    )


async def load_request(store: Store, number: int) -> Request:
    [row] = await store.rows("SELECT * FROM requests WHERE number = ?", [number])
    return Request(**row)


async def load_requests(store: Store, cell_id: str, *, only_asked: bool = False) -> list[Request]:
    rows = await store.rows(
        "SELECT * FROM requests WHERE cell_id = ? AND (state = 'asked' OR NOT ?) ORDER BY number",
        [cell_id, only_asked],
    )
    return [Request(**row) for row in rows]


async def report(store: Store, number: int, output: bytes = b"") -> None:
    """Mark a request as running, and store its output so far."""
    await store.execute(
        "UPDATE requests SET state = 'running', output = ? WHERE number = ?", [output, number]
    )


async def conclude(store: Store, number: int, output: bytes, exit_code: int | None, workspace: str) -> None:
    await store.execute(
        "UPDATE requests SET state = 'done', output = ?, exit_code = ?, workspace = ?, done_at = ? WHERE number = ?",
        [output, exit_code, workspace, time.time(), number],
    )


async def mask_requests(store: Store, cell_id: str, secrets: Secrets) -> None:
    """Mask what the caller typed. The worker needs it as it is until the attempt has ended."""
    if not secrets:
        return
    for request in await load_requests(store, cell_id):
        masked = [secrets.mask_text(request.text), secrets.mask_text(request.stdin)]
        if masked != [request.text, request.stdin]:
            await store.execute(
                "UPDATE requests SET text = ?, stdin = ? WHERE number = ?", [*masked, request.number]
            )


async def latest_workspace(store: Store, cell_id: str) -> str:
    found = await store.rows(
        "SELECT workspace FROM requests WHERE cell_id = ? AND workspace != '' ORDER BY done_at DESC LIMIT 1",
        [cell_id],
    )
    return found[0][0] if found else ""


async def mark_read(store: Store, number: int, read_to: int) -> None:
    await store.execute("UPDATE requests SET read_to = ? WHERE number = ?", [read_to, number])


async def note_reveal(store: Store, suite: str, task: str) -> None:
    await note_seen(store, suite, task, "grading")


async def note_feedback(store: Store, suite: str, task: str) -> None:
    await note_seen(store, suite, task, "feedback")


async def has_feedback(store: Store, suite: str, task: str) -> bool:
    """Tell whether a caller's own work on the task has a grade, or had one that was shown before it was deleted."""
    graded = await store.rows(
        f"SELECT 1 FROM cells WHERE {_CALLERS_CELLS} AND coalesce(score, automated) IS NOT NULL LIMIT 1",
        {"suite": suite, "task": task},
    )
    return bool(graded or await first_seen(store, suite, [task], ["feedback"]))


async def mark_retry(store: Store, cell_id: str) -> None:
    await store.execute("UPDATE cells SET is_retry = 1 WHERE id = ?", [cell_id])


async def with_caveats(store: Store, suite: str, task: str, episode: Episode) -> tuple[Episode, bool]:
    """Mark a caller's episode if the task's grading was revealed, or if it is a retry. Also return whether it is one.

    After feedback, every attempt that is still open on the task is a retry, so their cells are marked too.
    """
    is_retry = await has_feedback(store, suite, task)
    if is_retry:
        await store.execute(
            f"UPDATE cells SET is_retry = 1 WHERE {_CALLERS_CELLS} AND status = 'running' AND ended_by IS NULL",
            {"suite": suite, "task": task},
        )
        episode = episode.model_copy(update={"warnings": (*episode.warnings, RETRY)})
    if await first_seen(store, suite, [task], ["grading"]):
        episode = episode.model_copy(
            update={"saw_grading": True, "warnings": (*episode.warnings, SAW_GRADING)}
        )
    return episode, is_retry
