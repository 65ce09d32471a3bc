// The Inspect screen: the runs to choose from, and the chosen one down to its single mistakes.

/** @import {Picture, Problem, Sample, Weights} from "./api.js" */
import { get, oneAtATime, sentence } from "./api.js";
import {
  attempt,
  byId,
  charts,
  figure,
  figures,
  fill,
  link,
  make,
  patch,
  percent,
  table,
  weights,
} from "./dom.js";
import { openSample } from "./draw.js";
import { changes, choose, state } from "./models.js";

/**
 * @typedef {{class: number, name: string, counts: number[]}} Row
 * @typedef {{about: string, figures: string[][], matrix: Row[], table: {header: string[], rows: string[][]},
 *   charts: Picture[]}} Results
 * @typedef {{charts: Picture[], notes: string[], progress?: string, network?: string, weights?: Weights,
 *   results?: Results, unscored?: Problem}} Inspection
 */

/** @type {Record<string, [number, number] | undefined>} */
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const [problem, inspection] = ["inspect-problem", "inspection"].map((id) => byId(id, HTMLElement));
/** The model that is shown, and how far its run had come. */
let drawn = { model: "", progress: "" };

function showRuns() {
  // A run that was kept is listed once, as its folder.
  const keptIn = state.board.find((run) => run.id === state.model)?.kept;
  const current = keptIn ? `folder:${keptIn.split("/").at(-1)}` : state.model;
  const own = state.board
    .filter((run) => run.has_model && !run.kept)
    .reverse()
    .map(
      ({ id, number, network, phase, step, steps, validation_accuracy, test_accuracy, after, samples }) => ({
        id,
        name: `run ${number}`,
        facts: [`${phase}, in memory`, `${step}/${steps} steps`, network],
        accuracies: [
          percent(validation_accuracy, samples.validation),
          percent(test_accuracy ?? after?.test, samples.test),
        ],
        isOpenable: true,
      }),
    );
  const stored = state.stored.map(({ id, name, has_model, run }) => ({
    id,
    name,
    facts: [
      run?.state ?? "a checkpoint",
      run?.planned ? `${run.done}/${run.planned} ${run.kind === "run" ? "epochs" : "trials"}` : "–",
      run?.layers ?? "–",
    ],
    accuracies: [
      percent(run?.validation_accuracy, run?.validation_samples),
      percent(run?.test_accuracy ?? run?.original_test_accuracy, run?.test_samples),
    ],
    isOpenable: has_model || run?.kind === "run",
  }));
  const rows = [...own, ...stored].map(({ id, name, facts, accuracies, isOpenable }) => ({
    cells: [isOpenable ? link(name, () => choose(id)) : name, ...facts, ...accuracies],
    isCurrent: id === current,
  }));
  patch(byId("runs", HTMLElement), table(["run", "state", "done", "layers", "validation", "test"], rows));
}

/**
 * @param {HTMLElement} place
 * @param {Row} label
 * @param {Row} predicted
 */
async function showSamples(place, label, predicted) {
  const [gallery, heading] = [make("div", { className: "pictures" }), make("h3")];
  const open = (/** @type {Sample} */ sample) => {
    openSample({ ...sample, caption: `A sample from the confusion matrix. Its label is ${label.name}.` });
    location.hash = "draw";
  };
  const addSome = async () => {
    const query = { model: state.model, label: label.class, predicted: predicted.class };
    /** @type {{count: number, samples: Sample[]}} */
    const { count, samples } = await get("samples", { ...query, from: gallery.children.length });
    gallery.append(...samples.map((sample) => figure(sample, () => open(sample))));
    heading.textContent = `${label.name} read as ${predicted.name}: ${count} sample${count === 1 ? "" : "s"}`;
    more.hidden = gallery.children.length >= count;
  };
  const refusal = make("p", { className: "problem", role: "alert", hidden: true });
  const more = make("button", { type: "button" }, "Show more");
  more.onclick = async () => {
    more.disabled = true;
    await attempt(refusal, addSome);
    more.disabled = false;
  };
  await addSome();
  const about = "Each caption gives the sample's number and the model's confidence. Choose one to see why.";
  fill(place, heading, make("p", { className: "caption" }, about), gallery, more, refusal);
  heading.scrollIntoView({ block: "nearest" });
  gallery.firstElementChild?.scrollIntoView({ block: "nearest" });
}

/**
 * Tab stops once in the matrix, and the arrows go on to the next cell that has samples.
 * @param {(HTMLButtonElement | null)[][]} cells
 * @param {number} row
 * @param {number} column
 * @param {KeyboardEvent} event
 */
function moveFrom(cells, row, column, event) {
  const arrow = ARROWS[event.key];
  if (!arrow) return;
  event.preventDefault();
  for (let far = 1; far < cells.length; far++) {
    const next = cells[row + far * arrow[0]]?.[column + far * arrow[1]];
    if (next) return next.focus();
  }
  // Nothing lies that way, so it goes by the diagonal, which reaches every row and column.
  const diagonal = (arrow[0] ? row : column) + arrow[0] + arrow[1];
  cells[diagonal]?.[diagonal]?.focus();
}

/**
 * @param {Row[]} rows
 * @param {HTMLElement | null} place For a cell's samples, if they can be shown.
 */
function matrix(rows, place) {
  const worst = Math.max(
    1,
    ...rows.flatMap(({ counts }, row) => counts.filter((_, column) => column !== row)),
  );
  /** @type {(HTMLButtonElement | null)[][]} */
  const cells = rows.map((label, row) =>
    label.counts.map((count, column) => {
      if (!count) return null;
      const title = `${label.name} read as ${rows[column].name}: ${count}`;
      const cell = make("button", { type: "button", title, ariaLabel: title, tabIndex: -1 }, String(count));
      const [colour, most] = row === column ? ["0 114 178", Math.max(...label.counts)] : ["213 94 0", worst];
      cell.style.background = `rgb(${colour} / ${0.1 + 0.5 * Math.sqrt(count / most)})`;
      cell.onkeydown = (event) => moveFrom(cells, row, column, event);
      cell.onclick = () => {
        for (const other of cells.flat()) other?.setAttribute("aria-pressed", String(other === cell));
        if (!place) return;
        showSamples(place, label, rows[column]).catch((error) =>
          fill(place, make("p", { className: "problem", role: "alert" }, error.message)),
        );
      };
      return cell;
    }),
  );
  cells.flat().find(Boolean)?.setAttribute("tabindex", "0");
  const className = rows.some(({ name }) => name.length > 2) ? "turned" : "";
  const names = rows.map(({ name }) =>
    make("th", { scope: "col", title: name }, make("span", { className }, name)),
  );
  const lines = rows.map(({ name }, row) =>
    make(
      "tr",
      {},
      make("th", { scope: "row", title: name }, name),
      ...cells[row].map((cell) => make("td", {}, cell)),
    ),
  );
  const head = make("thead", {}, make("tr", {}, make("th"), ...names));
  const whole = make(
    "table",
    { className: `matrix${rows.length > 20 ? " many" : ""}` },
    head,
    make("tbody", {}, ...lines),
  );
  return make("div", { className: "scroll" }, whole);
}

/**
 * @param {Results} results
 * @param {boolean} hasSamples
 */
async function showResults(results, hasSamples) {
  const hint = make("p", { className: "placeholder" }, "Choose a cell to see its samples.");
  const samples = hasSamples ? make("div", { className: "rest" }, hint) : null;
  const legend = "A row for each true class, and a column for each answer. Blue is right, and orange wrong.";
  const classes = table(
    results.table.header,
    results.table.rows.map((cells) => ({ cells })),
    false,
  );
  const reliability = make("div", { className: "rest" }, await charts(results.charts));
  return [
    make("p", { className: "caption" }, results.about),
    figures(results.figures),
    make("h2", {}, "Confusion matrix"),
    make("p", { className: "caption" }, legend),
    make("div", { className: "beside" }, matrix(results.matrix, samples), samples),
    make("h2", {}, "Each class, and how far its confidence can be trusted"),
    make("div", { className: "beside" }, classes, reliability),
  ];
}

async function inspect() {
  const stored = state.stored.find(({ id }) => id === state.model);
  const wanted = { model: state.model, progress: JSON.stringify(stored?.run) };
  if (wanted.model === drawn.model && wanted.progress === drawn.progress) return;
  if (wanted.model !== drawn.model)
    fill(inspection, wanted.model && make("p", { className: "note" }, "Scoring…"));
  drawn = { model: wanted.model, progress: "" };
  if (!wanted.model) return;
  /** @type {Inspection} */
  const found = await get("inspect", { model: wanted.model }).catch((error) => {
    fill(inspection);
    throw error;
  });
  const name = stored?.name ?? wanted.model.replace("studio:", "Run ");
  const notes = [found.progress, found.unscored && sentence(found.unscored), ...found.notes];
  fill(
    inspection,
    make("h2", {}, found.network ? `${name}: ${found.network}` : name),
    ...notes.map((note) => note && make("p", { className: "note" }, note)),
    ...(found.results ? await showResults(found.results, !found.unscored) : []),
    found.charts.length > 0 && make("div", {}, make("h2", {}, "Training"), await charts(found.charts)),
    ...(found.weights ? weights(found.weights) : []),
  );
  drawn = wanted;
}

export function startInspecting() {
  const update = oneAtATime(() => attempt(problem, inspect));
  for (const event of ["runs", "model", "screen"]) {
    changes.addEventListener(event, () => {
      if (byId("inspect-screen", HTMLElement).hidden) return;
      showRuns();
      update();
    });
  }
}
