// The report file: the answers were recorded in the page by server/viewer/report.py.

import { byId, h } from "../common/dom.js";
import { UrlHistory } from "../common/history.js";
import { bytesOf, saveInBrowser } from "../common/saving.js";

export function fileSource() {
  const { written, answers, cell_ids } = JSON.parse(byId("data").textContent);
  const firstSuite = answers.scope[0].arguments.suite;
  let details;

  // Find the first answer whose arguments agree with those that were given. So the default slice is a whole suite.
  function recorded(query, given) {
    if (!Object.hasOwn(answers, query)) {
      throw new Error("A report file does not have this screen. `pawbench-mcp view` has.");
    }
    const agrees = ([name, value]) => (given[name] ?? value) === value;
    const found = answers[query].find((one) => Object.entries(one.arguments).every(agrees));
    if (found) return typeof found.answer === "string" ? unpack(found.answer) : found.answer;
    if (query === "scope") throw new Error(`This report has no suite “${given.suite}”.`);
    if (query === "study") throw new Error("This report does not have that study.");
    throw new Error(`This report does not have the slice “${given.slice}”.`);
  }

  function detail(cellId) {
    const position = cell_ids.indexOf(cellId);
    if (position < 0) throw new Error(`This report does not have the cell “${cellId}”.`);
    details ??= byId("details").textContent.split("\n");
    return unpack(details[position]);
  }

  async function ask(query, parameters) {
    const given = { suite: firstSuite, ...parameters };
    if (query === "compare") return comparison(recorded("scope", given), recorded("overview", given), given);
    if (query === "flagged") return { cells: await Promise.all(given.cell_ids.map(detail)) };
    if (Object.hasOwn(ABOUT_A_CELL, query)) return ABOUT_A_CELL[query](await detail(given.cell_id), given);
    return recorded(query, given);
  }

  return {
    ask,
    hasCell: (cellId) => cell_ids.includes(cellId),
    save: saveInBrowser,
    sections: answers.studies[0].answer.studies.length > 0 ? { results: "Results", studies: "Studies" } : {},
    history: new UrlHistory(),
    home: "results",
    controls: h("span", { className: "hint" }, `Report written ${written}`),
  };
}

// The answers about one cell are recorded together, as its details.
const ABOUT_A_CELL = {
  cell: (detail) => detail,
  trace: ({ steps }) => ({ steps }),
  files: ({ files, listing }) => ({ ...listing, files, records: [], warnings: [] }),
  download: ({ files }, { path }) => files.find((file) => file.path === path),

  async tools({ tools: { names, digest } }) {
    return { names, definitions: (await unpack(byId("tools").textContent))[digest] ?? [] };
  },

  file({ files, screens }, { path }) {
    if (Object.hasOwn(screens, path)) {
      return screens[path] ? { image: screens[path] } : { note: "This picture cannot be read." };
    }
    return files.find((file) => file.path === path) ?? { note: "[cut: this did not fit in the report]" };
  },
};

// A file has room for only so many comparisons. For one that it lacks, it offers the nearest that it has.
async function comparison({ suite, slices }, { board }, { baseline, candidate }) {
  const own = slices.filter((choice) => choice.suite === suite);
  const { subset } = own.find((choice) => choice.slice === board.slice);
  const whole = own.find((choice) => choice.subset === subset);
  const stored = (await unpack(byId("comparisons").textContent)).filter((one) => one.suite === suite);
  const find = (slice, first, second) =>
    stored.find((one) => one.slice === slice && one.baseline === first && one.candidate === second);

  const found = find(board.slice, baseline, candidate);
  if (found?.error) throw new Error(found.error);
  if (found) return found;
  const nearest =
    find(board.slice, candidate, baseline) ??
    find(whole.slice, baseline, candidate) ??
    find(whole.slice, candidate, baseline);
  return { nearest: nearest ?? null };
}

const unpacked = new Map();

// Unpack gzipped JSON in base64, once for each text.
function unpack(text) {
  if (!unpacked.has(text)) {
    const stream = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(text, new Response(stream).json());
  }
  return unpacked.get(text);
}
