// The drawing pad, and its picture as the data set would have it.

/** The data set's digits fill the height of a 32 × 32 bitmap, whose 4 × 4 blocks were then counted. */
const BITMAP = 32;
const BLOCK = 4;
const SIDE = BITMAP / BLOCK;
/** Their usual widths in that bitmap, of a whole digit and of a line. */
const DIGIT_WIDTH = 22;
const LINE_WIDTH = 5.5;

/** @typedef {{ x: number, y: number }} Point */

export class Pad {
  /** @type {Point[][]} */
  #strokes = [];
  #canvas;
  #onChange;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {() => void} onChange
   */
  constructor(canvas, onChange) {
    this.#canvas = canvas;
    this.#onChange = onChange;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#strokes.push([]);
      this.#extend(event);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.#extend(event);
    });
  }

  clear() {
    this.#strokes = [];
    this.#redraw();
  }

  /** 8 × 8 values from 0 to 1, unless nothing is drawn. */
  pixels() {
    const points = this.#strokes.flat();
    if (points.length === 0) return undefined;
    const [x, y] = [extent(points.map(({ x }) => x)), extent(points.map(({ y }) => y))];
    const down = (BITMAP - LINE_WIDTH) / Math.max(y.size, x.size / 2, 1);
    const across = Math.min(down, (DIGIT_WIDTH - LINE_WIDTH) / Math.max(x.size, 1));
    /** @param {Point} point */
    const fit = (point) => ({
      x: BITMAP / 2 + (point.x - x.middle) * across,
      y: BITMAP / 2 + (point.y - y.middle) * down,
    });
    const bitmap = Object.assign(document.createElement("canvas"), {
      width: BITMAP,
      height: BITMAP,
    });
    const fitted = this.#strokes.map((stroke) => stroke.map(fit));
    const { data } = paint(bitmap, fitted, LINE_WIDTH).getImageData(0, 0, BITMAP, BITMAP);
    const pixels = new Float32Array(SIDE * SIDE);
    for (let at = 0; at < BITMAP * BITMAP; at++) {
      const [row, column] = [Math.floor(at / BITMAP / BLOCK), Math.floor((at % BITMAP) / BLOCK)];
      pixels[row * SIDE + column] += data[4 * at + 3] / 255 / BLOCK ** 2;
    }
    return pixels;
  }

  /** @param {PointerEvent} event */
  #extend({ offsetX, offsetY }) {
    const scale = this.#canvas.width / this.#canvas.clientWidth;
    this.#strokes.at(-1)?.push({ x: offsetX * scale, y: offsetY * scale });
    this.#redraw();
  }

  #redraw() {
    paint(this.#canvas, this.#strokes, this.#canvas.width / 14);
    this.#onChange();
  }
}

/**
 * Shows what the network sees.
 * @param {HTMLCanvasElement} canvas
 * @param {Float32Array | undefined} pixels
 */
export function preview(canvas, pixels) {
  const image = new ImageData(SIDE, SIDE);
  for (const [at, value] of pixels?.entries() ?? []) image.data[4 * at + 3] = 255 * value;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** @param {number[]} values */
function extent(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return { size: most - least, middle: (least + most) / 2 };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Point[][]} strokes
 * @param {number} lineWidth
 */
function paint(canvas, strokes, lineWidth) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { lineWidth, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    context.beginPath();
    // The first point twice, so that a tap leaves a dot.
    for (const { x, y } of [stroke[0], ...stroke]) context.lineTo(x, y);
    context.stroke();
  }
  return context;
}
