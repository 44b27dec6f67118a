// Two cells side by side, to show why one passed and the other failed.

import { alignedSteps } from "../cell/aligned-steps.js";
import { changesView, requestsView } from "../cell/apps.js";
import { checksDifference, filesDifference, promptDifference, toolsDifference } from "../cell/differences.js";
import { loadSteps } from "../cell/steps.js";
import { cellFacts, cellWarnings, forkView, isRunning, pairOf } from "../cell/summary.js";
import { h } from "../common/dom.js";
import { cellHref, href } from "../common/routes.js";
import { button, crumbs, heading, hint, link, scoreBadge, section, warnings } from "../common/widgets.js";

export async function sideBySideScreen(page) {
  const { left: leftId, right: rightId } = page.parameters;
  if (!leftId || !rightId) throw new Error("This link does not name two cells.");
  const sides = await Promise.all([leftId, rightId].map((cellId) => loadSide(page, cellId)));
  const [left, right] = sides;

  const isSameTask = left.summary.cell.task === right.summary.cell.task;
  const steps = alignedSteps(page, left, right);
  const suite = left.summary.suite;
  const actions = [
    steps.showDivergence && button("Go to the first divergence", steps.showDivergence, { className: "primary" }),
    link(page.href({ left: rightId, right: leftId }), "Swap", { id: "swap", className: "chip" }),
    sides.some(({ summary }) => isRunning(summary)) &&
      link(page.href(), "Look again", { id: "again", className: "chip" }),
  ];

  return [
    crumbs(page.isLive && link(href("runs"), "Runs"), link(href("results", { suite }), suite)),
    h(
      "div",
      { className: "title" },
      h("div", {}, heading(isSameTask ? left.summary.name : "Two different tasks"), hint("Two cells side by side")),
      h("div", { className: "controls" }, actions),
    ),
    h("div", { className: "halves" }, sideCard(page, left, "left"), sideCard(page, right, "right")),
    checksDifference(left.summary, right.summary),
    section(
      "differences",
      "What they were given, and what they left",
      hint("In a diff, ", h("del", {}, "this is only in A"), " and ", h("ins", {}, "this is only in B"), "."),
      promptDifference(left.steps, right.steps),
      toolsDifference(left.tools, right.tools),
      filesDifference(page, left, right),
    ),
    halves(sides, "apps", changesView),
    halves(sides, "web", requestsView),
    steps.element,
  ];
}

// Draw one part of each side's listing of files, if either side has it.
function halves(sides, part, draw) {
  const parts = sides.map(({ files }) => files[part]);
  return parts.some(Boolean) && h("div", { className: "halves" }, parts.map(draw));
}

// A cell may have no trace or files, as when it was imported. Its grade is still worth comparing.
async function loadSide(page, cellId) {
  const parameters = { cell_id: cellId };
  const side = { cellId, summary: await page.ask("cell", parameters), problems: new Set() };
  const orElse = (fallback) => (error) => {
    side.problems.add(error.message);
    return fallback;
  };
  [side.steps, side.tools, side.files] = await Promise.all([
    loadSteps(page, cellId).catch(orElse([])),
    page.ask("tools", parameters).catch(orElse({ names: [], definitions: [] })),
    page.ask("files", parameters).catch(orElse({ files: [], file_count: 0 })),
  ]);
  if (side.summary.why_empty) side.problems = new Set([side.summary.why_empty]);
  side.problems.add(side.files.missing_changes);
  return side;
}

function sideCard(page, { cellId, summary, problems }, position) {
  return h(
    "section",
    { className: `card side is-${position}` },
    h("div", { className: "title" }, h("h2", {}, pairOf(summary)), scoreBadge(summary.cell)),
    h("p", {}, link(cellHref(cellId), cellId, { className: "id" })),
    forkView(page, summary.fork),
    cellFacts(summary),
    cellWarnings(summary),
    warnings([...problems]),
  );
}
