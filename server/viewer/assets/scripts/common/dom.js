// Building elements. A string only ever becomes a text node, so nothing that an agent wrote is read as markup.

export const byId = (id) => document.getElementById(id);

// Replace an element's children. Lists are flattened, and null, false and "" are left out.
export function fill(parent, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const fragment = document.createDocumentFragment();
  for (const child of present) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

export function h(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

// Redraw a container, and give the focus back to the control with the same id, or to the same link.
// Returns true if a control with an id got the focus back.
export function keepingFocus(container, redraw) {
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  const isRegion = container.classList.contains("region");
  const offsets = [...container.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  redraw();

  if (isRegion) {
    container.querySelectorAll(".scroll").forEach((box, index) => {
      if (offsets[index]) box.scrollLeft = offsets[index];
    });
  }
  const sameLink = (anchor) => anchor.getAttribute("href") === focused.getAttribute("href");
  let twin = focused?.id ? byId(focused.id) : null;
  if (focused && !twin && isRegion) twin = [...container.querySelectorAll("a")].find(sameLink);
  twin?.focus({ preventScroll: true });
  return Boolean(twin);
}
