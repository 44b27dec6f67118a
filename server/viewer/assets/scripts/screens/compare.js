// Any two sides, compared as `compare` compares them.

import { h } from "../common/dom.js";
import { resultsHref } from "../common/routes.js";
import { button, code, field, fold, hint, link, menu, section, warnings } from "../common/widgets.js";
import { comparisonView } from "../results/comparison.js";
import { resultsFrame, selection } from "../results/frame.js";

export async function compareScreen(page) {
  const { scope, element } = await resultsFrame(page);
  const [first, second] = defaultSides(scope);
  const { baseline = first, candidate = second } = page.parameters;
  if (!baseline || !candidate) {
    return [element, section("comparison", "Nothing to compare yet", hint("It takes two pairs or two runs."))];
  }

  async function load() {
    if (baseline === candidate) return { refusal: "Choose two different sides." };
    return page
      .ask("compare", { ...selection(page), baseline, candidate })
      .catch((error) => ({ refusal: error.message }));
  }

  function draw({ comparison, flagged, refusal, nearest }) {
    if (comparison) return comparisonView(page, comparison, flagged);
    if (refusal) return section("comparison", "These sides cannot be compared", warnings([refusal]));
    return notStoredView(page, scope, [baseline, candidate], nearest);
  }

  const result = await page.region(load, draw);
  return [
    element,
    sideControls(page, scope, baseline, candidate),
    result.element,
    page.isLive && typedSides(page, baseline, candidate),
  ];
}

// Start with two pairs that have a model, or else with any two pairs, or else with two runs.
function defaultSides({ sides, runs }) {
  const inGroup = (name) => sides.filter(({ group }) => group === name).map(({ text }) => text);
  const pairs = inGroup("Pairs");
  const pairsWithModel = pairs.filter((text) => !text.includes("model=none,"));
  if (pairsWithModel.length > 1) return pairsWithModel;
  if (pairs.length > 1) return pairs;

  const newestRun = runs.at(-1);
  const otherRun = inGroup("Runs").find((run) => run !== newestRun);
  return newestRun && otherRun ? [otherRun, newestRun] : [];
}

function sideControls(page, { sides }, baseline, candidate) {
  const options = sides.map(({ text, name, group }) => ({ value: text, text: name, group }));
  const choose = (changes) => page.go({ baseline, candidate, ...changes });
  return h(
    "div",
    { className: "controls sides" },
    field(
      "Baseline",
      menu("baseline", options, baseline, (side) => choose({ baseline: side })),
    ),
    field(
      "Candidate",
      menu("candidate", options, candidate, (side) => choose({ candidate: side })),
    ),
    link(page.href({ baseline: candidate, candidate: baseline }), "Swap", { id: "swap", className: "chip" }),
  );
}

function typedSides(page, baseline, candidate) {
  const [first, second] = [baseline, candidate].map((value) => h("input", { value, size: 36 }));
  const compare = button("Compare", () => page.go({ baseline: first.value, candidate: second.value }));
  return fold("Other sides", () => [
    hint(
      "Name a run, a model, a harness, a label or several of them, such as “run-3, harness=qwenpaw” or “label=nightly”.",
    ),
    h("div", { className: "controls" }, field("Baseline", first), field("Candidate", second), compare),
  ]);
}

function notStoredView(page, { suite }, sides, nearest) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const slice = page.parameters.slice ? ["--slice", quoted(page.parameters.slice)] : [];
  const command = ["pawbench-mcp compare", ...sides.map(quoted), "--suite", quoted(suite), ...slice].join(" ");

  let offer = null;
  if (nearest) {
    const { baseline, candidate } = nearest;
    const order = baseline === sides[0] ? "" : ", the other way round";
    const target = resultsHref(page, "compare", { baseline, candidate, slice: nearest.slice });
    offer = h("p", {}, link(target, `See these sides on “${nearest.slice}”${order}`));
  }
  return section(
    "comparison",
    "This comparison is not in the file",
    hint("A report holds a limited number of comparisons, each between two sides of the same kind."),
    offer,
    hint("`pawbench-mcp view` has every comparison, and this command prints this one:"),
    code(command),
  );
}
