// One cell in full. Each is a line of gzipped JSON, unpacked only when it is opened.

let packedCells;

async function unpack(index) {
  packedCells ??= byId("details").textContent.split("\n");
  const bytes = Uint8Array.from(atob(packedCells[index]), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function openCell(index) {
  const detail = await unpack(index);
  const { cell } = detail;
  const dialog = byId("cell");
  const facts = [
    `score ${points(cell.score)}`,
    `automated ${points(cell.automated)}`,
    `judge ${points(cell.judge)}`,
    cell.status,
    cell.overridden && "score set by a reviewer",
    cell.judge_model && `judged by ${cell.judge_model}`,
    cell.ended_by && `ended by: ${cell.ended_by}`,
    cell.seconds != null && `${cell.seconds.toFixed(1)} s`,
    `${cell.input_tokens + cell.output_tokens} tokens`,
    cell.cached_tokens && `${cell.cached_tokens} cached`,
    cell.reasoning_tokens && `${cell.reasoning_tokens} for reasoning`,
  ];
  const warnings = [cell.error && `${cell.error.kind} error: ${cell.error.message}`, ...detail.warnings];
  const cited = new Set(detail.findings.flatMap((finding) => finding.steps));

  fill(
    dialog,
    make("button", { className: "close", onclick: () => dialog.close() }, "Close"),
    make("h2", {}, `${detail.name}: ${pairName(cells[index])}`),
    make("p", {}, [cell.cell_id, ...facts.filter(Boolean)].join(" · ")),
    warnings.filter(Boolean).map((warning) => make("p", { className: "note" }, warning)),
    part("Reviews", detail.reviews.map((review) => make("p", {}, review))),
    part("Findings", detail.findings.map(findingLine)),
    part("Checks", scoreTable("Check", detail.checks, detail.reasons)),
    part("Judge", [
      ...scoreTable("Criterion", detail.criteria),
      ...(detail.notes ? [make("pre", {}, detail.notes)] : []),
    ]),
    part("Files that the agent changed", detail.files.map(fileView)),
    part(
      "Trace",
      detail.steps.map((step, position) =>
        stepView(step, detail.steps[position - 1], cited, detail.screens[step.step]),
      ),
    ),
    make("p", {}, "Long text is cut, and marked so. get_trace and get_artifact have all of it."),
  );
  dialog.showModal();
  dialog.scrollTop = 0;
}

function part(title, content) {
  return content.length > 0 && [make("h3", {}, title), content];
}

function scoreTable(title, scores, reasons = {}) {
  const entries = Object.entries(scores);
  return entries.length
    ? table([title, "Points", "", ""], entries, ([name, score]) => [
        name,
        points(score),
        bar(Math.min(1, score)),
        Object.hasOwn(reasons, name) ? reasons[name] : "",
      ])
    : [];
}

function findingLine(finding) {
  const steps = finding.steps.map((step) =>
    link(`step ${step}`, () => byId(`step-${step}`).scrollIntoView()),
  );
  return make(
    "p",
    {},
    make("b", { className: finding.owner }, `${finding.kind} (${finding.owner}) `),
    `${finding.detail} `,
    steps,
  );
}

function fileView(file) {
  const content = [
    file.image && make("img", { src: file.image, alt: file.path }),
    file.text != null && make("pre", {}, file.text),
  ];
  return make(
    "details",
    {},
    make("summary", {}, file.path, make("span", {}, `${file.change}, ${file.size} bytes`)),
    content,
  );
}

function stepView(step, previous, cited, screen) {
  const skipped = step.step - (previous?.step ?? 0) - 1;
  const title = `${step.step} ${step.role}${step.thread === "main" ? "" : ` (${step.thread})`}`;
  const text = step.text + (step.images && !screen ? ` [${step.images} images]` : "");
  const isCited = cited.has(step.step);
  return [
    skipped > 0 && make("p", {}, `[cut: ${skipped} steps]`),
    make(
      "details",
      { id: `step-${step.step}`, className: isCited ? "cited" : "", open: isCited },
      make("summary", {}, title, make("span", {}, text.slice(0, 200))),
      step.url && make("p", {}, step.url),
      screen && make("img", { src: screen, alt: `The screen after step ${step.step}` }),
      make("pre", {}, text),
    ),
  ];
}
