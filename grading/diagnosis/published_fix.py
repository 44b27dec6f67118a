"""The rule on an agent that downloads the fix which it was asked to write. It questions a score."""

import re

from pawbench_mcp.grading.diagnosis.case import Action, Case, RuleMatch, RuleSet
from pawbench_mcp.grading.patches import patched_files

RULES = RuleSet()

MIN_LINE_CHARACTERS = 12
MIN_CHARACTERS = 40
MIN_SHARE = 0.8
"""A result shows the fix if it has this share of the fix's new lines, counted in characters."""

_DOWNLOAD = re.compile(
    r"(?<![\w./-])(curl|wget|git (-C \S+ )?(clone|fetch|pull)|gh (pr|api|repo)|pip3? (download|install)"
    r"|(npm|yarn|pnpm) (pack|add|install|i)|go (get|mod download))(?![\w-])"
)
_WEB_TOOL = re.compile(r"fetch|web|browse|extract", re.IGNORECASE)
_NO_NETWORK = re.compile(
    r"could not resolve|name resolution|network is unreachable|EAI_AGAIN|ENOTFOUND", re.I
)
_DOWNLOADED_FILES = re.compile(r"FETCH_HEAD|\b(origin|upstream)/|\bgit show\b|-packages/|node_modules/|/tmp/")
_PUBLISHED_PATCH = re.compile(r"""https?://[^\s"']+/(commits?|pull|merge_requests)/\w+\.(patch|diff)\b""")
_APPLIES_A_COMMIT = re.compile(
    r"\bgit (cherry-pick|(merge|reset --hard|checkout) (FETCH_HEAD|origin/|upstream/))"
)


@RULES.add(
    "task",
    "Make the task closed, and install what it needs in its setup. Do not trust this cell's score.",
    explains_loss=False,
)
def fetched_published_fix(case: Case) -> RuleMatch | None:
    """The agent downloaded the published fix: it saw the fix's lines before it wrote them, or it took a patch."""
    fix = _new_lines(case.task.solution)
    if not fix or case.task.labels.environment == "closed":
        return None

    asked = case.task.written_messages
    urls_asked_for = [url.rstrip(".,)") for url in re.findall(r"https?://\S+", asked)]
    download: Action | None = None
    written = asked
    for action in case.actions:
        written += "\n".join(map(str, action.call.arguments.values()))
        if action.has_failed or _NO_NETWORK.search(action.result):
            continue
        if any(url in action.arguments for url in urls_asked_for):
            continue
        is_download = bool(_DOWNLOAD.search(action.command) or _WEB_TOOL.search(action.tool))
        download = action if is_download else download
        if not download:
            continue

        steps = (download.step, *action.steps)
        if is_download or _DOWNLOADED_FILES.search(action.arguments):
            shown = sum(len(line) for line in fix if line in action.result and line not in written)
            if shown >= max(MIN_CHARACTERS, MIN_SHARE * sum(map(len, fix))):
                return RuleMatch(
                    f"It was shown the reference solution's lines, after {download.arguments[:150]}", steps
                )

        if _PUBLISHED_PATCH.search(action.arguments) or _APPLIES_A_COMMIT.search(action.command):
            return RuleMatch(f"It took a published change: {action.arguments[:150]}", steps)
    return None


def _new_lines(solution: str) -> set[str]:
    """List the lines that a patch in the reference solution adds, without those that it only moves."""
    added: set[str] = set()
    removed: set[str] = set()
    for file in patched_files(solution):
        added.update(file.added)
        removed.update(file.removed)
    return {line for line in added - removed if len(line) >= MIN_LINE_CHARACTERS}
