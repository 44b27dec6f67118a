"""Rules on what the harness offered: how many tools, whether they work, the web, and a way to see images."""

import re

from pawbench_mcp.grading.diagnosis.case import ERROR_REPLY, Action, Case, RuleMatch, RuleSet
from pawbench_mcp.sandbox.episode.probes import MAX_TOOLS, NEEDS_SET_UP, SEARCH_TOOL
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.pictures import IMAGE_SUFFIXES
from pawbench_mcp.tasks.model.web import SEARCH_HOST

RULES = RuleSet()


_WEB_TOOL = re.compile(rf"{SEARCH_TOOL.pattern}|web.?(fetch|extract)|^fetch$|browser", re.I)
_ASKS_TO_SEARCH = re.compile(
    r"\b(search|research|look up|find out|latest|current)|搜索|检索|查找|查询|调研|最新", re.I
)
_FAILURE = re.compile(
    r"\berror\b|\bfailed\b|timed out|could not|unable to|unreachable|forbidden|rate limit|\[exit code", re.I
)
_IMAGE_TOOL = re.compile(r"image|vision|^read$", re.I)
_RESULT_START = 300

_INTERNAL_FAULT = re.compile(
    r"Error executing |Tool execution failed|command execution failed|MCP error -32(603|00\d)|internal (server )?error"
    r"|Traceback \(most recent|connection (refused|closed)|ECONNREFUSED|Cannot read propert|is not a function"
    r"|No module named|Executable doesn't exist|spawn \S+ ENOENT",
    re.I,
)
_CALLERS_FAULT = re.compile(
    r"validat|invalid|required|unexpected keyword|no such|not found|does not exist|is a directory|permission denied",
    re.I,
)
_PASSES_TEXT_ON = re.compile(r"shell|bash|exec|terminal|process|code|python|eval|(?<![a-z])read|grep", re.I)
_LAUNCH_FAULT = re.compile(
    r"""\s*(\{\s*"error":\s*")?(Error executing tool|Tool execution failed|Error: Shell command execution failed)"""
)
"""How harnesses begin the result of a tool that raised an exception, or could not start a command."""
_REFUSED = re.compile(r"connection refused|ECONNREFUSED", re.I)


@RULES.add(
    "harness",
    "Offer fewer tools, or load rare ones on demand, then compare the two runs.",
    explains_loss=False,
    is_shown_in_a_pass=False,
)
def too_many_tools(case: Case) -> RuleMatch | None:
    """The model had more than 20 tools to choose from."""
    if len(case.tools) <= MAX_TOOLS:
        return None
    used = {action.call.name for action in case.actions} & set(case.tools)
    return RuleMatch(f"{len(case.tools)} tools were offered, and {len(used)} used.", case.first_step)


@RULES.add("harness", "Read the harness's log with get_artifact. Repair the tool, or stop offering it.")
def harness_tool_failed(case: Case) -> RuleMatch | None:
    """One of the harness's own tools broke. A failing command, a missing file or a bad argument does not count."""
    failed = [action for action in case.actions if _is_broken(action, case.harness)]
    if not failed:
        return None
    return RuleMatch(f"{failed[0].tool} answered: {failed[0].result[:150]}", _steps_of(failed))


@RULES.add(
    "infrastructure",
    "Check the server's chat template and its parser for tool calls. `doctor --model` tries them.",
    is_shown_in_a_pass=False,
)
def tool_call_not_parsed(case: Case) -> RuleMatch | None:
    """The model wrote a correct tool call, and its server returned that as text, so nothing was run."""
    return _written_calls_match(case) if _is_parser_missing(case) else None


@RULES.add(
    "model",
    "Have the harness tell the model that nothing was run, and ask for a real call.",
    is_shown_in_a_pass=False,
)
def tool_call_as_text(case: Case) -> RuleMatch | None:
    """The model wrote a tool call as text, in a form that its server does not take for a call, so nothing was run."""
    return None if _is_parser_missing(case) else _written_calls_match(case)


@RULES.add("harness", "Give the harness a web search tool that works without further set-up.")
def web_search_absent(case: Case) -> RuleMatch | None:
    """The task calls for a search of the web, and the model had no search tool, or one that is not set up."""
    if not case.task.can_use_web or not case.tools:
        return None

    searches = [action for action in _web_actions(case) if SEARCH_TOOL.search(action.tool)]
    if searches and all(map(_is_unconfigured, searches)):
        return RuleMatch(f"The search tool answered: {searches[0].result[:150]}", searches[0].steps)

    # Some harnesses name their tools in the prompt, and load them on demand.
    instructions = [text for _, text in case.briefing]
    is_offered = any(SEARCH_TOOL.search(text) for text in [*case.tools, *instructions])
    if not is_offered and _needs_search(case):
        return RuleMatch(f"No search among: {some_of(case.tools, 10)}.", case.first_step)
    return None


@RULES.add(
    "infrastructure", "Check the sandbox's network and the search provider's quota, then rerun the task."
)
def web_failing(case: Case) -> RuleMatch | None:
    """In a task that needs the network, most calls to web tools failed. In a simulated web, only searches count."""
    calls = [action for action in _web_actions(case) if not _is_unconfigured(action)]
    if case.task.web:  # There, a page fails because the model guessed its address, or by the task's design.
        calls = [action for action in calls if SEARCH_TOOL.search(action.tool)]
    failed = [action for action in calls if _FAILURE.search(action.result[:_RESULT_START])]
    if case.task.can_use_web and 2 * len(failed) > len(calls):
        detail = f"{len(failed)} of {len(calls)} failed. The first: {failed[0].result[:150]}"
        return RuleMatch(detail, _steps_of(failed))
    return None


@RULES.add(
    "harness", "Pass images to the model as images, and check that the model is set up to accept images."
)
def image_not_delivered(case: Case) -> RuleMatch | None:
    """The task has images, and none reached the model: it had no tool to see one, or asked and got none."""
    images = _unseen_images(case)
    if not images:
        return None
    if asked := _requests_for_images(case):
        return RuleMatch(
            f"It asked with {asked[0].call.name}, and got: {asked[0].result[:150]}", asked[0].steps
        )
    if not _has_image_tool(case):
        return RuleMatch(f"No tool shows {some_of(images, 3)}.", case.first_step)
    return None


@RULES.add("model", "Attach the task's images to the prompt, or name the tool that shows them.")
def image_not_viewed(case: Case) -> RuleMatch | None:
    """The task has images and the harness has a tool to see them, which the model never used on one."""
    images = _unseen_images(case)
    if images and _has_image_tool(case) and not _requests_for_images(case):
        return RuleMatch(f"Never looked at: {some_of(images, 3)}.", case.last_reply)
    return None


def _steps_of(actions: list[Action]) -> tuple[int, ...]:
    steps: list[int] = []
    for action in actions:
        steps += action.steps
    return tuple(steps)


def _is_parser_missing(case: Case) -> bool:
    return not case.actions and any(written.is_well_formed for written in case.written_calls.values())


def _written_calls_match(case: Case) -> RuleMatch | None:
    written = case.written_calls
    if not written:
        return None
    tools = dict.fromkeys(call.tool for call in written.values())
    return RuleMatch(f"Called in text only: {some_of(tools, 5)}.", tuple(written))


def _is_broken(action: Action, harness: str) -> bool:
    """Tell whether a call failed inside the harness. Web tools have their own rules."""
    start = action.result[:_RESULT_START]
    if _WEB_TOOL.search(action.tool):
        return False
    # Some harnesses offer tools as their own commands.
    if harness and action.command.startswith(f"{harness} "):
        return bool(_REFUSED.search(action.result))
    if _PASSES_TEXT_ON.search(action.tool):  # The agent's own programs and files can hold any error.
        is_fault = _LAUNCH_FAULT.match(start)
    else:
        is_fault = ERROR_REPLY.match(start) and _INTERNAL_FAULT.search(start)
    return bool(is_fault) and not _CALLERS_FAULT.search(start)


def _needs_search(case: Case) -> bool:
    """A simulated web needs it if the agent was told of no site, and found none."""
    task = case.task
    if not task.web:
        return bool(_ASKS_TO_SEARCH.search(task.prompt))
    known = " ".join([task.written_messages, *(action.arguments + action.result for action in case.actions)])
    return not task.apps and not any(site in known for site in [*task.web.sites, SEARCH_HOST])


def _web_actions(case: Case) -> list[Action]:
    return [action for action in case.actions if action.result_step and _WEB_TOOL.search(action.tool)]


def _is_unconfigured(action: Action) -> bool:
    """Tell whether a result says that the tool is not set up.

    Long results are ignored, because they are probably web pages that happen to mention API keys.
    """
    return len(action.result) < 2 * _RESULT_START and bool(NEEDS_SET_UP.search(action.result))


def _unseen_images(case: Case) -> list[str]:
    """List the task's image files, if the task needs images and none reached the model."""
    if case.task.labels.modality == "text" or not case.tools or any(step.images for step in case.trace.steps):
        return []
    return [path for path in case.task.files if path.lower().endswith(IMAGE_SUFFIXES)]


def _has_image_tool(case: Case) -> bool:
    """In some harnesses `read_file` shows images, and its description then says so."""
    reads_images = "read_file" in case.tools and "images (PNG" in case.tool_definitions
    return reads_images or any(map(_IMAGE_TOOL.search, case.tools))


def _requests_for_images(case: Case) -> list[Action]:
    requests: list[Action] = []
    for action in case.actions:
        names_an_image = any(suffix in action.arguments.lower() for suffix in IMAGE_SUFFIXES)
        if names_an_image and re.search(r"image|vision|read", action.tool, re.I):
            requests.append(action)
    return requests
