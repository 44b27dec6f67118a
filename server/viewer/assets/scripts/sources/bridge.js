// JSON-RPC with the host of an MCP App, through postMessage.

const METHOD_NOT_FOUND = -32601;

// The host's requests that need only an empty answer.
const ACKNOWLEDGED = ["ping", "ui/resource-teardown"];

export class Bridge {
  #nextId = 1;
  #waiting = new Map();
  #listeners = new Map();

  constructor() {
    window.addEventListener("message", ({ source, data }) => {
      if (source === window.parent && data?.jsonrpc === "2.0") this.#receive(data);
    });
  }

  request(method, params) {
    const id = this.#nextId++;
    this.#send({ id, method, params });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }

  notify(method, params = {}) {
    this.#send({ method, params });
  }

  on(method, listener) {
    this.#listeners.set(method, listener);
  }

  #send(message) {
    window.parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  }

  #receive({ id, method, params, result, error }) {
    if (!method) {
      const waiting = this.#waiting.get(id);
      this.#waiting.delete(id);
      if (error) waiting?.reject(new Error(error.message));
      else waiting?.resolve(result);
    } else if (id == null) {
      this.#listeners.get(method)?.(params);
    } else if (ACKNOWLEDGED.includes(method)) {
      this.#send({ id, result: {} });
    } else {
      this.#send({ id, error: { code: METHOD_NOT_FOUND, message: `The viewer does not offer ${method}.` } });
    }
  }
}
