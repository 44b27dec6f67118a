// The lines in which two texts differ.

import { align } from "./align.js";
import { h } from "./dom.js";
import { plural } from "./format.js";

const CONTEXT_LINES = 3;

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

export function diffView(before, after) {
  const blocks = align(linesOf(before), linesOf(after));
  if (blocks.every((block) => block.isSame)) {
    const remark = before === after ? "The text shown is the same." : "Only the final line break differs.";
    return h("p", { className: "hint" }, remark);
  }

  const lines = blocks.map((block, index) => {
    if (block.isSame) return context(block.left, index > 0, index < blocks.length - 1);
    return [block.left.map((line) => h("del", {}, line)), block.right.map((line) => h("ins", {}, line))];
  });
  return h("pre", { className: "diff" }, lines);
}

// Show the few unchanged lines next to a change, and count the rest.
function context(lines, followsChange, precedesChange) {
  const shown = (some) => some.map((line) => h("span", {}, line));
  const head = followsChange ? CONTEXT_LINES : 0;
  const tail = precedesChange ? CONTEXT_LINES : 0;
  const hidden = lines.length - head - tail;
  if (hidden < 2) return shown(lines);

  const gap = h("span", { className: "gap" }, `⋯ ${plural(hidden, "identical line")}`);
  return [shown(lines.slice(0, head)), gap, shown(lines.slice(lines.length - tail))];
}
