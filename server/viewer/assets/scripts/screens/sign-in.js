// Asks for the token, when the address had none or the server no longer accepts it.

import { h } from "../common/dom.js";
import { button, field, heading, hint, warnings } from "../common/widgets.js";

export function signInView(source, refusal, retry) {
  const input = h("input", { id: "token", type: "password", autocomplete: "off" });
  input.onkeydown = (event) => {
    if (event.key === "Enter") signIn();
  };

  function signIn() {
    source.useToken(input.value.replace(/[^!-~]/g, ""));
    retry();
  }

  return h(
    "section",
    { className: "card" },
    heading("This viewer needs its token"),
    warnings([refusal]),
    hint("Open the link that `pawbench-mcp view` or your assistant gave you, or enter a shared server's token."),
    h("div", { className: "controls" }, field("Token", input), button("Open", signIn)),
  );
}
