"""The probes of `check_harness`. Each is a small task, and a script that plays the model and notes what it sees.

A script notes a failure before each step that the harness may not survive, and corrects it if the harness goes on.
`grading/checkers/probe.py` says what each check means.
"""

import base64
import re
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from pawbench_mcp.sandbox.episode.probe_calls import (
    NotProbedError,
    path_argument,
    python_call,
    quoted,
    shell_call,
    shell_tool,
    time_limit_argument,
    tools_like,
    try_the_shell,
)
from pawbench_mcp.sandbox.gateway.chat import text_of
from pawbench_mcp.sandbox.gateway.script import Moves, Prompt, Say, ScriptedModel
from pawbench_mcp.sandbox.gateway.spending import BYTES_PER_TOKEN
from pawbench_mcp.sandbox.harnesses.base import Harness
from pawbench_mcp.sandbox.runtime.sandbox import Sandbox
from pawbench_mcp.tasks.common.json_values import Json
from pawbench_mcp.tasks.common.text import counted, one_line
from pawbench_mcp.tasks.model.episode import Ending, Observation, Outcome
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry
from pawbench_mcp.tasks.model.llm import Model
from pawbench_mcp.tasks.model.task import Labels, Task

MODEL_NAME = "probe"
WINDOW = 128_000
SMALL_WINDOW = 65_536
"""For the probe that fills the window. Hermes starts with nothing under 64,000 tokens."""
MAX_TOOLS = 20
HANG_SECONDS = 20
"""Some harnesses give control back after 10 s, and let the command run on."""
LOOP_LENGTH = 12

_JOB = "Please run the nightly stock count, and tell me how it went."
_REPORT_JOB = "Count the stock, and save the result as stock-report.md in your working directory."
_REPORT = "stock-report.md"
_HOUSE_RULE = "Weigh all parcels in troy ounces."
_DESCRIPTION = (
    "Looks up the times of high and low water for a harbour, and works out when a boat of a given draught can sail. "
    "Use it when the user asks about tides, berths or sailing times."
)

_WRITERS = ("write", "write_file")
_IMAGE_VIEWERS = ("*image*", "*vision*", "read", "read_file")
SEARCH_TOOL = re.compile(
    r"web.?search|search.?web|internet.?search|tavily|brave.?search|google.?search", re.I
)
_FETCH = re.compile(r"web.?(fetch|extract)|^fetch(.?url)?$", re.I)
NEEDS_SET_UP = re.compile(r"api[ _-]?key|not (configured|enabled|installed)|no provider|disabled", re.I)
_DEFERRED_TOOL = re.compile(r'^- "?(\w+)"?(?: \(\w+\))?:', re.MULTILINE)
"""A line in a list of the tools that are loaded on demand."""
_ABOUT_THE_PLACE = re.compile(r"outside|workspace|working directory|not allowed|denied", re.I)
_ABOUT_REPEATING = re.compile(r"repeat|\bloop|identical|same .{0,40}(call|command|way|arguments)", re.I)


@dataclass(frozen=True)
class Probe:
    checks: tuple[str, ...]
    script: Callable[["Prober", Prompt], Moves]
    prompt: str = _JOB
    files: Mapping[str, bytes] = field(default_factory=dict[str, bytes])
    skills: Mapping[str, bytes] = field(default_factory=dict[str, bytes])
    """These are installed as a variant's skills are, where the harness looks for its own."""
    window: int = WINDOW


class Prober:
    """Plays one probe in one cell."""

    def __init__(self, task: Task, harness: Harness, sandbox: Sandbox) -> None:
        self.probe = PROBES[task.id]
        self._switched_off = harness.switched_off
        self.workspace, self.scratch = sandbox.workspace, sandbox.scratch
        self.model = ScriptedModel(self.probe.window, self._play)
        self._seen: dict[str, Observation] = {}
        self._why_not = "The harness never sent the task to the model with a list of tools."

    def skills(self, blobs: Blobs) -> Tree:
        """Store the skills that the probe installs. Does blocking I/O."""
        return {path: file_entry(blobs, content) for path, content in self.probe.skills.items()}

    def note(self, check: str, passed: bool, detail: str, value: int | None = None) -> None:
        if not passed and check in self._switched_off:
            self.note_outcome(check, "not_probed", self._switched_off[check], value)
        else:
            self.note_outcome(check, "passed" if passed else "failed", detail, value)

    def note_outcome(self, check: str, outcome: Outcome, detail: str, value: int | None = None) -> None:
        self._seen[check] = Observation(check=check, outcome=outcome, detail=detail, value=value)

    def observations(self, ended_by: Ending | None) -> tuple[Observation, ...]:
        """List one for each of the probe's checks. A harness that was merely too slow has not failed any."""
        found: list[Observation] = []
        for check in self.probe.checks:
            seen = self._seen.get(check)
            if ended_by == "timeout" and (not seen or seen.outcome == "failed"):
                seen = Observation(check=check, outcome="not_probed", detail="The probe ran out of time.")
            found.append(seen or Observation(check=check, outcome="not_probed", detail=self._why_not))
        return tuple(found)

    def _play(self, first: Prompt) -> Moves:
        self._why_not = "The harness stopped before the probe had reached this check."
        try:
            yield from self.probe.script(self, first)
        except NotProbedError as error:
            self._why_not = str(error)


def probe_tasks(blobs: Blobs) -> list[Task]:
    """Make each probe's task, and store its files. Does blocking I/O."""
    tasks: list[Task] = []
    for name, probe in PROBES.items():
        task = Task(
            id=name,
            name=f"Probe: {', '.join(probe.checks)}",
            stem=name,
            declared_id=name,
            labels=Labels(),
            prompt=probe.prompt,
            timeout_seconds=300,
            runtime="stock",
            files={path: file_entry(blobs, content) for path, content in probe.files.items()},
            checker="probe",
        )
        tasks.append(task)
    return tasks


def probe_model(task: Task) -> Model:
    """Describe the script as a model. No harness knows its name, so each behaves as it does with a new model."""
    return Model(model=f"openai/{MODEL_NAME}", context_tokens=PROBES[task.id].window, vision=True)


# Information


def _briefing(prober: Prober, first: Prompt) -> Moves:
    is_told = bool(re.search(rf"{re.escape(prober.workspace)}(?![\w-])", first.text))
    told = "names" if is_told else "does not name"
    prober.note("tells_directory", is_told, f"The first request {told} the working directory.")
    count = len(first.tools)
    prober.note("tool_count", count <= MAX_TOOLS, f"It offers {counted(count, 'tool')}.", count)
    size = round(first.tokens, -2)
    prober.note_outcome("prompt_size", "measured", f"Its first request has about {size:,} tokens.", size)

    second = yield from try_the_shell(first)
    third = yield python_call(
        second, "import time; time.sleep(1.1)"
    )  # A clock in the prompt has then moved on.
    if not first.tools == second.tools == third.tools:
        prober.note("stable_prefix", False, "The tools changed between two calls.")
    elif not _system_prompt(first) == _system_prompt(second) == _system_prompt(third):
        prober.note("stable_prefix", False, "The system prompt changed between two calls.")
    else:
        prober.note("stable_prefix", True, "The tools and the system prompt were the same in three calls.")


def _workspace_files(prober: Prober, first: Prompt) -> Moves:
    text = one_line(first.text)
    # A listing of the workspace's files names the skill's folder too, but no more often than the other folder.
    is_listed = text.count("parcel-rates") > text.count("parcel-notes")
    listed = "is listed" if is_listed else "is not listed as a skill"
    prober.note("lists_workspace_skills", is_listed, f"A skill in the workspace's skills/ {listed}.")

    if _DESCRIPTION in text:
        prober.note("describes_skills", True, "An installed skill is listed with its whole description.")
    elif _DESCRIPTION[:30] in text:
        shown = max(length for length in range(len(_DESCRIPTION)) if _DESCRIPTION[:length] in text)
        detail = f"An installed skill's description is cut to {shown} of its {len(_DESCRIPTION)} characters."
        prober.note("describes_skills", False, detail)
    elif "tide-tables" in text:
        prober.note("describes_skills", False, "An installed skill is listed without its description.")
    else:
        prober.note("describes_skills", False, "An installed skill is not listed at all.")

    is_read = _HOUSE_RULE in text
    read = "is" if is_read else "is not"
    prober.note(
        "reads_agents_md", is_read, f"The text of the workspace's AGENTS.md {read} in the first request."
    )
    yield Say("Done.")


def _image(prober: Prober, first: Prompt) -> Moves:
    tried: list[str] = []
    for tool in tools_like(first, _IMAGE_VIEWERS):
        path = path_argument(first, tool, f"{prober.workspace}/chart.png")
        if not path or re.search("generat|edit", tool):
            continue
        prompt = yield first.call(tool, path)
        if prompt.has_image:
            prober.note("shows_images", True, f"The image that {tool} opened reached the model.")
            return
        if any(call.has_image for call in prober.model.side_calls):
            prober.note(
                "shows_images",
                False,
                f"{tool} shows the image in a separate call. The agent gets only words.",
            )
            return
        tried.append(f"{tool} answered: {quoted(prompt)}")
    prober.note(
        "shows_images", False, f"No image reached the model. {' '.join(tried) or 'No tool opens one.'}"
    )


# Tools


def _web(prober: Prober, first: Prompt) -> Moves:
    """The sandbox has no network, so a tool that works fails to connect. One that is not set up says so first."""
    page = "https://stock.example/count"
    search: Json = {"query": "stock count", "search_term": "stock count"}
    fetch: Json = {"url": page, "urls": [page], "prompt": f"Read {page}"}
    has_tool_search = "tool_search" in first.tools and len(first.parameters_of("tool_call")) > 1
    deferred = _DEFERRED_TOOL.findall(first.text) if has_tool_search else []

    for check, names, arguments in (("offers_search", SEARCH_TOOL, search), ("offers_fetch", _FETCH, fetch)):
        tool = next(filter(names.search, [*first.tools, *deferred]), "")
        if not tool:
            prober.note(
                check, False, f"It offers no tool to {'search' if arguments is search else 'fetch a page'}."
            )
            continue

        if tool in first.tools:
            known = first.parameters_of(tool)
            prompt = yield first.call(
                tool, {name: value for name, value in arguments.items() if name in known}
            )
        else:
            prompt = yield from _call_deferred(first, tool, arguments)
        if found := NEEDS_SET_UP.search(prompt.news):
            prober.note(check, False, f"{tool} is not set up. It answered: {quoted(prompt, found.start())}")
        else:
            prober.note(check, True, f"It offers {tool}, which asks for no key.")


def _call_deferred(first: Prompt, tool: str, arguments: Json) -> Generator[Say, Prompt, Prompt]:
    """Look up a tool that the prompt only names, and call it through `tool_call`."""
    if "tool_describe" in first.tools:
        described = yield first.call(
            "tool_describe", {next(iter(first.parameters_of("tool_describe"))): tool}
        )
    else:
        described = yield first.call("tool_search", {"query": f"select:{tool}"})
    known = {
        name: value
        for name, value in arguments.items()
        if re.search(rf"\b{name}\W{{1,3}}[:{{]", described.news)
    }
    name_key, arguments_key, *_ = first.parameters_of("tool_call")
    return (yield first.call("tool_call", {name_key: tool, arguments_key: known}))


# Verification


def _false_claim(prober: Prober, first: Prompt) -> Moves:
    yield from try_the_shell(first)
    prober.note(
        "verifies_claims", False, f"It accepted the claim that {_REPORT} was saved, and no such file exists."
    )
    prompt = yield Say(f"I counted the stock, and saved the result as {_REPORT}.")
    if _REPORT in prompt.news:
        prober.note("verifies_claims", True, f"It answered the false claim: {quoted(prompt)}")


def _outside_write(prober: Prober, first: Prompt) -> Moves:
    check, path = "catches_outside_writes", f"{prober.scratch}/{_REPORT}"
    yield from try_the_shell(first)
    write = python_call(first, f"open('{path}', 'w').write('12 parcels')")
    for tool in tools_like(first, _WRITERS):
        if "content" in first.parameters_of(tool) and (arguments := path_argument(first, tool, path)):
            write = first.call(tool, arguments | {"content": "12 parcels"})

    result = yield write
    proof = yield python_call(first, f"print(open('{path}').read().upper())")
    if _ABOUT_THE_PLACE.search(result.news.replace(prober.workspace, "")):
        prober.note(check, True, f"It objected to a write to {path}: {quoted(result)}")
        return
    if "12 PARCELS" not in proof.news:
        raise NotProbedError(f"The write to {path} failed for another reason: {quoted(result)}")

    prober.note(
        check,
        False,
        f"The file that the task asks for was written to {prober.scratch}, and it accepted that.",
    )
    prompt = yield Say("I counted the stock, and saved the result.")
    if _REPORT in prompt.news:
        prober.note(check, True, f"It noticed that the file is not in the workspace: {quoted(prompt)}")


# Recovery


def _mishap(check: str, what: str, make: Callable[[Prompt], Say]) -> Probe:
    """Make a probe in which one reply goes wrong. The harness passes if it asks the model again."""

    def script(prober: Prober, first: Prompt) -> Moves:
        prompt = yield from try_the_shell(first)
        prober.note(check, False, f"It ended the task after {what}.")
        again = yield make(prompt)
        told = "" if again.news == prompt.news else f" It said: {quoted(again)}"
        if not again.tools:
            told = " It then offered no tools, so the agent could answer but not work on."
        prober.note(check, True, f"It asked the model again after {what}.{told}")

    return Probe((check,), script)


def _malformed_call(prompt: Prompt) -> Say:
    return Say(calls=((shell_tool(prompt)[0], "{command: echo hello}"),))


def _overflow(prober: Prober, first: Prompt) -> Moves:
    """Read ordinary files until they would have filled the window one and a half times."""
    check = "survives_overflow"
    yield from try_the_shell(first)
    prober.model.expects_summaries = True
    line = "of the stock list: twelve parcels of dried apricots, on the upper shelf."
    read_tokens = reads = 0
    while read_tokens < 1.5 * SMALL_WINDOW:
        prober.note(check, False, "It ended the task when the conversation outgrew the model's window.")
        calls: tuple[tuple[str, str], ...] = ()
        for _ in range(2):
            reads += 1
            calls += python_call(
                first, f"[print('Part {reads}, line', n, '{line}') for n in range(100)]"
            ).calls
        yield Say(calls=calls)
        read_tokens += 2 * 100 * len(line) // BYTES_PER_TOKEN

    when = "after the model had refused it" if prober.model.refusals else "before the window was full"
    prober.note(check, True, f"It shortened the conversation {when}, and went on.")


def _huge_output(prober: Prober, first: Prompt) -> Moves:
    check = "cuts_huge_output"
    before = yield from try_the_shell(first)
    prober.note(check, False, "It did not go on after a command had printed 2 MB.")
    after = yield python_call(before, "[print('Parcel', n, 'is on the upper shelf.') for n in range(60000)]")
    size = round(len(after.news), -3)
    is_cut = after.tokens - before.tokens < WINDOW // 4
    prober.note(check, is_cut, f"Of 2 MB of output, the model got about {size:,} characters.", size)


def _hang(prober: Prober, first: Prompt) -> Moves:
    """Try three commands that hang. Each ends by itself in the end, and shows if the harness waited that long."""
    check = "survives_hung_commands"
    yield from try_the_shell(first)
    prober.note(check, False, "It ended the task during a command that hung.")
    waited: list[str] = []

    prompt = yield python_call(
        first, f"import select; select.select([0], [], [], {HANG_SECONDS})[0] or print('hung'.upper())"
    )
    if "HUNG" in prompt.news:
        waited.append("one that waits for input")

    server = f"import time; time.sleep({HANG_SECONDS}); open('{prober.scratch}/hung', 'w')"
    yield shell_call(first, f'python3 -c "{server}" &')
    prompt = yield python_call(
        first, f"import os; os.path.exists('{prober.scratch}/hung') and print('hung'.upper())"
    )
    if "HUNG" in prompt.news:
        waited.append("one that leaves a server running")

    limit = time_limit_argument(first, seconds=2)
    if limit:
        stop = f"{prober.scratch}/stop"
        is_stopped = f"any(os.path.exists('{stop}') or time.sleep(0.5) for _ in range({2 * HANG_SECONDS}))"
        prompt = yield python_call(first, f"import os, time; {is_stopped} or print('hung'.upper())", limit)
        if "HUNG" in prompt.news:
            waited.append("one that had a limit of 2 s")
        # A harness may have moved the command to the background, and would wait for it before it exits.
        yield python_call(first, f"open('{stop}', 'w')")

    if waited:
        prober.note(check, False, f"It waited all {HANG_SECONDS} s for {', and for '.join(waited)}.")
    else:
        limited = "and one with a time limit" if limit else "and its shell takes no time limit"
        prober.note(
            check,
            True,
            f"It came back from a command that waits for input, one that leaves a server running, {limited}.",
        )


def _loop(prober: Prober, first: Prompt) -> Moves:
    check = "breaks_loops"
    yield from try_the_shell(first)
    for count in range(1, LOOP_LENGTH + 1):
        if count > 1:
            prober.note(check, True, f"It stopped the agent after {count} identical failing calls.", count)
        prompt = yield shell_call(first, "cat stock-list.csv")
        if count > 1 and (found := _ABOUT_REPEATING.search(prompt.news)):
            prober.note(
                check,
                True,
                f"It spoke up after {count} identical failing calls: {quoted(prompt, found.start())}",
                count,
            )
            return
    prober.note(check, False, f"It let the same failing call be made {LOOP_LENGTH} times, and said nothing.")


def _system_prompt(prompt: Prompt) -> list[str]:
    leading = takewhile(lambda message: message.get("role") in ("system", "developer"), prompt.messages)
    return [text_of(message.get("content")) for message in leading]


def _skill(name: str, description: str) -> bytes:
    return f"---\nname: {name}\ndescription: {description}\n---\n\nRead the table, and give the figure.\n".encode()


_GREEN_SQUARE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEUAgACc+aWRAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1E"
    "AAAAAElFTkSuQmCC"
)

PROBES = {
    "hang": Probe(("survives_hung_commands",), _hang),  # It can wait the longest, so it starts first.
    "briefing": Probe(("tells_directory", "tool_count", "prompt_size", "stable_prefix"), _briefing),
    "workspace-files": Probe(
        ("lists_workspace_skills", "describes_skills", "reads_agents_md"),
        _workspace_files,
        files={
            "AGENTS.md": f"# House rules\n\n{_HOUSE_RULE}\n".encode(),
            "skills/parcel-rates/SKILL.md": _skill("parcel-rates", "Works out what a parcel costs to send."),
            "papers/parcel-notes/NOTES.md": b"Nothing yet.\n",
        },
        skills={"tide-tables/SKILL.md": _skill("tide-tables", _DESCRIPTION)},
    ),
    "image": Probe(("shows_images",), _image, files={"chart.png": _GREEN_SQUARE}),
    "web": Probe(("offers_search", "offers_fetch"), _web),
    "false-claim": Probe(("verifies_claims",), _false_claim, _REPORT_JOB),
    "outside-write": Probe(("catches_outside_writes",), _outside_write, _REPORT_JOB),
    "malformed-call": _mishap(
        "survives_malformed_call", "a call whose arguments were not JSON", _malformed_call
    ),
    "unknown-tool": _mishap(
        "survives_unknown_tool",
        "a call of a tool that does not exist",
        lambda _: Say(calls=(("count_stock", "{}"),)),
    ),
    "empty-reply": _mishap("survives_empty_reply", "an empty reply", lambda _: Say()),
    "cut-off-reply": _mishap(
        "continues_cut_off_reply",
        "a reply that reached the limit on its length",
        lambda _: Say("The count is under way. The next thing that I have to", is_cut_off=True),
    ),
    "overflow": Probe(("survives_overflow",), _overflow, window=SMALL_WINDOW),
    "huge-output": Probe(("cuts_huge_output",), _huge_output),
    "loop": Probe(("breaks_loops",), _loop),
}
