// The Teach screen: the drawings that were collected, and fine-tuning on them.

/** @import {Sample} from "./api.js" */
import { get, oneAtATime, post, startRun } from "./api.js";
import { attempt, byId, figure, fill, link, make, say } from "./dom.js";
import { changes, refresh, state } from "./models.js";
import { Watch } from "./watch.js";

/** @typedef {Sample & {name: string, class: string}} Drawing */

const [form, problem] = [byId("lesson", HTMLFormElement), byId("teach-problem", HTMLElement)];
const start = byId("fine-tune", HTMLButtonElement);
const drawingsProblem = byId("drawings-problem", HTMLElement);
const update = oneAtATime(() => attempt(drawingsProblem, showDrawings));

/** The chosen model's run, if it is the studio's own. */
function ownRun() {
  return state.board.find((run) => run.id === state.model);
}

/** @param {string} name */
async function remove(name) {
  const note = byId("deleted", HTMLElement);
  const restore = async () => {
    await post("drawings/restore", { name });
    say(note, "");
    await update();
  };
  await post("drawings/remove", { name });
  await update();
  fill(
    note,
    `${name} was deleted. `,
    link("Undo", () => attempt(drawingsProblem, restore)),
  );
  note.hidden = false;
}

/** @param {Drawing} drawing */
function removable(drawing) {
  // By the second click of a double click, the next drawing may lie under the pointer.
  const onclick = (/** @type {MouseEvent} */ { detail }) =>
    detail > 1 || attempt(drawingsProblem, () => remove(drawing.name));
  const [shown, button] = [figure(drawing), link("Delete", onclick)];
  button.ariaLabel = `Delete ${drawing.name}`;
  shown.append(button);
  return shown;
}

async function showDrawings() {
  if (!state.model) return;
  /** @type {{folder: string, count: number, drawings: Drawing[]}} */
  const { folder, count, drawings } = await get("drawings", { model: state.model });
  const classes = [...new Set(drawings.map((drawing) => drawing.class))].sort();
  const groups = classes.flatMap((name) => [
    make("h3", {}, `Class ${name}`),
    make(
      "div",
      { className: "pictures" },
      ...drawings.filter((drawing) => drawing.class === name).map(removable),
    ),
  ]);
  const some = drawings.length < count ? ` These are the newest ${drawings.length}.` : "";
  const about = count
    ? [`${count} saved in ${folder}. Each caption gives the chosen model's answer.${some}`]
    : ["None yet. ", make("a", { href: "#draw" }, "Draw one"), ", say what it is, and add it."];
  fill(byId("drawings", HTMLElement), make("p", { className: "caption" }, ...about), ...groups);
  start.disabled = count === 0;
}

function showForm() {
  const own = ownRun();
  const keeping =
    own && !own.kept
      ? ` Run ${own.number} is saved to disk first, so that the fine-tuning can be repeated.`
      : "";
  byId("lesson-help", HTMLElement).textContent =
    "Trains a copy of the chosen model on your drawings, mixed with samples of its own training data so that it " +
    `keeps what it knew.${keeping}`;
}

export function startTeaching() {
  const hint = "Fine-tune to see what the model gains on your drawings, and what that costs on the test set.";
  const watch = new Watch(byId("teach-watch", HTMLElement), form, true, hint);
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(problem, async () => {
      const own = ownRun();
      /** @type {{model: string}} */
      const { model } = own ? await post("keep", { run: own.number }) : state;
      const { run } = await startRun("teach", { model }, form);
      watch.follow(run);
      await refresh();
    });
  };
  form.oninput = () => say(problem, "");
  changes.addEventListener("runs", showForm);
  for (const event of ["model", "screen"]) {
    changes.addEventListener(event, () => {
      showForm();
      if (!byId("teach-screen", HTMLElement).hidden) update();
    });
  }
}
