// Where the points were lost, by the rules of `diagnose`.

import { h } from "../common/dom.js";
import { dotted, fixed, plural, words } from "../common/format.js";
import { cellHref, resultsHref } from "../common/routes.js";
import { badge, facts, hint, link } from "../common/widgets.js";
import { askUntilExamined } from "../results/examining.js";
import { resultsFrame, selection } from "../results/frame.js";

const CAVEAT =
  "Findings are heuristics. The points are all that the flagged cells lost, so findings overlap and none proves a cause.";

export async function findingsScreen(page) {
  const { element } = await resultsFrame(page);
  const list = await page.region(
    () => askUntilExamined(page, "findings", selection(page)),
    ({ findings }) => [
      hint(findings.length > 0 ? CAVEAT : "No rule found anything in these cells."),
      findings.map((finding) => findingView(page, finding)),
    ],
  );
  return [element, list.element];
}

function findingView(page, finding) {
  const { kind, owner, cell_count, points_lost } = finding;
  const byHarness = Object.entries(finding.by_harness).map(([harness, count]) => `${count} on ${harness}`);
  const examples = finding.evidence.map(({ cell_id, steps, detail }) =>
    h("p", {}, link(cellHref(cell_id, steps[0]), cell_id, { className: "id" }), " ", detail),
  );
  const loss = finding.explains_loss ? `${fixed(points_lost, 1)} points lost` : "explains no loss";
  return h(
    "section",
    { className: "card finding" },
    h("div", { className: "title" }, h("h2", {}, words(kind), " ", badge("owner", owner)), h("b", {}, loss)),
    h("p", {}, finding.meaning),
    facts(
      [
        [
          "Seen in",
          [link(resultsHref(page, "cells", { kind }), plural(cell_count, "cell")), ` · ${dotted(byHarness)}`],
        ],
        ["Examples", examples],
        ["Try", finding.fix],
      ],
      "pairs",
    ),
  );
}
