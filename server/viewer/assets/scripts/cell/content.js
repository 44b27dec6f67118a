// The content of one file. The server has already turned any picture into a PNG, JPEG or WebP.

import { diffView } from "../common/diff.js";
import { byId, h } from "../common/dom.js";
import { code, fold, hint } from "../common/widgets.js";

// A document is converted when it is first opened, and the first one of all needs the converter to be installed.
export async function loadContent(page, cellId, path) {
  const ask = () => page.ask("file", { cell_id: cellId, path });
  let content = await ask();
  if (!content.is_converting) return content;
  try {
    byId("status").textContent = "Making a preview. The first one can take a few minutes.";
    while (content.is_converting && !page.isClosed) content = await ask();
  } finally {
    byId("status").textContent = "";
  }
  return content;
}

export function contentView({ note, image, pages = [], text, before }, path) {
  const pictures = [image, ...pages].filter(Boolean).map((src) => h("img", { src, alt: path }));
  return [note && hint(note), pictures, textView(text, before, pictures.length > 0)];
}

function textView(text, before, hasPictures) {
  if (text == null) return before != null && [hint("This text was deleted:"), code(before)];
  if (hasPictures) return fold("Its text", () => code(text));
  if (before != null) return [diffView(before, text), fold("The whole file", () => code(text))];
  return text ? code(text) : hint("This file is empty.");
}
