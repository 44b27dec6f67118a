// What `compare` says about two sides.

import { fill, h } from "../common/dom.js";
import {
  capitalised,
  dollars,
  duration,
  interval,
  plural,
  points,
  pValue,
  range,
  signed,
  valueText,
  whole,
  words,
} from "../common/format.js";
import { cellHref, sideBySideHref } from "../common/routes.js";
import {
  badge,
  facts,
  hint,
  later,
  link,
  linkInPlace,
  scoreBadge,
  section,
  sentence,
  shortTable,
  small,
  table,
  warnings,
} from "../common/widgets.js";
import { changeColumns, verdictBadges } from "./contests.js";

export function comparisonView(page, comparison, flagged) {
  const lists = [
    movedView(comparison),
    pairsView(comparison),
    findingsView(page, comparison, flagged),
    spendingView(comparison),
    settingsView(comparison),
  ];
  return [verdictView(comparison), h("div", { className: "columns" }, lists), slicesView(page, comparison)];
}

function verdictView(comparison) {
  const { difference, verdict, provisional, p_value, confirmation } = comparison;
  return section(
    "comparison",
    [
      difference == null ? "No verdict " : `${signed(difference)} points `,
      verdictBadges(verdict, provisional),
      confirmation && (confirmation.confirmed ? badge("confirmed") : badge("partial", "not confirmed")),
    ],
    hint(`${comparison.candidate} against ${comparison.baseline}`),
    facts([
      ["Baseline", points(comparison.baseline_score)],
      ["Candidate", points(comparison.candidate_score)],
      comparison.ci_low != null && ["95% interval", interval(comparison, signed)],
      difference == null && comparison.difference_bounds && ["Could be", range(comparison.difference_bounds, signed)],
      p_value != null && ["p", pValue(p_value)],
      ["Tasks", comparison.task_count],
    ]),
    h("p", { className: "prose" }, sentence(comparison.summary)),
    warnings(comparison.warnings),
  );
}

function movedView({ moved_most }) {
  const columns = [
    { title: "Task", show: (task) => link(sideBySideHref(task.baseline_cell, task.candidate_cell), task.task) },
    { title: "Baseline", numeric: true, show: (task) => points(task.baseline_score) },
    { title: "Candidate", numeric: true, show: (task) => points(task.candidate_score) },
    { title: "Difference", numeric: true, show: (task) => signed(task.difference) },
  ];
  const advice = hint("Open one to see its two cells side by side.");
  return moved_most.length > 0 && section("moved", "Tasks that moved most", advice, table(columns, moved_most));
}

function pairsView({ by_pair }) {
  const columns = [
    { title: "Baseline", show: (pair) => pair.baseline },
    { title: "Candidate", show: (pair) => pair.candidate },
    { title: "Difference", numeric: true, show: (pair) => signed(pair.difference) },
  ];
  return by_pair.length > 0 && section("by-pair", "By pair", table(columns, by_pair));
}

// A count opens the list of its cells. That list is named in the route, so that Back leads to it again.
function findingsView(page, { findings }, flagged) {
  if (findings.length === 0) return null;
  const list = h("div", { id: "flagged" });

  function showCells(side, kind) {
    const cell_ids = Object.hasOwn(flagged, kind) && flagged[kind][side];
    if (!Array.isArray(cell_ids)) return;
    const answer = page.ask("flagged", { cell_ids });
    fill(list, later(answer.then(({ cells }) => flaggedView(cells, side, kind))));
  }

  function countView(count, side) {
    if (count[side] === 0) return "0";
    const changes = { side, kind: count.kind };
    return linkInPlace(page, changes, count[side], () => showCells(side, count.kind));
  }

  const columns = [
    { title: "Finding", show: ({ kind }) => words(kind) },
    { title: "Baseline", numeric: true, show: (count) => countView(count, "baseline") },
    { title: "Candidate", numeric: true, show: (count) => countView(count, "candidate") },
  ];
  showCells(page.parameters.side, page.parameters.kind);
  return section("finding-counts", "Cells with each finding", table(columns, findings), list);
}

function flaggedView(cells, side, kind) {
  const items = cells.map(({ cell, name, findings }) => {
    const finding = findings.find((one) => one.kind === kind);
    const title = [link(cellHref(cell.cell_id, finding?.steps[0]), name), small(cell.cell_id)];
    return h("li", {}, h("span", {}, title), scoreBadge(cell), h("p", { className: "reason" }, finding?.detail));
  });
  return [
    h("b", {}, `${capitalised(words(kind))}: ${plural(cells.length, "cell")} of the ${side}`),
    h("ul", { className: "scores" }, items),
  ];
}

function spendingView(comparison) {
  const measures = [
    { name: "Cost", change: comparison.cost_usd, write: dollars },
    { name: "Tokens", change: comparison.tokens, write: whole },
    { name: "Time", change: comparison.seconds, write: duration },
  ].filter(({ change }) => change?.baseline || change?.candidate);
  const columns = [
    { title: "Measure", show: ({ name }) => name },
    { title: "Baseline", numeric: true, show: ({ change, write }) => write(change.baseline) },
    { title: "Candidate", numeric: true, show: ({ change, write }) => write(change.candidate) },
  ];
  return measures.length > 0 && section("spending", "Mean for a cell", table(columns, measures));
}

function settingsView({ differences }) {
  const columns = [
    { title: "Setting", show: (difference) => words(difference.setting) },
    { title: "Baseline", show: (difference) => valueText(difference.baseline) },
    { title: "Candidate", show: (difference) => valueText(difference.candidate) },
  ];
  return differences.length > 0 && section("settings", "Settings that differ", table(columns, differences));
}

function slicesView(page, { by_slice, slices_tested }) {
  const columns = [
    { title: "Slice", wide: true, show: ({ slice }) => link(page.href({ slice, side: null, kind: null }), slice) },
    ...changeColumns(by_slice, (change) => change),
    slices_tested > 0 && { title: "Adjusted p", numeric: true, show: (change) => pValue(change.p_value) },
    slices_tested > 0 && { title: "Adjusted verdict", show: (change) => badge(change.verdict) },
  ];
  const explanation = `Here p and the verdict allow for testing ${plural(slices_tested, "slice")}. The intervals do not.`;
  return (
    by_slice.length > 0 &&
    section(
      "by-slice",
      "By slice",
      slices_tested > 0 && hint(explanation),
      shortTable("by-slice", columns.filter(Boolean), by_slice, 8),
    )
  );
}
