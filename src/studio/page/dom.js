// Builds elements. Strings only ever become text nodes, so no name can become markup.

/** @import {Picture, Weights} from "./api.js" */
import { Busy } from "./api.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`The page has no ${id}.`);
}

/**
 * A control that `change` rebuilds keeps the keyboard's focus.
 * @param {Element} parent
 * @param {() => void} change
 */
function keepingFocus(parent, change) {
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  change();
  const successor = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const present = children.filter((child) => typeof child === "string" || child instanceof Node);
  keepingFocus(parent, () => parent.replaceChildren(...present));
}

/**
 * As `fill`, for what changes while it is used: a button that is replaced under the pointer loses its click.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const [olds, news] = [[...parent.childNodes], [...make("div", {}, ...children).childNodes]];
  for (const old of olds.splice(news.length)) old.remove();
  parent.append(...news.splice(olds.length));
  for (const [at, next] of news.entries()) {
    const old = olds[at];
    if (
      old instanceof HTMLElement &&
      next instanceof HTMLElement &&
      old.cloneNode().isEqualNode(next.cloneNode())
    ) {
      old.onclick = next.onclick;
      patch(old, ...next.childNodes);
    } else if (!old.isEqualNode(next)) {
      keepingFocus(parent, () => old.replaceWith(next));
    }
  }
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  fill(element, ...children);
  return element;
}

/**
 * @param {string} text
 * @param {(event: MouseEvent) => void} onclick
 */
export function link(text, onclick) {
  const button = make("button", { type: "button", className: "link", onclick }, text);
  button.dataset.key = text;
  return button;
}

/**
 * Shows a message, or hides its place if there is none.
 * @param {HTMLElement} place
 * @param {string} text
 */
export function say(place, text) {
  place.hidden = !text;
  if (place.textContent !== text) place.textContent = text;
}

/**
 * Does some work, and shows in `place` what went wrong with it.
 * @param {HTMLElement} place
 * @param {() => Promise<unknown>} work
 */
export async function attempt(place, work) {
  try {
    await work();
    say(place, "");
  } catch (error) {
    say(place, error instanceof Error ? error.message : String(error));
    place.toggleAttribute("data-busy", error instanceof Busy);
  }
}

/** A percentage of fewer samples than this would claim too much. */
const HANDFUL = 30;

/**
 * @param {number | null | undefined} share
 * @param {number | null} [samples] How many samples it is a share of.
 */
export function percent(share, samples) {
  if (typeof share !== "number") return "–";
  return samples && samples < HANDFUL
    ? `${Math.round(share * samples)} of ${samples}`
    : `${(share * 100).toFixed(2)}%`;
}

/**
 * @param {Picture} picture
 * @param {(button: HTMLButtonElement) => void} [onPress]
 */
export function figure({ src, caption, is_wrong }, onPress) {
  const image = make("img", { src, alt: `${caption}${is_wrong ? ", wrong" : ""}` });
  const button = onPress && make("button", { type: "button" }, image);
  if (button) button.onclick = () => onPress(button);
  const text = make("figcaption", {}, `${is_wrong ? "✗ " : ""}${caption}`);
  return make("figure", { className: is_wrong ? "wrong" : "" }, button ?? image, text);
}

/**
 * @param {Picture[]} all
 * @param {string} kind
 */
export function pictures(all, kind = "small") {
  return make("div", { className: `pictures ${kind}` }, ...all.map((picture) => figure(picture)));
}

/** @param {Weights} layer */
export function weights(layer) {
  const about = make("p", { className: "caption" }, layer.about);
  return [make("h2", {}, layer.title), about, pictures(layer.pictures)];
}

/** @param {Picture[]} all */
export async function charts(all) {
  const images = all.map(({ src, caption }) => make("img", { src, alt: caption }));
  // They take the place of earlier ones only when they can be drawn, or the page would jump.
  await Promise.all(images.map((image) => image.decode()));
  const boxes = images.map((image) => make("div", { className: "chart" }, image));
  return make("div", { className: "charts" }, ...boxes);
}

/** @param {string[][]} pairs Each a value and what it is. */
export function figures(pairs) {
  const tiles = pairs.map(([value, what]) => make("div", {}, make("strong", {}, value), what));
  return make("div", { className: "figures" }, ...tiles);
}

/**
 * @param {string[]} header
 * @param {{cells: Child[], isCurrent?: boolean}[]} rows
 * @param {boolean} isBroad Whether on a phone its rows become cards.
 */
export function table(header, rows, isBroad = true) {
  const lines = rows.map(({ cells, isCurrent }) => {
    const line = make("tr", { ariaCurrent: isCurrent ? "true" : null });
    for (const [column, content] of cells.entries()) {
      const cell = make("td", {}, content);
      cell.classList.toggle("long", (cell.textContent ?? "").length > 24);
      cell.dataset.label = header[column];
      line.append(cell);
    }
    return line;
  });
  const head = make("thead", {}, make("tr", {}, ...header.map((name) => make("th", {}, name))));
  const whole = make("table", { className: isBroad ? "broad" : "" }, head, make("tbody", {}, ...lines));
  return make("div", { className: "scroll" }, whole);
}
