// A cell's figures, warnings and settings.

import { isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import {
  capitalised,
  dollars,
  dotted,
  duration,
  pairName,
  plural,
  points,
  valueText,
  whole,
  words,
} from "../common/format.js";
import { cellHref } from "../common/routes.js";
import { code, facts, fold, link, section, small, warnings } from "../common/widgets.js";

export const pairOf = (summary) => summary.pair ?? pairName(summary.cell);
// Whether there is more to come. In a report file there never is.
export const isRunning = ({ cell, is_recorded }) => isUnderWay(cell.status) && !is_recorded;

export function cellFacts({ cell, skills_used }) {
  const tokens = cell.input_tokens + cell.output_tokens;
  const tokenParts = dotted(
    cell.cached_tokens > 0 && `${whole(cell.cached_tokens)} cached`,
    cell.reasoning_tokens > 0 && `${whole(cell.reasoning_tokens)} reasoning`,
  );
  const cost = cell.cost_usd ?? cell.agent_cost_usd;
  return facts([
    cell.automated != null && ["Checks", points(cell.automated)],
    cell.judge != null && ["Judge", points(cell.judge)],
    cell.ended_by && ["Ended by", words(cell.ended_by)],
    ["Tool calls", cell.steps],
    cell.seconds != null && ["Time", duration(cell.seconds)],
    tokens > 0 && ["Tokens", [whole(tokens), small(tokenParts)]],
    cost != null && (cost > 0 || tokens > 0) && ["Cost", dollars(cost)],
    skills_used && ["Skills opened", skills_used.join(", ") || "none"],
  ]);
}

export function cellWarnings({ cell, why_stopped, warnings: texts }) {
  const { error } = cell;
  const heading = error && (error.cause === "not_probed" ? "Not probed" : `${capitalised(error.kind)} error`);
  return warnings([why_stopped, error && `${heading}: ${error.message}`, ...texts]);
}

export function forkView(page, fork) {
  if (!fork) return null;
  const { origin, step, hint } = fork;
  const name = page.canShow(origin) ? link(cellHref(origin, step), origin, { className: "id" }) : origin;
  const change = [`, generated anew from step ${step}`, hint && ` with the hint “${hint}”`];
  return h("p", { className: "fork" }, step == null ? ["A replay of ", name] : ["A fork of ", name, change]);
}

export async function settingsView(page, { cell, configuration, environment }) {
  const { names, definitions } = await page.ask("tools", { cell_id: cell.cell_id }).catch(() => ({ names: [] }));
  const texts = new Map(definitions);
  const tools = names.map((name) => fold(name, () => code(texts.get(name) ?? "Its definition was not stored.")));
  return [
    configuration && section("configuration", "Configuration", settingsList(configuration)),
    environment && section("environment", "Environment", settingsList(environment)),
    names.length > 0 && section("offered-tools", `${plural(names.length, "tool")} offered`, tools),
  ];
}

export const settingsList = (settings) => facts(flatten(settings), "pairs");

// List nested settings under joined names, such as "limits · memory mb". A file is listed under its path.
function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([name, value]) => {
    if (value == null) return [];
    if (name === "files" && Array.isArray(value)) return value.map((file) => [file.path, code(file.content)]);
    const label = dotted(prefix, words(name));
    const isNested = typeof value === "object" && !Array.isArray(value);
    return isNested ? flatten(value, label) : [[label, valueText(value)]];
  });
}
