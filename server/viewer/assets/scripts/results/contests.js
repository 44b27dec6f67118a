// Tables of changes between a baseline and a candidate.

import { interval, NOTHING, pValue, signed } from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { badge, hint, intervalBar, link, section, shortTable, small } from "../common/widgets.js";

// The columns for a change's size. All the bars share one scale, with 0 in the middle.
export function changeColumns(items, changeOf) {
  const changes = items.map(changeOf);
  const ends = changes.flatMap((change) => [change.difference ?? 0, change.ci_low ?? 0, change.ci_high ?? 0]);
  const reach = 1.05 * Math.max(0.01, ...ends.map(Math.abs));
  const place = (value) => 0.5 + value / reach / 2;
  const bar = (change) => intervalBar(change.difference, change, `${change.verdict} has-zero`, place);

  const has = (figure) => changes.some((change) => change[figure] != null);
  const columns = [
    { title: "Difference", numeric: true, show: (change) => signed(change.difference) },
    has("difference") && { title: "", show: bar },
    has("ci_low") && { title: "95% interval", numeric: true, show: (change) => interval(change, signed) },
    has("task_count") && { title: "Tasks", numeric: true, show: (change) => change.task_count ?? NOTHING },
  ];
  return columns.filter(Boolean).map((column) => ({ ...column, show: (item) => column.show(changeOf(item)) }));
}

export const verdictBadges = (verdict, isProvisional) => [badge(verdict), " ", isProvisional && badge("provisional")];

export function contestsView(page, contests) {
  if (contests.length === 0) return null;

  function nameOf({ baseline, candidate, sides, warnings }) {
    const target = resultsHref(page, "compare", { baseline: sides[0], candidate: sides[1] });
    return [link(target, candidate), small(`against ${baseline}`), warnings.map((text) => small(`⚠ ${text}`))];
  }

  const isTested = contests.some(({ change }) => change.p_value != null);
  const columns = [
    { title: "Candidate", wide: true, show: nameOf },
    ...changeColumns(contests, (contest) => contest.change),
    { title: "Verdict", show: ({ change, provisional }) => verdictBadges(change.verdict, provisional) },
    isTested && { title: "p", numeric: true, show: ({ change }) => pValue(change.p_value) },
    isTested && { title: "Adjusted p", numeric: true, show: (contest) => pValue(contest.adjusted_p_value) },
  ];
  const explanation = isTested
    ? "Paired by task. Among many comparisons some differ by chance, and the adjusted p (Holm's method) allows for that."
    : "None of these can be tested. Open one to see why.";
  return section(
    "contests",
    "Comparisons",
    hint(explanation, " ", link(resultsHref(page, "compare"), "Compare any two sides")),
    shortTable("contests", columns.filter(Boolean), contests, 6),
  );
}
