// What `compare` says about two sides.

import { h } from "../common/dom.js";
import { dollars, duration, interval, points, pValue, signed, valueText, whole, words } from "../common/format.js";
import { resultsHref, sideBySideHref } from "../common/routes.js";
import { badge, facts, hint, link, section, shortTable, table, warnings } from "../common/widgets.js";
import { changeColumns } from "./contests.js";

export function comparisonView(page, comparison) {
  const lists = [
    movedView(comparison),
    pairsView(comparison),
    findingsView(page, comparison),
    spendingView(comparison),
    settingsView(comparison),
  ];
  return [verdictView(comparison), h("div", { className: "columns" }, lists), slicesView(page, comparison)];
}

function verdictView(comparison) {
  const { difference, verdict, provisional, p_value } = comparison;
  return section(
    "comparison",
    [
      difference == null ? "No verdict " : `${signed(difference)} points `,
      badge(verdict),
      provisional && badge("provisional"),
    ],
    hint(`${comparison.candidate} against ${comparison.baseline}`),
    facts([
      ["Baseline", points(comparison.baseline_score)],
      ["Candidate", points(comparison.candidate_score)],
      comparison.ci_low != null && ["95% interval", interval(comparison, signed)],
      p_value != null && ["p", pValue(p_value)],
      ["Tasks", comparison.task_count],
    ]),
    h("p", { className: "prose" }, comparison.summary),
    warnings(comparison.warnings),
  );
}

function movedView({ moved_most }) {
  const columns = [
    { title: "Task", show: (task) => link(sideBySideHref(task.baseline_cell, task.candidate_cell), task.task) },
    { title: "Baseline", numeric: true, optional: true, show: (task) => points(task.baseline_score) },
    { title: "Candidate", numeric: true, optional: true, show: (task) => points(task.candidate_score) },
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

function findingsView(page, { findings }) {
  const columns = [
    { title: "Finding", show: ({ kind }) => link(resultsHref(page, "cells", { kind }), words(kind)) },
    { title: "Baseline", numeric: true, show: (count) => count.baseline },
    { title: "Candidate", numeric: true, show: (count) => count.candidate },
  ];
  return findings.length > 0 && section("finding-counts", "Cells with each finding", table(columns, findings));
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
    { title: "Setting", show: (difference) => difference.setting },
    { title: "Baseline", show: (difference) => valueText(difference.baseline) },
    { title: "Candidate", show: (difference) => valueText(difference.candidate) },
  ];
  return differences.length > 0 && section("settings", "Settings that differ", table(columns, differences));
}

function slicesView(page, { by_slice, slices_tested }) {
  const columns = [
    { title: "Slice", wide: true, show: ({ slice }) => link(page.href({ slice }), slice) },
    ...changeColumns(by_slice, (change) => change),
    slices_tested > 0 && { title: "Adjusted p", numeric: true, show: (change) => pValue(change.p_value) },
    slices_tested > 0 && { title: "Adjusted verdict", show: (change) => badge(change.verdict) },
  ];
  const explanation = `Here p and the verdict allow for testing ${slices_tested} slices. The intervals do not.`;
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
