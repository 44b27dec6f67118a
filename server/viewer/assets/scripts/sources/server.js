// The live viewer: answers come from the server that served the page.

import { UrlHistory } from "../common/history.js";
import { href, parseRoute } from "../common/routes.js";
import { saveInBrowser } from "../common/saving.js";

const HOME = "runs";
const TOKEN_KEY = "pawbench-viewer-token";

// A link carries the token only once. It is then stored and taken out of the address, so that the address can be shared.
class HistoryWithToken extends UrlHistory {
  #token = "";

  get token() {
    return storage()?.getItem(TOKEN_KEY) ?? this.#token;
  }

  set token(value) {
    this.#token = value;
    storage()?.setItem(TOKEN_KEY, value);
  }

  current() {
    const { screen, parameters } = parseRoute(super.current(), HOME);
    const { token, ...others } = parameters;
    if (token) {
      this.token = token;
      this.replace(href(screen, others));
    }
    return super.current();
  }
}

// A browser that is set to keep no site data throws here.
function storage() {
  try {
    return window.localStorage;
  } catch {
    return null;
  }
}

export function serverSource() {
  const history = new HistoryWithToken();

  async function post(endpoint, body) {
    const headers = { Authorization: `Bearer ${history.token}`, "Content-Type": "application/json" };
    const request = { method: "POST", headers, body: JSON.stringify(body) };
    const response = await fetch(`${window.location.pathname}/${endpoint}`, request).catch(() => {
      throw new Error("The server does not answer. `pawbench-mcp view` starts another.");
    });
    if (response.ok) return response.json();
    if (response.status !== 401) throw new Error(await response.text());
    const refusal = history.token ? "The token is wrong, or is that of an earlier viewer." : "";
    throw Object.assign(new Error(refusal), { needsToken: true });
  }

  return {
    ask: (query, parameters) => post("query", { query, arguments: parameters }),
    review: (fields) => post("review", fields),
    save: saveInBrowser,
    sections: { runs: "Runs", studies: "Studies" },
    useToken: (token) => {
      history.token = token;
    },
    history,
    home: HOME,
    polling: { milliseconds: 1000, whenIdle: true },
  };
}
