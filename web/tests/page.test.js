// The page, used as a visitor would use it.
//
// DIGITS names a built `digits` example, and SCREENSHOTS a folder to save some in.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { launch } from "./chromium.js";
import { root, serve } from "./server.js";

/** @typedef {import("playwright-core").Page} Page */

/** Strokes, in hundredths of the pad's side. */
const ONE = [
  [50, 15],
  [50, 85],
];
const SEVEN = [
  [25, 20],
  [72, 20],
  [58, 50],
  [42, 85],
];
const ZERO = Array.from({ length: 25 }, (_, at) => [
  50 + 22 * Math.sin((at * Math.PI) / 12),
  50 - 34 * Math.cos((at * Math.PI) / 12),
]);

const server = await serve();
const folder = mkdtempSync(join(tmpdir(), "tapegrad-"));
const browser = await launch();
after(async () => {
  await browser.close();
  server.stop();
  rmSync(folder, { recursive: true });
});

/**
 * The page, once it is ready. `prepare` runs in it first.
 * @param {{ width: number, prepare?: () => void }} options
 */
async function open({ width, prepare }) {
  const page = await browser.newPage({ viewport: { width, height: 640 } });
  page.setDefaultTimeout(600_000);
  if (prepare) await page.addInitScript(prepare);
  await page.goto(server.url);
  await page.locator("#accuracy:not(:text('–')), #error:visible").first().waitFor();
  assert.equal(await page.textContent("#error"), "");
  return page;
}

/**
 * Trains to the end, and gives the accuracy and the longest time for which the page could not react.
 * @param {Page} page
 */
async function train(page) {
  const longest = await page.evaluate(async () => {
    let longest = 0;
    const observer = new PerformanceObserver((tasks) => {
      longest = Math.max(longest, ...tasks.getEntries().map((task) => task.duration));
    });
    observer.observe({ type: "longtask" });
    const button = /** @type {HTMLElement} */ (document.getElementById("train"));
    button.click();
    do await new Promise((resolve) => setTimeout(resolve, 100));
    while (button.textContent !== "Train");
    return longest;
  });
  assert.equal(await page.textContent("#error"), "");
  assert.equal(await page.textContent("#step"), "230 / 230");
  return { accuracy: Number(await page.textContent("#accuracy")), longest };
}

/**
 * @param {Page} page
 * @param {number[][]} stroke
 * @param {string} digit what it must be taken for
 */
async function draw(page, stroke, digit) {
  await page.click("#clear");
  await page.locator("#prediction:text('–')").waitFor();
  await page.locator("#pad").scrollIntoViewIfNeeded();
  const pad = await page.locator("#pad").boundingBox();
  assert.ok(pad);
  for (const [index, [x, y]] of stroke.entries()) {
    await page.mouse.move(pad.x + (x * pad.width) / 100, pad.y + (y * pad.height) / 100);
    if (index === 0) await page.mouse.down();
  }
  await page.mouse.up();
  await page.locator(`#prediction:text('${digit}')`).waitFor({ timeout: 60_000 });
}

/**
 * @param {Page} page
 * @returns {Promise<number[]>}
 */
function logits(page) {
  return page.evaluate(
    async (path) => [...(await (await import(path)).trainer.logits())],
    "/main.js",
  );
}

/**
 * The logits that the `digits` example computes from `weights`, on the CPU.
 * @param {string} weights
 */
function nativeLogits(weights) {
  const [program, ...start] = process.env.DIGITS
    ? [process.env.DIGITS]
    : ["cargo", "run", "--quiet", "--example", "digits", "--"];
  const path = join(folder, "logits");
  const flags = [
    "--epochs",
    "0",
    "--weights",
    weights,
    "--out",
    join(folder, "out"),
    "--logits",
    path,
  ];
  execFileSync(program, [...start, ...flags], {
    cwd: root,
    env: { ...process.env, TAPEGRAD_DEVICE: "cpu" },
  });
  const file = new Uint8Array(readFileSync(path)).buffer;
  return new Float32Array(file, 8 + new DataView(file).getUint32(0, true));
}

/**
 * @param {Page} page
 * @param {string} name
 */
async function screenshot(page, name) {
  const { SCREENSHOTS } = process.env;
  if (SCREENSHOTS)
    await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true });
}

test("the compressed wasm is at most 2 MB", (context) => {
  const { length } = gzipSync(readFileSync(new URL("web/static/pkg/tapegrad_web_bg.wasm", root)));
  context.diagnostic(`${length} bytes`);
  assert.ok(length <= 2_000_000);
});

test("on WebGPU", async (context) => {
  const page = await open({ width: 960 });
  const weights = join(folder, "weights.safetensors");
  assert.match((await page.textContent("#adapter")) ?? "", /\S+ \(WebGPU\)/);
  assert.ok(await page.isHidden("#no-gpu"));

  await context.test("it trains to 0.96, and draws the loss", async (context) => {
    assert.ok(Number(await page.textContent("#accuracy")) < 0.3);
    const { accuracy, longest } = await train(page);
    context.diagnostic(`accuracy ${accuracy}; the longest task took ${longest} ms`);
    assert.ok(accuracy >= 0.96);
    assert.equal((await page.getAttribute("#losses", "points"))?.split(" ").length, 230);
  });

  await context.test("a stroke changes the prediction", async () => {
    await draw(page, ONE, "1");
    await draw(page, ZERO, "0");
    await draw(page, SEVEN, "7");
    await screenshot(page, "trained");
  });

  const trained = await logits(page);
  await context.test("the downloaded weights give the same logits natively", async (context) => {
    const [download] = await Promise.all([page.waitForEvent("download"), page.click("#download")]);
    await download.saveAs(weights);
    const native = nativeLogits(weights);
    assert.deepEqual([native.length, trained.length], [3600, 3600]);
    const error = Math.max(...native.map((logit, at) => Math.abs(logit - trained[at])));
    const relative = error / Math.max(...native.map(Math.abs));
    context.diagnostic(`they differ by ${relative} of the largest`);
    assert.ok(relative < 1e-5);
  });

  await context.test("a bad file is explained, and changes nothing", async () => {
    const good = readFileSync(weights);
    const withNan = Buffer.concat([good.subarray(0, -4), Buffer.from([0, 0, 0xc0, 0x7f])]);
    /** @type {[Buffer, string][]} */
    const files = [
      [Buffer.alloc(0), "the file is empty"],
      [good.subarray(0, 5000), "the file is truncated"],
      [Buffer.from("<!doctype html><p>Not found"), "an HTML or XML page"],
      [readFileSync(new URL("models/digits-mlp.safetensors", root)), "missing: embed.weight"],
      [withNan, "holds NaN or infinity"],
      [Buffer.alloc(10_000_001), "is over 10 MB"],
    ];
    const name = "<b>$&mine.safetensors";
    for (const [buffer, cause] of files) {
      await page.setInputFiles("#file", { name, mimeType: "application/octet-stream", buffer });
      await page.locator("#error", { hasText: cause }).waitFor({ timeout: 60_000 });
      assert.ok((await page.textContent("#error"))?.includes(name));
    }
    await screenshot(page, "bad-file");
    assert.deepEqual(await logits(page), trained);
  });

  await context.test("a second click on Pause starts nothing", async () => {
    await page.click("#train");
    await page.locator("#train").evaluate((/** @type {HTMLElement} */ button) => {
      button.click();
      button.click();
    });
    await page.locator("#train:enabled:text-is('Train')").waitFor();
    assert.notEqual(await page.textContent("#step"), "230 / 230");
  });

  await context.test("uploaded weights replace others, even amid training", async () => {
    const accuracy = await page.textContent("#accuracy");
    await page.click("#reset");
    await page.locator(`#accuracy:not(:text('${accuracy}'))`).waitFor();
    await page.click("#train");
    await page.locator("#step:not(:text-is('0 / 230'))").waitFor();
    await page.setInputFiles("#file", weights);
    await page.locator("#step:text-is('0 / 230')").waitFor();
    assert.deepEqual(await logits(page), trained);
    assert.ok(await page.isHidden("#error"));
  });
  await page.close();
});

test("without WebGPU, at a phone's width, it says why and trains on the CPU", async (context) => {
  const prepare = () => void Reflect.deleteProperty(Navigator.prototype, "gpu");
  const page = await open({ width: 340, prepare });
  assert.equal(await page.textContent("#adapter"), "the CPU");
  assert.match(await page.innerText("#no-gpu"), /no WebGPU here.*no GPU adapter was found/s);
  const { accuracy, longest } = await train(page);
  context.diagnostic(`accuracy ${accuracy}; the longest task took ${longest} ms`);
  assert.ok(accuracy >= 0.96);
  await draw(page, SEVEN, "7");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340);
  await screenshot(page, "phone");
});
