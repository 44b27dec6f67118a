// Adding a note to a cell, or correcting its grade.

import { fill, h } from "../common/dom.js";
import { button, field, fold, hint, menu, warnings } from "../common/widgets.js";

const ACTIONS = [
  { value: "note", text: "Only add a note" },
  { value: "score", text: "Override the score" },
  { value: "judge", text: "Give the judge's part" },
  { value: "withdraw", text: "Withdraw the override" },
];

// What the reader has typed and not saved, by cell. It outlasts a change of tab or screen.
const drafts = new Map();
const NO_DRAFT = { note: "", amount: "", action: "note" };
let lastReviewer = "";

// This is not a <form>, because a host's frame may forbid submitting one.
export function reviewForm(page, { cell }, onsaved) {
  const note = h("textarea", { id: "review-note", rows: 3, maxLength: 10000 });
  const amount = h("input", { id: "review-points", type: "number", min: 0, max: 100, step: "any", required: true });
  const amountField = field("Points out of 100", amount);
  const reviewer = h("input", { id: "reviewer", value: lastReviewer, placeholder: "viewer" });
  const action = menu("review-action", ACTIONS, "note", keepDraft);
  const outcome = h("div", { role: "status" });
  const saveButton = button("Save", save, { className: "primary" });
  let isSaving = false;

  function fields() {
    const review = { cell_id: cell.cell_id, reviewer: reviewer.value.trim() || "viewer", note: note.value };
    if (action.value === "withdraw") return { ...review, withdraw: true };
    if (action.value === "note" && !note.value.trim()) throw new Error("Write a note, or choose a correction.");
    if (action.value === "note") return review;
    if (!amount.checkValidity()) throw new Error("Give a number of points from 0 to 100.");
    return { ...review, [action.value]: amount.valueAsNumber / 100 };
  }

  function keepDraft() {
    drafts.set(cell.cell_id, { note: note.value, amount: amount.value, action: action.value });
    lastReviewer = reviewer.value;
    amountField.hidden = action.value !== "score" && action.value !== "judge";
  }

  function restore(draft) {
    [note.value, amount.value, action.value] = [draft.note, draft.amount, draft.action];
    keepDraft();
  }

  async function save() {
    if (isSaving) return;
    isSaving = true;
    try {
      await page.source.review(fields());
      restore(NO_DRAFT);
      fill(outcome, hint("Saved."));
      await onsaved();
    } catch (error) {
      fill(outcome, warnings([error.message]));
    } finally {
      isSaving = false;
    }
  }

  const controls = [field("Note", note), field("Grade", action), amountField, field("Your name", reviewer), saveButton];
  const form = () => [h("div", { className: "form", oninput: keepDraft }, controls), outcome];
  restore(drafts.get(cell.cell_id) ?? NO_DRAFT);
  // On a narrow screen the form stands above the trace, so it starts folded.
  const open = Boolean(note.value || amount.value) || window.matchMedia("(min-width: 901px)").matches;
  return fold(h("h2", {}, "Add a note or correct the grade"), form, { id: "review", open });
}
