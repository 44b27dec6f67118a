// Adding a note to a cell, or correcting its grade.

import { fill, h } from "../common/dom.js";
import { button, field, fold, hint, menu, warnings } from "../common/widgets.js";

const ACTIONS = [
  { value: "note", text: "Only add a note" },
  { value: "score", text: "Override the score" },
  { value: "judge", text: "Give the judge's part" },
  { value: "withdraw", text: "Withdraw the override" },
];

// The name that the reader last used on this page.
let lastReviewer = "";

// This is not a <form>, because a host's frame may forbid submitting one.
export function reviewForm(page, { cell }, onsaved) {
  const note = h("textarea", { id: "review-note", rows: 3, maxLength: 10000 });
  const amount = h("input", { id: "review-points", type: "number", min: 0, max: 100, step: "any", required: true });
  const amountField = Object.assign(field("Points out of 100", amount), { hidden: true });
  const reviewer = h("input", { id: "reviewer", value: lastReviewer, placeholder: "viewer" });
  const action = menu("review-action", ACTIONS, "note", (chosen) => {
    amountField.hidden = chosen !== "score" && chosen !== "judge";
  });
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

  function clear() {
    note.value = "";
    amount.value = "";
    action.value = "note";
    amountField.hidden = true;
  }

  async function save() {
    if (isSaving) return;
    isSaving = true;
    try {
      await page.source.review(fields());
      lastReviewer = reviewer.value;
      clear();
      fill(outcome, hint("Saved."));
      await onsaved();
    } catch (error) {
      fill(outcome, warnings([error.message]));
    } finally {
      isSaving = false;
    }
  }

  const controls = [field("Note", note), field("Grade", action), amountField, field("Your name", reviewer), saveButton];
  const form = () => [h("div", { className: "form" }, controls), outcome];
  // On a narrow screen the form stands above the trace, so it starts folded.
  const open = window.matchMedia("(min-width: 901px)").matches;
  return fold(h("h2", {}, "Add a note or correct the grade"), form, { id: "review", open });
}
