// Calls to the server, and the shapes of its answers.

/**
 * @typedef {{src: string, caption: string, is_wrong?: boolean}} Picture
 * @typedef {Picture & {sample: string}} Sample An image of the model's size, with its bytes in Base64.
 * @typedef {{error: string, fix: string | null}} Problem
 * @typedef {{title: string, about: string, pictures: Picture[]}} Weights
 * @typedef {{drawings: number, test: number | null}} Scores
 * @typedef {Record<string, string | number>} Query
 */

/**
 * One of the studio's own runs.
 * @typedef {object} Run
 * @property {number} number
 * @property {string} id
 * @property {boolean} is_fine_tuning
 * @property {"starting" | "training" | "scoring" | "finished" | "stopped" | "failed"} phase
 * @property {boolean} is_under_way
 * @property {boolean} is_stopping
 * @property {boolean} has_diverged
 * @property {"studio" | "this tab" | "other tab" | "closed tab"} started_by
 * @property {string} network
 * @property {string} differences
 * @property {string} command
 * @property {number} step
 * @property {number} steps
 * @property {number} seconds
 * @property {number} frames
 * @property {number | null} validation_accuracy
 * @property {number | null} test_accuracy
 * @property {Scores | null} before
 * @property {Scores | null} after
 * @property {{drawings: number, test: number | null, validation: number | null}} samples
 * @property {number | null} replayed
 * @property {number | null} left_out
 * @property {string | null} overfitting
 * @property {Problem | null} problem
 * @property {boolean} has_model
 * @property {string | null} kept
 */

/** It lasts through a reload, so that the tab still owns its run. */
const tab = sessionStorage.getItem("tab") ?? crypto.randomUUID();
sessionStorage.setItem("tab", tab);
const token = new URLSearchParams(location.search).get("token") ?? "";

/** The server does what was asked only if the user says yes to this. */
class Question extends Error {}
/** The server refused because a run is under way. */
export class Busy extends Error {}

/** @param {Problem} problem */
export function sentence({ error, fix }) {
  return `${error.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase())}. ${fix ?? ""}`.trim();
}

/**
 * @param {string} path
 * @param {Query} query
 */
export function url(path, query) {
  const pairs = Object.entries({ ...query, tab, token }).map(([name, value]) => [name, String(value)]);
  return `api/${path}?${new URLSearchParams(pairs)}`;
}

/**
 * @template T
 * @param {string} address
 * @param {RequestInit} options
 * @returns {Promise<T>}
 */
async function call(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The studio does not answer.");
  });
  const answer = await response.json();
  if (response.status === 428) throw new Question(sentence(answer));
  if (response.status === 409) throw new Busy(sentence(answer));
  if (!response.ok) throw new Error(sentence(answer));
  return answer;
}

/**
 * @template T
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<T>}
 */
export function get(path, query = {}) {
  return call(url(path, query), {});
}

/**
 * @template T
 * @param {string} path
 * @param {Query} query
 * @param {BodyInit | null} body
 * @returns {Promise<T>}
 */
export function post(path, query = {}, body = null) {
  return call(url(path, query), { method: "POST", body });
}

let mayDrop = false;

/**
 * Starts a run with a form's settings. If an unkept run would have to make way, the user is asked, once.
 * @param {string} path
 * @param {Query} query
 * @param {HTMLFormElement} form
 * @returns {Promise<{run: number}>}
 */
export async function startRun(path, query, form) {
  try {
    const settings = JSON.stringify(Object.fromEntries(new FormData(form)));
    return await post(path, { ...query, may_drop: String(mayDrop) }, settings);
  } catch (error) {
    if (!(error instanceof Question)) throw error;
    mayDrop = confirm(error.message);
    if (!mayDrop) throw new Error("Nothing was started. Keep a run to make room for another.");
    return startRun(path, query, form);
  }
}

/** @param {Sample} shown */
export function bytesOf({ sample }) {
  return Uint8Array.from(atob(sample), (character) => character.charCodeAt(0));
}

/**
 * Runs one `work` at a time. Calls that come meanwhile become a single one afterwards, so that a slow
 * server is never sent a backlog and old answers never overtake new ones.
 * @param {() => Promise<void>} work
 */
export function oneAtATime(work) {
  let [isBusy, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isDue) {
        isDue = false;
        await work();
      }
    } finally {
      isBusy = false;
    }
  };
}
