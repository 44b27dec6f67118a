// How two cells differ in their checks, system prompts, tools and files. The left cell is called A, and the right B.

import { diffView } from "../common/diff.js";
import { h } from "../common/dom.js";
import { dotted, NOTHING, plural, whole } from "../common/format.js";
import { code, facts, fold, hint, scoreBadge, section, shortTable, small } from "../common/widgets.js";
import { contentView, loadContent } from "./content.js";
import { isMain } from "./steps.js";

const union = (one, other) => [...new Set([...one, ...other])];
const own = (table, name) => (Object.hasOwn(table, name) ? table[name] : null);
const titled = (title, remark) => [h("b", {}, title), small(remark)];

export function checksDifference(left, right) {
  const lines = [];
  for (const [kind, prefix] of [
    ["checks", ""],
    ["criteria", "Judge: "],
  ]) {
    for (const name of union(Object.keys(left[kind]), Object.keys(right[kind]))) {
      const resultOf = (side) => ({
        score: own(side[kind], name),
        reason: kind === "checks" && own(side.reasons, name),
      });
      lines.push({ name: prefix + name, left: resultOf(left), right: resultOf(right) });
    }
  }
  const differs = (line) => line.left.score !== line.right.score;
  lines.sort((one, other) => differs(other) - differs(one));

  const result = ({ score, reason }) => [score == null ? NOTHING : scoreBadge({ score }), reason && small(reason)];
  const columns = [
    { title: "Check", show: (line) => (differs(line) ? h("b", {}, line.name) : line.name) },
    { title: "A", show: (line) => result(line.left) },
    { title: "B", show: (line) => result(line.right) },
  ];
  const notes =
    (left.notes || right.notes) &&
    facts(
      [
        ["The judge on A", left.notes],
        ["The judge on B", right.notes],
      ],
      "pairs",
    );
  if (lines.length === 0 && !notes) return null;
  const shown = Math.max(5, lines.filter(differs).length);
  return section("both-checks", "Checks", lines.length > 0 && shortTable("both-checks", columns, lines, shown), notes);
}

export function promptDifference(leftSteps, rightSteps) {
  const [left, right] = [leftSteps, rightSteps].map((steps) => {
    const firstReply = steps.findIndex((step) => isMain(step) && step.role === "assistant");
    const opening = firstReply < 0 ? steps : steps.slice(0, firstReply);
    const prompts = opening.filter((step) => isMain(step) && step.role === "system");
    return { key: prompts.map((step) => step.key).join(), text: prompts.map((step) => step.text).join("\n\n") };
  });
  const isSame = left.key === right.key;
  const sizes = `${whole(left.text.length)} characters in A, ${whole(right.text.length)} in B`;
  const content = () => (isSame ? code(left.text || "There is none.") : diffView(left.text, right.text));
  return fold(titled("System prompt", isSame ? "the same" : dotted("different", sizes)), content, { id: "prompts" });
}

export function toolsDifference(left, right) {
  const [leftTexts, rightTexts] = [new Map(left.definitions), new Map(right.definitions)];
  const onlyLeft = left.names.filter((name) => !right.names.includes(name));
  const onlyRight = right.names.filter((name) => !left.names.includes(name));
  const shared = left.names.filter((name) => right.names.includes(name));
  const changed = shared.filter((name) => leftTexts.get(name) !== rightTexts.get(name));

  const remark = dotted(
    shared.length > changed.length && `${shared.length - changed.length} the same`,
    changed.length > 0 && `${changed.length} defined differently`,
    onlyLeft.length > 0 && `${onlyLeft.length} only in A`,
    onlyRight.length > 0 && `${onlyRight.length} only in B`,
  );
  const toolView = (name, title) => fold(title, () => diffView(leftTexts.get(name) ?? "", rightTexts.get(name) ?? ""));
  const content = () => [
    changed.map((name) => toolView(name, name)),
    onlyLeft.map((name) => toolView(name, h("del", {}, name))),
    onlyRight.map((name) => toolView(name, h("ins", {}, name))),
    shared.length > changed.length && hint(`The same: ${shared.filter((name) => !changed.includes(name)).join(", ")}`),
  ];
  return fold(titled("Tools", remark || "none"), content, { id: "both-tools" });
}

export function filesDifference(page, left, right) {
  const [leftFiles, rightFiles] = [left, right].map(
    ({ files }) => new Map(files.files.map((file) => [file.path, file])),
  );
  const paths = union(leftFiles.keys(), rightFiles.keys());
  const isDeliverable = (path) => (leftFiles.get(path) ?? rightFiles.get(path)).is_deliverable;
  const different = paths.filter((path) => leftFiles.get(path)?.digest !== rightFiles.get(path)?.digest);
  different.sort((one, other) => isDeliverable(other) - isDeliverable(one));
  const unlisted = [left, right].reduce((sum, { files }) => sum + files.file_count - files.files.length, 0);

  const isKnown = [left, right].every(({ summary, files }) => !summary.why_empty && !files.missing_changes);

  function fileView(path, index) {
    const files = [leftFiles.get(path), rightFiles.get(path)];
    const remark = dotted(
      files.map((file, side) => `${file?.change ?? (isKnown ? "not touched" : "no change seen")} in ${"AB"[side]}`),
    );
    async function content() {
      const load = ({ cellId }, side) => files[side] && loadContent(page, cellId, path);
      return bothContents(path, await Promise.all([left, right].map(load)));
    }
    const title = [h("code", { className: "path" }, path), small(remark)];
    return fold(title, content, { open: index === 0, className: "file" });
  }

  const remark = dotted(`${different.length} different`, `${paths.length - different.length} the same`);
  const content = () => [
    different.map(fileView),
    different.length === 0 && hint(isKnown ? "The agents' changes are the same." : "Not all changes are known."),
    unlisted > 0 && hint(`[cut: ${plural(unlisted, "more changed file")}]`),
  ];
  return fold(titled("Files", remark), content, { id: "both-files", open: different.length > 0 });
}

// A side that did not touch the file still has the task's own text, which the other side knows as `before`.
function bothContents(path, [left, right]) {
  const present = [left, right].filter(Boolean);
  if (present.some((content) => content.image || (content.note && content.text == null))) {
    const half = (content) => h("div", {}, content ? contentView(content, path) : hint("Not touched."));
    return h("div", { className: "halves" }, half(left), half(right));
  }
  const textOf = (content, other) => (content ? content.text : other.before) ?? "";
  return diffView(textOf(left, right), textOf(right, left));
}
