"""What a verifier left."""

from ...tasks.common.files import Tree
from ...tasks.common.frozen import Frozen
from ..gateway.spending import Usage

TESTS_FOLDER = "/tests"
RESULTS_FOLDER = "/logs/verifier"
OUTPUT_FILE = "test-stdout.txt"


class Verification(Frozen):
    results: Tree = {}
    """Its folder of results, with what it printed."""
    fault: str = ""
    """Why no reward among those may be believed."""
    judge_model: str | None = None
    """Set if the verifier called the judge."""
    usage: Usage = Usage()
