"""What all checkers share: their result, who is to blame if they give none, and the reasons for failed checks.

Reasons are shown to anyone, including an assistant that will attempt the task again. A test's parameters and an
assertion's message often hold the right answer, so they stay in the grading records, where reading them is noted.
"""

import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.failure import GraderError

MAX_CHECKS = 500

MAX_TESTS_NAMED = 5
ERROR_CHARACTERS = 120

_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception|Exit|Expired))\b:? *(.*)", re.MULTILINE)
_QUOTED_OR_NUMBER = re.compile(r"""(?<!\w)b?(['"]).*?(?:\1|$)|(?<![\w.])-?\d+(?:[.,]\d+)*""")
_PYTEST_FAILURE = re.compile(r"^(?:FAILED|ERROR) \S+?::(\S[^\n]*?)(?: - (.*))?$", re.MULTILINE)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): (\w+) \([\w.]+\)", re.MULTILINE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    score: float
    values: dict[str, float]
    reasons: dict[str, str] = field(default_factory=dict[str, str])
    """Why a check came out as it did. Each key is also a key of `values`."""
    warnings: tuple[str, ...] = ()
    rule: str = ""
    """How the score follows from the values, if not in the checker's usual way."""
    harbor_score: float | None = None
    """What Harbor would report, where that differs."""
    crash: str = ""
    """How the checks failed, if the agent's work broke them."""


@dataclass(frozen=True)
class FailedTest:
    name: str
    message: str = ""
    is_skipped: bool = False

    @property
    def function(self) -> str:
        """The test's name without its class and its parameters."""
        return self.name.partition("[")[0].rpartition("::")[2][:80]


def fraction(whose: str, value: object) -> float:
    """Return `value` if it is a number from 0 to 1, allowing for rounding errors. Raises GraderError otherwise."""
    if not (isinstance(value, float) and -1e-9 <= value <= 1 + 1e-9):
        raise GraderError(f"{whose} returned {value}. A value must be from 0 to 1.")
    return min(1, max(0, value))


async def zero_unless_broken(failure: GraderError, control: Callable[[], Awaitable[Checked]]) -> Checked:
    """Return a score of 0 for checks that failed with `failure`, or raise it if the `control` fails too.

    The control runs the same checks on the task as it was before any agent touched it. If they fail there too, the
    grader is at fault and the cell is an error. An error is left out of comparisons, so an agent would gain from
    provoking one.
    """
    logger.info("The checks gave no score. Running them on the untouched task, as a control")
    try:
        untouched = await control()
    except GraderError as error:
        logger.info("The checks also fail on the untouched task: %s", error.summary)
        raise failure from error

    warning = (
        "The checks failed on the agent's work but run on the untouched task, so the score is 0. "
        f"{failure.summary} If the work is right, correct the checks."
    )
    reason = f"No result. {failure.summary}"
    return Checked(
        score=0,
        values=dict.fromkeys(untouched.values, 0.0),
        reasons=dict.fromkeys(untouched.values, reason),
        warnings=(warning,),
        crash=failure.summary,
    )


def failed_tests_in(output: str) -> list[FailedTest]:
    """Find the failed tests in what pytest or unittest printed."""
    found = [FailedTest(name, message) for name, message in _PYTEST_FAILURE.findall(output)]
    found += [FailedTest(name) for name in _UNITTEST_FAILURE.findall(output)]
    return list(dict.fromkeys(found))


def describe_tests(tests: Sequence[FailedTest], prompt: str) -> str:
    """Name the tests that did not pass, and the first error that is not a failed assertion.

    Returns an empty string if there are no such tests.
    """
    sentences: list[str] = []
    for heading, is_skipped in (("Failed tests", False), ("Skipped tests", True)):
        counts = Counter(test.function for test in tests if test.is_skipped == is_skipped)
        names = [name if count == 1 else f"{name} ({count} cases)" for name, count in counts.items()]
        if names:
            sentences.append(f"{heading}: {some_of(names, MAX_TESTS_NAMED)}.")

    for test in tests:
        error = describe_error(test.message, prompt)
        if error and error != "AssertionError":
            sentences.append(f"{test.function} raised {error}.")
            break
    return " ".join(sentences)


def describe_error(output: str, prompt: str) -> str:
    """Return the last Python exception in `output`, or an empty string.

    An assertion's message is left out. In other messages, numbers are masked, and so is quoted text that is not
    in the prompt.
    """
    found = _EXCEPTION.findall(output)
    if not found:
        return ""
    kind, message = found[-1]
    if kind == "AssertionError" or not message:
        return kind

    def mask(match: re.Match[str]) -> str:
        value = match[0].strip("'\"")
        is_in_prompt = match[1] and value in prompt
        return match[0] if is_in_prompt else "***"

    return f"{kind}: {_QUOTED_OR_NUMBER.sub(mask, message)}"[:ERROR_CHARACTERS]


def attach(reason: str, values: dict[str, float], log_name: str) -> dict[str, str]:
    """Give the reason to the failed checks that are named after tests, or else to the first failed check.

    Checks return only numbers, so there is no telling which of them a subprocess was run for.
    """
    if not reason:
        return {}
    failed = [name for name, value in values.items() if value < 1]
    named_after_tests = [name for name in failed if re.search(r"(?<![a-z])(py)?test", name.lower())]
    text = f"{reason} The output is in {log_name}, under @grading."
    return dict.fromkeys(named_after_tests or failed[:1], text)
