// A cell's figures, warnings and settings.

import { isUnderWay } from "../common/counts.js";
import { h } from "../common/dom.js";
import { dollars, dotted, duration, pairName, plural, points, valueText, whole, words } from "../common/format.js";
import { code, facts, fold, section, small, warnings } from "../common/widgets.js";

export const pairOf = (summary) => summary.pair ?? pairName(summary.cell);
export const isRunning = ({ cell, run_status }) => isUnderWay(cell.status) && isUnderWay(run_status);

export function cellFacts({ cell }) {
  const tokens = cell.input_tokens + cell.output_tokens;
  const tokenParts = dotted(
    cell.cached_tokens > 0 && `${whole(cell.cached_tokens)} cached`,
    cell.reasoning_tokens > 0 && `${whole(cell.reasoning_tokens)} reasoning`,
  );
  const cost = cell.cost_usd ?? cell.agent_cost_usd;
  return facts([
    cell.automated != null && ["Automated", points(cell.automated)],
    cell.judge != null && ["Judge", points(cell.judge)],
    cell.ended_by && ["Ended by", words(cell.ended_by)],
    ["Tool calls", cell.steps],
    cell.seconds != null && ["Time", duration(cell.seconds)],
    tokens > 0 && ["Tokens", [whole(tokens), small(tokenParts)]],
    cost > 0 && ["Cost", dollars(cost)],
  ]);
}

export function cellWarnings({ cell, warnings: texts }) {
  return warnings([cell.error && `Error (${cell.error.kind}): ${cell.error.message}`, ...texts]);
}

export function forkInWords({ origin, step }) {
  return step == null ? `A replay of ${origin}` : `A fork of ${origin}, generated anew from step ${step}`;
}

export async function settingsView(page, { cell, configuration, environment, fork }) {
  const { names, definitions } = await page.ask("tools", { cell_id: cell.cell_id }).catch(() => ({ names: [] }));
  const texts = new Map(definitions);
  const tools = names.map((name) => fold(name, () => code(texts.get(name) ?? "Its definition was not stored.")));
  const list = (settings) => facts(flatten(settings), "pairs");
  return [
    fork && section("fork", "Fork", h("p", {}, forkInWords(fork))),
    configuration && section("configuration", "Configuration", list(configuration)),
    environment && section("environment", "Environment", list(environment)),
    names.length > 0 && section("offered-tools", `${plural(names.length, "tool")} offered`, tools),
  ];
}

// List nested settings under dotted names, such as "limits.memory_mb".
function flatten(settings, prefix = "") {
  return Object.entries(settings).flatMap(([name, value]) => {
    if (value == null) return [];
    const isNested = typeof value === "object" && !Array.isArray(value);
    return isNested ? flatten(value, `${prefix}${name}.`) : [[prefix + name, valueText(value)]];
  });
}
