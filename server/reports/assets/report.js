// The sections of the page, drawn again for each slice.

const { views, suites, cells } = JSON.parse(byId("data").textContent);
const positions = new Map(cells.map((cell, index) => [cell.cell_id, index]));
const SHORTCUTS = { "all tasks": "Overall", "modality=text": "Text", "modality=multimodal": "Multimodal" };

const hasSeveralSuites = Object.keys(suites).length > 1;

const titleOf = ({ board }) => (hasSeveralSuites ? `${board.suite}: ${board.slice}` : board.slice);
const currentView = () => views[byId("slice").value];
const cellLink = (id) => link(id, () => openCell(positions.get(id)));
const allPairs = () => distinct(views.flatMap((view) => view.board.rows.map(pairName))).sort();
const range = (row, write = points) =>
  row.ci_low == null ? "" : `${write(row.ci_low)} to ${write(row.ci_high)}`;

function gaps(row) {
  const counts = Object.entries(row.counts).filter(([status, count]) => count && status !== "scored");
  return counts.map(([status, count]) => `${count} ${status}`).join(", ");
}

function showSubsets() {
  const wholes = views.filter((view) => !view.dimension);
  if (wholes.length < 2) return;

  function heading(view) {
    const name = [hasSeveralSuites && view.board.suite, view.subset].filter(Boolean).join(" ");
    const about = [`${view.tasks.length} tasks`, view.board.subsets[0]?.instrument];
    return [link(name, () => showSlice(views.indexOf(view))), make("small", {}, about.filter(Boolean).join(" · "))];
  }

  function score(view, pair) {
    const row = view.board.rows.find((one) => pairName(one) === pair);
    if (!row) return "–";
    return [make("b", {}, points(row.score)), make("small", {}, [range(row), gaps(row)].filter(Boolean).join(" · "))];
  }

  byId("subsets").hidden = false;
  fill(
    byId("subsets"),
    make("h2", {}, "Side by side"),
    make("p", {}, "Each subset has its own instrument, so there is no average across them. Choose one to see it below."),
    table(["Pair", ...wholes.map(heading)], allPairs(), (pair) => [pair, ...wholes.map((view) => score(view, pair))]),
  );
}

function showVersions({ board, tasks }) {
  const { version, hashes } = suites[board.suite];
  byId("versions").hidden = tasks.length === 0;
  fill(
    byId("versions"),
    make("h2", {}, "Versions"),
    make("p", {}, `${board.suite}, version ${version || "unknown"}. A task's hash changes with its content.`),
    table(["Task", "Hash"], tasks, (task) => [task, hashes[task]], 5),
  );
}

function showMatrix(view) {
  const { board } = view;
  const ranked = board.rows.filter((row) => row.rank).map((row) => row.score);
  const [lowest, highest] = [Math.min(...ranked), Math.max(...ranked)];
  const harnesses = distinct(board.rows.map((row) => axesOf(row)[1])).sort();

  function tile(row) {
    if (!row) return "–";
    const shade = highest > lowest ? (row.score - lowest) / (highest - lowest) : 0.3;
    return make(
      "button",
      {
        className: row.rank && shade > 0.62 ? "tile dark" : "tile",
        style: row.rank ? `background:hsl(212 62% ${shade > 0.62 ? 68 - 38 * shade : 96 - 48 * shade}%)` : "",
        title: row.note ?? "Show its cells",
        onclick: () => filterCells(pairName(row), ""),
      },
      make("b", {}, points(row.score)),
      make("small", {}, [range(row), gaps(row)].filter(Boolean).join(" · ")),
    );
  }

  const line = (model) => [
    model,
    ...harnesses.map((harness) =>
      tile(board.rows.find((row) => axesOf(row)[0] === model && axesOf(row)[1] === harness)),
    ),
    points(board.spreads.find((one) => one.model === model)?.spread),
  ];
  const size = board.task_count == null ? "" : `, ${board.task_count} tasks`;
  fill(
    byId("matrix"),
    make("h2", {}, `Model × harness: ${titleOf(view)}${size}`),
    make("p", {}, "With 95% intervals. Errors and missing cells count as 0."),
    table(["Model", ...harnesses, "Spread"], distinct(board.rows.map((row) => axesOf(row)[0])), line),
  );
}

function showShares({ board }) {
  const { variance } = board;
  const share = (name) => [
    name,
    `${points(variance[name])}%`,
    bar(variance[name], name === "interaction" ? "task" : name),
  ];
  fill(
    byId("shares"),
    make("h2", {}, "Model or harness?"),
    variance
      ? [
          make(
            "p",
            {},
            `Shares of the variance among ${variance.model_count} models on ${variance.harnesses.length} harnesses. The interaction includes noise.`,
          ),
          table(["Source", "Share", ""], ["model", "harness", "interaction"], share),
        ]
      : make("p", {}, "Sharing out the variance takes two models, each scored on the same two harnesses."),
    part(
      "Notes",
      board.notes.map((note) => make("p", { className: "note" }, note)),
    ),
  );
}

function showContests({ contests }) {
  const ends = contests.flatMap(({ change }) => [change.difference, change.ci_low ?? 0, change.ci_high ?? 0]);
  const reach = 1.05 * Math.max(0.01, ...ends.map(Math.abs));

  function line({ baseline, candidate, change }) {
    const plot = interval(
      change.difference,
      change.ci_low,
      change.ci_high,
      change.verdict,
      (value) => 0.5 + value / reach / 2,
    );
    plot.append(make("span", { className: "zero" }));
    const chance =
      change.p_value == null ? "–" : change.p_value < 0.001 ? "< 0.001" : change.p_value.toFixed(3);
    const verdict = make("b", { className: change.verdict }, change.verdict);
    return [
      candidate,
      baseline,
      signed(change.difference),
      plot,
      range(change, signed),
      change.task_count ?? "–",
      chance,
      verdict,
    ];
  }

  byId("contests").hidden = contests.length === 0;
  fill(
    byId("contests"),
    make("h2", {}, "Comparisons"),
    make(
      "p",
      {},
      "Paired by task, over the tasks that both have a score for. p and the verdict allow for the number of comparisons here; the intervals do not.",
    ),
    table(
      ["Candidate", "Baseline", "Difference", "", "95% interval", "Tasks", "p", "Verdict"],
      contests,
      line,
      6,
    ),
  );
}

function showFindings({ findings }) {
  const line = (finding) => [
    [make("b", {}, finding.kind), make("small", {}, finding.meaning)],
    make("b", { className: finding.owner }, finding.owner),
    link(String(finding.cell_count), () => filterCells("", finding.kind)),
    finding.points_lost.toFixed(1),
    finding.evidence.slice(0, 1).map((one) => [cellLink(one.cell_id), make("small", {}, one.detail)]),
    finding.fix,
  ];
  byId("findings").hidden = cells.length === 0;
  fill(
    byId("findings"),
    make("h2", {}, "Findings"),
    make(
      "p",
      {},
      "Heuristics. The points are all that the flagged cells lost, so findings overlap and none proves a cause.",
    ),
    findings.length
      ? table(["Finding", "Owner", "Cells", "Points lost", "Example", "Try"], findings, line)
      : "No rule fired.",
  );
}

function showRanking({ board }) {
  const line = (row) => [
    row.rank ?? "–",
    [pairName(row), make("small", { className: "note" }, [gaps(row), row.note].filter(Boolean).join(". "))],
    points(row.score),
    interval(row.score, row.ci_low, row.ci_high, "plain"),
    ...[row.score_of_scored, row.automated, row.judge, row.pass_at_k?.[1]].map(points),
    row.tokens ?? "–",
    row.cache_hit_rate == null ? "–" : `${points(row.cache_hit_rate)}%`,
    row.reasoning_tokens ?? "–",
    row.cost_usd == null ? "–" : `$${row.cost_usd.toFixed(3)}`,
    row.seconds?.toFixed(0) ?? "–",
    row.run_ids.join(", "),
  ];
  const columns = [
    "Rank",
    "Pair",
    "Score",
    "",
    "Of scored",
    "Automated",
    "Judge",
    "pass@1",
    "Tokens",
    "Cache hits",
    "Reasoning",
    "Cost",
    "Seconds",
    "Runs",
  ];
  fill(
    byId("ranking"),
    make("h2", {}, "Leaderboard"),
    make("p", {}, "Tokens, cost and time are the mean for a cell. Cache hits are the share of input tokens read from the prompt cache."),
    table(columns, board.rows, line, 10),
  );
}

function showCells() {
  const tasks = new Set(currentView().tasks);
  const [pair, kind, query] = [byId("pair").value, byId("kind").value, byId("query").value.toLowerCase()];
  const matching = cells
    .filter((cell) => cell.suite === currentView().board.suite)
    .filter(
      (cell) =>
        tasks.has(cell.task) && (!pair || pairName(cell) === pair) && (!kind || cell.kinds.includes(kind)),
    )
    .filter((cell) => `${cell.task} ${cell.name}`.toLowerCase().includes(query))
    .sort((one, other) => (one.score ?? -1) - (other.score ?? -1));

  const line = (cell) => [
    cellLink(cell.cell_id),
    cell.name,
    pairName(cell),
    cell.status,
    points(cell.score),
    cell.kinds.join(", "),
  ];
  byId("cells").hidden = cells.length === 0;
  fill(
    byId("listing"),
    make("p", {}, `${matching.length} cells, the lowest first.`),
    table(["Cell", "Task", "Pair", "Status", "Score", "Findings"], matching, line),
  );
}

function filterCells(pair, kind) {
  byId("pair").value = pair;
  byId("kind").value = kind;
  showCells();
  byId("cells").scrollIntoView();
}

function showSlice(index) {
  byId("slice").value = index;
  for (const button of byId("shortcuts").children) button.ariaPressed = button.value === String(index);
  for (const show of [showMatrix, showShares, showContests, showFindings, showRanking, showCells, showVersions])
    show(currentView());
}

function start() {
  const option = (value, text = value) => make("option", { value }, text);
  const numbered = views.map((view, index) => ({
    index,
    dimension: view.dimension,
    slice: titleOf(view),
  }));
  const optionsOf = (dimension) =>
    numbered.filter((one) => one.dimension === dimension).map((one) => option(one.index, one.slice));
  const dimensions = distinct(views.map((view) => view.dimension)).filter(Boolean);
  const shortcuts = Object.keys(SHORTCUTS).flatMap((slice) => numbered.filter((one) => one.slice === slice));

  fill(
    byId("slice"),
    optionsOf(""),
    dimensions.map((label) => make("optgroup", { label }, optionsOf(label))),
  );
  fill(
    byId("shortcuts"),
    shortcuts.map(({ index, slice }) =>
      make("button", { value: index, onclick: () => showSlice(index) }, SHORTCUTS[slice]),
    ),
  );
  fill(
    byId("pair"),
    option("", "any"),
    allPairs().map((name) => option(name)),
  );
  fill(
    byId("kind"),
    option("", "any"),
    distinct(cells.flatMap((cell) => cell.kinds))
      .sort()
      .map((kind) => option(kind)),
  );

  byId("slice").onchange = (event) => showSlice(event.target.value);
  for (const filter of ["pair", "kind", "query"]) byId(filter).oninput = showCells;
  showSubsets();
  showSlice(0);
}

start();
