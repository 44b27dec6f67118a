// Shows the screen that the route names, and keeps it up to date.

import { byId, fill, h, keepingFocus } from "./common/dom.js";
import { href, parseRoute } from "./common/routes.js";
import { errorView, link, sentence } from "./common/widgets.js";
import { Page } from "./page.js";
import { cellScreen } from "./screens/cell.js";
import { cellsScreen } from "./screens/cells.js";
import { checksScreen } from "./screens/checks.js";
import { compareScreen } from "./screens/compare.js";
import { findingsScreen } from "./screens/findings.js";
import { overviewScreen } from "./screens/overview.js";
import { runsScreen } from "./screens/runs.js";
import { sideBySideScreen } from "./screens/side-by-side.js";
import { signInView } from "./screens/sign-in.js";
import { studiesScreen, studyScreen } from "./screens/studies.js";

const SCREENS = new Map([
  ["runs", runsScreen],
  ["results", overviewScreen],
  ["compare", compareScreen],
  ["findings", findingsScreen],
  ["cells", cellsScreen],
  ["checks", checksScreen],
  ["studies", studiesScreen],
  ["study", studyScreen],
  ["cell", cellScreen],
  ["side-by-side", sideBySideScreen],
]);

// The pause between two polls is at least this many times as long as the last poll took.
const PAUSE_FACTOR = 4;

export class App {
  #source;
  #page = null;
  #scrollPositions = new Map();

  constructor(source) {
    this.#source = source;
  }

  start() {
    const { history, home, sections, controls, polling } = this.#source;
    const brand = link(href(home), "pawbench-mcp", { className: "brand" });
    const links = Object.entries(sections).map(([screen, text]) => link(href(screen), text));
    fill(byId("bar"), h("nav", { ariaLabel: "Sections" }, brand, links), h("div", {}, controls));
    document.addEventListener("click", (event) => this.#followLink(event));
    history.onchange = ({ isReturn }) => this.#show(isReturn);
    this.#show(false);
    if (polling) this.#poll(polling);
  }

  #followLink(event) {
    const target = event.target.closest("a")?.getAttribute("href");
    const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
    if (target?.startsWith("#/") && !(wantsNewTab && this.#source.history.hasUrls)) {
      event.preventDefault();
      this.#source.history.push(target);
    }
  }

  async #show(isReturn) {
    const route = parseRoute(this.#source.history.current(), this.#source.home);
    const previous = this.#page;
    const page = new Page(this.#source, route);
    this.#page = page;
    previous?.close();
    if (previous) this.#scrollPositions.set(previous.href(), window.scrollY);

    const main = byId("screen");
    main.ariaBusy = "true";
    const content = await this.#draw(page);
    if (page !== this.#page) return;

    // A control such as the slice's menu keeps the focus. After a link, the focus goes to the new heading.
    const keptFocus = keepingFocus(main, () => fill(main, content));
    main.ariaBusy = "false";
    const heading = main.querySelector("h1");
    document.title = `${heading.textContent} · pawbench-mcp`;
    if (previous && !keptFocus) heading.focus({ preventScroll: true });

    if (isReturn) window.scrollTo(0, this.#scrollPositions.get(page.href()) ?? 0);
    else if (!keptFocus) window.scrollTo(0, 0);
    page.shown();
  }

  async #draw(page) {
    try {
      const screen = SCREENS.get(page.screen);
      if (!screen) throw new Error(`There is no screen called “${page.screen}”.`);
      return await screen(page);
    } catch (error) {
      if (error.needsToken) return signInView(this.#source, error.message, () => this.#show(false));
      return errorView(error, link(href(this.#source.home), "Go to the first screen"));
    }
  }

  async #poll({ milliseconds, whenIdle }) {
    let pause = milliseconds;
    while (true) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      const started = performance.now();
      if (!document.hidden && (whenIdle || (await this.#page.isBusy()))) await this.#refresh();
      pause = Math.max(milliseconds, PAUSE_FACTOR * (performance.now() - started));
    }
  }

  async #refresh() {
    try {
      await this.#page.refresh();
      byId("status").textContent = "";
    } catch (error) {
      fill(byId("status"), sentence(`This screen is no longer being updated. ${error.message}`));
    }
  }
}
