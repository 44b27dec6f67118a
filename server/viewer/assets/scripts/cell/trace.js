// A cell's trace. While the cell runs, new steps are added as they happen.

import { fill, h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { button, hint, warnings } from "../common/widgets.js";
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
  const notice = h("div", { className: "region" });
  const shown = [];
  let wasRunning = true;

  function place(step, position) {
    const isCited = latest().findings.some((finding) => finding.steps.includes(step.step));
    const options = { id: `step-${step.step}`, reveal: revealLinked };
    if (step.role === "user" && step.text && step.text === latest().fork?.hint) options.speaker = "Hint";
    if (isCited && step.role !== "system") options.open = true;
    const view = stepView(page, cellId, step, options);
    view.classList.toggle("is-cited", isCited);
    const element = h("div", {}, boundaryBefore(step, shown[position - 1]?.step), view);

    if (shown[position]) shown[position].element.replaceWith(element);
    else list.append(element);
    shown[position] = { step, element };
  }

  function revealLinked() {
    const number = Number.parseInt(page.parameters.step, 10);
    const step = list.querySelector(`#step-${number}`);
    list.querySelector(".is-linked")?.classList.remove("is-linked");
    fill(
      notice,
      number > 0 && !step && warnings([`Step ${number} is not in this ${page.isLive ? "trace" : "report"}.`]),
    );
    if (step) reveal(page, step);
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
        fill(footer, shown.length === 0 && hint(latest().why_empty || "This cell has no steps."));
      }
    } catch (error) {
      fill(footer, willRun ? working() : hint(latest().why_empty || error.message));
    }
    count.textContent = plural(shown.at(-1)?.step.step ?? 0, "step");
    wasRunning = willRun;
    if (isFollowing) footer.scrollIntoView({ block: "nearest" });
  }

  await update();
  page.watch(update, () => wasRunning);
  page.onShown(revealLinked);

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
  return [tools, notice, list, footer];
}

const working = () => h("p", { className: "hint working" }, "New steps appear here as they happen.");

function isAtEnd(footer) {
  return window.scrollY > 0 && footer.getBoundingClientRect().top < window.innerHeight + FOLLOWING_PIXELS;
}

// Pictures load later and push the step down, so it is held in view until the reader does something.
function reveal(page, step) {
  const scroll = () => step.scrollIntoView({ block: "start" });
  const observer = new ResizeObserver(() => (page.isClosed ? observer.disconnect() : scroll()));
  for (const event of ["wheel", "pointerdown", "keydown"]) {
    window.addEventListener(event, () => observer.disconnect(), { once: true, capture: true, passive: true });
  }
  step.open = true;
  step.classList.add("is-linked");
  scroll();
  observer.observe(document.body);
  step.querySelector("summary").focus({ preventScroll: true });
}
