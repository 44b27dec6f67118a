// The list of cells, with filters.

import { h } from "../common/dom.js";
import { plural, words } from "../common/format.js";
import { cellHref, resultsHref } from "../common/routes.js";
import { field, hint, link, menu, pager, scoreBadge, small, table } from "../common/widgets.js";
import { askUntilExamined } from "../results/examining.js";
import { resultsFrame, selection } from "../results/frame.js";

const STATUSES = ["scored", "needs_judge", "error", "running", "queued", "cancelled"];
const ANY = { value: "", text: "Any" };

export async function cellsScreen(page) {
  const { scope, element } = await resultsFrame(page);

  function load() {
    const { pair, status, kind, search, offset } = page.parameters;
    return askUntilExamined(page, "cells", { ...selection(page), pair, status, kind, search, offset });
  }

  const list = await page.region(load, (listing) => listView(page, listing));
  return [element, filters(page, scope, list.update), list.element];
}

function filters(page, { sides }, update) {
  const choice = (name, options) =>
    menu(`${name}-filter`, [ANY, ...options], page.parameters[name] ?? "", (value) =>
      page.go({ [name]: value, offset: null }),
    );
  const pairs = sides.filter(({ group }) => group === "Pairs").map(({ name }) => ({ value: name, text: name }));
  const statuses = STATUSES.map((status) => ({ value: status, text: words(status) }));

  const search = h("input", { id: "search", type: "search", value: page.parameters.search ?? "" });
  search.placeholder = "A task or a cell's id";
  search.oninput = () => {
    page.note({ search: search.value, offset: null });
    update();
  };

  const { kind } = page.parameters;
  return h(
    "div",
    { className: "controls" },
    field("Search", search),
    field("Pair", choice("pair", pairs)),
    field("Status", choice("status", statuses)),
    kind && field("Finding", choice("kind", [{ value: kind, text: words(kind) }])),
  );
}

function listView(page, listing) {
  const findingsOf = ({ kinds }) =>
    kinds.map((kind) => link(resultsHref(page, "cells", { kind }), words(kind), { className: "chip" }));
  const columns = [
    { title: "Cell", show: (cell) => [link(cellHref(cell.cell_id), cell.name), small(cell.cell_id)] },
    { title: "Pair", show: (cell) => cell.pair },
    { title: "Score", numeric: true, show: scoreBadge },
    { title: "Findings", optional: true, show: (cell) => h("div", { className: "chips" }, findingsOf(cell)) },
  ];
  return h(
    "section",
    { id: "cells", className: "card" },
    hint(plural(listing.total, "cell"), listing.total > 1 && ", the lowest score first"),
    listing.total > 0 ? table(columns, listing.cells) : link(resultsHref(page, "cells"), "Clear the filters"),
    pager(page, listing),
  );
}
