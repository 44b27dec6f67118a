// A harness check: a row for each check, and a column for each harness.

import { isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import { capitalised, whole, words } from "../common/format.js";
import { cellHref, href } from "../common/routes.js";
import { badge, crumbs, heading, hint, link, section, small, table, warnings } from "../common/widgets.js";

export async function checksScreen(page) {
  const runId = page.parameters.run;
  if (!runId) throw new Error("This link names no check.");

  const results = await page.region(
    () => page.ask("checks", { run_id: runId }),
    checksView,
    (answer) => isUnderWay(answer.status),
  );
  const about = "A script played the model. These are behaviours of the harness, and not task results.";
  return [
    crumbs(link(href("runs"), "Runs")),
    h("div", { className: "title" }, h("div", {}, heading(runId), hint(about))),
    results.element,
  ];
}

function checksView({ status, versions, regressions, checks }) {
  const names = Object.keys(versions);
  const notes = regressions.map((lost) => `${lost} passes in ${names[0]}, and not here.`);
  const principles = [...new Set(checks.map((result) => result.principle))];
  return [
    status !== "finished" && warnings([`This check is ${words(status).toLowerCase()}, so some results are missing.`]),
    names.length === 2 && warnings(notes),
    principles.map((principle) => {
      const own = checks.filter((result) => result.principle === principle);
      return section(principle, capitalised(principle), principleTable(own, versions));
    }),
  ];
}

function principleTable(results, versions) {
  const isRoomy = Object.keys(versions).length <= 3;
  const rows = [...new Set(results.map((result) => result.check))].map((name) =>
    results.filter((result) => result.check === name),
  );
  const harnesses = Object.entries(versions).map(([harness, version]) => ({
    title: [harness, small(version)],
    show: (row) =>
      resultView(
        row.find((result) => result.harness === harness),
        isRoomy,
      ),
  }));
  return h("div", { className: "checks" }, table([{ title: "Check", show: checkView }, ...harnesses], rows));
}

function checkView(row) {
  const fix = row.find((result) => result.outcome === "failed")?.fix;
  return [h("b", {}, row[0].check), small(row[0].why), fix && small(`Try: ${fix}`)];
}

function resultView(result, isRoomy) {
  if (!result) return "";
  const { outcome, value, detail, cell_id } = result;
  const figure = value != null && whole(value);
  const mark = badge(outcome, outcome === "measured" ? figure : words(outcome));
  const below = isRoomy ? detail : outcome !== "measured" && figure;
  return [link(cellHref(cell_id), mark, { title: detail }), below && small(below)];
}
