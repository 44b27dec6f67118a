// The ranking of pairs, with what each spent.

import { gaps } from "../common/counts.js";
import { dollars, dotted, duration, NOTHING, pairName, percent, points, someOf, whole } from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { hint, intervalBar, link, section, shortTable, small } from "../common/widgets.js";
import { hasCells } from "./matrix.js";

// Each figure has a title, a way to read it from a row, and a format. One that no row has is left out.
const FIGURES = [
  ["Tasks scored", (row) => (row.coverage < 1 ? row.coverage : null), percent],
  ["Of scored", (row) => (row.score == null ? row.score_of_scored : null), points],
  ["Automated", (row) => row.automated, points],
  ["Judge", (row) => row.judge, points],
  ["pass@1", (row) => row.pass_at_k?.[1], points],
  ["Tokens", (row) => row.tokens || null, whole],
  ["Cache hits", (row) => row.cache_hit_rate || null, percent],
  ["Reasoning", (row) => row.reasoning_tokens || null, whole],
  ["Cost", (row) => row.cost_usd, dollars],
  ["Time", (row) => row.seconds, duration],
];

export function leaderboardView(page, { rows, pass_rule }) {
  function nameOf(row) {
    const name = pairName(row);
    const about = dotted(someOf(row.run_ids), gaps(row.counts), row.note);
    return [hasCells(row) ? link(resultsHref(page, "cells", { pair: name }), name) : name, small(about)];
  }

  const figures = FIGURES.filter(([, read]) => rows.some((row) => read(row) != null));
  const columns = [
    { title: "Rank", numeric: true, show: (row) => row.rank ?? NOTHING },
    { title: "Pair", wide: true, show: nameOf },
    { title: "Score", numeric: true, show: (row) => points(row.score) },
    { title: "", optional: true, show: (row) => intervalBar(row.score, row, "plain") },
    ...figures.map(([title, read, write]) => ({ title, numeric: true, show: (row) => write(read(row)) })),
  ];
  return section(
    "ranking",
    "Leaderboard",
    rows.some(hasCells) && hint(`Tokens, cost and time are the mean for a cell. ${pass_rule}`),
    shortTable("ranking", columns, rows, 10),
  );
}
