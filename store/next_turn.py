"""The user's next message in an attempt. The worker gives it as the output of the submission that it follows."""

from pawbench_mcp.store.attempts import Request
from pawbench_mcp.tasks.model import Frozen


class NextTurn(Frozen):
    turn: int
    message: str
    new_session: bool
    """The user starts a new conversation. Only the files carry over from the earlier ones."""

    @staticmethod
    def of(submission: Request) -> "NextTurn":
        return NextTurn.model_validate_json(submission.output)
