// Score against cost, for choosing a pair within a budget.

import { fill, h, svg } from "../common/dom.js";
import { dollars, duration, pairName, points, whole } from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { field, hint, link, menu, section, small } from "../common/widgets.js";

const MEASURES = [
  { value: "cost_usd", text: "Cost", unit: "dollars", write: dollars },
  { value: "tokens", text: "Tokens", unit: "tokens", write: whole, suffix: " tokens" },
  { value: "seconds", text: "Time", unit: "seconds", write: duration },
];

// The axis is logarithmic if the most expensive pair costs this many times as much as the cheapest.
const LOG_RATIO = 30;

// Returns a function that draws the plot for a leaderboard. What the reader typed survives a redraw.
export function costPlot(page) {
  const budget = h("input", { id: "budget", type: "number", min: 0, step: "any", placeholder: "No limit" });
  budget.value = page.parameters.budget ?? "";

  return ({ rows }) => {
    const rowsWith = ({ value }) => rows.filter((row) => row.rank && row[value] != null && row.tokens > 0);
    const isWorthPlotting = (measure) =>
      rowsWith(measure).length > 1 && rowsWith(measure).some((row) => row[measure.value]);
    const measures = MEASURES.filter(isWorthPlotting);
    const measure = measures.find(({ value }) => value === page.parameters.measure) ?? measures[0];
    if (!measure) return null;

    const pairs = rowsWith(measure).map((row) => ({ row, cost: row[measure.value], score: row.score }));
    const figure = h("div", { className: "cost" });
    const draw = () => fill(figure, figureOf(page, pairs, measure, budget.valueAsNumber));
    budget.oninput = () => {
      page.note({ budget: budget.value });
      draw();
    };
    draw();

    const choice = menu("measure", measures, measure.value, (value) => page.go({ measure: value, budget: null }));
    const unplotted = rows.length - pairs.length;
    return section(
      "cost",
      `Score against ${measure.text.toLowerCase()}`,
      hint(
        "Each dot is a pair, numbered by its rank. The line joins those that no cheaper pair matches.",
        unplotted > 0 && ` ${unplotted} of the pairs have no rank or no such figure, and are left out.`,
      ),
      h(
        "div",
        { className: "controls" },
        field("Measure", choice),
        field(`Budget for a cell, in ${measure.unit}`, budget),
      ),
      figure,
    );
  };
}

// The pairs that score more than every cheaper one, the cheapest first.
function frontierOf(pairs) {
  const frontier = [];
  for (const pair of pairs.toSorted((one, other) => one.cost - other.cost || other.score - one.score)) {
    if (frontier.length === 0 || pair.score > frontier.at(-1).score) frontier.push(pair);
  }
  return frontier;
}

function figureOf(page, pairs, measure, budget) {
  const frontier = frontierOf(pairs);
  const hasBudget = !Number.isNaN(budget);
  const best = frontier.findLast((pair) => !hasBudget || pair.cost <= budget);
  const [x, y] = [costAxis(pairs.map((pair) => pair.cost)), scoreAxis(pairs.map((pair) => pair.score))];
  const cellsOf = ({ row }) => resultsHref(page, "cells", { pair: pairName(row) });
  const figuresOf = (pair) => `${points(pair.score)} points for ${measure.write(pair.cost)}${measure.suffix ?? ""}`;

  function dot(pair) {
    const kinds = [
      frontier.includes(pair) && "is-frontier",
      pair === best && "is-best",
      pair.cost > budget && "is-over",
    ];
    const description = `${pairName(pair.row)}: ${figuresOf(pair)}`;
    return link(cellsOf(pair), pair.row.rank, {
      className: ["point", ...kinds.filter(Boolean)].join(" "),
      style: `left:${x.place(pair.cost)}%;bottom:${y.place(pair.score)}%`,
      title: description,
      ariaLabel: description,
    });
  }

  const corners = frontier.map((pair) => `${x.place(pair.cost)},${100 - y.place(pair.score)}`);
  const plot = h(
    "div",
    { className: "plot" },
    y.ticks.map((tick) => h("span", { className: "y-tick", style: `bottom:${y.place(tick)}%` }, whole(100 * tick))),
    x.ticks.map((tick) => h("span", { className: "x-tick", style: `left:${x.place(tick)}%` }, measure.write(tick))),
    hasBudget && h("span", { className: "over-budget", style: `left:${clamp(x.place(budget))}%` }),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, svg("polyline", { points: corners.join(" ") })),
    pairs.map(dot),
  );

  const lines = frontier.toReversed().map((pair) => {
    const name = link(cellsOf(pair), `${pair.row.rank}. ${pairName(pair.row)}`);
    const remark = pair === best && hasBudget && " · the best within the budget";
    return h("li", { className: pair === best ? "is-best" : "" }, name, small(figuresOf(pair), remark));
  });
  return [
    plot,
    h("div", {}, !best && hint("No pair is within this budget."), h("ul", { className: "frontier" }, lines)),
  ];
}

const clamp = (percentage) => Math.min(100, Math.max(0, percentage));

// An axis has `ticks`, and `place` maps a value to a percentage of its length.
function costAxis(costs) {
  const [lowest, highest] = [Math.min(...costs), Math.max(...costs)];
  if (lowest === 0 || highest / lowest < LOG_RATIO) return linearAxis(0, highest);

  const [from, to] = [Math.floor(Math.log10(lowest)), Math.ceil(Math.log10(highest))];
  const ticks = Array.from({ length: to - from + 1 }, (_, index) => 10 ** (from + index));
  return { ticks, place: (value) => (100 * (Math.log10(value) - from)) / (to - from) };
}

function scoreAxis(scores) {
  return linearAxis(Math.max(0, Math.min(...scores) - 0.03), Math.min(1, Math.max(...scores) + 0.03));
}

// Cover a range with about four steps, each 1, 2 or 5 times a power of ten.
function linearAxis(lowest, highest) {
  const rough = (highest - lowest) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [from, to] = [Math.floor(lowest / step), Math.ceil(highest / step)];
  const ticks = Array.from({ length: to - from + 1 }, (_, index) => (from + index) * step);
  return { ticks, place: (value) => (100 * (value / step - from)) / (to - from) };
}
