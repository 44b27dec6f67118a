"""A task's Python, which is only parsed here and never run."""

import ast
import warnings

from .broken import BrokenTaskError


def check_syntax(code: str, complaint: str, first_line: int = 1) -> None:
    """Raises BrokenTaskError, which starts with `complaint` and has the line in the whole file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except SyntaxError as error:
        line = first_line + (error.lineno or 1) - 1
        raise BrokenTaskError(f"{complaint}: {error.msg.rstrip('.?')}.", line) from error
    except ValueError as error:  # A NUL, before Python 3.11.4.
        raise BrokenTaskError(f"{complaint}: {error}.", first_line) from error
    except (RecursionError, MemoryError) as error:
        raise BrokenTaskError(f"{complaint}: the code is nested too deeply.", first_line) from error
