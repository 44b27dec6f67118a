// The list of cells. Every source gives all of a slice's cells, and they are filtered, sorted and paged here.

import { h } from "../common/dom.js";
import { plural, words } from "../common/format.js";
import { cellHref, resultsHref } from "../common/routes.js";
import { field, hint, link, menu, pager, scoreBadge, small, table } from "../common/widgets.js";
import { askUntilExamined } from "../results/examining.js";
import { resultsFrame, selection } from "../results/frame.js";

const STATUSES = ["scored", "needs_judge", "error", "running", "queued", "stopped", "cancelled"];
const ANY = { value: "", text: "Any" };
const PAGE_CELLS = 50;
const AFTER_EVERY_SCORE = 2;

export async function cellsScreen(page) {
  const { scope, element } = await resultsFrame(page);

  // Typing in the search box draws the list again, but only a change in the store loads the cells again.
  let cells = await loadCells(page);
  page.watch(async () => {
    cells = await loadCells(page);
  });
  const list = await page.region(
    () => pageOf(page, cells),
    (listing) => listView(page, listing),
  );
  return [element, filters(page, scope, list.update), list.element];
}

// Load the slice's cells, the lowest score first and those with no score last.
async function loadCells(page) {
  const { names, rows, cells } = await page.ask("cells", selection(page));
  return cells
    .map(([cell_id, name, row, status, score]) => ({ cell_id, name: names[name], rows: rows[row], status, score }))
    .sort((one, other) => (one.score ?? AFTER_EVERY_SCORE) - (other.score ?? AFTER_EVERY_SCORE));
}

async function pageOf(page, cells) {
  const { pair, status, kind, search, offset } = page.parameters;
  const wanted = (search ?? "").toLowerCase();
  let matching = cells
    .filter((cell) => (!pair || cell.rows.includes(pair)) && (!status || cell.status === status))
    .filter((cell) => `${cell.cell_id} ${cell.name}`.toLowerCase().includes(wanted));

  // Finding a cell's kinds reads its trace, so only a filter by kind asks for those of every cell.
  if (kind) {
    const kindsOf = await loadKinds(page);
    matching = matching.filter((cell) => kindsOf(cell).includes(kind));
  }
  const first = Number(offset ?? 0);
  const shown = matching.slice(first, first + PAGE_CELLS);
  const kindsOf = await loadKinds(page, shown);
  const lines = shown.map((cell) => ({ ...cell, kinds: kindsOf(cell) }));
  return { cells: lines, total: matching.length, page_size: PAGE_CELLS };
}

async function loadKinds(page, cells) {
  const cell_ids = cells?.map((cell) => cell.cell_id);
  const { kinds } = await askUntilExamined(page, "kinds", { ...selection(page), cell_ids });
  return (cell) => kinds[cell.cell_id] ?? [];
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
    { title: "Pair", show: (cell) => cell.rows[0] },
    { title: "Score", numeric: true, show: scoreBadge },
    { title: "Findings", show: (cell) => cell.kinds.length > 0 && h("div", { className: "chips" }, findingsOf(cell)) },
  ];
  return h(
    "section",
    { id: "cells", className: "card" },
    hint(plural(listing.total, "cell"), listing.total > 1 && ", the lowest score first"),
    listing.total > 0 ? table(columns, listing.cells) : link(resultsHref(page, "cells"), "Clear the filters"),
    pager(page, listing),
  );
}
