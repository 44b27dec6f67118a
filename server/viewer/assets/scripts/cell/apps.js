// What a cell's agent changed in the apps, and what it asked of a simulated web.

import { h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { badge, code, facts, hint, section } from "../common/widgets.js";
import { isRunning } from "./summary.js";

// `latest` returns the cell's summary as it is now.
export const appsView = (page, latest) => whenEnded(page, latest, ({ apps }) => changesView(apps));
export const webView = (page, latest) => whenEnded(page, latest, ({ web }) => requestsView(web));

async function whenEnded(page, latest, draw) {
  async function load() {
    if (isRunning(latest())) return { reason: "This is shown when the cell has ended." };
    if (latest().why_empty) return { reason: latest().why_empty };
    return page.ask("files", { cell_id: latest().cell.cell_id });
  }
  const region = await page.region(load, (listing) => (listing.reason ? hint(listing.reason) : draw(listing)));
  return region.element;
}

// An address is never a link. It names a site of the task, and on the real web it could be anyone's.
export function requestsView(web) {
  if (!web) return hint("The web requests were not stored for this cell, so they are unknown.");
  const items = web.requests.map(({ method, url, status, body, query }) => {
    const outcome = status ? badge(status < 400 ? "answered" : "failed", status) : badge("partial", "no answer");
    const action = query ? ["Searched for ", h("b", {}, query)] : [h("b", {}, method), " ", h("code", {}, url)];
    return h("li", {}, h("span", {}, action), outcome, body && !query && code(body));
  });
  return section(
    "",
    plural(web.count, "web request"),
    items.length > 0 && h("ul", { className: "scores requests" }, items),
    web.count > items.length && hint(`[cut: ${plural(web.count - items.length, "more request")}]`),
  );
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
