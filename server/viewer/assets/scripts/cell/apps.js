// What a cell's agent changed in the apps.

import { h } from "../common/dom.js";
import { badge, facts, hint, section } from "../common/widgets.js";
import { isRunning } from "./summary.js";

// `latest` returns the cell's summary as it is now.
export async function appsView(page, latest) {
  async function load() {
    if (isRunning(latest())) return { reason: "The changes are shown when the agent has ended." };
    if (latest().why_empty) return { reason: latest().why_empty };
    return { apps: (await page.ask("files", { cell_id: latest().cell.cell_id })).apps };
  }
  const region = await page.region(load, ({ reason, apps }) => (reason ? hint(reason) : changesView(apps)));
  return region.element;
}

export function changesView(changes) {
  if (!changes) return hint("The state of the apps was not stored for this cell, so its changes are unknown.");
  const sections = changes.apps.map(({ name, entries }) =>
    section("", name, h("ul", { className: "entries" }, entries.map(entryView))),
  );
  const about = sections.length > 0 ? `Times are in the user's zone, ${changes.zone}.` : "Nothing changed in the apps.";
  return h("div", { className: "apps" }, hint(about), sections);
}

function entryView({ change, title, fields }) {
  const lines = fields.map(([label, text, newText]) => {
    if (newText == null) return [label, text];
    return [label, [text && h("del", {}, text), text && newText && " → ", newText && h("ins", {}, newText)]];
  });
  return h("li", {}, h("b", {}, badge(change), " ", title), facts(lines, "pairs"));
}
