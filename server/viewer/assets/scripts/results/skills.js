// Whether a run's skills were offered to the model, and opened when they should be.

import { h } from "../common/dom.js";
import { dotted, NOTHING, pairName, percent, plural, range } from "../common/format.js";
import { resultsHref } from "../common/routes.js";
import { badge, hint, link, section, small, table } from "../common/widgets.js";

export function skillsView(page, { run_id, skills }) {
  if (skills.length === 0) return null;

  function rate(result, share, interval, prompts, tasks, what) {
    const cellsOf = (task) => resultsHref(page, "cells", { search: `${run_id}.${task}.`, pair: pairName(result) });
    const links = (tasks ?? []).map((task) => link(cellsOf(task), task, { className: "chip" }));
    return [
      h("b", {}, percent(share)),
      small(dotted(interval && range(interval, percent), plural(prompts, "prompt"))),
      links.length > 0 && h("div", { className: "chips" }, small(what), links),
    ];
  }

  const columns = [
    {
      title: "Skill",
      wide: true,
      show: (one) => [h("b", {}, one.skill), small(pairName(one)), one.notes.map((note) => small(`⚠ ${note}`))],
    },
    { title: "Offered", show: offerView },
    skills.some((one) => one.hit_prompts > 0) && {
      title: "Opened when it should be",
      show: (one) => rate(one, one.hit_rate, one.hit_interval, one.hit_prompts, one.missed, "Missed in"),
    },
    skills.some((one) => one.false_alarm_prompts > 0) && {
      title: "Opened when it should not be",
      show: (one) =>
        rate(
          one,
          one.false_alarm_rate,
          one.false_alarm_interval,
          one.false_alarm_prompts,
          one.false_alarms,
          "Opened in",
        ),
    },
    skills.some((one) => one.use_rate != null) && {
      title: "Opened in other tasks",
      show: (one) => h("b", {}, percent(one.use_rate)),
    },
  ];
  return section(
    "skills",
    "Skills",
    hint(`In all of ${run_id}, with 95% intervals`),
    table(columns.filter(Boolean), skills),
  );
}

function offerView({ listed, described }) {
  if (listed == null) return NOTHING;
  if (!listed) return badge("failed", "not listed");
  return described ? badge("passed", "in full") : badge("partial", "description cut");
}
