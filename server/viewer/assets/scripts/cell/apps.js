// What a cell's agent changed in the mail and calendar apps.

import { h } from "../common/dom.js";
import { valueText, words } from "../common/format.js";
import { badge, facts, hint, section } from "../common/widgets.js";

const APP_NAMES = { emails: "Mail", events: "Calendar" };

export async function appsView(page, cellId) {
  const { apps } = await page.ask("files", { cell_id: cellId });
  return changesView(apps);
}

export function changesView(apps) {
  const sections = Object.entries(apps ?? {}).flatMap(([app, { added, changed, deleted }]) => {
    const items = [
      ...added.map((item) => itemView("added", item)),
      ...Object.entries(changed).map(([id, fields]) => changeView(id, fields)),
      ...deleted.map((item) => itemView("deleted", item)),
    ];
    return items.length > 0 ? [section("", APP_NAMES[app] ?? app, h("ul", { className: "entries" }, items))] : [];
  });
  return h("div", { className: "apps" }, sections.length > 0 ? sections : hint("Nothing changed in the apps."));
}

function itemView(change, item) {
  const { id, subject, title, snippet, ...fields } = item;
  const present = Object.entries(fields).filter(([, value]) => value != null && value !== false);
  const lines = present.map(([name, value]) => [words(name), readable(value)]);
  return h("li", {}, h("b", {}, badge(change), " ", subject ?? title ?? id), facts(lines, "pairs"));
}

function changeView(id, fields) {
  const lines = Object.entries(fields).map(([name, { from, to }]) => [
    words(name),
    [h("del", {}, readable(from) || "nothing"), " ", h("ins", {}, readable(to) || "nothing")],
  ]);
  return h("li", {}, h("b", {}, badge("changed"), " ", id), facts(lines, "pairs"));
}

// Write lists and people as a person would, and not as JSON.
function readable(value) {
  if (value == null) return "";
  if (Array.isArray(value)) return value.map(readable).join(", ");
  if (value.email) return value.name ? `${value.name} <${value.email}>` : value.email;
  if (typeof value === "object") return Object.values(value).map(readable).filter(Boolean).join(" ");
  return valueText(value);
}
