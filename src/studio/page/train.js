// The Train screen: a form of `train`'s flags, and the runs that it starts.

import { startRun } from "./api.js";
import { attempt, byId, fill, make, say } from "./dom.js";
import { refresh } from "./models.js";
import { Watch } from "./watch.js";

/**
 * @typedef {{flag: string, help: string, choices: string[]}} Field
 * @typedef {{name: string, values: Record<string, string | undefined>}} Named
 * @typedef {{parts: {name: string, fields: Field[]}[], presets: Named[], optimizers: Named[]}} Form
 */

/** The stops of the flags that have a slider. @type {Record<string, number[] | undefined>} */
const SLIDERS = {
  lr: [0.00001, 0.00003, 0.0001, 0.0003, 0.001, 0.002, 0.004, 0.01, 0.03, 0.1, 0.3, 1],
  epochs: [1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100],
  dropout: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
  "augment-strength": [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5],
};
/** What an empty field stands for. @type {Record<string, string | undefined>} */
const EMPTY = { limit: "all samples", validation: "automatic" };

const [form, problem] = [byId("settings", HTMLFormElement), byId("train-problem", HTMLElement)];
const [preset, eager] = [byId("preset", HTMLSelectElement), byId("eager", HTMLInputElement)];
/** What sets each flag's field. @type {Map<string, (value: string) => void>} */
const setters = new Map();
/** The flags that the user has set since the last preset, which a change of the optimizer leaves alone. */
const typed = new Set();

/** @param {Field} field */
function control({ flag, help, choices }) {
  const input = choices.length
    ? make("select", { name: flag }, ...choices.map((choice) => make("option", {}, choice)))
    : make("input", { name: flag, autocomplete: "off", spellcheck: false });
  const stops = SLIDERS[flag] ?? [];
  const slider = make("input", {
    type: "range",
    max: String(stops.length - 1),
    ariaLabel: `${flag}, as a slider`,
  });
  const set = (/** @type {string} */ value) => {
    input.value = slider.ariaValueText = value;
    slider.value = String(stops.findLastIndex((stop) => stop <= Number(value)));
  };
  const enter = (/** @type {string} */ value) => {
    typed.add(flag);
    set(value);
  };
  slider.oninput = () => enter(String(stops[slider.valueAsNumber]));
  input.onchange = () => enter(input.value);
  setters.set(flag, set);
  return make(
    "div",
    {},
    make("label", { className: "field", title: help }, flag, input),
    stops.length > 0 && slider,
  );
}

/**
 * @param {Named | undefined} named
 * @param {string[]} flags
 */
function take(named, flags) {
  for (const flag of flags) setters.get(flag)?.(named?.values[flag] ?? "");
}

/**
 * An empty field stands for the default of `train`, which depends on the optimizer.
 * @param {Named[]} optimizers
 */
function showDefaults(optimizers) {
  const defaults = optimizers.find(({ name }) => name === new FormData(form).get("optimizer"));
  for (const input of form.querySelectorAll("input")) {
    if (input.name) input.placeholder = defaults?.values[input.name] ?? EMPTY[input.name] ?? "";
  }
}

/** The form lasts through a reload of its tab. */
function store() {
  const values = Object.fromEntries(new FormData(form));
  const stored = { values, typed: [...typed], preset: preset.selectedIndex, eager: eager.checked };
  sessionStorage.setItem("settings", JSON.stringify(stored));
}

function restore() {
  /** @type {{values: Record<string, string>, typed: string[], preset: number, eager: boolean} | null} */
  const stored = JSON.parse(sessionStorage.getItem("settings") ?? "null");
  if (!stored) return;
  take({ name: "", values: stored.values }, [...setters.keys()]);
  for (const flag of stored.typed) typed.add(flag);
  preset.selectedIndex = stored.preset;
  eager.checked = stored.eager;
}

/**
 * @param {Form} description
 * @param {string} where
 * @param {boolean} isGpu
 */
export function startTraining({ parts, presets, optimizers }, where, isGpu) {
  const watch = new Watch(
    byId("train-watch", HTMLElement),
    form,
    false,
    "Press Train to watch a network learn.",
  );
  const start = () =>
    attempt(problem, async () => {
      const { run } = await startRun("train", {}, form);
      watch.follow(run);
      await refresh();
    });

  const fieldsets = parts.map(({ name, fields }) =>
    make(
      "fieldset",
      {},
      make("legend", {}, name),
      make("div", { className: "fields" }, ...fields.map(control)),
    ),
  );
  const help =
    "Each field is a flag of train. Write layers as 256,128 and convolutions as 32,pool,64,pool, or none.";
  fill(byId("fields", HTMLElement), ...fieldsets, make("p", { className: "caption" }, help));
  fill(preset, ...presets.map(({ name }) => make("option", {}, name)));
  take(presets[0], [...setters.keys()]);
  byId("where", HTMLElement).textContent = where;
  eager.checked = isGpu;
  restore();
  showDefaults(optimizers);

  form.onchange = ({ target }) => {
    const recipe = [...setters.keys()].filter((flag) => flag !== "backend");
    if (target === preset) {
      take(presets[preset.selectedIndex], recipe);
      typed.clear();
    }
    if (target instanceof HTMLSelectElement && target.name === "optimizer") {
      take(
        optimizers[target.selectedIndex],
        ["lr", "weight-decay"].filter((flag) => !typed.has(flag)),
      );
    }
    showDefaults(optimizers);
    store();
    if (eager.checked && target !== eager) start();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    start();
  };
  form.oninput = () => say(problem, "");
}
