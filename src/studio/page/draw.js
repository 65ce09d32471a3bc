// The Draw screen: from strokes, a photo or a sample to the answer and the reasons for it.

/** @import {Picture, Sample} from "./api.js" */
import { bytesOf, get, oneAtATime, post } from "./api.js";
import { attempt, byId, figure, fill, make, pictures, say } from "./dom.js";
import { changes, state } from "./models.js";
import { Pad } from "./pad.js";

/**
 * @typedef {{classes: string[], probabilities: number[], answer: number, uncertain: boolean, given: Sample,
 *   evidence: Picture, layers: Picture[]}} Explanation
 * @typedef {{sample: Sample, uncertain: boolean}} Digit
 * @typedef {{text: string, uncertain: boolean, digits: Digit[]}} Row
 * @typedef {{rows: Row[], notes: string[], first: Explanation}} Reading
 * @typedef {File[] | Sample | null} Source
 */

const [problem, digits, added] = ["draw-problem", "digits", "added"].map((id) => byId(id, HTMLElement));
const truth = byId("truth", HTMLSelectElement);
const undoButton = byId("take-back", HTMLButtonElement);
const update = oneAtATime(() => attempt(problem, read));
const pad = new Pad(byId("pad", HTMLCanvasElement), () => replaceSource(null), update);

/** What is read, unless that is the pad. @type {Source} */
let source = null;
/** Counts the changes after which an answer that is still on its way is out of date. */
let edition = 0;
/** For each edit, what takes it back. @type {(() => void)[]} */
const undoing = [];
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

/**
 * Begins an edit that can be taken back.
 * @param {Source} next
 */
function replaceSource(next) {
  const [earlier, restorePad] = [source, pad.snapshot()];
  undoing.push(() => {
    source = earlier;
    restorePad();
  });
  undoButton.disabled = false;
  source = next;
  edition++;
}

function undo() {
  undoing.pop()?.();
  undoButton.disabled = undoing.length === 0;
  edition++;
  update();
}

/**
 * @param {Explanation | null} explanation
 * @param {string} subject What the correction calls the digit.
 * @param {boolean} isDisputed Whether the page reader has doubts of its own.
 */
function show(explanation, subject = "This digit", isDisputed = false) {
  shown = explanation;
  say(added, "");
  byId("reading", HTMLElement).hidden = !explanation;
  byId("draw-empty", HTMLElement).hidden = Boolean(explanation);
  if (!explanation) return fill(byId("activity", HTMLElement));
  const { classes, probabilities, answer, uncertain, given, evidence, layers } = explanation;
  const name = make("strong", { className: classes[answer].length > 2 ? "word" : "" }, classes[answer]);
  const confidence = `${(100 * probabilities[answer]).toFixed(1)}%`;
  fill(
    byId("answer", HTMLElement),
    name,
    uncertain || isDisputed ? `uncertain, at ${confidence}` : `${confidence} sure`,
  );
  fill(byId("question", HTMLElement), `Wrong? ${subject}, read as ${classes[answer]}, is`);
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

/**
 * @param {Digit} digit
 * @param {string} [subject]
 */
async function explain({ sample, uncertain }, subject) {
  const asked = ++edition;
  const explanation = await post("explain", { model: state.model }, bytesOf(sample));
  if (asked === edition) show(explanation, subject, uncertain);
}

/**
 * One row as text that can be copied, above its digits.
 * @param {Row} row
 * @param {string} name
 * @param {boolean} isPictured
 */
function rowOf({ text, uncertain, digits: found }, name, isPictured) {
  const choice = (/** @type {Digit} */ digit, /** @type {number} */ nth) =>
    figure(
      { ...digit.sample, caption: `${digit.sample.caption}${digit.uncertain ? " ?" : ""}` },
      (pressed) => {
        for (const button of digits.querySelectorAll("button[aria-pressed]")) button.ariaPressed = "false";
        pressed.ariaPressed = "true";
        attempt(problem, () => explain(digit, `Digit ${nth + 1} of ${name}`));
      },
    );
  const copy = make("button", { type: "button", className: "link", ariaLabel: `Copy ${name}` }, "Copy");
  copy.onclick = () => attempt(problem, () => navigator.clipboard.writeText(text));
  return make(
    "div",
    { className: "written-row" },
    make(
      "p",
      {},
      make("code", {}, text),
      uncertain && make("span", { className: "caption" }, "uncertain"),
      copy,
    ),
    isPictured && make("div", { className: "pictures small" }, ...found.map(choice)),
  );
}

/** @param {{name: string, reading: Reading}[]} pages */
function showPages(pages) {
  const count = pages.flatMap(({ reading }) => reading.rows).flatMap((row) => row.digits).length;
  const nameOf = (/** @type {string} */ page, /** @type {number} */ row) =>
    `row ${row + 1}${pages.length > 1 ? ` in ${page}` : ""}`;
  const parts = pages.flatMap(({ name, reading: { rows, notes } }) => [
    pages.length > 1 && make("h2", {}, name),
    notes.length > 0 && make("p", { className: "note" }, notes.join(" ")),
    ...rows.map((row, nth) => rowOf(row, nameOf(name, nth), count > 1)),
  ]);
  const hint = make("p", { className: "caption" }, `It found ${count} digits; choose one to see why.`);
  fill(digits, ...parts, count > 1 && hint);
  digits.querySelector("figure button")?.setAttribute("aria-pressed", "true");
  const [{ name, reading }] = pages;
  const subject = count > 1 ? `Digit 1 of ${nameOf(name, 0)}` : undefined;
  show(reading.first, subject, reading.rows[0].digits[0].uncertain);
}

/**
 * Reads each picture, and gives the reasons why some could not be read.
 * @param {{name: string, body: Blob | Uint8Array<ArrayBuffer>}[]} all
 */
async function readPages(all) {
  /** @type {{pages: {name: string, file: Blob | null, reading: Reading}[], problems: string[]}} */
  const { pages, problems } = { pages: [], problems: [] };
  for (const { name, body } of all) {
    try {
      const reading = await post("read", { model: state.model, name }, body);
      pages.push({ name, file: body instanceof Blob ? body : null, reading });
    } catch (error) {
      problems.push(error instanceof Error ? error.message : String(error));
    }
  }
  return { pages, problems };
}

function showNothing() {
  fill(digits);
  show(null);
}

async function read() {
  if (!state.model || (!source && pad.isEmpty)) return showNothing();
  if (source && !Array.isArray(source)) {
    fill(digits, make("p", { className: "note" }, source.caption));
    return explain({ sample: source, uncertain: false });
  }
  const asked = edition;
  const files = source?.map((file) => ({ name: file.name, body: file }));
  const { pages, problems } = await readPages(files ?? [{ name: "the drawing", body: pad.picture() }]);
  if (asked !== edition) return;
  if (pages.length) showPages(pages);
  else showNothing();
  // The start of a stroke is no digit yet.
  if (problems.length && !pad.isDrawing) throw new Error(problems.join("\n"));
}

/**
 * Puts a sample on the pad, and explains it.
 * @param {Sample} sample
 */
export async function openSample(sample) {
  const image = make("img", { src: sample.src });
  await image.decode();
  replaceSource(sample);
  pad.clear(image);
  await update();
}

/**
 * The pad keeps what it has unless at least one of the files can be read.
 * @param {FileList | null | undefined} list
 * @param {number} limit
 */
async function openPhotos(list, limit) {
  const files = [...(list ?? [])];
  if (!files.length || !state.model) return;
  location.hash = "draw";
  const asked = ++edition;
  const fitting = files.filter((file) => file.size <= limit);
  const { pages, problems } = await readPages(fitting.map((file) => ({ name: file.name, body: file })));
  for (const { name } of files.filter((file) => file.size > limit))
    problems.push(`${name} is over the limit of ${limit >> 20} MiB. Scale it down.`);
  // Only what the server has taken is unpacked here.
  const first = pages[0]?.file;
  const bitmap = first ? await createImageBitmap(first).catch(() => null) : null;
  if (asked !== edition) return;
  if (pages.length) {
    replaceSource(fitting.filter((file) => pages.some((page) => page.file === file)));
    pad.clear(bitmap);
    showPages(pages);
  }
  say(problem, problems.join("\n"));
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
    replaceSource(null);
    pad.clear();
    showNothing();
    update();
  };
  undoButton.onclick = undo;
  byId("choose", HTMLElement).onclick = () => photo.click();
  photo.onchange = () => {
    openPhotos(photo.files, limit);
    photo.value = "";
  };
  byId("example", HTMLElement).onclick = () =>
    attempt(
      problem,
      async () => state.model && openSample(await get("example", { model: state.model, nth: nth++ })),
    );
  byId("correction", HTMLFormElement).onsubmit = (event) => {
    event.preventDefault();
    attempt(byId("correction-problem", HTMLElement), addDrawing);
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openPhotos(event.dataTransfer?.files, limit);
  };
  document.onpaste = (event) => openPhotos(event.clipboardData?.files, limit);
  changes.addEventListener("model", update);
}
