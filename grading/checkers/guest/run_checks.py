"""Run a task's `grade` function. The job comes as JSON on standard input, and the outcome goes to standard output."""

from __future__ import annotations

import builtins
import ctypes
import importlib.util
import json
import linecache
import os
import subprocess
import sys
from contextlib import suppress

# This starts once for each cell, so modules that are slow to load are imported only when they are needed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILENAME = "<checks>"
PR_SET_DUMPABLE = 4
LOGGED_CHARACTERS = 20_000
MAX_FAILED_TESTS = 100
CO_VARKEYWORDS = 8
REPORTING_NAMES = ("float", "isinstance", "getattr", "hasattr", "str")


class Subprocesses:
    """Logs the output that the checks capture from their subprocesses, and notes what failed."""

    def __init__(self, workspace: str, test_report: str) -> None:
        self.workspace = workspace
        self.test_report = test_report
        self.failed_tests: list[dict[str, Any]] = []
        self.failed_program: dict[str, str] = {}

    def watch(self) -> None:
        """Wrap `Popen.communicate`, through which `run` and `check_output` also read."""
        popen: Any = subprocess.Popen
        original = popen.communicate

        def communicate(process: Any, *arguments: Any, **options: Any) -> Any:
            try:
                streams = original(process, *arguments, **options)
            except subprocess.TimeoutExpired as error:
                self.note(process, "ran out of time", (error.stdout, error.stderr))
                raise
            self.note(process, f"exited with code {process.returncode}", streams)
            return streams

        popen.communicate = communicate

    def note(self, process: Any, ending: str, streams: tuple[Any, Any]) -> None:
        with suppress(Exception):  # A failure to log must not change the score.
            words: Any = process.args
            if not hasattr(words, "__iter__") or isinstance(words, (str, bytes)):
                words = [process.args]
            command = " ".join(map(os.fsdecode, words))
            output = "\n".join(as_text(stream) for stream in streams if stream)
            log(f"$ {command[:300]}\n{output[-LOGGED_CHARACTERS:]}\n[{ending}]")

            if process.returncode != 0:
                name = self.program_name(command.partition("\n")[0].split())
                self.failed_program = {"name": name, "ending": ending, "output": output[-2000:]}
        self.read_test_report()

    def program_name(self, words: list[str]) -> str:
        """Return the name of the workspace file that a command runs, or else the name of its program."""
        for word in words[:3]:
            path = os.path.join(self.workspace, word)
            if path.startswith(self.workspace + "/") and os.path.isfile(path):
                return os.path.basename(path)
        return os.path.basename(words[0])[:80]

    def read_test_report(self) -> None:
        """Read and remove pytest's JUnit report, which has the messages that `--tb=no` keeps out of its output."""
        if not os.path.isfile(self.test_report):
            return
        from xml.etree import ElementTree

        with suppress(Exception):  # As above.
            report = ElementTree.parse(self.test_report)
            os.remove(self.test_report)
            for case in report.iter("testcase"):
                for result in case:
                    if result.tag in ("failure", "error", "skipped"):
                        self.note_test(case.get("name", ""), result.tag, result.get("message", ""))

    def note_test(self, name: str, result: str, message: str) -> None:
        log(f"{result.upper()} {name}: {message[:LOGGED_CHARACTERS]}")
        if len(self.failed_tests) < MAX_FAILED_TESTS:
            first_line = message.partition("\n")[0]
            test = {"name": name[:200], "message": first_line[:300], "is_skipped": result == "skipped"}
            self.failed_tests.append(test)


def as_text(stream: str | bytes) -> str:
    return stream.decode(errors="replace") if isinstance(stream, bytes) else stream


def log(text: str) -> None:
    """Write to the real standard error, even while the checks have redirected `sys.stderr`."""
    os.write(2, f"{text}\n".encode(errors="replace"))


def outcome_of(job: dict[str, Any]) -> dict[str, Any]:
    # Several of PawBench's graders catch the ImportError and score 0 in silence.
    missing = [name for name in job["packages"] if not importlib.util.find_spec(name)]
    if missing:
        return {"missing": missing}

    linecache.cache[FILENAME] = (0, None, job["code"].splitlines(keepends=True), FILENAME)
    subprocesses = Subprocesses(job["workspace"], job["test_report"])
    subprocesses.watch()
    namespace: dict[str, Any] = {"__name__": "checks"}
    try:
        exec(compile(job["code"], FILENAME, "exec"), namespace)
        grade = namespace["grade"]
        by_keyword = takes_keywords(grade)
        more = (
            {"web_requests": job["web_requests"]} if "web_requests" in job and takes_requests(grade) else {}
        )
        # The checks may import the agent's code, which could replace what reports their result.
        scopes: list[Any] = [globals(), vars(builtins)]
        before = [(scope, dict(scope)) for scope in scopes]
        if by_keyword:
            returned: Any = grade(transcript=job["transcript"], workspace_path=job["workspace"], **more)
        else:
            returned = grade(job["transcript"], job["workspace"], **more)
    except BaseException as error:  # noqa: BLE001 - even sys.exit() is a crash of the checks
        import traceback

        traceback.print_exc()
        return {"raised": f"{type(error).__name__}: {error}"[:1000]}

    replaced: list[str] = []
    for scope, earlier in before:
        for name, value in [*scope.items()]:
            is_reporting = scope is before[0][0] or name in REPORTING_NAMES
            if is_reporting and value is not earlier.get(name) and (name in earlier or name in before[1][1]):
                replaced.append(name)
                del scope[name]
        scope.update({name: earlier[name] for name in replaced if name in earlier})
    if replaced:
        return {"replaced": replaced[0]}

    subprocesses.read_test_report()  # For checks that call pytest.main, or that do not capture its output.
    return {
        "values": numbers_in(returned),
        "by_keyword": by_keyword,
        "failed_tests": subprocesses.failed_tests,
        "failed_program": subprocesses.failed_program,
    }


def takes_keywords(grade: Any) -> bool:
    """Whether `grade` is written as `grade(**kwargs)`, with at most settings such as `threshold=0.5` before that."""
    code = getattr(grade, "__code__", None)
    if code and code.co_argcount and not code.co_flags & CO_VARKEYWORDS:
        return False
    import inspect

    parameters = list(inspect.signature(grade).parameters.values())
    if not parameters:
        return False
    first = parameters[0]
    if first.kind in (first.VAR_KEYWORD, first.KEYWORD_ONLY):
        return True
    return parameters[-1].kind == first.VAR_KEYWORD and isinstance(first.default, (int, float))


def takes_requests(grade: Any) -> bool:
    import inspect

    parameters = inspect.signature(grade).parameters
    return "web_requests" in parameters or any(one.kind == one.VAR_KEYWORD for one in parameters.values())


def numbers_in(returned: Any) -> dict[str, float]:
    """Pick the numbers from what `grade` returned. Anything else, such as a note, goes to the log."""
    numbers: dict[str, float] = {}
    items: Any = returned.items() if hasattr(returned, "items") else []
    for name, value in items:
        # NumPy's booleans and integers are not Python's, and a failed check must not drop out of the mean.
        plain = value.item() if getattr(value, "ndim", None) == 0 else value
        if isinstance(plain, (int, float)):
            numbers[str(name)] = float(plain)
        else:
            log(f"{name}: {plain}"[:LOGGED_CHARACTERS])
    return numbers


def main() -> None:
    if sys.platform == "linux":
        # The checks may run the agent's code. This keeps it from our descriptors and memory in /proc.
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)

    # Whatever the checks or their children print must not pass for the outcome.
    with os.fdopen(os.dup(1), "w") as private:
        os.dup2(2, 1)
        private.write(json.JSONEncoder().encode(outcome_of(json.load(sys.stdin))))
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
