"""Check a skill's eval: whether a trigger case went as it should, or the weighted share of graders that pass.

The graders' regular expressions are JavaScript's, and may be a stranger's. So Node runs them, in a sandbox.
"""

import json
import re
from dataclasses import dataclass

from anyio import to_thread

from pawbench_mcp.grading.checkers.checked import Checked
from pawbench_mcp.grading.transcript import transcript
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.gateway.variant import matches
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.common.paths import guest_source
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import GraderError
from pawbench_mcp.tasks.model.files import Blobs, Tree, load_tree, read_bytes
from pawbench_mcp.tasks.model.skills import (
    TOOL_FAMILIES,
    TRIGGER_REPLIES,
    Grader,
    Search,
    SkillCase,
    was_opened,
)
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import Trace

SEARCH_SECONDS = 30
MAX_FILE_BYTES = 16 * MEGABYTE

_COUNTER = guest_source(__file__, "count_matches.js")


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    case = task.skill_case
    assert case
    if task.is_trigger:
        return _check_trigger(case, episode)

    searches = await to_thread.run_sync(_searches, case, episode, sandboxes.blobs)
    counts = await _count_matches(searches, task, sandboxes)
    values: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for grader in case.graders:
        own = [found for search, found in zip(searches, counts, strict=True) if search.grader is grader]
        fault = _fault_of(grader, own)
        values[grader.name] = 0 if fault else 1
        if fault:
            reasons[grader.name] = fault

    passed = sum(grader.weight * values[grader.name] for grader in case.graders)
    return Checked(passed / sum(grader.weight for grader in case.graders), values, reasons)


def _check_trigger(case: SkillCase, episode: Episode) -> Checked:
    is_opened = was_opened(case.skills, episode.skills or (), episode.ended_by)
    if is_opened is None:
        raise GraderError("The episode does not show whether the skill was opened. Run the case again.")

    names = some_of(case.skills, 3)
    reason = f"The agent opened {names}." if is_opened else f"The agent did not open {names}."
    if not is_opened and episode.ended_by == "outcome_known":
        reason += f" It was stopped after {TRIGGER_REPLIES} replies."
    name = "opens_the_skill" if case.should_trigger else "leaves_the_skill"
    score = float(is_opened == case.should_trigger)
    return Checked(score, {name: score}, {name: reason})


@dataclass(frozen=True)
class _Search:
    grader: Grader
    pattern: str
    flags: str
    texts: list[str | None]
    """One text, or none for a file that is absent. For a tool, one for each call, with None for other tools' calls."""


def _searches(case: SkillCase, episode: Episode, blobs: Blobs) -> list[_Search]:
    """Gather the texts that each grader looks at. Does blocking I/O."""
    trace = Trace.load(blobs, episode.trace)
    staged, workspace = load_tree(blobs, episode.staged), load_tree(blobs, episode.workspace)

    def texts_of(search: Search) -> list[str | None]:
        match search.target:
            case "last_message":
                return [trace.answer]
            case "trace":
                return ["\n".join(map(_compact, transcript(trace)))]
            case "files":
                made = [
                    path for path, entry in workspace.items() if entry.kind != "folder" and path not in staged
                ]
                return ["\n".join(made)]
            case "file":
                entry = workspace.get(search.name)
                if not entry or entry.kind != "file":
                    return []
                return [read_bytes(blobs, entry.digest, MAX_FILE_BYTES).decode(errors="replace")]
            case "calls":
                return _calls(search, trace)

    searches: list[_Search] = []
    for grader in case.graders:
        for search in filter(None, (grader.search, grader.then)):
            searches.append(_Search(grader, search.pattern, search.flags, texts_of(search)))
    return searches


def _calls(search: Search, trace: Trace) -> list[str | None]:
    """A harness that lacks a tool, as Codex lacks one for reading, does that work in its shell."""
    names = TOOL_FAMILIES[search.name.lower()]
    if search.pattern and not any(matches(tool, names) for thread in trace.threads for tool in thread.tools):
        names = TOOL_FAMILIES["bash"]
    calls = [call for step in trace.steps for call in step.tool_calls]
    return [_compact(call.arguments) if matches(call.name, names) else None for call in calls]


def _compact(value: object) -> str:
    """Write JSON as JavaScript does, since the patterns were written for that."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


async def _count_matches(searches: list[_Search], task: Task, sandboxes: Sandboxes) -> list[list[int]]:
    """Count the matches in each text of each search. Raises GraderError."""
    job = [{"pattern": search.pattern, "flags": search.flags, "texts": search.texts} for search in searches]
    seconds = min(SEARCH_SECONDS, sandboxes.settings.limits.check_seconds)
    async with sandboxes.open(await sandboxes.environment(task.runtime), seconds=seconds + 600) as sandbox:
        result = await sandbox.run(["node", "-e", _COUNTER], stdin=json.dumps(job).encode(), seconds=seconds)

    answers = result.stdout.split(b"\n")[:-1]
    if len(answers) == len(searches):
        return [json.loads(line) for line in answers]
    name = searches[len(answers)].grader.name
    if result.timed_out:
        raise GraderError(
            f"The pattern of the grader {name} ran for over {seconds} s. Make it backtrack less."
        )
    if invalid := re.search(r"^SyntaxError: .*: (.*)", result.stderr.decode(errors="replace"), re.MULTILINE):
        raise GraderError(
            f"The pattern of the grader {name} is not valid JavaScript: {invalid[1]}. Correct it."
        )
    raise GraderError(f"The graders need node in the task environment, and it failed: {result.text[-300:]}")


def _fault_of(grader: Grader, counts: list[list[int]]) -> str:
    """Say why a grader fails, without its pattern, which may be the answer. It is empty if the grader passes."""
    search = grader.search
    if search.target == "file" and not counts[0]:
        return f"There is no file {search.name}."
    if grader.then:
        first, second = ([number for number, count in enumerate(found) if count] for found in counts)
        if not first or not second:
            return f"No call of {grader.then.name if first else search.name} matches."
        return "" if first[0] < second[0] else f"{grader.then.name} was called before {search.name}."

    found = sum(map(bool, counts[0])) if search.target == "calls" else sum(counts[0])
    if found < grader.least:
        return f"The matches are {found}, and at least {grader.least} must be."
    if grader.most is not None and found > grader.most:
        return f"The matches are {found}, and at most {grader.most} may be."
    return ""
