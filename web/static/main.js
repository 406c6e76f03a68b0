// Connects the page to the trainer in `web/src/lib.rs`.

import { Pad, preview } from "./pad.js";
import init, { Trainer } from "./pkg/tapegrad_web.js";

/** The network's weights take 218 kB, or twice that in f64. */
const MAX_FILE_BYTES = 10_000_000;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const canvas = (id) => /** @type {HTMLCanvasElement} */ (element(id));
const file = /** @type {HTMLInputElement} */ (element("file"));

/** @param {unknown} error */
function showError(error) {
  element("error").textContent = error instanceof Error ? error.message : String(error ?? "");
  element("error").hidden = error === undefined;
}
addEventListener("error", (event) => showError(event.error ?? event.message));
addEventListener("unhandledrejection", (event) => showError(event.reason));

await init();
export const trainer = await Trainer.open();

/** @type {number[]} */
let losses = [];
let isTraining = false;
/** The training loop, which ends soon after `isTraining` is cleared. */
let training = Promise.resolve();
let [isPredicting, isPredictionStale] = [false, false];

const pad = new Pad(canvas("pad"), predict);
const bars = Array.from({ length: 10 }, (_, digit) =>
  Object.assign(document.createElement("li"), { textContent: String(digit) }),
);

async function train() {
  if (losses.length === trainer.steps) losses = [];
  isTraining = true;
  element("train").textContent = "Pause";
  try {
    while (isTraining && losses.length < trainer.steps) {
      const loss = await trainer.step();
      losses.push(loss);
      drawCurve();
      if (!Number.isFinite(loss))
        throw new Error(`The loss is ${loss}: the weights are too large.`);
      if (losses.length % trainer.stepsPerEpoch === 0) await evaluate();
      // On the CPU nothing above waits, and the browser must get its turn.
      await new Promise((resolve) => setTimeout(resolve));
    }
    await evaluate();
  } catch (error) {
    showError(error);
  }
  isTraining = false;
  element("train").textContent = "Train";
}

/** No other run may start before this one has ended. */
async function pause() {
  isTraining = false;
  element("train").setAttribute("disabled", "");
  await training;
  element("train").removeAttribute("disabled");
}

/**
 * Stops the training, and then changes the weights.
 * @param {() => void} change
 */
async function replaceWeights(change) {
  await pause();
  change();
  losses = [];
  drawCurve();
  await evaluate();
}

function drawCurve() {
  // The plot spans x from 40 to 395, and has a loss of 1 at y = 55 and a decade every 45.
  const points = losses.map((loss, step) => {
    const y = Math.min(Math.max(55 - 45 * Math.log10(loss) || 0, 10), 190);
    return `${40 + (355 * step) / (trainer.steps - 1)},${y}`;
  });
  element("losses").setAttribute("points", points.join(" "));
  element("step").textContent = `${losses.length} / ${trainer.steps}`;
  element("loss").textContent = losses.at(-1)?.toFixed(4) ?? "–";
}

async function evaluate() {
  element("accuracy").textContent = (await trainer.accuracy()).toFixed(4);
  await predict();
}

/** One prediction runs at a time, so that a quick pen never leaves the GPU behind. */
async function predict() {
  isPredictionStale = true;
  if (isPredicting) return;
  isPredicting = true;
  try {
    while (isPredictionStale) {
      isPredictionStale = false;
      const pixels = pad.pixels();
      preview(canvas("preview"), pixels);
      const shares = pixels ? [...(await trainer.predict(pixels))] : [];
      const best = shares.indexOf(Math.max(...shares));
      element("prediction").textContent = best < 0 ? "–" : String(best);
      for (const [digit, bar] of bars.entries()) {
        bar.title = `${(100 * (shares[digit] || 0)).toFixed(1)}%`;
        bar.style.setProperty("--share", bar.title);
      }
    }
  } finally {
    isPredicting = false;
  }
}

async function download() {
  const href = URL.createObjectURL(new Blob([await trainer.save()]));
  Object.assign(document.createElement("a"), { href, download: "digits-ffn.safetensors" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function upload() {
  const chosen = file.files?.[0];
  // So that choosing the same file again counts as a change.
  file.value = "";
  if (!chosen) return;
  try {
    if (chosen.size > MAX_FILE_BYTES) throw new Error(`<bytes> is over ${MAX_FILE_BYTES / 1e6} MB`);
    const bytes = new Uint8Array(await chosen.arrayBuffer());
    await replaceWeights(() => trainer.load(bytes));
  } catch (error) {
    const reason = /** @type {Error} */ (error).message.replace("<bytes>", () => chosen.name);
    showError(`The weights are unchanged. ${reason}`);
  }
}

const actions = {
  train() {
    if (isTraining) pause();
    else training = train();
  },
  reset: () => replaceWeights(() => trainer.reset()),
  download,
  upload: () => file.click(),
};
for (const [id, action] of Object.entries(actions)) {
  element(id).addEventListener("click", () => {
    showError(undefined);
    action();
  });
}
element("clear").addEventListener("click", () => pad.clear());
file.addEventListener("change", upload);

element("probabilities").append(...bars);
element("adapter").textContent = trainer.noGpu ? "the CPU" : trainer.adapter;
element("no-gpu").hidden = !trainer.noGpu;
element("no-gpu-reason").textContent = trainer.noGpu ?? "";
element("controls").removeAttribute("disabled");
drawCurve();
await evaluate();
