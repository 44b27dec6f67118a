// A route is a screen and its parameters, written as in "#/cells?runs=run-3&kind=gave_up".

export function href(screen, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given).toString().replaceAll("%2C", ",");
  return query ? `#/${screen}?${query}` : `#/${screen}`;
}

export function parseRoute(text, home) {
  const [, screen, query] = text.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { screen: screen || home, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export const cellHref = (id, step) => href("cell", { id, step });
export const sideBySideHref = (left, right) => href("side-by-side", { left, right });

// The link to another screen about the same results and slice. Filters are not carried over.
export function resultsHref(page, screen, parameters = {}) {
  const { suite, runs, slice } = page.parameters;
  return href(screen, { suite, runs, slice, ...parameters });
}
