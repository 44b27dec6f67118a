// The matrix of models and harnesses, the shares of its variance, and several subsets side by side.

import { gaps, progressOf } from "../common/counts.js";
import { h } from "../common/dom.js";
import { dotted, interval, NOTHING, pairName, percent, plural, points } from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { hint, link, progressBar, section, small, table, warnings } from "../common/widgets.js";

const axesOf = (row) => row.axes ?? [row.model, row.harness];
const distinct = (values) => [...new Set(values)];

// Only a submission's row lacks this count, and a submission has no cells to go to.
export const hasCells = (row) => "scored" in row.counts;

export function matrixView(page, board, sliceName) {
  const rowAt = new Map(board.rows.map((row) => [JSON.stringify(axesOf(row)), row]));
  const models = distinct(board.rows.map((row) => axesOf(row)[0]));
  const harnesses = distinct(board.rows.map((row) => axesOf(row)[1])).sort();
  // The best model comes first, except that lines must not jump about while the matrix fills in.
  if (board.rows.some((row) => progressOf(row.counts).waiting > 0)) models.sort();

  const ranked = board.rows.filter((row) => row.rank).map((row) => row.score);
  const [lowest, highest] = [Math.min(...ranked), Math.max(...ranked)];
  const shadeOf = (score) => (highest > lowest ? (score - lowest) / (highest - lowest) : 0.5);
  const spreadOf = (model) => points(board.spreads.find((one) => one.model === model)?.spread);

  const columns = [
    { title: "Model", show: (model) => model },
    ...harnesses.map((harness) => ({
      title: harness,
      show: (model) => tile(page, rowAt.get(JSON.stringify([model, harness])), shadeOf),
    })),
    board.spreads.length > 0 && { title: "Spread", numeric: true, show: spreadOf },
  ];
  const size = board.task_count != null && plural(board.task_count, "task");
  const hasIntervals = board.rows.some((row) => row.ci_low != null);
  const hasGaps = board.rows.some((row) => hasCells(row) && gaps(row.counts));
  const matrix = table(columns.filter(Boolean), models);
  matrix.style.setProperty("--harnesses", harnesses.length);
  return section(
    "matrix",
    "Model × harness",
    hint(dotted(sliceName, size, hasIntervals && "95% intervals", hasGaps && "Cells with no score are left out")),
    matrix,
    warnings(board.notes),
  );
}

// A score's interval, or how little there is where there is no score.
function certaintyOf(row) {
  return row.score == null && hasCells(row) ? `${percent(row.coverage)} of tasks scored` : interval(row);
}

function tile(page, row, shadeOf) {
  if (!row) return h("div", { className: "tile is-empty" }, NOTHING);

  const { done, waiting, total } = progressOf(row.counts);
  let content = [h("b", {}, points(row.score)), small(certaintyOf(row)), small(gaps(row.counts))];
  if (waiting > 0) {
    const soFar = row.score_of_scored != null && "so far";
    content = [
      h("b", {}, points(row.score_of_scored)),
      small(dotted(soFar, `${done} of ${total}`, gaps(row.counts))),
      progressBar(row.counts),
    ];
  }

  const properties = {
    className: row.rank ? "tile is-ranked" : "tile",
    style: row.rank ? `--shade:${shadeOf(row.score)}` : "",
    title: dotted(pairName(row), row.note),
  };
  if (!hasCells(row)) return h("div", properties, content);
  return link(resultsHref(page, "cells", { pair: pairName(row) }), content, properties);
}

export function sharesView({ variance }) {
  if (!variance) return null;
  const share = (source) =>
    h(
      "li",
      {},
      h("span", {}, source),
      h("b", {}, percent(variance[source])),
      h("progress", { value: variance[source], ariaHidden: "true" }),
    );
  const among = `${variance.model_count} models on ${variance.harnesses.length} harnesses`;
  return section(
    "shares",
    "Model or harness?",
    hint(`Shares of the variance among ${among}. The interaction includes noise.`),
    h("ul", { className: "meters" }, ["model", "harness", "interaction"].map(share)),
    warnings([variance.warning]),
  );
}

export function subsetsView(page, subsets) {
  if (subsets.length === 0) return null;
  const hasSeveralSuites = distinct(subsets.map(({ board }) => board.suite)).length > 1;

  function column({ subset, board }) {
    const name = [hasSeveralSuites && board.suite, subset].filter(Boolean).join(" ");
    const target = resultsHref(page, "results", { suite: board.suite, slice: board.slice });
    const about = dotted(board.task_count != null && plural(board.task_count, "task"), board.subsets[0]?.instrument);
    function show(pair) {
      const row = board.rows.find((one) => pairName(one) === pair);
      return row ? [h("b", {}, points(row.score)), small(dotted(certaintyOf(row), gaps(row.counts)))] : NOTHING;
    }
    return { title: [link(target, name), small(about)], show };
  }

  const pairs = distinct(subsets.flatMap(({ board }) => board.rows.map(pairName))).sort();
  return section(
    "subsets",
    "Subsets",
    hint("Each subset is graded in its own way, so there is no average across them. Choose one to see it below."),
    table([{ title: "Pair", show: (pair) => pair }, ...subsets.map(column)], pairs),
  );
}
