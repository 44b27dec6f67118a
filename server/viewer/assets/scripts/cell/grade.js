// Why a cell got its score: its checks, the judge's reasons, the findings and the reviews.

import { h } from "../common/dom.js";
import { capitalised, dotted, moment, points, words } from "../common/format.js";
import { href } from "../common/routes.js";
import { badge, hint, link, scoreBadge, section, small } from "../common/widgets.js";

export function gradeView(page, summary) {
  return [
    checksView(summary),
    judgeView(summary),
    findingsView(page, summary),
    reviewsView(summary),
    historyView(summary),
  ];
}

// The lowest scores come first, because they are what the reader is looking for.
function scoreList(scores, reasons = {}) {
  const entries = Object.entries(scores).sort(([, one], [, other]) => one - other);
  const items = entries.map(([name, score]) => {
    const reason = Object.hasOwn(reasons, name) && h("p", { className: "reason" }, reasons[name]);
    return h("li", {}, h("span", {}, name), scoreBadge({ score }), reason);
  });
  return items.length > 0 && h("ul", { className: "scores" }, items);
}

function checksView({ checks, reasons, scoring, ungated_score }) {
  const list = scoreList(checks, reasons);
  const ungated =
    ungated_score != null && ` With the judge's part counted, the score would be ${points(ungated_score)}.`;
  return list && section("checks", "Checks", list, hint(scoring, ungated));
}

function judgeView({ cell, criteria, notes }) {
  if (cell.judge == null && !notes) return null;
  const reasons = notes && h("p", { className: "prose" }, notes);
  return section("judge", "Judge", hint(cell.judge_model), scoreList(criteria), reasons);
}

function findingsView(page, { cell, suite, findings }) {
  const scope = page.isLive ? { runs: cell.run_id } : { suite };
  const experimentLink = (kind) => link(href("findings", { ...scope, kind }), "How to test it", { className: "chip" });
  const stepLink = (step) => link(page.href({ tab: null, step }), `step ${step}`, { className: "chip" });
  const items = findings.map(({ kind, owner, detail, steps, fix }) =>
    h(
      "li",
      {},
      h("b", {}, capitalised(words(kind)), " ", badge("owner", owner)),
      h("p", {}, detail),
      hint(fix),
      h("div", { className: "chips" }, steps.map(stepLink), cell.score != null && experimentLink(kind)),
    ),
  );
  return items.length > 0 && section("cell-findings", "Findings", h("ul", { className: "entries" }, items));
}

function reviewsView({ reviews }) {
  const items = reviews.map(({ reviewer, reviewed_at, judge, score, withdraw, note }) => {
    const action = dotted(
      judge != null && `gave the judge's part as ${points(judge)}`,
      score != null && `set the score to ${points(score)}`,
      withdraw && "withdrew a correction",
    );
    const text = note && h("p", { className: "prose" }, note);
    return h("li", {}, h("b", {}, reviewer), " ", action, small(moment(reviewed_at)), text);
  });
  return items.length > 0 && section("reviews", "Reviews", h("ul", { className: "entries" }, items));
}

function historyView({ grades = [] }) {
  const items = grades.map((grade) => {
    const about = dotted(moment(grade.graded_at), grade.judge_model, grade.trial && "trial", grade.counts && "counts");
    return h("li", {}, h("span", {}, about), scoreBadge(grade));
  });
  return items.length > 1 && section("grades", "Every grade", h("ul", { className: "scores" }, items));
}
