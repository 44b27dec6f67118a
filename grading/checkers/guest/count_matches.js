// Count the matches of regular expressions. Each line of standard output answers one search, with a count for each
// of its texts, so that the caller can tell which search was wrong or never ended.
const { readFileSync, writeSync } = require("node:fs");

for (const { pattern, flags, texts } of JSON.parse(readFileSync(0, "utf8"))) {
  const expression = new RegExp(pattern, `${flags.replace("g", "")}g`);
  const counts = texts.map((text) => text?.match(expression)?.length ?? 0);
  writeSync(1, `${JSON.stringify(counts)}\n`);
}
