// One cell: its grade beside its trace, its files and its settings.

import { appsView, webView } from "../cell/apps.js";
import { filesView } from "../cell/files.js";
import { gradeView } from "../cell/grade.js";
import { reviewForm } from "../cell/review.js";
import { cellFacts, cellWarnings, forkView, isRunning, pairOf, settingsView } from "../cell/summary.js";
import { traceView } from "../cell/trace.js";
import { h } from "../common/dom.js";
import { dotted, points, words } from "../common/format.js";
import { href, sideBySideHref } from "../common/routes.js";
import { crumbs, field, heading, hint, link, menu, scoreBadge, tabs } from "../common/widgets.js";

export async function cellScreen(page) {
  const cellId = page.parameters.id;
  if (!cellId) throw new Error("This link names no cell.");

  let summary;
  async function load() {
    summary = await page.ask("cell", { cell_id: cellId });
    return summary;
  }
  const state = await page.region(load, () => stateView(page, summary), isRunning);
  const grade = await page.region(
    async () => summary,
    () => gradeView(page, summary),
  );
  const { cells } = await page.ask("task_cells", { suite: summary.suite, task: summary.cell.task });
  const others = cells.filter((other) => other.cell_id !== summary.cell.cell_id);
  const content = await tabContent(page, () => summary);

  async function showReview() {
    await state.update();
    await grade.update();
  }

  const side = [grade.element, page.source.review && reviewForm(page, summary, showReview)];
  return [
    crumbs(trail(page, summary)),
    h(
      "div",
      { className: "title" },
      h("div", {}, heading(summary.name), hint(dotted(pairOf(summary), cellId))),
      besideControls(summary, others),
    ),
    state.element,
    h("div", { className: "cell" }, h("aside", {}, side), h("div", {}, tabsOf(page, summary), content)),
  ];
}

function trail(page, { cell, suite, is_probe }) {
  if (is_probe) return [link(href("runs"), "Runs"), link(href("checks", { run: cell.run_id }), cell.run_id)];
  const scope = page.isLive ? { runs: cell.run_id } : { suite };
  return [
    page.isLive && link(href("runs"), "Runs"),
    link(href("results", scope), page.isLive ? cell.run_id : suite),
    link(href("cells", scope), "Cells"),
  ];
}

function stateView(page, summary) {
  const score = h("div", { className: "score" }, scoreBadge(summary.cell));
  const activity = isRunning(summary) && summary.last_activity && hint(h("span", {}, "Now: ", summary.last_activity));
  const figures = h("div", { className: "state" }, score, cellFacts(summary));
  return h(
    "section",
    { id: "state", className: "card" },
    figures,
    forkView(page, summary.fork),
    activity,
    cellWarnings(summary),
  );
}

function besideControls({ cell, fork }, others) {
  if (others.length === 0) return null;
  const options = others.map((other) => ({
    value: other.cell_id,
    text: dotted(other.pair, other.score == null ? words(other.status) : points(other.score), other.cell_id),
  }));
  const hasOrigin = others.some((other) => other.cell_id === fork?.origin);
  const first = hasOrigin ? fork.origin : options[0].value;
  const show = link(sideBySideHref(first, cell.cell_id), "Show side by side", { className: "chip" });
  const choice = menu("beside", options, first, (other) =>
    show.setAttribute("href", sideBySideHref(other, cell.cell_id)),
  );
  return h(
    "div",
    { className: "controls" },
    field(hasOrigin ? "Its origin, or another cell" : "Another cell of this task", choice),
    show,
  );
}

function tabsOf(page, { has_apps, has_web }) {
  const current = page.parameters.tab ?? "trace";
  const tab = (name, text) => ({ href: page.href({ tab: name, step: null }), text, isCurrent: name === current });
  return tabs("Cell", [
    tab("trace", "Trace"),
    tab("files", "Files"),
    has_apps && tab("apps", "Apps"),
    has_web && tab("web", "Web"),
    tab("settings", "Settings"),
  ]);
}

// `latest` returns the cell's summary as it is now.
function tabContent(page, latest) {
  switch (page.parameters.tab) {
    case "files":
      return filesView(page, latest);
    case "apps":
      return appsView(page, latest);
    case "web":
      return webView(page, latest);
    case "settings":
      return settingsView(page, latest());
    default:
      return traceView(page, latest);
  }
}
