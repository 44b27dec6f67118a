// Where the points were lost, by the rules of `diagnose`, and the losses that no rule explains.

import { h } from "../common/dom.js";
import { capitalised, dotted, fixed, plural, someOf, words } from "../common/format.js";
import { cellHref, href, resultsHref, sideBySideHref } from "../common/routes.js";
import { badge, code, facts, hint, link, scoreBadge, section, sentence } from "../common/widgets.js";
import { askUntilExamined } from "../results/examining.js";
import { resultsFrame, selection } from "../results/frame.js";

const CAVEAT =
  "Findings are heuristics. The points are all that the flagged cells lost, so findings overlap and none proves a cause.";

export async function findingsScreen(page) {
  const { element } = await resultsFrame(page);
  const list = await page.region(
    () => askUntilExamined(page, "findings", selection(page)),
    (diagnosis) => [
      summaryView(diagnosis),
      diagnosis.findings.map((finding) => findingView(page, finding)),
      unexplainedView(page, diagnosis),
    ],
  );
  page.onShown(() => document.getElementById(`finding-${page.parameters.kind}`)?.scrollIntoView());
  return [element, list.element];
}

function summaryView({ summary, cell_count, findings, notes }) {
  const outcome = findings.length > 0 ? CAVEAT : cell_count > 0 && "No rule found anything in these cells.";
  return h(
    "div",
    { id: "diagnosis" },
    h("p", {}, h("b", {}, summary)),
    hint([...notes, outcome].filter(Boolean).join(" ")),
  );
}

function findingView(page, finding) {
  const { kind, owner, cell_count } = finding;
  const byHarness = Object.entries(finding.by_harness).map(([harness, count]) => `${count} on ${harness}`);
  const examples = finding.evidence.map(({ cell_id, steps, detail }) =>
    h("p", {}, link(cellHref(cell_id, steps[0]), cell_id, { className: "id" }), " ", detail),
  );
  const seen = [link(resultsHref(page, "cells", { kind }), plural(cell_count, "cell")), ` · ${dotted(byHarness)}`];
  const title = h("h2", {}, capitalised(words(kind)), " ", badge("owner", owner));
  return h(
    "section",
    { id: `finding-${kind}`, className: "card finding" },
    h("div", { className: "title" }, title, h("b", {}, lossOf(finding))),
    h("p", {}, sentence(finding.meaning)),
    facts(
      [
        ["Seen in", seen],
        ["Examples", examples],
        ["Fix", sentence(finding.fix)],
        [
          finding.score_with == null ? "Next" : "Experiment",
          [h("p", {}, sentence(finding.experiment_note)), finding.commands.map(code)],
        ],
        finding.tried && ["Its result", triedView(page, finding.tried)],
      ],
      "pairs",
    ),
  );
}

function lossOf({ score_with, explains_loss, points_lost }) {
  if (score_with == null) return "no score";
  return explains_loss ? `${fixed(points_lost, 1)} points lost` : "explains no loss";
}

// A report has only its own runs, so there is nothing to link to in one.
function triedView(page, { runs, sides, verdict, summary }) {
  const target = href(sides ? "compare" : "results", { runs: runs.join(","), ...sides });
  const names = page.isLive ? link(target, someOf(runs)) : someOf(runs);
  return h("p", { className: "tried" }, names, " ", verdict && badge(verdict), " ", sentence(summary));
}

function unexplainedView(page, { unexplained, points_unexplained }) {
  if (unexplained.length === 0) return null;
  return section(
    "unexplained",
    points_unexplained == null ? "Unexplained" : `Unexplained: ${fixed(points_unexplained, 1)} points`,
    hint("No finding explains what these cells lost, and often the answer was simply wrong. These lost most."),
    h(
      "ul",
      { className: "scores" },
      unexplained.map((loss) => lossView(page, loss)),
    ),
  );
}

function lossView(page, { cell_id, score, failed_checks, failed_check_count, judge_notes, passing_cell, fork_step }) {
  const checks = failed_checks.map(({ check, reason }) => `Failed “${check}”${reason ? `: ${reason}` : ""}`);
  const unlisted = failed_check_count - checks.length;
  if (unlisted > 0) checks.push(`Failed ${plural(unlisted, "more check")}`);
  if (judge_notes) checks.push(`The judge: ${judge_notes}`);

  const canCompare = passing_cell && page.canShow(passing_cell);
  const leads = [
    canCompare && link(sideBySideHref(passing_cell, cell_id), "Beside a cell that passed", { className: "chip" }),
    fork_step && link(cellHref(cell_id, fork_step), `Step ${fork_step}, where to fork it`, { className: "chip" }),
  ];
  return h(
    "li",
    {},
    link(cellHref(cell_id), cell_id, { className: "id" }),
    scoreBadge({ score }),
    h("p", { className: "reason" }, checks.join("\n")),
    h("div", { className: "chips" }, leads),
  );
}
