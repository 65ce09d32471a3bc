// What all screens share: the runs there are, and the model that this tab has chosen.

/** @import {Run} from "./api.js" */
import { get, oneAtATime } from "./api.js";
import { byId, fill, make, percent, say } from "./dom.js";

/**
 * The given model, or a folder of the runs folder, with its line of `runs --json`.
 * @typedef {object} Stored
 * @property {string} id
 * @property {string} name
 * @property {boolean} has_model
 * @property {null | {kind: string, state: string, layers: string | null, done: number | null,
 *   planned: number | null, validation_accuracy: number | null, test_accuracy: number | null,
 *   original_test_accuracy: number | null, validation_samples: number | null, test_samples: number | null}} run
 */

/** Milliseconds between looks at the board: just after a start, during a run, and otherwise. */
const [EAGER, BUSY, IDLE] = [20, 250, 1500];

export const state = {
  /** Empty while there is none. */
  model: "",
  /** @type {Run[]} */
  board: [],
  /** @type {Stored[]} */
  stored: [],
};

/** It announces "model", "runs" and "screen" when they change. */
export const changes = new EventTarget();

const chooser = byId("model", HTMLSelectElement);
let [timer, eagerUntil, storedAt] = [0, 0, Number.NEGATIVE_INFINITY];

/** @param {string} id */
export function choose(id) {
  if (id === state.model) return;
  state.model = id;
  showChoice();
  changes.dispatchEvent(new Event("model"));
}

export function isUnderWay() {
  return state.board.some((run) => run.is_under_way);
}

/**
 * Whether fine-tuning has cost a model more than two points on the test set.
 * @param {Run} run
 */
export function isRuined({ before, after }) {
  return (before?.test ?? 0) - (after?.test ?? 1) > 0.02;
}

function choices() {
  const own = state.board.filter((run) => run.has_model).reverse();
  const stored = state.stored.filter(({ id, has_model }) => has_model || id === state.model);
  return [
    ...own.map((run) => ({
      id: run.id,
      name: `run ${run.number}: ${run.network}${run.is_fine_tuning ? ", fine-tuned" : ""}`,
      accuracy: run.test_accuracy ?? run.after?.test,
      samples: run.samples.test,
    })),
    ...stored.map(({ id, name, run }) => ({
      id,
      name,
      accuracy: run?.test_accuracy ?? run?.original_test_accuracy,
      samples: run?.test_samples,
    })),
  ];
}

function showChoice() {
  const options = choices().map(({ id, name, accuracy, samples }) =>
    make("option", { value: id }, accuracy ? `${name} (${percent(accuracy, samples)})` : name),
  );
  if (!options.length) options.push(make("option", { value: "" }, "none yet"));
  // To rebuild it would close its list under the user's hand.
  if (options.map((option) => option.text).join("") !== chooser.textContent) fill(chooser, ...options);
  chooser.value = state.model;

  const first = state.board.findLast((run) => run.is_under_way);
  const progress =
    first && `A first model is being trained: ${Math.floor((100 * first.step) / first.steps)}% done.`;
  say(
    byId("waiting", HTMLElement),
    state.model ? "" : progress || "There is no model yet. Make one under Train.",
  );
}

/** @param {Run[]} before */
function followBoard(before) {
  const isNew = (/** @type {Run} */ run) => !before.some((old) => old.id === run.id && old.has_model);
  const own = state.board.findLast((run) => run.has_model && run.started_by === "this tab" && isNew(run));
  const all = choices();
  if (own && !own.has_diverged && !isRuined(own)) choose(own.id);
  else if (!all.some(({ id }) => id === state.model)) choose(all[0]?.id ?? "");
}

const poll = oneAtATime(async () => {
  clearTimeout(timer);
  try {
    const before = { ...state };
    if (performance.now() - storedAt > IDLE) {
      storedAt = performance.now();
      state.stored = await get("models");
    }
    state.board = await get("board");
    followBoard(before.board);
    showChoice();
    if (!isUnderWay())
      for (const refusal of document.querySelectorAll("[data-busy]")) refusal.setAttribute("hidden", "");
    if (JSON.stringify(before) !== JSON.stringify(state)) changes.dispatchEvent(new Event("runs"));
    byId("offline", HTMLElement).hidden = true;
  } catch {
    byId("offline", HTMLElement).hidden = false;
  }
  const busy = performance.now() < eagerUntil ? EAGER : BUSY;
  timer = setTimeout(poll, isUnderWay() ? busy : IDLE);
});

/** Looks at the runs now. On a GPU one that has just started is about to end, so it keeps looking. */
export function refresh() {
  [eagerUntil, storedAt] = [performance.now() + 500, Number.NEGATIVE_INFINITY];
  return poll();
}

chooser.onchange = () => choose(chooser.value);
