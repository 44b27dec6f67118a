// The content of one file. The server has already turned any picture into a PNG, JPEG or WebP.

import { diffView } from "../common/diff.js";
import { h } from "../common/dom.js";
import { code, fold, hint } from "../common/widgets.js";

export function contentView({ note, image, pages = [], text, before }, path) {
  const pictures = [image, ...pages].filter(Boolean).map((src) => h("img", { src, alt: path }));
  return [note && hint(note), pictures, textView(text, before, pictures.length > 0)];
}

function textView(text, before, hasPictures) {
  if (text == null) return before != null && [hint("The agent deleted this text:"), code(before)];
  if (hasPictures) return fold("Its text", () => code(text));
  if (before != null) return [diffView(before, text), fold("The whole file", () => code(text))];
  return text ? code(text) : hint("This file is empty.");
}
