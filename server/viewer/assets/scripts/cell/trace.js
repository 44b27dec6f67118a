// A cell's trace. While the cell runs, new steps are added as they happen.

import { fill, h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { button, hint } from "../common/widgets.js";
import { boundaryBefore, loadSteps, stepView } from "./steps.js";
import { isRunning } from "./summary.js";

// The view keeps up with new steps while the end of the trace is within this many pixels of the window's edge.
const FOLLOWING_PIXELS = 120;

// `latest` returns the cell's summary as it is now.
export async function traceView(page, latest) {
  const cellId = latest().cell.cell_id;
  const list = h("div", { id: "trace" });
  const count = h("span", { className: "hint" });
  const footer = h("div", {});
  const shown = [];
  let wasRunning = true;

  function place(step, position) {
    const isCited = latest().findings.some((finding) => finding.steps.includes(step.step));
    const options = { id: `step-${step.step}` };
    if (isCited && step.role !== "system") options.open = true;
    const view = stepView(page, cellId, step, options);
    view.classList.toggle("is-cited", isCited);
    const element = h("div", {}, boundaryBefore(step, shown[position - 1]?.step), view);

    if (shown[position]) shown[position].element.replaceWith(element);
    else list.append(element);
    shown[position] = { step, element };
  }

  // A running cell's last step may still change. Once the cell has ended, any step may have gained a screenshot.
  async function update() {
    if (!wasRunning && !isRunning(latest())) return;
    const willRun = isRunning(latest());
    const after = willRun ? Math.max(0, shown.length - 1) : 0;
    const isFollowing = list.isConnected && isAtEnd(footer);
    try {
      const steps = await loadSteps(page, cellId, after);
      steps.forEach((step, index) => {
        if (JSON.stringify(step) !== JSON.stringify(shown[after + index]?.step)) place(step, after + index);
      });
      if (willRun) {
        fill(footer, working());
      } else {
        for (const { element } of shown.splice(steps.length)) element.remove();
        fill(footer, shown.length === 0 && hint("This cell has no steps."));
      }
    } catch (error) {
      fill(footer, willRun ? working() : hint(error.message));
    }
    count.textContent = plural(shown.at(-1)?.step.step ?? 0, "step");
    wasRunning = willRun;
    if (isFollowing) footer.scrollIntoView({ block: "nearest" });
  }

  await update();
  page.watch(update, () => wasRunning);
  page.onShown(() => reveal(list.querySelector(`#step-${Number.parseInt(page.parameters.step, 10)}`)));

  const setAll = (open) => () => {
    for (const step of list.querySelectorAll(".step")) step.open = open;
  };
  const tools = h(
    "div",
    { className: "toolbar" },
    count,
    button("Open all", setAll(true)),
    button("Close all", setAll(false)),
  );
  return [tools, list, footer];
}

const working = () => h("p", { className: "hint working" }, "New steps appear here as they happen.");

function isAtEnd(footer) {
  return window.scrollY > 0 && footer.getBoundingClientRect().top < window.innerHeight + FOLLOWING_PIXELS;
}

function reveal(step) {
  if (!step) return;
  step.open = true;
  step.scrollIntoView({ block: "center" });
  step.querySelector("summary").focus({ preventScroll: true });
}
