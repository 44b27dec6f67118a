"""The brief form of a reply, which a model reads. The structured form, which a program reads, has every field.

It is the same JSON, with the answer first and without what says nothing new. What all the rows of a list have in
common is given once, as `shared_by_LIST`.
"""

import json
from collections.abc import Iterator
from typing import Any, cast

from mcp.server.session import ServerSession
from pydantic import BaseModel

from pawbench_mcp.grading.diagnosis.findings import CellFinding
from pawbench_mcp.server.analysis.comparison import Comparison, MovedTask
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.experiments import TestableFinding
from pawbench_mcp.server.analysis.harness_checks import CheckResult
from pawbench_mcp.server.analysis.leaderboard import Leaderboard, Row
from pawbench_mcp.server.api.cells import CellReport
from pawbench_mcp.server.api.runs.start import RunStarted
from pawbench_mcp.server.api.runs.status import PairScore, RunReport, RunSummary
from pawbench_mcp.store.records import UNDER_WAY, Cell

MIN_ROWS_THAT_SHARE = 3

_FIRST = ("summary", "fixes", "status", "verdict", "skills", "score", "error")
_LAST = ("total", "next_cursor", "next")

_HOSTS_THAT_PREFER_STRUCTURE = ("claude-code", "codex-mcp-client")

Json = dict[str, Any]


def wants_text_only(session: ServerSession) -> bool:
    """Tell whether the client would give its model the structured form in place of the text, if it got both."""
    client = session.client_params
    return client is not None and client.client_info.name in _HOSTS_THAT_PREFER_STRUCTURE


def brief_text(reply: BaseModel, *, with_details: bool = False) -> str:
    fields = _brief(reply, reply.model_dump(mode="json", exclude={"image"}), with_details)
    first = [name for name in _FIRST if name in fields]
    last = [name for name in _LAST if name in fields]
    middle = [name for name in fields if name not in first + last]
    ordered = {name: fields[name] for name in first + middle + last}
    return json.dumps(ordered, ensure_ascii=False, separators=(",", ":"))


def _brief(record: BaseModel, dumped: Json, with_details: bool) -> Json:
    """Shorten a record's JSON. A dictionary stays as it is, since it may be an agent's or a user's."""
    left_out = set[str]() if with_details else set(_details(record))
    brief: Json = {}
    for name, written in dumped.items():
        value = getattr(record, name)
        if name in left_out or _is_blank(record, name):
            continue

        if isinstance(value, BaseModel):
            brief[name] = _brief(value, written, with_details)
        elif isinstance(value, list) and value and isinstance(value[0], BaseModel):
            pairs = zip(cast(list[BaseModel], value), written, strict=True)
            rows = [_brief(row, its_json, with_details) for row, its_json in pairs]
            if shared := _take_shared(rows):
                brief[f"shared_by_{name}"] = shared
            brief[name] = rows
        else:
            brief[name] = _rounded(written)
    return brief


def _is_blank(record: BaseModel, name: str) -> bool:
    """A 0 or a false is blank only if it is the field's default, so a score of 0 is always given."""
    value, field = getattr(record, name), type(record).model_fields[name]
    if field.is_required():
        return value in (None, "", [], (), {})
    return value is None or (not value and value == field.default)


def _take_shared(rows: list[Json]) -> Json:
    """Remove the fields that are equal in all the rows, and return them."""
    shared: Json = {}
    if len(rows) < MIN_ROWS_THAT_SHARE:
        return shared
    for name, value in list(rows[0].items()):
        if all(row.get(name) == value for row in rows):
            shared[name] = value
            for row in rows:
                del row[name]
    return shared


def _rounded(value: object) -> object:
    """Keep four digits. A score that is just short of 1 is no pass, so it is not rounded up to one."""
    if isinstance(value, list):
        return [_rounded(item) for item in cast(list[object], value)]
    if not isinstance(value, float):
        return value
    short = round(value, 2) if abs(value) > 1 else float(f"{value:.4g}")
    if value < short == 1:
        return value
    return int(short) if short.is_integer() else short


def _details(record: BaseModel) -> Iterator[str]:
    """Name the fields that only repeat others here, or that an assistant seldom needs."""
    match record:
        case Cell():
            yield from _details_of_cell(record)
        case RunSummary():
            yield from _details_of_run(record)
        case RunStarted() if record.run_id and (
            record.status not in UNDER_WAY or not record.estimate.seconds
        ):
            yield from ("estimate", "concurrency")
        case Row() if record.score_bounds == (record.score, record.score):
            yield from ("coverage", "score_bounds", "score_of_scored", "counts")
        case Leaderboard() if all(row.judge is None for row in record.rows):
            yield "pass_rule"
        case Comparison() if record.confirmation and record.confirmation.summary in record.summary:
            yield "confirmation"
        case CheckResult(outcome="passed"):
            yield from ("principle", "passed", "why", "detail", "cell_id")
        case CheckResult():
            yield from ("principle", "passed")
        case TestableFinding():
            yield from ("cells", "share_of_failed", "share_of_passed")
            if not record.control:
                yield "compare"  # The experiment's run gives it as its next step.
        case Diagnosis():
            yield "unexplained_cells"
        case CellFinding():
            yield "fix"
        case MovedTask():
            yield from ("task", "difference")
        case _:
            pass
    if isinstance(record, Cell | RunSummary | PairScore | Row) and record.automated == record.score:
        yield "automated"


def _details_of_cell(cell: Cell) -> Iterator[str]:
    yield from ("run_id", "repeat", "task_hash", "sandbox", "configuration_id", "agent_cost_usd")
    yield from ("cached_tokens", "reasoning_tokens")
    if not isinstance(cell, CellReport):
        yield from ("input_tokens", "output_tokens", "judge_model")
        return

    yield from ("suite_version", "configuration", "environment", "startup_seconds")
    if len(cell.grades) < 2:
        yield "grades"
    if cell.ungated_score == cell.score:
        yield "ungated_score"


def _details_of_run(run: RunSummary) -> Iterator[str]:
    yield from ("progress", "subsets", "worker_pid", "sandbox")
    if len(run.pairs) < 2:
        yield "pairs"
    if run.counts["scored"] == run.cell_count:
        yield from ("counts", "coverage", "score_bounds", "score_of_scored")
    if run.status in UNDER_WAY or not run.pairs:
        yield from ("coverage", "score_bounds", "score_of_scored")
    if isinstance(run, RunReport) and not (run.judge and run.success_rate is not None):
        yield "pass_rule"
