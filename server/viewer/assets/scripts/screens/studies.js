// Studies: what was tried for a suite, a model and a harness, and how it came out.

import { settingsList } from "../cell/summary.js";
import { h } from "../common/dom.js";
import { dollars, dotted, moment, NOTHING, pairName, plural, someOf } from "../common/format.js";
import { href } from "../common/routes.js";
import { badge, crumbs, fold, heading, hint, link, section, sentence, small, table } from "../common/widgets.js";
import { changeColumns } from "../results/contests.js";

const TONES = { confirmed: "confirmed", better: "better", worse: "worse", "not confirmed": "partial" };

const outcomeBadge = (outcome) => badge(TONES[outcome] ?? "other", outcome);

export async function studiesScreen(page) {
  const list = await page.region(() => page.ask("studies"), listView);
  const about = hint("A study is all that was tried for one suite, model and harness.");
  return [h("div", {}, heading("Studies"), about), list.element];
}

function listView({ studies }) {
  if (studies.length === 0) {
    return h("section", { className: "card" }, hint("There are no studies yet. A run with a model begins one."));
  }
  const nameOf = ({ suite, model, harness }) => [
    link(href("study", { suite, model, harness }), pairName({ model, harness })),
    small(suite),
  ];
  const columns = [
    { title: "Study", wide: true, show: nameOf },
    { title: "Confirmed", show: ({ confirmed }) => (confirmed ? badge("confirmed", confirmed) : NOTHING) },
    { title: "Changes tried", numeric: true, show: (study) => study.variant_count },
    { title: "Looks at the test tasks", numeric: true, show: (study) => study.looks },
    { title: "Cost", numeric: true, show: (study) => dollars(study.cost_usd) },
  ];
  return h("section", { id: "studies", className: "card" }, table(columns, studies));
}

export async function studyScreen(page) {
  const { suite, model, harness } = page.parameters;
  if (!suite || !model || !harness) throw new Error("This link names no study.");
  const study = await page.region(
    () => page.ask("study", { suite, model, harness }),
    (found) => [conclusionView(found), notesView(page, found), variantsView(found), runsView(page, found)],
  );
  return [
    crumbs(link(href("studies"), "Studies")),
    h("div", {}, heading(pairName({ model, harness })), hint(dotted(suite, "Differences are points out of 100"))),
    study.element,
  ];
}

const runLink = (page, runId) => (page.isLive ? link(href("results", { runs: runId }), runId) : runId);

function conclusionView({ confirmed, summary, cost_usd, next }) {
  return section(
    "conclusion",
    confirmed ? [confirmed, " ", badge("confirmed")] : "Where it stands",
    h("p", { className: "prose" }, sentence(summary), cost_usd != null && ` It has cost ${dollars(cost_usd)}.`),
    hint(h("b", {}, "Next: "), next),
  );
}

function notesView(page, { notes, runs }) {
  const isStored = (runId) => runs.some((run) => run.run_id === runId && run.status !== "deleted");
  const items = notes.map(({ run_id, noted_at, text }) =>
    h(
      "li",
      {},
      h("p", { className: "prose" }, text),
      small(isStored(run_id) ? runLink(page, run_id) : run_id, ` · ${moment(noted_at)}`),
    ),
  );
  return items.length > 0 && section("notes", "Notes", h("ul", { className: "entries" }, items));
}

function variantsView({ variants }) {
  const folds = variants.map(({ name, harness, outcome, run_ids, content, holds_answers_to = [] }) => {
    const title = [h("b", {}, name), outcomeBadge(outcome), small(dotted(harness, someOf(run_ids)))];
    const answers = `⚠ It holds the answers to ${someOf(holds_answers_to)}.`;
    const parts = Object.entries(content);
    const isOnePart = parts.length === 1 && parts[0][1]?.constructor === Object;
    const body = () => [holds_answers_to.length > 0 && hint(answers), settingsList(isOnePart ? parts[0][1] : content)];
    return fold(title, body, { open: outcome === "confirmed", className: "file" });
  });
  return folds.length > 0 && section("variants", "Changes", folds);
}

// Each change in each run is a line. A run that tried none still has one.
function runsView(page, { runs }) {
  const lines = runs.flatMap((run) => (run.results.length > 0 ? run.results : [{}]).map((result) => ({ run, result })));
  const runView = ({ run }) => [
    run.status === "deleted" ? run.run_id : runLink(page, run.run_id),
    run.status !== "finished" && [" ", badge(run.status)],
    small(dotted(run.label, run.slice, run.look && `look ${run.look}`)),
  ];
  const changeView = ({ run, result: { variant, baseline, subset } }) =>
    variant ? [variant, small(dotted(baseline && `against ${baseline}`, subset))] : small(someOf(run.harnesses));
  const columns = [
    { title: "Run", wide: true, show: runView },
    { title: "Change", show: changeView },
    ...changeColumns(lines, ({ result }) => result),
    { title: "Outcome", show: ({ result }) => (result.outcome ? outcomeBadge(result.outcome) : NOTHING) },
  ];
  return section("study-runs", plural(runs.length, "run"), hint("The latest first"), table(columns, lines));
}
