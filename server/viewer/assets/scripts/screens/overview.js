// The overview of some results on a slice.

import { isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import { pairName } from "../common/format.js";
import { fold, hint, table, warnings } from "../common/widgets.js";
import { activityView } from "../results/activity.js";
import { contestsView } from "../results/contests.js";
import { costPlot } from "../results/cost-plot.js";
import { resultsFrame, selection, sliceName } from "../results/frame.js";
import { leaderboardView } from "../results/leaderboard.js";
import { matrixView, sharesView, subsetsView } from "../results/matrix.js";

export async function overviewScreen(page) {
  const { scope, element } = await resultsFrame(page);
  const { suite, runs } = page.parameters;
  const plot = costPlot(page);

  const [activity, overview] = await Promise.all([
    page.region(
      () => page.ask("activity", { suite: scope.suite, runs }),
      (answer) => answer.runs.map((run) => activityView(page, run)),
      (answer) => answer.runs.some((run) => isUnderWay(run.status)),
    ),
    page.region(
      () => Promise.all([page.ask("overview", selection(page)), page.ask("subsets", { suite, runs })]),
      ([view, { subsets }]) => overviewOf(page, scope, view, subsets, plot),
    ),
  ]);
  return [element, activity.element, overview.element];
}

function overviewOf(page, scope, view, subsets, plot) {
  const board = withStopped(view.board);
  if (board.rows.length === 0) {
    return h("section", { className: "card" }, hint("There are no results here yet."), warnings(board.notes));
  }
  return [
    subsetsView(
      page,
      subsets.map((one) => ({ ...one, board: withStopped(one.board) })),
    ),
    h("div", { className: "beside" }, matrixView(page, board, sliceName(scope, board.slice)), sharesView(board)),
    plot(board),
    contestsView(page, view.contests),
    leaderboardView(page, board),
    versionsView(view),
  ];
}

// A row's counts say whether it is still filling in, so the cells of a run that has stopped must not seem to wait.
function withStopped(board) {
  const rows = board.rows.map((row) => {
    const stopped = board.stopped[pairName(row)];
    return stopped ? { ...row, counts: { ...row.counts, queued: row.counts.queued - stopped, stopped } } : row;
  });
  return { ...board, rows };
}

function versionsView({ board, tasks, version }) {
  if (tasks.length === 0) return null;
  const columns = [
    { title: "Task", show: ([task]) => task },
    { title: "Hash", show: ([, hash]) => h("code", {}, hash) },
  ];
  const content = () => [hint("A task's hash changes with its content."), table(columns, tasks)];
  return fold(`Versions: ${board.suite}, version ${version || "unknown"}`, content, { id: "versions" });
}
