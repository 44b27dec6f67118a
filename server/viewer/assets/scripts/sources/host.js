// The MCP App: answers come from tool calls, which the host passes on to the server.

import { MemoryHistory } from "../common/history.js";
import { href, parseRoute } from "../common/routes.js";
import { button } from "../common/widgets.js";
import { Bridge } from "./bridge.js";

const HOME = "runs";
const PROTOCOL_VERSION = "2026-01-26";
const INLINE_HEIGHT = 680;

export async function hostSource() {
  const bridge = new Bridge();
  const opened = new Promise((resolve, reject) => {
    bridge.on("ui/notifications/tool-result", resolve);
    bridge.on("ui/notifications/tool-cancelled", () => reject(new Error("The call was cancelled.")));
  });
  const { hostCapabilities, hostContext } = await bridge.request("ui/initialize", {
    appInfo: { name: "pawbench-viewer", version: "1" },
    appCapabilities: { availableDisplayModes: ["inline", "fullscreen"] },
    protocolVersion: PROTOCOL_VERSION,
  });
  const fullScreen = followHost(bridge, hostContext);
  bridge.notify("ui/notifications/initialized");
  const height = Math.min(INLINE_HEIGHT, hostContext.containerDimensions?.maxHeight ?? INLINE_HEIGHT);
  bridge.notify("ui/notifications/size-changed", { height });

  // The URL that open_viewer returned names the first screen, and also leads to the same page in a browser.
  const url = new URL(contentOf(await opened).url);
  const { screen, parameters } = parseRoute(url.hash, HOME);
  const { token, ...others } = parameters;

  const back = button("Back", () => history.back(), { disabled: true });
  const history = new MemoryHistory(hostContext.viewState?.route ?? href(screen, others), (route) => {
    back.disabled = !history.canGoBack;
    if (hostCapabilities.viewState && !hostCapabilities.viewState.readOnly) {
      bridge.request("ui/set-view-state", { state: { route } }).catch(() => {}); // Only a reload depends on it.
    }
  });

  function openInBrowser() {
    const route = parseRoute(history.current(), HOME);
    url.hash = href(route.screen, { ...route.parameters, token });
    bridge.request("ui/open-link", { url: url.href });
  }

  async function save(name, blob) {
    if (!hostCapabilities.downloadFile) throw new Error("This chat cannot save files. Open the viewer in a browser.");
    const resource = { uri: `file:///${encodeURIComponent(name)}`, mimeType: "application/octet-stream", blob };
    const { isError } = await bridge.request("ui/download-file", { contents: [{ type: "resource", resource }] });
    if (isError) throw new Error("The file was not saved.");
  }

  const callTool = async (name, fields) => contentOf(await bridge.request("tools/call", { name, arguments: fields }));
  return {
    ask: (query, fields) => callTool("viewer_data", { query, arguments: fields }),
    review: (fields) => callTool("review_cell", fields),
    save,
    sections: { runs: "Runs", studies: "Studies" },
    history,
    home: HOME,
    polling: { milliseconds: 2000, whenIdle: false },
    controls: [back, fullScreen, hostCapabilities.openLinks && button("Open in browser", openInBrowser)],
  };
}

function contentOf(result) {
  const text = result.content?.find((block) => block.type === "text")?.text;
  if (result.isError) throw new Error(text);
  return result.structuredContent ?? JSON.parse(text);
}

// Keep to the host's theme and display mode. Returns the button that switches to full screen and back.
function followHost(bridge, initialContext) {
  const context = {};
  const toggle = button("", async () => {
    const wanted = context.displayMode === "fullscreen" ? "inline" : "fullscreen";
    const { mode } = await bridge.request("ui/request-display-mode", { mode: wanted });
    apply({ displayMode: mode });
  });

  function apply(changes) {
    Object.assign(context, changes);
    document.documentElement.style.colorScheme = context.theme ?? "";
    toggle.hidden = !context.availableDisplayModes?.includes("fullscreen");
    toggle.textContent = context.displayMode === "fullscreen" ? "Leave full screen" : "Full screen";
  }

  apply(initialContext);
  bridge.on("ui/notifications/host-context-changed", apply);
  return toggle;
}
