// The files that a cell's agent or its user changed, and the cell's logs and grading records.

import { fill, h } from "../common/dom.js";
import { bytes, dotted, plural } from "../common/format.js";
import { button, fold, hint, later, small, warnings } from "../common/widgets.js";
import { contentView, loadContent } from "./content.js";
import { isRunning } from "./summary.js";

const FILES_OPEN_AT_FIRST = 3;

// `latest` returns the cell's summary as it is now.
export async function filesView(page, latest) {
  const cellId = latest().cell.cell_id;
  let listing;

  // Listing a running cell's files makes its worker save them, so that is only done again when the reader asks.
  async function load() {
    if (listing?.isRunning !== isRunning(latest()) || listing.refusal) {
      const found = latest().why_empty
        ? { refusal: latest().why_empty }
        : await page.ask("files", { cell_id: cellId }).catch((error) => ({ refusal: error.message }));
      listing = { ...found, isRunning: isRunning(latest()) };
    }
    return listing;
  }

  function lookAgain() {
    listing = null;
    region.update();
  }

  const region = await page.region(load, (found) => [
    found.isRunning &&
      h(
        "div",
        { className: "toolbar" },
        hint("The cell is still running."),
        button("Look again", lookAgain, { id: "look-again" }),
      ),
    found.refusal ? hint(found.refusal) : listView(page, cellId, found),
  ]);
  return region.element;
}

function listView(page, cellId, listing) {
  const { files, file_count, user_files, records, missing_changes } = listing;
  const storedView = (file, open) => fileView(file, open, () => storedContent(page, cellId, file));
  const opens = (file, index) =>
    index < FILES_OPEN_AT_FIRST && (file.is_deliverable || files.length <= FILES_OPEN_AT_FIRST);
  const count = file_count > 0 ? plural(file_count, "file") : !missing_changes && "no files";

  return h(
    "div",
    { id: "files" },
    warnings([missing_changes, ...listing.warnings]),
    count && hint(`The agent changed ${count}.`),
    files.map((file, index) => storedView(file, opens(file, index))),
    file_count > files.length && hint(`[cut: ${plural(file_count - files.length, "more file")}]`),
    user_files.length > 0 && [
      h("h2", {}, "Changed by the user"),
      user_files.map((file, index) => fileView(file, index === 0, () => contentView(file, file.path))),
    ],
    records.length > 0 && [
      h("h2", {}, "Logs and grading records"),
      hint(
        "If you open one that quotes the rubric or the checks, later attempts at this task count as having seen them.",
      ),
      records.map((record) => storedView(record, false)),
    ],
  );
}

function fileView({ path, change, size }, open, content) {
  const about = dotted(change, change !== "deleted" && bytes(size));
  return fold([h("code", { className: "path" }, path), small(about)], content, { open, className: "file" });
}

// The button does not wait for a preview. A report holds only documents whole, and says so by their `data`.
function storedContent(page, cellId, { path, change, data }) {
  const outcome = h("div", { role: "status" });
  async function download() {
    try {
      const whole = await page.ask("download", { cell_id: cellId, path });
      await page.source.save(path.split("/").at(-1), whole.data);
      fill(outcome);
    } catch (error) {
      fill(outcome, warnings([error.message]));
    }
  }

  const canDownload = page.isLive ? change !== "deleted" : data != null;
  return [
    later(loadContent(page, cellId, path).then((content) => contentView(content, path))),
    canDownload && h("div", {}, button("Download", download), outcome),
  ];
}
