// The files that a cell's agent changed, and the cell's logs and grading records.

import { h } from "../common/dom.js";
import { bytes, dotted, plural } from "../common/format.js";
import { button, fold, hint, small, warnings } from "../common/widgets.js";
import { contentView } from "./content.js";
import { isRunning } from "./summary.js";

const FILES_OPEN_AT_FIRST = 3;

// `latest` returns the cell's summary as it is now.
export async function filesView(page, latest) {
  const cellId = latest().cell.cell_id;
  let listing;

  // Listing a running cell's files makes its worker save them, so that is only done again when the reader asks.
  async function load() {
    if (listing?.isRunning !== isRunning(latest())) {
      const found = await page.ask("files", { cell_id: cellId }).catch((error) => ({ refusal: error.message }));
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
  const { files, file_count, records } = listing;
  const fileView = ({ path, change, size }, open) => {
    const about = dotted(change, change !== "deleted" && bytes(size));
    const content = async () => contentView(await page.ask("file", { cell_id: cellId, path }), path);
    return fold([h("code", { className: "path" }, path), small(about)], content, { open, className: "file" });
  };
  const opens = (file, index) =>
    index < FILES_OPEN_AT_FIRST && (file.is_deliverable || files.length <= FILES_OPEN_AT_FIRST);

  return h(
    "div",
    { id: "files" },
    warnings(listing.warnings),
    hint(file_count > 0 ? `The agent changed ${plural(file_count, "file")}.` : "The agent changed no files."),
    files.map((file, index) => fileView(file, opens(file, index))),
    file_count > files.length && hint(`[cut: ${plural(file_count - files.length, "more file")}]`),
    records.length > 0 && [
      h("h2", {}, "Logs and grading records"),
      hint("Opening a record that quotes the rubric or the checks marks later attempts at this task as saw_grading."),
      records.map((record) => fileView(record, false)),
    ],
  );
}
