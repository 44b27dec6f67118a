// How a run stands, what its running cells are doing, and how its skills fared.

import { forkView } from "../cell/summary.js";
import { gaps, isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import { dollars, dotted, duration, plural } from "../common/format.js";
import { cellHref } from "../common/routes.js";
import { badge, hint, link, progressBar, small, warnings } from "../common/widgets.js";
import { skillsView } from "./skills.js";

export function activityView(page, run) {
  const isMoving = isUnderWay(run.status);
  const about = dotted(
    run.label,
    run.progress,
    gaps(run.counts),
    run.tokens > 0 && plural(run.tokens, "token"),
    run.cost_usd != null && dollars(run.cost_usd),
    isMoving && run.seconds_left > 0 && `about ${duration(run.seconds_left)} left`,
  );
  const running = run.running_cells.map(runningCell);
  const progress = h(
    "section",
    { className: "card activity", ariaLabel: `Progress of ${run.run_id}` },
    h("div", { className: "progress" }, h("b", {}, run.run_id), badge(run.status), h("span", {}, about)),
    isMoving && progressBar(run.counts),
    forkView(page, run.fork),
    warnings([run.message]),
    run.note && hint(run.note),
    running.length > 0 && h("ul", { className: "running" }, running),
  );
  return [progress, skillsView(page, run)];
}

function runningCell({ cell_id, activity, steps, seconds }) {
  return h(
    "li",
    {},
    link(cellHref(cell_id), cell_id, { className: "id" }),
    h("span", { className: "clip" }, activity),
    small(dotted(plural(steps, "tool call"), duration(seconds))),
  );
}
