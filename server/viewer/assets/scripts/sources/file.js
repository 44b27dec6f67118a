// The report file: answers come from data that is embedded in the page.

import { byId, h } from "../common/dom.js";
import { UrlHistory } from "../common/history.js";

const PAGE_CELLS = 50;
const AFTER_EVERY_SCORE = 2;

export function fileSource() {
  const report = new Report(JSON.parse(byId("data").textContent));
  return {
    ask: async (query, parameters) => {
      if (!(query in report)) throw new Error("A report file does not have this screen. `pawbench-mcp view` has.");
      return report[query](parameters);
    },
    history: new UrlHistory(),
    home: "results",
    controls: h("span", { className: "hint" }, `Report written ${report.written}`),
  };
}

// Unpack gzipped JSON in base64.
function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Each public method answers the query of the same name.
class Report {
  #data;
  #positions;
  #packedDetails;
  #unpacked = new Map();

  constructor(data) {
    this.written = data.written;
    this.#data = data;
    this.#positions = new Map(data.cells.map((cell, position) => [cell.cell_id, position]));
  }

  scope({ suite }) {
    const name = this.#suite(suite);
    const { runs, sides } = this.#data.suites[name];
    const has_cells = this.#data.cells.some((cell) => cell.suite === name);
    return { suite: name, runs, sides, has_cells, slices: this.#data.slices };
  }

  overview(parameters) {
    const view = this.#view(parameters);
    const { version, hashes } = this.#data.suites[view.board.suite];
    return { ...view, version, hashes, subsets: this.#data.subsets };
  }

  findings(parameters) {
    return { findings: this.#view(parameters).findings };
  }

  // A file has room for only so many comparisons. For one that it lacks, it offers the nearest that it has.
  async compare({ baseline, candidate, ...parameters }) {
    const { board, subset } = this.#view(parameters);
    const whole = this.#data.views.find((view) => view.board.suite === board.suite && view.subset === subset);
    const stored = (await this.#embedded("comparisons")).filter((one) => one.suite === board.suite);
    const find = (slice, first, second) =>
      stored.find((one) => one.slice === slice && one.baseline === first && one.candidate === second);

    const found = find(board.slice, baseline, candidate);
    if (found?.error) throw new Error(found.error);
    if (found) return found;
    const nearest =
      find(board.slice, candidate, baseline) ??
      find(whole.board.slice, baseline, candidate) ??
      find(whole.board.slice, candidate, baseline);
    return { nearest: nearest ?? null };
  }

  cells({ pair, status, kind, search = "", offset = 0, ...parameters }) {
    const view = this.#view(parameters);
    const tasks = new Set(view.tasks);
    const matching = this.#data.cells
      .filter((cell) => cell.suite === view.board.suite && tasks.has(cell.task))
      .filter((cell) => (!pair || cell.rows.includes(pair)) && (!status || cell.status === status))
      .filter((cell) => !kind || cell.kinds.includes(kind))
      .filter((cell) => `${cell.cell_id} ${cell.name}`.toLowerCase().includes(search.toLowerCase()))
      .sort((one, other) => (one.score ?? AFTER_EVERY_SCORE) - (other.score ?? AFTER_EVERY_SCORE));
    const cells = matching.slice(Number(offset), Number(offset) + PAGE_CELLS);
    return { cells, total: matching.length, page_size: PAGE_CELLS };
  }

  async cell({ cell_id }) {
    const { suite, pair } = this.#line(cell_id);
    return { ...(await this.#detail(cell_id)), suite, pair };
  }

  others({ cell_id }) {
    const { suite, task } = this.#line(cell_id);
    const isOther = (cell) => cell.suite === suite && cell.task === task && cell.cell_id !== cell_id;
    return { cells: this.#data.cells.filter(isOther) };
  }

  async trace({ cell_id }) {
    return { steps: (await this.#detail(cell_id)).steps };
  }

  async tools({ cell_id }) {
    const { names, digest } = (await this.#detail(cell_id)).tools;
    return { names, definitions: (await this.#embedded("tools"))[digest] ?? [] };
  }

  async files({ cell_id }) {
    const { files, file_count, apps } = await this.#detail(cell_id);
    return { files, file_count, apps, records: [], warnings: [] };
  }

  async file({ cell_id, path }) {
    const { files, screens } = await this.#detail(cell_id);
    if (Object.hasOwn(screens, path)) {
      return screens[path] ? { image: screens[path] } : { note: "This picture cannot be read." };
    }
    return files.find((file) => file.path === path) ?? { note: "[cut: this did not fit in the report]" };
  }

  #suite(name) {
    if (!name) return this.#data.slices[0].suite;
    if (!Object.hasOwn(this.#data.suites, name)) throw new Error(`This report has no suite “${name}”.`);
    return name;
  }

  #view({ suite, slice }) {
    const name = this.#suite(suite);
    const found = this.#data.views.find(({ board }) => board.suite === name && (!slice || board.slice === slice));
    if (!found) throw new Error(`This report does not have the slice “${slice}”.`);
    return found;
  }

  #line(cellId) {
    if (!this.#positions.has(cellId)) throw new Error(`This report does not have the cell “${cellId}”.`);
    return this.#data.cells[this.#positions.get(cellId)];
  }

  #detail(cellId) {
    this.#packedDetails ??= byId("details").textContent.split("\n");
    return this.#unpackOnce(cellId, () => this.#packedDetails[this.#positions.get(this.#line(cellId).cell_id)]);
  }

  #embedded(id) {
    return this.#unpackOnce(id, () => byId(id).textContent);
  }

  #unpackOnce(key, packed) {
    if (!this.#unpacked.has(key)) this.#unpacked.set(key, unpack(packed()));
    return this.#unpacked.get(key);
  }
}
