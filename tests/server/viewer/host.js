// A host for the MCP App, built on the reference bridge. The test passes tool calls on through `window.callTool`.

import { AppBridge, PostMessageTransport } from "@modelcontextprotocol/ext-apps/app-bridge";

// What a host allows an app that declares no domains.
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const CAPABILITIES = { serverTools: {}, openLinks: {}, downloadFile: {}, viewState: { maxBytes: 4096 } };

class Host {
  viewState = null;
  openedLinks = [];
  downloads = [];
  #bridge;

  // Show the page for a tool's result. Doing so again stands for reloading the conversation.
  async show(html, result) {
    await this.#bridge?.close();
    const frame = document.createElement("iframe");
    frame.sandbox = "allow-scripts";
    frame.style = "display: block; width: 100%; border: 0";
    document.body.style.margin = "0";
    document.body.replaceChildren(frame);

    const hostContext = {
      theme: "light",
      displayMode: "inline",
      availableDisplayModes: ["inline", "fullscreen"],
      viewState: this.viewState,
    };
    const bridge = new AppBridge(null, { name: "test-host", version: "1" }, CAPABILITIES, { hostContext });
    bridge.oncalltool = ({ name, arguments: fields }) => window.callTool(name, fields);
    bridge.onsizechange = ({ height }) => frame.style.setProperty("height", `${height}px`);
    bridge.onrequestdisplaymode = async ({ mode }) => ({ mode });
    bridge.onopenlink = async ({ url }) => {
      this.openedLinks.push(url);
      return {};
    };
    bridge.ondownloadfile = async ({ contents }) => {
      this.downloads.push(contents[0].resource);
      return {};
    };
    bridge.onsetviewstate = async ({ state }) => {
      this.viewState = state;
      return {};
    };
    bridge.oninitialized = async () => {
      await bridge.sendToolInput({ arguments: {} });
      await bridge.sendToolResult(result);
    };

    await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
    frame.srcdoc = html.replace("<head>", `<head><meta http-equiv="Content-Security-Policy" content="${POLICY}">`);
    this.#bridge = bridge;
  }

  setTheme(theme) {
    return this.#bridge.sendHostContextChange({ theme });
  }
}

window.host = new Host();
