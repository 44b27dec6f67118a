// The ranking of pairs, with what each spent.

import { gaps } from "../common/counts.js";
import {
  dollars,
  dotted,
  duration,
  NOTHING,
  pairName,
  percent,
  points,
  range,
  someOf,
  whole,
} from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { hint, intervalBar, link, section, shortTable, small } from "../common/widgets.js";
import { hasCells } from "./matrix.js";

const hasGaps = ({ score_bounds }) => score_bounds != null && score_bounds[0] < score_bounds[1];

// Each figure has a title, a way to read it from a row, and a format. It is left out unless some row needs it, which
// by default is any row that has it.
const FIGURES = [
  ["Tasks scored", (row) => row.coverage, percent, (row) => row.coverage < 1],
  ["Mean of those", (row) => row.score_of_scored, points, (row) => row.score == null && row.score_of_scored != null],
  ["Could be", (row) => (hasGaps(row) ? row.score_bounds : null), (bounds) => (bounds ? range(bounds) : NOTHING)],
  ["Checks", (row) => row.automated, points],
  ["Judge", (row) => row.judge, points],
  ["Passed", (row) => row.pass_at_k?.[1], percent],
  ["Tokens", (row) => row.tokens || null, whole],
  ["Cache hits", (row) => row.cache_hit_rate, percent],
  ["Reasoning", (row) => row.reasoning_tokens, whole, (row) => row.reasoning_tokens > 0],
  ["Cost", (row) => row.cost_usd, dollars],
  ["Time", (row) => row.seconds, duration],
];

export function leaderboardView(page, { rows, pass_rule }) {
  function nameOf(row) {
    const name = pairName(row);
    const about = dotted(someOf(row.run_ids), gaps(row.counts), row.note);
    return [hasCells(row) ? link(resultsHref(page, "cells", { pair: name }), name) : name, small(about)];
  }

  const figures = FIGURES.filter(([, read, , isNeeded]) => rows.some(isNeeded ?? ((row) => read(row) != null)));
  const columns = [
    { title: "Rank", numeric: true, show: (row) => row.rank ?? NOTHING },
    { title: "Pair", wide: true, show: nameOf },
    { title: "Score", numeric: true, show: (row) => points(row.score) },
    rows.some((row) => row.score != null) && { title: "", show: (row) => intervalBar(row.score, row, "plain") },
    ...figures.map(([title, read, write]) => ({ title, numeric: true, show: (row) => write(read(row)) })),
  ];
  return section(
    "ranking",
    "Leaderboard",
    hint(
      rows.some(hasCells) && `Tokens, cost and time are the mean for a cell. ${pass_rule}`,
      rows.some(hasGaps) && " “Could be” runs from the score with every gap as 0 to that with every gap as 100.",
    ),
    shortTable("ranking", columns.filter(Boolean), rows, 10),
  );
}
