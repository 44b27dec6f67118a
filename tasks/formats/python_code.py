"""A task's Python, which is only parsed here and never run."""

import ast
import threading
import warnings

from pawbench_mcp.tasks.formats.broken import BrokenTaskError

# Neither step of a parse is thread-safe. `catch_warnings` swaps the filters of the whole process, and `ast.parse`
# keeps its recursion depth in state that threads share, and raises SystemError if another thread changes it.
_PARSE_LOCK = threading.Lock()


def check_syntax(code: str, complaint: str, first_line: int = 1) -> None:
    """Raise BrokenTaskError if `code` is not valid Python. The error's message starts with `complaint`."""
    try:
        with _PARSE_LOCK, warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        line = first_line + (error.lineno or 1) - 1
        raise BrokenTaskError(f"{complaint}: {error.msg.rstrip('.?')}.", line) from error
    except ValueError as error:  # A NUL, before Python 3.11.4.
        raise BrokenTaskError(f"{complaint}: {error}.", first_line) from error
    except (RecursionError, MemoryError) as error:
        raise BrokenTaskError(f"{complaint}: the code is nested too deeply.", first_line) from error
