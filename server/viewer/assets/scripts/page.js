// One visit to a screen: its parameters, its queries, and the parts of it that are kept up to date.

import { fill, h, keepingFocus } from "./common/dom.js";
import { href } from "./common/routes.js";

export class Page {
  #watchers = [];
  #whenShown = [];
  #pulse;
  #isShown = false;
  isClosed = false;

  constructor(source, { screen, parameters }) {
    this.source = source;
    this.screen = screen;
    this.parameters = parameters;
    this.isLive = Boolean(source.polling);
    this.#pulse = this.isLive && this.ask("pulse").catch(() => ({}));
  }

  ask(query, parameters = {}) {
    const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
    return this.source.ask(query, Object.fromEntries(given));
  }

  // A report file has only the cells of its own runs.
  canShow(cellId) {
    return this.source.hasCell?.(cellId) ?? true;
  }

  // The link to this screen, with some parameters changed.
  href(changes = {}) {
    return href(this.screen, { ...this.parameters, ...changes });
  }

  go(changes) {
    this.source.history.push(this.href(changes));
  }

  // Change the URL without drawing the screen again, as for each letter typed into a filter.
  note(changes) {
    this.source.history.replace(this.href(changes));
    Object.assign(this.parameters, changes);
  }

  // Call `update` when the stored results change, and at every poll while `isMoving()` holds.
  watch(update, isMoving = () => false) {
    this.#watchers.push({ update, isMoving });
  }

  // Make an element that shows `draw(await load())`, and is drawn again whenever that data changes.
  async region(load, draw, isMoving = () => false) {
    const element = h("div", { className: "region" });
    let data;
    let latestRequest = 0;
    const isClosed = () => this.isClosed;

    async function update() {
      const request = ++latestRequest;
      const loaded = await load();
      if (isClosed() || request !== latestRequest || JSON.stringify(loaded) === JSON.stringify(data)) return;
      data = loaded;
      keepingFocus(element, () => fill(element, draw(data)));
    }

    await update();
    this.watch(update, () => isMoving(data));
    return { element, update };
  }

  onShown(action) {
    if (this.#isShown) action();
    else this.#whenShown.push(action);
  }

  shown() {
    this.#isShown = true;
    for (const action of this.#whenShown) action();
  }

  close() {
    this.isClosed = true;
  }

  // Whether a run was under way when this screen last looked.
  async isBusy() {
    return (await this.#pulse).is_busy;
  }

  async refresh() {
    if (!this.#isShown || this.#watchers.length === 0) return;
    const pulse = await this.ask("pulse");
    const hasChanged = pulse.revision !== (await this.#pulse).revision;
    for (const { update, isMoving } of this.#watchers) {
      if (!this.isClosed && (hasChanged || isMoving())) await update();
    }
    this.#pulse = pulse;
  }
}
