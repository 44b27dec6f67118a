"""Run a task's `grade` function. The job comes as JSON on standard input, and the outcome goes to standard output."""

from __future__ import annotations

import importlib.util
import json
import linecache
import os
import sys
import traceback
from typing import Any

FILENAME = "<checks>"


def outcome_of(job: dict[str, Any]) -> dict[str, Any]:
    # Several of PawBench's graders catch the ImportError and score 0 in silence.
    missing = [name for name in job["packages"] if not importlib.util.find_spec(name)]
    if missing:
        return {"missing": missing}

    linecache.cache[FILENAME] = (0, None, job["code"].splitlines(keepends=True), FILENAME)
    namespace: dict[str, Any] = {"__name__": "checks"}
    try:
        exec(compile(job["code"], FILENAME, "exec"), namespace)
        returned: Any = namespace["grade"](job["transcript"], job["workspace"])
    except BaseException as error:  # noqa: BLE001 - even sys.exit() is a crash of the checks
        traceback.print_exc()
        return {"raised": f"{type(error).__name__}: {error}"[:1000]}

    items: Any = returned.items() if hasattr(returned, "items") else []
    # NumPy's booleans and integers are not Python's, and a failed check must not drop out of the mean.
    plain = {str(name): value.item() if getattr(value, "ndim", None) == 0 else value for name, value in items}
    return {
        "values": {name: float(value) for name, value in plain.items() if isinstance(value, (int, float))}
    }


if __name__ == "__main__":
    # Whatever the checks or their children print must not pass for the outcome.
    with os.fdopen(os.dup(1), "w") as private:
        os.dup2(2, 1)
        json.dump(outcome_of(json.load(sys.stdin)), private)
    sys.stdout.flush()
    os._exit(0)
