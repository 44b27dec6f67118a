// The list of runs.

import { gaps, isUnderWay, progressOf } from "../common/counts.js";
import { h } from "../common/dom.js";
import { dollars, dotted, moment, NOTHING, plural, points, range, someOf, whole } from "../common/format.js";
import { href } from "../common/routes.js";
import { badge, field, heading, hint, link, pager, progressBar, small, table } from "../common/widgets.js";

const KINDS = { attempt: "an attempt", output: "submitted work", import: "imported", job: "imported" };
const MAX_SCORES_LISTED = 3;

export async function runsScreen(page) {
  const scores = new Scores(page);
  const list = await page.region(
    () => page.ask("runs", { search: page.parameters.search, offset: page.parameters.offset }),
    (listing) => listView(page, listing, scores),
  );
  page.watch(() => scores.load());

  const search = h("input", { id: "search", type: "search", value: page.parameters.search ?? "" });
  search.placeholder = "Label, suite, slice, model";
  search.oninput = () => {
    page.note({ search: search.value, offset: null });
    list.update();
  };
  return [h("div", { className: "title" }, heading("Runs"), field("Search", search)), list.element];
}

function listView(page, listing, scores) {
  if (listing.runs.length === 0) {
    const advice = page.parameters.search ? "No run matches." : "There are no runs yet. One appears as it starts.";
    return h("section", { className: "card" }, hint(advice));
  }

  const columns = [
    { title: "Run", wide: true, show: nameOf },
    { title: "Models and harnesses", show: modelsAndHarnesses },
    { title: "Progress", show: progressView },
    { title: "Score", numeric: true, show: (run) => scores.elementFor(run) },
    { title: "Cost", numeric: true, show: (run) => dollars(run.cost_usd) },
    { title: "Started", numeric: true, show: (run) => moment(run.created_at) },
  ];
  scores.forgetElements();
  const runs = table(columns, listing.runs);
  page.onShown(() => scores.load().catch(() => {})); // The next poll reports a server that has gone.

  const suites = listing.suites.map((suite) => link(href("results", { suite }), suite, { className: "chip" }));
  const label = h("span", { className: "hint" }, "Leaderboard of");
  return [
    suites.length > 0 && h("p", { className: "chips" }, label, suites),
    h("section", { id: "runs", className: "card" }, runs, pager(page, listing)),
  ];
}

function nameOf(run) {
  const tasks = run.kind === "fork" ? `a fork of ${run.slice}` : run.slice !== "all tasks" && run.slice;
  const about = dotted(run.label, run.suite, tasks, KINDS[run.kind]);
  const target = run.has_scores ? href("results", { runs: run.run_id }) : href("checks", { run: run.run_id });
  return [link(target, run.run_id, { className: "id" }), small(about)];
}

function modelsAndHarnesses(run) {
  return [someOf(run.models), small(someOf(run.harnesses, 5))];
}

function progressView({ status, counts }) {
  const { done, total } = progressOf(counts);
  if (total === 0) return small("Imported means");
  return [
    h("div", { className: "progress" }, badge(status), isUnderWay(status) && progressBar(counts)),
    small(dotted(`${whole(done)} of ${plural(total, "cell")}`, gaps(counts))),
  ];
}

// A run has a score for each of its pairs.
function scoresText(scores) {
  const known = scores.filter((score) => score != null);
  if (known.length === 0) return NOTHING;
  if (scores.length <= MAX_SCORES_LISTED) return scores.map(points).join(", ");
  return `${known.length} scores, ${range([Math.min(...known), Math.max(...known)])}`;
}

// A run's score takes a pass over its cells, so the scores are filled in after the list is on screen.
class Scores {
  #page;
  #texts = new Map();
  #elements = new Map();

  constructor(page) {
    this.#page = page;
  }

  forgetElements() {
    this.#elements.clear();
  }

  elementFor({ run_id, status }) {
    if (isUnderWay(status)) return NOTHING;
    const element = h("b", { className: "run-score" }, this.#texts.get(run_id));
    this.#elements.set(run_id, element);
    return element;
  }

  async load() {
    if (this.#elements.size === 0) return;
    const { runs } = await this.#page.ask("reports", { runs: [...this.#elements.keys()].join(",") });
    for (const { run_id, pairs } of runs) {
      const text = scoresText(pairs.map((pair) => pair.score));
      this.#texts.set(run_id, text);
      this.#elements.get(run_id)?.replaceChildren(text);
    }
  }
}
