// The steps of two cells, lined up, with the first divergence marked.
//
// What is lined up are moves. A move is a reply of the agent with the results of its calls, or a message of the user.
// Two moves match if they do or say the same. The server's keys leave out what a harness adds, such as its tool's name.

import { align } from "../common/align.js";
import { h } from "../common/dom.js";
import { plural } from "../common/format.js";
import { hint, section } from "../common/widgets.js";
import { boundaryBefore, isMain, stepView } from "./steps.js";

export function alignedSteps(page, left, right) {
  const rows = rowsOf(movesOf(left.steps), movesOf(right.steps));
  const firstOfKind = (kind) => rows.find((row) => row.kind === kind);
  const divergence = firstOfKind("different") ?? firstOfKind("result");
  const marker = h("p", { id: "divergence", className: "boundary is-divergence", tabIndex: -1 }, "First divergence");

  const elements = rows.map((row) => {
    const half = ({ cellId }, move, position) =>
      h("div", { className: `side is-${position}` }, move ? moveView(page, cellId, move, row.kind) : hint("No step"));
    return [
      row === divergence && marker,
      h(
        "div",
        { className: `halves move is-${row.kind}` },
        half(left, row.left, "left"),
        half(right, row.right, "right"),
        row.kind === "result" && h("small", { className: "remark" }, "The same action, with a different result"),
      ),
    ];
  });

  function showDivergence() {
    marker.scrollIntoView({ block: "start" });
    marker.focus({ preventScroll: true });
  }

  const element = section("aligned", "Steps", hint(inWords(rows, divergence, [left, right])), elements);
  return { element, showDivergence: divergence && showDivergence };
}

// The system prompt has its own diff. Other messages of the harness and sub-agents' steps stay with the move before.
function movesOf(steps) {
  const moves = [];
  steps.forEach((step, index) => {
    const isReply = isMain(step) && step.role === "assistant";
    const opensTurn = isMain(step) && step.role === "user" && (step.turn ?? 1) !== moves.at(-1)?.turn;
    if (isReply || opensTurn) {
      const turn = step.turn ?? 1;
      moves.push({ key: step.key, isReply, turn, steps: [] });
    }
    // A harness may open a turn with a message of its own, before the user's.
    if (isMain(step) && step.is_users_message && !moves.at(-1).isReply) moves.at(-1).key = step.key;
    moves.at(-1)?.steps.push({ step, previous: steps[index - 1] });
  });
  return moves;
}

function rowsOf(leftMoves, rightMoves) {
  const resultsOf = (move) =>
    move.steps.flatMap(({ step }) => (isMain(step) && step.role === "tool" ? [step.key] : [])).join();

  return align(leftMoves, rightMoves, (move) => move.key).flatMap((block) =>
    Array.from({ length: Math.max(block.left.length, block.right.length) }, (_, index) => {
      const [left, right] = [block.left[index], block.right[index]];
      if (!block.isSame) return { left, right, kind: "different" };
      return { left, right, kind: resultsOf(left) === resultsOf(right) ? "same" : "result" };
    }),
  );
}

// What both did alike starts folded, so that the differences stand out.
function moveView(page, cellId, move, kind) {
  const options = kind === "different" ? {} : { open: false };
  return move.steps.map(({ step, previous }) => [
    boundaryBefore(step, previous),
    stepView(page, cellId, step, options),
  ]);
}

function inWords(rows, divergence, sides) {
  if (rows.length === 0) return "Neither cell has any steps.";
  const isCut = sides.some(({ steps }) => steps.length < (steps.at(-1)?.step ?? 0));
  const caveat = isCut ? " Some steps did not fit in this report, so the cells may differ earlier." : "";
  if (!divergence) return `The two agents did the same, and got the same results.${caveat}`;

  const place = (move, name) => (move ? `step ${move.steps[0].step.step} of ${name}` : null);
  const places = [place(divergence.left, "A"), place(divergence.right, "B")].filter(Boolean).join(" and ");
  const alike = rows.slice(0, rows.indexOf(divergence)).filter((row) => row.left.isReply);
  const start = alike.length > 0 ? `After ${plural(alike.length, "matching action")}, they` : "They";
  return `${start} diverge at ${places}.${caveat}`;
}
