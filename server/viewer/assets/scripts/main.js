// The entry point. The page is the same everywhere, and only its source of data differs.
//
// A source has:
//   ask(query, parameters)  Answers one of the queries in server/viewer/queries.py.
//   review(fields)          Stores a review. The report file lacks this.
//   save(name, base64)      Hands a file to the user.
//   hasCell(id)             Only the report file has this, as it does not have every cell.
//   sections                The screens that the bar at the top leads to.
//   history                 Keeps the route. See common/history.js.
//   home                    The first screen.
//   polling                 How often to look for changes. The report file lacks this.
//   controls                What it adds to the bar at the top.

import { App } from "./app.js";
import { errorView } from "./common/widgets.js";
import { fileSource } from "./sources/file.js";
import { hostSource } from "./sources/host.js";
import { serverSource } from "./sources/server.js";

const SOURCES = { file: fileSource, server: serverSource, host: hostSource };

async function start() {
  const source = await SOURCES[document.documentElement.dataset.source]();
  new App(source).start();
}

start().catch((error) => document.getElementById("screen").replaceChildren(errorView(error)));
