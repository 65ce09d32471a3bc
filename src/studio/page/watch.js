// Watches the studio's runs of one kind: their state, their curves, and frames of the network as it learns.

/** @import {Picture, Run, Scores, Weights} from "./api.js" */
import { get, oneAtATime, post, sentence } from "./api.js";
import {
  attempt,
  charts,
  figures,
  fill,
  link,
  make,
  patch,
  percent,
  pictures,
  say,
  table,
  weights,
} from "./dom.js";
import { changes, choose, isRuined, isUnderWay, refresh, state } from "./models.js";

/** Milliseconds that a frame is shown in a replay. */
const FRAME_TIME = 220;

/** @param {Run} run */
function headline({ number, network, phase, step, steps, started_by, is_under_way, is_stopping }) {
  const done = `${step.toLocaleString("en")} of ${steps.toLocaleString("en")} steps`;
  const how = {
    starting: "is getting ready; a new kind of network has its kernels compiled first",
    training: `has taken ${done}`,
    scoring: "is being scored",
    finished: "has finished",
    stopped: `was stopped after ${done}`,
    failed: "has failed",
  };
  const origins = {
    "this tab": "",
    studio: " It is the first model, which the studio started.",
    "other tab": " Another tab started it.",
    "closed tab": " The tab that started it was closed.",
  };
  return `Run ${number}, ${network}, ${is_stopping ? "is stopping" : how[phase]}.${is_under_way ? origins[started_by] : ""}`;
}

/**
 * @param {Run} run
 * @param {keyof Scores} set
 */
function change({ before, after, samples }, set) {
  const show = (/** @type {Scores | null} */ scores) => percent(scores?.[set], samples[set]);
  return typeof before?.[set] === "number" ? `${show(before)} → ${show(after)}` : "–";
}

/**
 * @param {Run} run
 * @returns {string[][]}
 */
function results(run) {
  if (run.is_fine_tuning) {
    return [
      [change(run, "drawings"), "on your drawings"],
      [change(run, "test"), "on the test set"],
    ];
  }
  return [
    [percent(run.test_accuracy, run.samples.test), "test accuracy"],
    [percent(run.validation_accuracy, run.samples.validation), "validation accuracy"],
    [`${Number(run.seconds.toPrecision(3))} s`, "training time"],
  ];
}

/** @param {Run} run */
function damage(run) {
  const text =
    `Fine-tuning has harmed the model: its test accuracy went ${change(run, "test")}. ` +
    "The earlier model stays chosen. Check the drawings' labels, or try a lower lr.";
  return isRuined(run) && make("p", { className: "problem", role: "alert" }, text);
}

/** @param {Run} run */
function fineTuningNote({ replayed, left_out }) {
  const replay = replayed
    ? `${replayed.toLocaleString("en")} of the model's own training samples are mixed in.`
    : "";
  const seen = left_out === 1 ? "1 test sample that it was" : `${left_out} test samples that it was`;
  return left_out ? `${replay} The test score leaves out ${seen} fine-tuned on.` : replay;
}

/**
 * A browser would break a line between a flag's dashes.
 * @param {string} command
 */
function words(command) {
  return command.split(/( )/).map((word) => (word === " " ? word : make("span", {}, word)));
}

export class Watch {
  /** The run and the frame that are shown; 0 and null follow the latest. */
  #number = 0;
  /** @type {number | null} */
  #frame = null;
  #drawn = { curves: "", frame: "" };
  #timer = 0;
  /** The runs that the user has put into the charts, or taken out of them. @type {Map<number, boolean>} */
  #charted = new Map();
  /** The run that is being written to the disk. */
  #keeping = 0;
  #stop;
  #brief;
  #status = make("p", { className: "note", role: "status" });
  #progress = make("progress", { ariaLabel: "Steps taken" });
  #problem = make("p", { className: "problem", role: "alert", hidden: true });
  #summary = make("div");
  #slider = make("input", { type: "range", min: "0", ariaLabel: "The moment of training that is shown" });
  #moment = make("span");
  #snapshot = make("div");
  #curves = make("div");
  #list = make("div");
  #whole;
  #placeholder;
  #isFineTuning;
  #update = oneAtATime(() => this.#fetchPictures().catch(() => {}));

  /**
   * @param {HTMLElement} place
   * @param {HTMLFormElement} form The form that starts such runs. It has a Stop button and a line for a phone.
   * @param {boolean} isFineTuning
   * @param {string} placeholder
   */
  constructor(place, form, isFineTuning, placeholder) {
    this.#stop = /** @type {HTMLButtonElement} */ (form.querySelector(".stop"));
    this.#brief = /** @type {HTMLElement} */ (form.querySelector(".brief"));
    this.#stop.onclick = () => attempt(this.#problem, () => post("stop").then(refresh));
    const replay = make("button", { type: "button", onclick: () => this.#play(0) }, "Replay");
    const film = make("div", {}, make("div", { className: "buttons" }, replay, this.#moment), this.#slider);
    const learning = make(
      "div",
      { className: "halves" },
      this.#curves,
      make("div", {}, film, this.#snapshot),
    );
    const parts = [this.#status, this.#progress, this.#summary, this.#problem, learning, this.#list];
    this.#whole = make("div", { hidden: true }, ...parts);
    this.#placeholder = make("p", { className: "placeholder" }, placeholder);
    this.#isFineTuning = isFineTuning;
    fill(place, this.#placeholder, this.#whole);
    this.#slider.oninput = () => this.#seek(this.#slider.valueAsNumber);
    for (const event of ["runs", "model", "screen"]) changes.addEventListener(event, () => this.#show());
  }

  /** @param {number} number */
  follow(number) {
    this.#number = number;
    say(this.#problem, "");
    this.#seek(null);
    this.#show();
  }

  get #runs() {
    return state.board.filter((run) => run.is_fine_tuning === this.#isFineTuning);
  }

  get #run() {
    return this.#runs.find((run) => run.number === this.#number) ?? this.#runs.at(-1);
  }

  /** @param {number | null} frame */
  #seek(frame) {
    clearTimeout(this.#timer);
    this.#frame = frame !== null && frame + 1 < (this.#run?.frames ?? 0) ? frame : null;
    this.#update();
  }

  /** @param {number} frame */
  #play(frame) {
    this.#seek(frame);
    if (this.#frame !== null) this.#timer = setTimeout(() => this.#play(frame + 1), FRAME_TIME);
  }

  #show() {
    const run = this.#run;
    [this.#whole.hidden, this.#placeholder.hidden] = [!run, Boolean(run)];
    const isStopping = state.board.at(-1)?.is_stopping;
    this.#stop.disabled = !isUnderWay() || Boolean(isStopping);
    this.#stop.textContent = isStopping ? "Stopping…" : "Stop";
    if (!run) return;
    say(this.#status, headline(run));
    const outcome = run.problem
      ? sentence(run.problem)
      : results(run)
          .map((pair) => pair.join(" "))
          .join(", ");
    say(this.#brief, run.is_under_way ? headline(run) : `Run ${run.number}: ${outcome}`);
    Object.assign(this.#progress, { max: run.steps, value: run.step });
    patch(
      this.#summary,
      run.problem && make("p", { className: "problem", role: "alert" }, sentence(run.problem)),
      damage(run),
      figures(results(run)),
      run.is_fine_tuning && make("p", { className: "caption" }, fineTuningNote(run)),
      run.overfitting && make("p", { className: "note" }, run.overfitting),
      make("code", { title: "The command that repeats this run" }, ...words(run.command)),
      this.#actions(run),
    );
    this.#showList(run);
    this.#update();
  }

  /** @param {Run} run */
  #actions({ number, id, has_model, kept }) {
    const isKeeping = this.#keeping === number;
    const disabled = !has_model || isUnderWay() || isKeeping;
    const keep = make("button", { type: "button", disabled }, isKeeping ? "Keeping…" : "Keep this run");
    keep.onclick = async () => {
      this.#keeping = number;
      this.#show();
      await attempt(this.#problem, () => post("keep", { run: number }).then(refresh));
      this.#keeping = 0;
      this.#show();
    };
    const use = make("button", { type: "button", disabled: !has_model }, "Draw for this model");
    use.onclick = () => {
      choose(id);
      location.hash = "draw";
    };
    [keep.dataset.key, use.dataset.key] = ["keep", "use"];
    return make("div", { className: "buttons" }, use, kept ? make("span", {}, `Kept in ${kept}`) : keep);
  }

  /**
   * A run that has diverged would flatten the other curves, so it is left out unless it is asked for.
   * @param {Run} run
   */
  #isCharted(run) {
    return this.#charted.get(run.number) ?? !run.has_diverged;
  }

  /**
   * @param {Run} run
   * @param {Run} shown
   */
  #chartSwitch(run, shown) {
    const defaultChecked = run === shown || this.#isCharted(run);
    const ariaLabel = `Show run ${run.number} in the charts`;
    const box = make("input", { type: "checkbox", defaultChecked, disabled: run === shown, ariaLabel });
    box.dataset.key = ariaLabel;
    box.onclick = () => {
      this.#charted.set(run.number, !defaultChecked);
      this.#show();
    };
    return box;
  }

  /** @param {Run} shown */
  #showList(shown) {
    const rows = this.#runs.reverse().map((run) => ({
      cells: [
        link(`run ${run.number}`, () => this.follow(run.number)),
        run.differences || "–",
        run.kept ? "kept" : run.phase,
        ...results(run).map(([value]) => value),
        ...(this.#isFineTuning ? [] : [this.#chartSwitch(run, shown)]),
      ],
      isCurrent: run === shown,
    }));
    const header = ["run", "differs in", "state", ...results(shown).map(([, what]) => what)];
    if (!this.#isFineTuning) header.push("in the charts");
    const about = "The last seven runs stay in memory, and are saved to disk when the studio ends.";
    const caption = make("p", { className: "caption" }, about);
    patch(this.#list, make("h2", {}, "Runs of this studio"), caption, table(header, rows));
  }

  async #fetchPictures() {
    const run = this.#run;
    if (!run || this.#whole.offsetParent === null) return;
    const nth = Math.min(this.#frame ?? run.frames, run.frames - 1);
    const others = this.#runs
      .filter((other) => this.#isCharted(other))
      .map((other) => other.number)
      .join();
    const wanted = {
      curves: JSON.stringify([run.number, others, this.#runs]),
      frame: `${run.number} ${nth}`,
    };
    Object.assign(this.#slider, { max: run.frames - 1, value: nth });
    if (nth < 0) fill(this.#snapshot);
    else if (wanted.frame !== this.#drawn.frame) {
      /** @type {{step: number, weights: Weights, samples: Picture[]}} */
      const frame = await get("frame", { run: run.number, nth });
      const start = this.#isFineTuning ? "Before fine-tuning" : "Untrained";
      const moment = frame.step ? `After step ${frame.step.toLocaleString("en")}` : start;
      this.#moment.textContent = this.#slider.ariaValueText = moment;
      const heading = make(
        "h2",
        {},
        `Its answers for ${this.#isFineTuning ? "your drawings" : "a few samples"}`,
      );
      fill(this.#snapshot, heading, pictures(frame.samples), ...weights(frame.weights));
    }
    if (wanted.curves !== this.#drawn.curves) {
      fill(this.#curves, await charts(await get("curves", { run: run.number, others })));
    }
    this.#drawn = wanted;
  }
}
