// One step of a trace.

import { fill, h } from "../common/dom.js";
import { dotted, duration, plural } from "../common/format.js";
import { cellHref } from "../common/routes.js";
import { button, code, fold, hint, later, link, linkInPlace, small } from "../common/widgets.js";
import { contentView } from "./content.js";

// A longer text starts folded, unless the model or the user wrote it.
const SHORT_TEXT = 1500;
const SHORT_ARGUMENT = 100;
const CODE_ARGUMENTS = ["command", "cmd", "code", "content", "script"];

export const isMain = (step) => !step.thread;

// Load a trace's steps that come after this many.
export async function loadSteps(page, cellId, after = 0) {
  const steps = [];
  let answer;
  do {
    answer = await page.ask("trace", { cell_id: cellId, after: after + steps.length });
    steps.push(...answer.steps);
  } while (answer.has_more);
  return steps;
}

export function stepView(
  page,
  cellId,
  step,
  { open = opensByItself(step), id = "", reveal, speaker = speakerOf(step) } = {},
) {
  // The number links to the step. On the cell's own screen, `reveal` goes there.
  const properties = { className: "number", title: `Link to step ${step.step}` };
  const summary = [
    reveal
      ? linkInPlace(page, { step: step.step }, step.step, reveal, properties)
      : link(cellHref(cellId, step.step), step.step, properties),
    h("b", {}, speaker),
    h("span", { className: "clip preview" }, previewOf(step)),
    small(dotted(step.thread, step.seconds && duration(step.seconds))),
  ];
  return fold(summary, () => bodyOf(page, cellId, step), {
    id,
    open,
    className: `step is-${speakerOf(step).toLowerCase()}${isMain(step) ? "" : " is-aside"}`,
  });
}

// Describe what lies between a step and the one before it, such as a new turn.
export function boundaryBefore(step, previous) {
  const skipped = step.step - (previous?.step ?? 0) - 1;
  const turn = step.turn ?? 1;
  const text = dotted(
    skipped > 0 && `[cut: ${plural(skipped, "step")}]`,
    turn > (previous?.turn ?? 1) && `Turn ${turn}`,
    step.starts_session && "A new session, without the earlier turns",
    step.follows_compaction && "The harness compacted the history here",
  );
  return text && h("p", { className: "boundary" }, text);
}

function speakerOf({ role, action, is_from_harness }) {
  if (is_from_harness) return "Harness";
  if (role === "tool") return action ? "Browser" : "Result";
  return { system: "System", user: "User", assistant: "Agent" }[role];
}

function opensByItself(step) {
  if (!isMain(step) || step.role === "system") return false;
  if (step.role === "assistant" || step.is_users_message || step.images) return true;
  return !step.is_from_harness && (step.text ?? "").length <= SHORT_TEXT;
}

function previewOf({ action, text, calls = [], reasoning }) {
  const called = calls.map((call) => `${call.name} ${call.arguments[0]?.[1] ?? ""}`).join("; ");
  return (action || called || text || reasoning || "").slice(0, 200);
}

function bodyOf(page, cellId, step) {
  const { text, reasoning, action, url, calls = [], images = [] } = step;
  const isOutput = step.role === "tool";
  const shownText = text && (isOutput ? code(text) : h("p", { className: "prose" }, text));
  const fileOf = async (path) => contentView(await page.ask("file", { cell_id: cellId, path }), path);

  const rest = h("div", {});
  const showAll = () => fill(rest, later(fileOf(`@trace/step-${step.step}.txt`)));
  if (step.is_shortened && page.isLive) rest.append(button("Show all of this step", showAll));

  return [
    reasoning && h("p", { className: "prose reasoning" }, reasoning),
    action && h("p", {}, action, h("small", {}, url)),
    action && text ? fold("What the model was told", () => shownText) : shownText,
    calls.map(callView),
    images.map((path) => later(fileOf(path))),
    !(text || reasoning || action || calls.length > 0 || images.length > 0) && hint("Empty."),
    step.is_cut_off && hint("This reply reached the limit on its length."),
    step.retries > 0 && hint(`The call to the model was retried ${plural(step.retries, "time")}.`),
    step.is_shortened && rest,
  ];
}

// Commands and file contents are shown as code, and short arguments on the line of the tool's name.
function callView(call) {
  const isCode = ([name, value]) =>
    CODE_ARGUMENTS.includes(name) || value.includes("\n") || value.length > SHORT_ARGUMENT;
  const blocks = call.arguments.filter(isCode);
  const short = call.arguments.filter((argument) => !isCode(argument));
  return h(
    "div",
    { className: "call" },
    h(
      "div",
      { className: "call-head" },
      h("code", { className: "tool" }, call.name),
      short.map(([name, value]) => h("span", {}, `${name} `, h("code", {}, value))),
    ),
    blocks.map(([name, value]) => [blocks.length > 1 && small(name), code(value)]),
  );
}
