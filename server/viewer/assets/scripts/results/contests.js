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

  const columns = [
    { title: "Difference", numeric: true, show: (change) => signed(change.difference) },
    { title: "", optional: true, show: bar },
  ];
  if (changes.some((change) => change.task_count != null)) {
    columns.push(
      { title: "95% interval", numeric: true, optional: true, show: (change) => interval(change, signed) },
      { title: "Tasks", numeric: true, optional: true, show: (change) => change.task_count ?? NOTHING },
    );
  }
  return columns.map((column) => ({ ...column, show: (item) => column.show(changeOf(item)) }));
}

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
    isTested && {
      title: "Verdict",
      show: ({ change, provisional }) => [badge(change.verdict), provisional && small("provisional")],
    },
    isTested && { title: "p", numeric: true, show: ({ change }) => pValue(change.p_value) },
    isTested && { title: "Adjusted p", numeric: true, show: (contest) => pValue(contest.adjusted_p_value) },
  ];
  const explanation = isTested
    ? "Paired by task, with the verdict that compare gives. Among many comparisons some differ by chance, " +
      "and the adjusted p (Holm's method) allows for that."
    : "These are differences of means, with no test.";
  return section(
    "contests",
    "Comparisons",
    hint(explanation, " ", link(resultsHref(page, "compare"), "Compare any two sides")),
    shortTable("contests", columns.filter(Boolean), contests, 6),
  );
}
