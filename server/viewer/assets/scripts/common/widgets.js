// The small pieces that every screen is made of.

import { progressOf } from "./counts.js";
import { fill, h } from "./dom.js";
import { points, whole, words } from "./format.js";

export const link = (href, content, properties = {}) => h("a", { href, ...properties }, content);
export const button = (text, onclick, properties = {}) => h("button", { type: "button", onclick, ...properties }, text);
export const heading = (...content) => h("h1", { tabIndex: -1 }, content);
export const hint = (...content) => h("p", { className: "hint" }, content.map(sentence));
export const small = (...content) => h("small", {}, content.map(sentence));
export const code = (text) => h("pre", {}, text);
export const badge = (kind, text = words(kind)) => h("span", { className: `badge is-${kind}` }, text);
export const field = (label, control) => h("label", { className: "field" }, h("span", {}, label), control);

// One of our own sentences, in which a command stands between backticks. Any other content stays as it is.
export function sentence(text) {
  if (typeof text !== "string") return text;
  const pieces = text.split(/`((?:pawbench-mcp|doctor|--)[^`]*)`/);
  return pieces.map((piece, index) => (index % 2 ? h("code", { className: "command" }, piece) : piece));
}

// A link to this screen with other parameters, which calls `show` in place of drawing the screen again.
export function linkInPlace(page, changes, content, show, properties = {}) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    page.note(changes);
    show();
  }
  return link(page.href(changes), content, { onclick, ...properties });
}

export function section(id, title, ...content) {
  return h("section", { id, className: "card" }, h("h2", {}, title), content);
}

export function warnings(texts) {
  const items = texts.filter(Boolean).map((text) => h("li", {}, sentence(text)));
  return items.length > 0 && h("ul", { className: "warnings" }, items);
}

export function errorView(error, ...more) {
  return h("section", { className: "card" }, heading("This cannot be shown"), warnings([error.message]), more);
}

// Each column has a `title` and `show(item)`. On a narrow screen a row becomes a block of labelled values, under its
// `wide` column or else its first. A column with no title is left out there.
export function table(columns, items) {
  const lead = columns.find((column) => column.wide) ?? columns[0];
  const classOf = (column) =>
    [column.numeric && "numeric", column.wide && "wide", column === lead && "lead"].filter(Boolean).join(" ");
  const head = columns.map((column) => h("th", { scope: "col", className: classOf(column) }, column.title));
  const rows = items.map((item) => {
    const cells = columns.map((column, index) => {
      const cell = h("td", { className: classOf(column) }, column.show(item));
      cell.dataset.label = head[index].firstChild?.textContent ?? "";
      return cell;
    });
    return h("tr", {}, cells);
  });
  const element = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
  return h("div", { className: "scroll" }, element);
}

// The tables that the reader has opened in full. They stay so when a live screen is drawn again.
const fullTables = new Set();

export function shortTable(id, columns, items, most) {
  const element = h("div", {});
  function draw() {
    const isShort = items.length > most + 1 && !fullTables.has(id);
    const more = isShort && button(`Show all ${whole(items.length)}`, showAll, { className: "more" });
    fill(element, table(columns, isShort ? items.slice(0, most) : items), more);
  }
  function showAll() {
    fullTables.add(id);
    draw();
    Object.assign(element.querySelectorAll("tbody tr")[most], { tabIndex: -1 }).focus();
  }
  draw();
  return element;
}

// Names and values. An entry that is false, or has no value, is left out.
export function facts(entries, className = "facts") {
  const present = entries.filter((entry) => entry && entry[1] != null && entry[1] !== "");
  const items = present.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { className }, items);
}

// A menu of `{ value, text, group }`. A value that is not among the options is added, so that it shows.
export function menu(id, options, value, onchoose) {
  const isListed = options.some((option) => option.value === value);
  const groups = new Map();
  for (const option of isListed ? options : [{ value, text: value }, ...options]) {
    const group = option.group ?? "";
    if (!groups.has(group)) groups.set(group, []);
    groups.get(group).push(h("option", { value: option.value, selected: option.value === value }, option.text));
  }
  const children = [...groups].map(([label, items]) => (label ? h("optgroup", { label }, items) : items));
  return h("select", { id, onchange: (event) => onchoose(event.target.value) }, children);
}

export function tabs(label, entries) {
  const links = entries.filter(Boolean).map(({ href, text, isCurrent }) => {
    return link(href, text, { id: `tab-${text.toLowerCase()}`, ariaCurrent: isCurrent ? "page" : null });
  });
  return h("nav", { className: "tabs", ariaLabel: label }, links);
}

export const crumbs = (...links) => h("nav", { className: "crumbs", ariaLabel: "Trail" }, links);

export function pager(page, { total, page_size }) {
  const offset = Number(page.parameters.offset ?? 0);
  const end = Math.min(total, offset + page_size);
  if (offset === 0 && end === total) return null;
  return h(
    "nav",
    { className: "pager", ariaLabel: "Pages" },
    offset > 0 && link(page.href({ offset: Math.max(0, offset - page_size) || null }), "Previous"),
    h("span", {}, `${whole(offset + 1)} to ${whole(end)} of ${whole(total)}`),
    end < total && link(page.href({ offset: end }), "Next"),
  );
}

// A fold whose content is only built when it is first opened. `build` may be asynchronous.
export function fold(summary, build, { open = false, ...properties } = {}) {
  const body = h("div", { className: "body" });
  const element = h("details", { open, ...properties }, h("summary", {}, summary), body);
  let isBuilt = false;

  function buildOnce() {
    if (isBuilt || !element.open) return;
    isBuilt = true;
    const content = build();
    fill(body, content instanceof Promise ? later(content) : content);
  }

  element.addEventListener("toggle", buildOnce);
  buildOnce();
  return element;
}

// An element that shows what a promise gives, or why it failed.
export function later(promise) {
  const element = h("div", {}, hint("Loading…"));
  promise.then(
    (content) => fill(element, content),
    (error) => fill(element, warnings([error.message])),
  );
  return element;
}

export function progressBar(counts) {
  const { done, total } = progressOf(counts);
  return h("progress", { max: total || 1, value: done, ariaLabel: `${done} of ${total} cells done` });
}

export function scoreBadge({ score, status }) {
  if (score == null) return badge(status);
  if (score >= 1) return badge("passed", points(score));
  return badge(score > 0 ? "partial" : "failed", points(score));
}

// A point and its interval on a track. `place` maps a value to a share of the track's width.
export function intervalBar(value, { ci_low, ci_high }, kind, place = (share) => share) {
  const at = (number) => `${100 * place(number)}%`;
  const span = ci_low != null && `left:${at(ci_low)};right:calc(100% - ${at(ci_high)})`;
  return h(
    "div",
    { className: `track is-${kind}`, ariaHidden: "true" },
    span && h("span", { className: "span", style: span }),
    value != null && h("span", { className: "dot", style: `left:${at(value)}` }),
  );
}
