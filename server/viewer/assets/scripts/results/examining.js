// Queries that need the findings of many cells. The server examines a batch each time that it is asked.

import { byId } from "../common/dom.js";
import { plural } from "../common/format.js";

export async function askUntilExamined(page, query, parameters) {
  let answer = await page.ask(query, parameters);
  if (!answer.cells_left) return answer;

  try {
    while (answer.cells_left && !page.isClosed) {
      byId("status").textContent = `Reading traces: ${plural(answer.cells_left, "cell")} to go.`;
      answer = await page.ask(query, parameters);
    }
  } finally {
    byId("status").textContent = "";
  }
  return answer;
}
