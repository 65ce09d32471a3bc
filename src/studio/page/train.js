// The Train screen: a form of `train`'s flags, and the runs that it starts.

import { post, startRun } from "./api.js";
import { attempt, byId, fill, make } from "./dom.js";
import { changes, isUnderWay, refresh } from "./models.js";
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
/** What sets each flag's field. @type {Map<string, (value: string) => void>} */
const setters = new Map();

/** @param {Field} field */
function control({ flag, help, choices }) {
  const input = choices.length
    ? make("select", { name: flag }, ...choices.map((choice) => make("option", {}, choice)))
    : make("input", { name: flag, placeholder: EMPTY[flag] ?? "", autocomplete: "off", spellcheck: false });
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
  slider.oninput = () => set(String(stops[slider.valueAsNumber]));
  input.onchange = () => set(input.value);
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
 * @param {Form} description
 * @param {string} where
 * @param {boolean} isGpu
 */
export function startTraining({ parts, presets, optimizers }, where, isGpu) {
  const [preset, eager] = [byId("preset", HTMLSelectElement), byId("eager", HTMLInputElement)];
  const stop = byId("stop", HTMLButtonElement);
  const watch = new Watch(byId("train-watch", HTMLElement), false, "Press Train to watch a network learn.");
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

  form.onchange = ({ target }) => {
    const recipe = [...setters.keys()].filter((flag) => flag !== "backend");
    if (target === preset) take(presets[preset.selectedIndex], recipe);
    if (target instanceof HTMLSelectElement && target.name === "optimizer") {
      take(optimizers[target.selectedIndex], ["lr", "weight-decay"]);
    }
    if (eager.checked && target !== eager) start();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    start();
  };
  stop.onclick = () => attempt(problem, () => post("stop").then(refresh));
  changes.addEventListener("runs", () => {
    stop.disabled = !isUnderWay();
  });
}
