// How a run stands, and what its running cells are doing.

import { gaps, isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import { dollars, dotted, duration, plural } from "../common/format.js";
import { cellHref } from "../common/routes.js";
import { badge, link, progressBar, small, warnings } from "../common/widgets.js";

export function activityView(run) {
  const isMoving = isUnderWay(run.status);
  const tokens = run.input_tokens + run.output_tokens;
  const about = dotted(
    run.label,
    run.progress,
    gaps(run.counts),
    tokens > 0 && plural(tokens, "token"),
    run.cost_usd > 0 && dollars(run.cost_usd),
    isMoving && run.seconds_left > 0 && `about ${duration(run.seconds_left)} left`,
  );
  const running = run.running_cells.map(runningCell);
  return h(
    "section",
    { className: "card activity", ariaLabel: `Progress of ${run.run_id}` },
    h("div", { className: "progress" }, h("b", {}, run.run_id), badge(run.status), h("span", {}, about)),
    isMoving && progressBar(run.counts),
    warnings([run.message]),
    running.length > 0 && h("ul", { className: "running" }, running),
  );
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
