// Building the page. Strings only ever become text nodes, so nothing that an agent wrote is read as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const points = (score) => (score == null ? "–" : (100 * score).toFixed(1));
const signed = (score) => (score > 0 ? "+" : "") + points(score);
const pairName = (row) => `${row.model} on ${row.harness}${row.variation ? ` [${row.variation}]` : ""}`;
const axesOf = (row) => row.axes ?? [row.model, row.harness];
const distinct = (values) => [...new Set(values)];

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return parent;
}

function make(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

function link(text, onclick) {
  return make("button", { className: "link", onclick }, text);
}

// Rows are built a batch at a time, which keeps thousands of cells quick.
function table(columns, items, cellsOf, batch = 50) {
  const body = make("tbody");
  const more = make("button", { className: "more", onclick: () => extend(Math.max(batch, 50)) });

  function extend(count) {
    for (const item of items.slice(body.rows.length, body.rows.length + count)) {
      body.append(
        make(
          "tr",
          {},
          cellsOf(item).map((content) => make("td", {}, content)),
        ),
      );
    }
    more.textContent = `Show more (${items.length - body.rows.length} left)`;
    more.hidden = body.rows.length === items.length;
  }

  extend(batch);
  const head = make(
    "thead",
    {},
    make(
      "tr",
      {},
      columns.map((column) => make("th", {}, column)),
    ),
  );
  return [make("table", {}, head, body), more];
}

// A mark on a track, between two shares of its width.
function mark(className, from, to = from) {
  const width = className === "dot" ? "" : `;width:${100 * (to - from)}%`;
  return make("span", { className, style: `left:${100 * from}%${width}` });
}

function bar(share, className = "plain") {
  return make("div", { className: `track ${className}` }, mark("fill", 0, share));
}

function interval(value, low, high, className, place = (share) => share) {
  const span = low != null && mark("span", place(low), place(high));
  return make("div", { className: `track ${className}` }, span, value != null && mark("dot", place(value)));
}
