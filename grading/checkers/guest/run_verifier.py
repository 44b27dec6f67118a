"""Run a verifier on the apps' state. The outcome goes to standard output as JSON.

run_verifier.py VERIFIER STATE [WEB_REQUESTS]
"""

from __future__ import annotations

import json
import runpy
import sys
import traceback
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@dataclass
class TaskVerifier:
    name: str
    verdict: bool
    reason: str = ""


def verify(verifier: str, state_file: str, requests_file: str = "") -> dict[str, Any]:
    # Verifiers import this class from a package that their runner is expected to supply.
    sys.modules["gordon"] = ModuleType("gordon")
    vars(sys.modules["gordon"])["TaskVerifier"] = TaskVerifier

    with open(state_file, encoding="utf-8") as file:
        state = json.load(file)
    if requests_file:
        with open(requests_file, encoding="utf-8") as file:
            state["web_requests"] = json.load(file)
    returned: Any = runpy.run_path(verifier)["validation_function"](state)

    try:
        reward, verdicts = returned
        named = [[str(check.name), float(bool(check.verdict)), str(check.reason)] for check in verdicts]
        return {"reward": float(reward), "verdicts": named}
    except (TypeError, ValueError, AttributeError):
        raise TypeError("validation_function must return a reward and a list of TaskVerifier") from None


def main(verifier: str, state_file: str, requests_file: str = "") -> None:
    # What the verifier prints belongs in the log, and must not pass for the outcome.
    outcome_stream, sys.stdout = sys.stdout, sys.stderr
    try:
        outcome = verify(verifier, state_file, requests_file)
    except BaseException as fault:  # noqa: BLE001 - a verifier that exits has crashed too
        traceback.print_exc()
        outcome = {"raised": traceback.format_exception_only(type(fault), fault)[-1].strip()[:1000]}
    json.dump(outcome, outcome_stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
