// The drawing pad, for mouse, pen, finger and keyboard. It is light on black, as the samples are.

/** @typedef {[number, number]} Point */

const PEN_WIDTH = 16;
const KEY_STEP = 14;
/** @type {Record<string, Point | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Pad {
  /** @type {Point[][]} */
  #strokes = [];
  /** The stroke under way. @type {Point[] | null} */
  #stroke = null;
  /** Where the keyboard's pen is, once a key has moved it. @type {Point | null} */
  #cursor = null;
  /** Shown in place of strokes. @type {ImageBitmap | HTMLImageElement | null} */
  #backdrop = null;
  /** @type {HTMLCanvasElement} */
  #canvas;
  /** @type {() => void} */
  #onChange;
  /** @type {() => void} */
  #beforeEdit;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {() => void} beforeEdit Is called before a stroke begins, or a key clears the pad.
   * @param {() => void} onChange
   */
  constructor(canvas, beforeEdit, onChange) {
    [this.#canvas, this.#beforeEdit, this.#onChange] = [canvas, beforeEdit, onChange];
    canvas.onpointerdown = (event) => {
      if (event.button !== 0 || !event.isPrimary) return;
      canvas.setPointerCapture(event.pointerId);
      this.#cursor = null;
      this.#begin(this.#place(event));
    };
    canvas.onpointermove = (event) => {
      if (!this.#cursor && event.isPrimary) this.#extend(this.#place(event));
    };
    canvas.onlostpointercapture = () => this.#lift();
    canvas.onkeydown = (event) => this.#press(event);
  }

  get isEmpty() {
    return this.#strokes.length === 0;
  }

  get isDrawing() {
    return this.#stroke !== null;
  }

  /** @param {ImageBitmap | HTMLImageElement | null} backdrop */
  clear(backdrop = null) {
    [this.#strokes, this.#stroke, this.#backdrop] = [[], null, backdrop];
    this.#paint();
  }

  /** A function that puts back what the pad shows now. */
  snapshot() {
    const [strokes, backdrop] = [[...this.#strokes], this.#backdrop];
    return () => {
      [this.#strokes, this.#stroke, this.#backdrop] = [strokes, null, backdrop];
      this.#paint();
    };
  }

  /** The strokes alone, as a PNG. `toBlob` would wait for the browser to be idle. */
  picture() {
    const copy = document.createElement("canvas");
    [copy.width, copy.height] = [this.#canvas.width / 2, this.#canvas.height / 2];
    const context = copy.getContext("2d", { willReadFrequently: true });
    context?.scale(0.5, 0.5);
    if (context) this.#paintStrokes(context);
    const encoded = atob(copy.toDataURL().split(",")[1]);
    return Uint8Array.from(encoded, (character) => character.charCodeAt(0));
  }

  /**
   * @param {PointerEvent} event
   * @returns {Point}
   */
  #place({ offsetX, offsetY }) {
    const scale = this.#canvas.width / this.#canvas.clientWidth;
    return [offsetX * scale, offsetY * scale];
  }

  /** @param {Point} point */
  #begin(point) {
    this.#beforeEdit();
    [this.#stroke, this.#backdrop] = [[point], null];
    this.#strokes.push(this.#stroke);
    this.#extend(point);
  }

  /** @param {Point} point */
  #extend(point) {
    if (!this.#stroke) return;
    this.#stroke.push(point);
    this.#paint();
    this.#onChange();
  }

  #lift() {
    this.#stroke = null;
    this.#onChange();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [arrow, side] = [ARROWS[event.key], this.#canvas.width];
    if (!arrow && ![" ", "Delete", "Backspace"].includes(event.key)) return;
    event.preventDefault();
    const [x, y] = this.#cursor ?? [side / 2, side / 4];
    const within = (/** @type {number} */ at) => Math.min(Math.max(at, KEY_STEP), side - KEY_STEP);
    this.#cursor = arrow ? [within(x + arrow[0] * KEY_STEP), within(y + arrow[1] * KEY_STEP)] : [x, y];
    if (arrow) this.#extend(this.#cursor);
    else if (event.key === " " && !this.#stroke) this.#begin(this.#cursor);
    else {
      if (event.key !== " ") {
        this.#beforeEdit();
        this.clear();
      }
      this.#lift();
    }
    this.#paint();
  }

  /** @param {CanvasRenderingContext2D} context */
  #paintStrokes(context) {
    Object.assign(context, { fillStyle: "#000", strokeStyle: "#fff", lineWidth: PEN_WIDTH });
    Object.assign(context, { lineCap: "round", lineJoin: "round" });
    context.fillRect(0, 0, this.#canvas.width, this.#canvas.height);
    context.beginPath();
    for (const stroke of this.#strokes) {
      context.moveTo(stroke[0][0] - 0.1, stroke[0][1]);
      for (const point of stroke) context.lineTo(...point);
    }
    context.stroke();
  }

  #paint() {
    const [context, side] = [this.#canvas.getContext("2d"), this.#canvas.width];
    if (!context) return;
    this.#paintStrokes(context);
    if (this.#backdrop) {
      const scale = side / Math.max(this.#backdrop.width, this.#backdrop.height);
      const [width, height] = [this.#backdrop.width * scale, this.#backdrop.height * scale];
      Object.assign(context, { imageSmoothingEnabled: scale < 1, imageSmoothingQuality: "high" });
      context.drawImage(this.#backdrop, (side - width) / 2, (side - height) / 2, width, height);
    }
    if (this.#cursor) {
      Object.assign(context, { strokeStyle: this.#stroke ? "#d55e00" : "#56b4e9", lineWidth: 3 });
      context.beginPath();
      context.arc(...this.#cursor, PEN_WIDTH / 2 + 2, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}
