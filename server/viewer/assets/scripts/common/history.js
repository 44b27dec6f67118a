// Where the route is kept. Each history calls `onchange` when the route changes, except after `replace`.

// In the address bar, so that links, reload and Back work.
export class UrlHistory {
  hasUrls = true;
  onchange = () => {};

  constructor() {
    window.history.scrollRestoration = "manual";
    window.addEventListener("popstate", () => this.onchange({ isReturn: true }));
  }

  current() {
    return window.location.hash;
  }

  push(route) {
    if (route !== this.current()) window.history.pushState(null, "", route);
    this.onchange({ isReturn: false });
  }

  replace(route) {
    window.history.replaceState(null, "", route);
  }
}

// In memory, for a page in a host's frame, which has no address. `onmove` is told of every new route.
export class MemoryHistory {
  hasUrls = false;
  onchange = () => {};
  #routes;
  #onmove;

  constructor(route, onmove) {
    this.#routes = [route];
    this.#onmove = onmove;
  }

  get canGoBack() {
    return this.#routes.length > 1;
  }

  current() {
    return this.#routes.at(-1);
  }

  push(route) {
    if (route !== this.current()) this.#routes.push(route);
    this.#onmove(route);
    this.onchange({ isReturn: false });
  }

  replace(route) {
    this.#routes[this.#routes.length - 1] = route;
    this.#onmove(route);
  }

  back() {
    if (!this.canGoBack) return;
    this.#routes.pop();
    this.#onmove(this.current());
    this.onchange({ isReturn: true });
  }
}
