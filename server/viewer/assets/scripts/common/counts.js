// Reading the counts of cells by status, which runs and leaderboard rows both have.

import { plural, words } from "./format.js";

export const isUnderWay = (status) => status === "queued" || status === "running";

export function progressOf(counts) {
  const sum = (statuses) => statuses.reduce((total, status) => total + (counts[status] ?? 0), 0);
  const done = sum(["scored", "needs_judge", "error"]);
  return {
    done,
    waiting: sum(["queued", "running"]),
    total: done + sum(["queued", "running", "cancelled", "stopped"]),
  };
}

// Name the cells that ended without a score, as in "2 errors, 1 missing".
export function gaps(counts) {
  return Object.entries(counts)
    .filter(([status, count]) => count > 0 && status !== "scored" && !isUnderWay(status))
    .map(([status, count]) => (status === "error" ? plural(count, status) : `${count} ${words(status)}`))
    .join(", ");
}
