const query = document.getElementById("query");
const message = document.getElementById("message");
const results = document.getElementById("results");

let latest = 0;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

async function lookUp(text) {
  if (!text) return { parts: [], note: "" };
  try {
    const reply = await fetch(`/api/parts?${new URLSearchParams({ q: text })}`);
    if (!reply.ok) throw new Error(reply.statusText);
    const parts = await reply.json();
    return { parts, note: parts.length ? "" : "No parts found" };
  } catch {
    return { parts: [], note: "Search is unavailable" };
  }
}

async function search() {
  const number = ++latest;
  history.replaceState(null, "", query.value ? `?${new URLSearchParams({ q: query.value })}` : location.pathname);

  const { parts, note } = await lookUp(query.value);
  if (number !== latest) return;

  message.textContent = note;
  results.replaceChildren(
    ...parts.map((part) => make("li", "part", make("span", "name", part.name), make("span", "code", part.code))),
  );
}

query.addEventListener("input", search);
query.value = new URLSearchParams(location.search).get("q") ?? "";
search();
