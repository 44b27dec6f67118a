// What the screens about a set of results share: the title, the choice of slice, and the tabs.

import { h } from "../common/dom.js";
import { dotted, plural, someOf, words } from "../common/format.js";
import { href, resultsHref } from "../common/routes.js";
import { button, crumbs, field, heading, hint, link, menu, tabs } from "../common/widgets.js";

const SHORTCUTS = { "all tasks": "Overall", "modality=text": "Text", "modality=multimodal": "Multimodal" };

// The parameters that say which results a query is about.
export function selection({ parameters: { suite, runs, slice } }) {
  return { suite, runs, slice };
}

// In runs of only some of a suite's tasks, "all tasks" would be false.
export function sliceName({ selection: tasks }, slice) {
  return slice === "all tasks" && tasks ? tasks : slice;
}

export async function resultsFrame(page) {
  const { suite, runs } = page.parameters;
  const scope = await page.ask("scope", { suite, runs });
  const element = h(
    "div",
    { className: "frame" },
    page.isLive && trail(page, scope),
    h("div", { className: "title" }, titleOf(page, scope), sliceControls(page, scope)),
    tabsOf(page, scope),
  );
  return { scope, element };
}

function trail(page, { suite }) {
  return crumbs(link(href("runs"), "Runs"), page.parameters.runs && link(href("results", { suite }), suite));
}

function titleOf(page, { suite, runs, selection: tasks }) {
  const isOfRuns = page.isLive && page.parameters.runs;
  const about = dotted(isOfRuns ? suite : plural(runs.length, "run"), tasks, "Scores are points out of 100");
  return h("div", {}, heading(isOfRuns ? someOf(runs) : suite), hint(about));
}

function sliceControls(page, scope) {
  const hasSeveralSuites = new Set(scope.slices.map((choice) => choice.suite)).size > 1;
  const own = scope.slices.filter((choice) => choice.suite === scope.suite);
  const current = page.parameters.slice ?? own[0].slice;
  const changesFor = ({ suite, slice }) => ({ ...(hasSeveralSuites && { suite }), slice, offset: null });

  const options = scope.slices.map((choice, index) => ({
    value: String(index),
    text: hasSeveralSuites ? `${choice.suite}: ${choice.slice}` : sliceName(scope, choice.slice),
    group: words(choice.dimension),
  }));
  const position = scope.slices.findIndex((choice) => own.includes(choice) && choice.slice === current);
  const value = position < 0 ? current : String(position);
  const sliceMenu = menu("slice", options, value, (index) => page.go(changesFor(scope.slices[index])));

  const shortcuts = Object.entries(SHORTCUTS).flatMap(([slice, text]) => {
    const choice = own.find((one) => one.slice === slice);
    const properties = { id: `slice-${text}`, className: "chip", ariaPressed: String(slice === current) };
    return choice ? [button(text, () => page.go(changesFor(choice)), properties)] : [];
  });
  const chips = shortcuts.length > 2 && h("div", { className: "chips" }, shortcuts);
  return h("div", { className: "controls" }, chips, field("Slice", sliceMenu));
}

function tabsOf(page, { has_cells }) {
  const tab = (screen, text) => ({ href: resultsHref(page, screen), text, isCurrent: page.screen === screen });
  return tabs("Results", [
    tab("results", "Overview"),
    tab("compare", "Compare"),
    has_cells && tab("findings", "Findings"),
    has_cells && tab("cells", "Cells"),
  ]);
}
