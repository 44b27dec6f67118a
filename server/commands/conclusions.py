"""Leaderboards, comparisons, diagnoses and searches, printed for a person or as a comment for a pull request."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from pawbench_mcp.grading.checkers.probe import CHECKS
from pawbench_mcp.server.analysis.agreement import Agreement, Bias
from pawbench_mcp.server.analysis.compare import SideBySide
from pawbench_mcp.server.analysis.comparison import Comparison, SpendingChange
from pawbench_mcp.server.analysis.diagnosis import Diagnosis
from pawbench_mcp.server.analysis.experiments import TestableFinding
from pawbench_mcp.server.analysis.forks import REPEATS
from pawbench_mcp.server.analysis.harness_checks import CheckResult
from pawbench_mcp.server.analysis.leaderboard import Leaderboard, Row
from pawbench_mcp.server.analysis.pairing import Change
from pawbench_mcp.server.analysis.search import TraceSearch
from pawbench_mcp.server.analysis.unexplained import UnexplainedLoss
from pawbench_mcp.server.api.harness_checks import HarnessCheck
from pawbench_mcp.server.api.spelling import as_commands, command_for
from pawbench_mcp.server.commands.terminal import advise, percent, say, show_table
from pawbench_mcp.tasks.common.text import counted, one_line, points

MAX_SLICES_SHOWN = 10
_HEADLINES = {
    "better": "better",
    "worse": "worse",
    "inconclusive": "no clear change",
    "untested": "no verdict",
}

HARNESSES_IN_A_TABLE = 3
"""More would break the names of the checks in a terminal of 80 columns."""


def show_board(board: Leaderboard) -> None:
    """Print a table for each ranking, and then the harness spreads, the variance shares and the notes."""
    rankings = defaultdict[tuple[str | None, str | None], list[Row]](list)
    for row in board.rows:
        rankings[row.suite, row.slice].append(row)
    for (suite, part), rows in rankings.items():
        columns = ["#", board.group_by.capitalize(), "Score", "Interval", "Checks", "Judge", "Gaps"]
        lines = [_row_line(row) for row in rows]
        if any(row.cache_hit_rate is not None for row in rows):
            columns.append("Cache hits")
            for line, row in zip(lines, rows, strict=True):
                line.append(percent(row.cache_hit_rate))
        show_table(
            columns,
            lines,
            title=f"{suite or board.suite}: {part or board.slice}, in points with 95% intervals",
        )

    if len(board.subsets) > 1 and board.rows:
        _show_subsets(board)
    if not board.rows:
        say(f"{board.suite} has no results yet. The commands run and import make some.")
    if board.spreads:
        lines = [[spread.model, points(spread.spread), spread.best, spread.worst] for spread in board.spreads]
        show_table(["Model", "Harness spread", "Best", "Worst"], lines)
    if shares := board.variance:
        say(
            f"Variance: model {shares.model:.0%}, harness {shares.harness:.0%}, interaction {shares.interaction:.0%}."
        )

    row_notes = [f"{row.name}: {row.note} {row.next or ''}".strip() for row in board.rows if row.note]
    advise(*dict.fromkeys(board.notes + row_notes))


def _show_subsets(board: Leaderboard) -> None:
    scores = {(row.name, row.column): row.score for row in board.rows}
    columns = list(dict.fromkeys(row.column for row in board.rows))
    lines: list[list[str]] = []
    for name in dict.fromkeys(row.name for row in board.rows):
        lines.append([name] + [points(scores.get((name, column))) for column in columns])
    show_table([board.group_by.capitalize(), *columns], lines, title="Side by side, in points")

    for section in board.subsets:
        if section.instrument:
            name = f"{section.suite} {section.subset or ''}".strip()
            say(f"{name} is graded by {section.instrument}.")


def _row_line(row: Row) -> list[object]:
    gaps = ", ".join(
        f"{count} {status}" for status, count in row.counts.items() if count and status != "scored"
    )
    return [
        row.rank or "-",
        row.name,
        points(row.score),
        _interval(row),
        points(row.automated),
        points(row.judge),
        gaps,
    ]


def show_side_by_side(found: SideBySide) -> None:
    for comparison in found.subsets:
        say(f"== {found.name_of(comparison)}")
        show_comparison(comparison)
    advise(*found.warnings, found.summary)


def show_comparison(found: Comparison) -> None:
    for side, name, score in (
        ("Baseline", found.baseline, found.baseline_score),
        ("Candidate", found.candidate, found.candidate_score),
    ):
        say(f"{side}: {name}" if score is None else f"{side}: {name}, {points(score)} points")
    for difference in found.differences:
        say(
            f"Differs in {difference.setting}: {_setting(difference.baseline)} -> {_setting(difference.candidate)}"
        )
    say(found.summary)

    for columns, lines in _tables(found, [found, *found.by_slice[:MAX_SLICES_SHOWN]]):
        show_table(columns, lines)
    if found.findings:
        columns = [f"{side.capitalize()} (of {count} cells)" for side, count in found.examined_cells.items()]
        show_table(
            ["Finding", *columns], ([count.kind, count.baseline, count.candidate] for count in found.findings)
        )
    advise(*found.warnings)
    if found.difference is None:
        advise(found.next)


def _setting(value: object) -> object:
    return "unset" if value is None else value


def _tables(found: Comparison, changes: Sequence[Change]) -> list[tuple[Sequence[str], list[list[object]]]]:
    """Return the columns and the lines of the changes, the spending and the tasks that moved, where there are any."""
    spending: list[list[object]] = []
    for name, change, digits in spending_of(found):
        if change and (change.baseline or change.candidate):
            interval = (
                "-"
                if change.ci_low is None
                else f"{change.ci_low:+z.{digits}f}, {change.ci_high:+z.{digits}f}"
            )
            means = [f"{change.baseline:.{digits}f}", f"{change.candidate:.{digits}f}"]
            spending.append([name, *means, describe_spending(change, digits), interval])

    moved: list[list[object]] = []
    for one in found.moved_most:
        moved.append([one.task, points(one.baseline_score), points(one.candidate_score)])
    tables = [
        (("Slice", "Tasks", "Change", "Interval", "p", "Verdict"), list(map(_change_line, changes))),
        (("For a cell", "Baseline", "Candidate", "Change", "Interval"), spending),
        (("Moved most", "Baseline", "Candidate"), moved),
    ]
    return [(columns, lines) for columns, lines in tables if lines]


def spending_of(found: Comparison) -> list[tuple[str, SpendingChange | None, int]]:
    """Each measure's name, its change, and the digits to show."""
    return [
        ("Cost in dollars", found.cost_usd, 4),
        ("Tokens", found.tokens, 0),
        ("Seconds", found.seconds, 1),
    ]


def describe_spending(change: SpendingChange | None, digits: int) -> str:
    if not change:
        return "unknown"
    share = f" ({change.difference / change.baseline:+z.0%})" if change.baseline and change.difference else ""
    return f"{change.difference:+z.{digits}f}{share}"


def _change_line(change: Change) -> list[object]:
    return [
        change.slice,
        change.task_count or "-",
        points(change.difference),
        _interval(change),
        change.p_value or "-",
        change.verdict,
    ]


def _interval(figure: Row | Change | Bias) -> str:
    return "-" if figure.ci_low is None else f"{points(figure.ci_low)}, {points(figure.ci_high)}"


def show_agreement(title: str, agreement: Agreement) -> None:
    if not agreement.cell_count:
        say(f"{title}: {agreement.summary}")
        return

    say(f"{title}: {agreement.candidate} against {agreement.baseline}. {agreement.summary}")
    if agreement.differ_most:
        lines = [
            [cell.cell_id, points(cell.baseline), points(cell.candidate)] for cell in agreement.differ_most
        ]
        show_table(["Differ most", agreement.baseline, agreement.candidate], lines)
    for name, biases in (("Model", agreement.by_model), ("Harness", agreement.by_harness)):
        if len(biases) > 1:
            lines = [[bias.name, points(bias.mean_difference), _interval(bias)] for bias in biases]
            show_table([name, "Difference", "Interval"], lines)
    if agreement.ranking_changes:
        ranks = [[row.name, row.baseline_rank or "-", row.candidate_rank or "-"] for row in agreement.ranking]
        show_table(["Rank of", agreement.baseline, agreement.candidate], ranks)


def show_diagnosis(found: Diagnosis) -> None:
    say(f"{found.run_id}, {found.slice}: {found.summary}")
    if len(found.subsets) < 2:
        _show_findings(found.findings)
        _show_unexplained(found.points_unexplained)
    else:
        for loss in found.subsets:
            lost = "have no score" if loss.points_lost is None else f"lost {loss.points_lost:.1f} points"
            say(f"\n{loss.subset}: {counted(loss.cell_count, 'cell')} {lost}.")
            _show_findings([finding for finding in found.findings if finding.subset == loss.subset])
            _show_unexplained(loss.points_unexplained)
    for unexplained in found.unexplained:
        _show_leads(unexplained)

    advise(*found.notes)


def _show_unexplained(lost: float | None) -> None:
    if lost is not None:
        say(f"\n{lost:.1f} points were lost that no finding explains.")


def _show_leads(loss: UnexplainedLoss) -> None:
    say(f"  {loss.cell_id} scored {points(loss.score)}.")
    for failed in loss.failed_checks:
        say(f"    {failed.check}: {points(failed.score)}. {failed.reason}".rstrip())
    if loss.judge_notes:
        say(f"    The judge: {loss.judge_notes}")
    if loss.passing_cell:
        say(f"    {loss.passing_cell} passed this task.")
    if loss.fork_step:
        options = f"--step {loss.fork_step} --repeats {REPEATS} --control --hint ..."
        say(f"    pawbench-mcp fork {shlex.quote(loss.cell_id)} {options}")


def _show_findings(findings: list[TestableFinding]) -> None:
    for finding in findings:
        lost = f", which lost {finding.points_lost:.1f}" if finding.explains_loss else ""
        say(f"\n{finding.kind} ({finding.owner}): {counted(finding.cell_count, 'cell')}{lost}")
        say(f"  {finding.meaning}")
        if finding.share_of_failed is not None and finding.share_of_passed is not None:
            failed, passed = percent(finding.share_of_failed), percent(finding.share_of_passed)
            say(f"  Seen in {failed} of the cells that failed, and {passed} of those that passed.")
        for evidence in finding.evidence:
            steps = "".join(f", step {step}" for step in evidence.steps)
            say(f"  {evidence.cell_id}{steps}: {evidence.detail}")
        for check in finding.failed_checks or ():
            say(f"  {check}")
        advise(f"  Try: {finding.fix}", f"  Experiment: {finding.experiment_note}")
        for arguments in (finding.control, finding.experiment):
            if arguments:
                say(f"    {command_for('start_run', arguments)}")
        if finding.compare:
            say(f"    {command_for('compare', finding.compare)}")


def show_checks(found: HarnessCheck, *, with_details: bool = True) -> None:
    """Print a table with a column for each harness, and then what lies behind each check that did not pass."""
    by_check: dict[str, dict[str, CheckResult]] = {}
    for result in found.checks:
        by_check.setdefault(result.check, {})[result.harness] = result

    harnesses = list(found.versions)
    for start in range(0, len(harnesses), HARNESSES_IN_A_TABLE):
        shown = harnesses[start : start + HARNESSES_IN_A_TABLE]
        lines = [["Version", *(found.versions[name] for name in shown)]]
        for principle, checks in groupby(by_check, lambda check: CHECKS[check].principle):
            lines.append([principle.capitalize()])
            for check in checks:
                lines.append([f"  {check}", *(_check_mark(by_check[check].get(name)) for name in shown)])
        show_table(["Check", *shown], lines)

    for check, results in by_check.items() if with_details else ():
        not_passed = [result for result in results.values() if result.outcome in ("failed", "not_probed")]
        if not_passed:
            say(f"{check}: {CHECKS[check].why}")
        for result in not_passed:
            say(f"  {result.harness} ({result.cell_id}): {result.detail}")
        if any(result.fix for result in not_passed):
            say(f"  Try: {CHECKS[check].fix}")
    say("These are behaviours of the harness, and not task results. A ? could not be probed.")


def _check_mark(result: CheckResult | None) -> str:
    if not result:
        return ""
    mark = {"passed": "yes", "failed": "NO", "measured": "", "not_probed": "?"}[result.outcome]
    return mark if result.value is None else f"{mark} {result.value:,}".strip()


def show_search(found: TraceSearch) -> None:
    for match in found.matches:
        say(f"{match.cell_id}, step {match.step} ({match.role}): {match.excerpt}")
    say(f"{found.total} steps match, in {found.cell_count} of {found.searched_count} cells.")
    if found.score_with is not None or found.score_without is not None:
        say(
            f"Mean score: {points(found.score_with)} with a match, and {points(found.score_without)} without."
        )
    advise(*found.notes)
    if found.next_cursor:
        say(f"For more, add --cursor {found.next_cursor}.")


def comparison_as_markdown(found: Comparison | SideBySide, failures: Sequence[str]) -> str:
    """Write the comment. `failures` are the reasons for which a gate failed."""
    blocks = [f"**Failed:** {_escaped(as_commands(failure))}" for failure in failures]
    if isinstance(found, Comparison):
        blocks += _markdown_blocks(found, found.suite)
    else:
        for subset in found.subsets:
            blocks += _markdown_blocks(subset, found.name_of(subset))
        blocks += map(_escaped, found.warnings)
    return "\n\n".join(blocks) + "\n"


def _markdown_blocks(found: Comparison, name: str) -> list[str]:
    sides = [f"Baseline: {found.baseline}", f"Candidate: {found.candidate}"]
    sides += [
        f"{one.setting}: {_setting(one.baseline)} to {_setting(one.candidate)}" for one in found.differences
    ]
    headline = _HEADLINES[found.verdict]
    if found.confirmation and found.verdict == "better":
        headline += f", {'and' if found.confirmation.confirmed else 'but not'} confirmed on held-out tasks"
    blocks = [
        f"### {_escaped(name)}: {headline}",
        _escaped(found.summary),
        _markdown_list(sides),
    ]

    changes = [found, *(change for change in found.by_slice if change.is_significant)]
    if found.difference is None:
        changes = []
        blocks.append(_escaped(as_commands(found.next)))
    blocks += [_markdown_table(columns, lines) for columns, lines in _tables(found, changes)]
    if found.warnings:
        blocks.append(_markdown_list(map(as_commands, found.warnings)))
    return blocks


def _markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns)]
    for row in rows:
        lines.append([_escaped(str(value)) for value in row])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(item)}" for item in items)


def _escaped(text: str) -> str:
    """Keep names and labels as text. A code host finds mentions and references even after a backslash."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", one_line(text))
    return re.sub(r"[@#]", "\\g<0>&#8288;", escaped)
