// The Draw screen: from strokes, a photo or a sample to the answer and the reasons for it.

/** @import {Picture, Sample} from "./api.js" */
import { bytesOf, get, oneAtATime, post } from "./api.js";
import { attempt, byId, figure, fill, make, pictures, say } from "./dom.js";
import { changes, state } from "./models.js";
import { Pad } from "./pad.js";

/**
 * @typedef {{classes: string[], probabilities: number[], answer: number, uncertain: boolean, given: Sample,
 *   evidence: Picture, layers: Picture[]}} Explanation
 * @typedef {{rows: Sample[][], notes: string[], first: Explanation}} Reading
 */

const [problem, digits, added] = ["draw-problem", "digits", "added"].map((id) => byId(id, HTMLElement));
const truth = byId("truth", HTMLSelectElement);
const update = oneAtATime(() => attempt(problem, read));
const pad = new Pad(byId("pad", HTMLCanvasElement), () => {
  source = null;
  update();
});

/** What is read, unless that is the pad. @type {File | Sample | null} */
let source = null;
/** @type {Explanation | null} */
let shown = null;

/** @param {Explanation} explanation */
function showProbabilities({ classes, probabilities, answer }) {
  const bars = classes.map((name, index) => {
    const bar = make("span");
    bar.style.width = `${100 * probabilities[index]}%`;
    return make(
      "li",
      { className: index === answer ? "chosen" : "" },
      make("span", { className: "name" }, name),
      make("span", { className: "track" }, bar),
      make("span", { className: "share" }, `${(100 * probabilities[index]).toFixed(1)}%`),
    );
  });
  const [list, longest] = [
    byId("probabilities", HTMLElement),
    Math.max(...classes.map((name) => name.length)),
  ];
  list.classList.toggle("many", classes.length > 20 && longest < 4);
  list.style.setProperty("--names", `${longest + 0.6}ch`);
  fill(list, ...bars);
}

/** @param {Explanation | null} explanation */
function show(explanation) {
  shown = explanation;
  say(added, "");
  byId("reading", HTMLElement).hidden = !explanation;
  byId("draw-empty", HTMLElement).hidden = Boolean(explanation);
  if (!explanation) return fill(byId("activity", HTMLElement));
  const { classes, probabilities, answer, uncertain, given, evidence, layers } = explanation;
  const name = make("strong", { className: classes[answer].length > 2 ? "word" : "" }, classes[answer]);
  const confidence = `${(100 * probabilities[answer]).toFixed(1)}%`;
  fill(byId("answer", HTMLElement), name, uncertain ? `uncertain, at ${confidence}` : `${confidence} sure`);
  fill(byId("seen", HTMLElement), figure(given), figure(evidence));
  showProbabilities(explanation);
  const options = classes.map((each, index) => make("option", { value: String(index) }, each));
  fill(truth, make("option", { value: "" }, "choose…"), ...options);
  const about = layers.length
    ? "From the input to the output. Each square is one output: white at zero, orange above and blue below."
    : "A linear model has no hidden layers.";
  const heading = make("h2", {}, "The hidden layers' activity");
  const caption = make("p", { className: "caption" }, about);
  fill(byId("activity", HTMLElement), heading, caption, pictures(layers, "layers"));
}

/** @param {Sample} sample */
async function explain(sample) {
  show(await post("explain", { model: state.model }, bytesOf(sample)));
}

/** @param {Reading} reading */
function showDigits({ rows, notes }) {
  const choice = (/** @type {Sample} */ sample) =>
    figure(sample, (pressed) => {
      for (const button of digits.querySelectorAll("button")) button.ariaPressed = String(button === pressed);
      attempt(problem, () => explain(sample));
    });
  const several = rows.flat().length > 1 ? rows : [];
  const texts = several.length
    ? [`It found ${rows.flat().length} digits; choose one to see why.`, ...notes]
    : notes;
  fill(
    digits,
    texts.length > 0 && make("p", { className: "note" }, texts.join(" ")),
    ...several.map((row) => make("div", { className: "pictures small" }, ...row.map(choice))),
  );
  digits.querySelector("button")?.setAttribute("aria-pressed", "true");
}

async function read() {
  try {
    if (!state.model || (!source && pad.isEmpty)) {
      fill(digits);
      show(null);
    } else if (source && !(source instanceof File)) {
      fill(digits, make("p", { className: "note" }, source.caption));
      await explain(source);
    } else {
      const query = { model: state.model, name: source?.name ?? "the drawing" };
      /** @type {Reading} */
      const reading = await post("read", query, source ?? pad.picture());
      showDigits(reading);
      show(reading.first);
    }
  } catch (error) {
    fill(digits);
    show(null);
    // The start of a stroke is no digit yet.
    if (!pad.isDrawing) throw error;
  }
}

/**
 * Puts a sample on the pad, and explains it.
 * @param {Sample} sample
 */
export async function openSample(sample) {
  const image = make("img", { src: sample.src });
  await image.decode();
  source = sample;
  pad.clear(image);
  await update();
}

/**
 * @param {File | undefined} file
 * @param {number} limit
 */
async function openPhoto(file, limit) {
  if (!file) return;
  location.hash = "draw";
  source = null;
  pad.clear();
  await update();
  if (file.size > limit)
    return say(problem, `${file.name} is over the limit of ${limit >> 20} MiB. Scale it down.`);
  source = file;
  await update();
  // Only what the server has taken is unpacked here.
  const bitmap = shown && (await createImageBitmap(file).catch(() => null));
  if (source === file) pad.clear(bitmap);
}

async function addDrawing() {
  if (!shown) return;
  /** @type {{file: string, count: number}} */
  const { file, count } = await post(
    "drawings",
    { model: state.model, class: truth.value },
    bytesOf(shown.given),
  );
  const saved = `Saved as ${file}. Drawings so far: ${count}. `;
  fill(added, saved, make("a", { href: "#teach" }, "Teach the model"));
  added.hidden = false;
}

/** @param {number} limit The most bytes of a photo. */
export function startDrawing(limit) {
  const photo = byId("photo", HTMLInputElement);
  let nth = 0;
  pad.clear();
  byId("clear", HTMLElement).onclick = () => {
    source = null;
    pad.clear();
    update();
  };
  byId("choose", HTMLElement).onclick = () => photo.click();
  photo.onchange = () => {
    openPhoto(photo.files?.[0], limit);
    photo.value = "";
  };
  byId("example", HTMLElement).onclick = () =>
    attempt(
      problem,
      async () => state.model && openSample(await get("example", { model: state.model, nth: nth++ })),
    );
  byId("correction", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    attempt(problem, addDrawing);
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openPhoto(event.dataTransfer?.files[0], limit);
  };
  document.onpaste = (event) => openPhoto(event.clipboardData?.files[0], limit);
  changes.addEventListener("model", update);
}
