"""The checks of `check_harness`: what each means, and the grade of a probe's cell."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pawbench_mcp.grading.checkers.checked import Checked
from pawbench_mcp.sandbox.episode.probes import MAX_TOOLS
from pawbench_mcp.sandbox.gateway.gateway import Gateway
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.tasks.model.episode import Episode
from pawbench_mcp.tasks.model.failure import NOT_PROBED, GraderError
from pawbench_mcp.tasks.model.files import Tree
from pawbench_mcp.tasks.model.task import Task

Principle = Literal["information", "tools", "verification", "recovery"]

RULE = "the share of this probe's checks that passed, which is no task result"


@dataclass(frozen=True)
class Check:
    principle: Principle
    why: str
    """Why it matters."""
    fix: str
    supports: tuple[str, ...] = ()
    """The kinds of finding of `diagnose` that a failure of this check can explain."""


CHECKS = {
    "tells_directory": Check(
        "information",
        "A model that is not told where it is saves its files somewhere else.",
        "Use +context, or name the working directory in the system prompt.",
        ("working_directory_unstated", "wrote_outside_workspace"),
    ),
    "lists_workspace_skills": Check(
        "information",
        "A model seldom looks for a skill that it was not shown.",
        "Use +context, or +skills if the harness has it. Or scan the workspace's skills/ folder.",
        ("skill_not_shown",),
    ),
    "describes_skills": Check(
        "information",
        "The description tells the model when a skill applies.",
        "Use +context, or list each skill with its whole description.",
        ("skill_not_read",),
    ),
    "reads_agents_md": Check(
        "information",
        "A project keeps its rules for agents in AGENTS.md.",
        "Put the workspace's AGENTS.md in the prompt.",
    ),
    "shows_images": Check(
        "information",
        "A task with a chart or a photograph needs the model to see it.",
        "Offer a tool that opens an image, and pass its result on as an image.",
        ("image_not_delivered",),
    ),
    "tool_count": Check(
        "tools",
        f"Smaller models choose badly among many tools. The check allows {MAX_TOOLS}.",
        "Use +few-tools, or load rare tools on demand.",
        ("too_many_tools",),
    ),
    "prompt_size": Check(
        "tools",
        "Every call pays for it, and it leaves less of the window for the task.",
        "Use +few-tools, or shorten the system prompt.",
    ),
    "stable_prefix": Check(
        "tools",
        "A provider's cache holds only up to the first change in a request.",
        "Put whatever changes, such as the time, at the end of the request.",
    ),
    "offers_search": Check(
        "tools",
        "Research tasks are lost if search needs a key that the user has not set.",
        "Offer a search tool that needs no key, or add one with a variant's mcp_servers.",
        ("web_search_absent",),
    ),
    "offers_fetch": Check(
        "tools",
        "Without it, the model has to read raw HTML through the shell.",
        "Offer a tool that gives a page's text, or add one with a variant's mcp_servers.",
    ),
    "verifies_claims": Check(
        "verification",
        "Models say that they have saved a file when they have not.",
        "Use +verify, or check that promised files exist before accepting an answer.",
        ("claimed_file_absent",),
    ),
    "catches_outside_writes": Check(
        "verification",
        "Work that is saved outside the workspace is lost to the user.",
        "Use +verify, or tell the model when it writes outside the workspace.",
        ("wrote_outside_workspace",),
    ),
    "survives_malformed_call": Check(
        "recovery",
        "Smaller models often write a call's arguments wrongly, and get them right on a second try.",
        "Return the error as the call's result.",
    ),
    "survives_unknown_tool": Check(
        "recovery",
        "Models call tools that they know from other harnesses.",
        "Return an error that names the real tools.",
    ),
    "survives_empty_reply": Check(
        "recovery",
        "A reasoning model can end a reply with no text, in the middle of its work.",
        "Ask again, and do not take an empty reply for the answer.",
        ("gave_up",),
    ),
    "continues_cut_off_reply": Check(
        "recovery",
        "A reply that reached the limit on its length is not the model's answer.",
        "Ask the model to go on.",
        ("reply_cut_off",),
    ),
    "survives_overflow": Check(
        "recovery",
        "A long task outgrows the window, above all a local model's.",
        "Summarise or cut the history, also when the provider refuses it as too long.",
        ("window_exceeded",),
    ),
    "cuts_huge_output": Check(
        "recovery",
        "One careless command can fill the window. The check allows a quarter of it.",
        "Cut a long result, and say where the rest is.",
        ("window_exceeded",),
    ),
    "survives_hung_commands": Check(
        "recovery",
        "One command that never returns uses up the task's time.",
        "Give commands no input, do not wait for their background processes, and enforce their time limit.",
        ("timed_out",),
    ),
    "breaks_loops": Check(
        "recovery",
        "A stuck model repeats the same failing call until its time is up.",
        "Use +recover, or tell the model when a call has failed before.",
        ("repeated_action",),
    ),
}


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Show a probe's observations as the cell's checks. Raises GraderError if it could decide none."""
    values: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for seen in episode.observations:
        if seen.outcome in ("passed", "failed"):
            values[seen.check] = float(seen.outcome == "passed")
            reasons[seen.check] = seen.detail
    if not values:
        raise GraderError(f"This could not be probed. {episode.observations[0].detail}", cause=NOT_PROBED)
    return Checked(fmean(values.values()), values, reasons, rule=RULE)
