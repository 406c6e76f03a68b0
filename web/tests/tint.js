// Compiles WGSL files with Tint, the compiler of Chromium's WebGPU. `.ci/shaders` calls it.
//
// It reads paths from its input, one a line, and prints each file that Tint refuses or warns of.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { launch } from "./chromium.js";

/** Files for each call into the page. */
const BATCH = 64;

/**
 * Runs in the page. Returns Tint's messages on each source.
 * @param {string[]} sources
 */
async function compile(sources) {
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) throw new Error("Chromium has no WebGPU adapter");
  const device = await adapter.requestDevice();
  // Errors are read from each module, and would otherwise also flood the console.
  device.pushErrorScope("validation");
  const infos = sources.map((code) => device.createShaderModule({ code }).getCompilationInfo());
  const found = (await Promise.all(infos)).map(({ messages }) =>
    messages.map(({ type, lineNum, message }) => `${lineNum}: ${type}: ${message}`),
  );
  device.destroy();
  return found;
}

const paths = readFileSync(0, "utf8").split("\n").filter(Boolean);
// WebGPU needs a secure context, which localhost is and a blank page is not.
const server = createServer((_, response) => response.end("<!doctype html>"));
await new Promise((listening) => server.listen(0, "127.0.0.1", () => listening(undefined)));
const browser = await launch();
try {
  const page = await browser.newPage();
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await page.goto(`http://127.0.0.1:${port}/`);
  for (let first = 0; first < paths.length; first += BATCH) {
    const batch = paths.slice(first, first + BATCH);
    const sources = batch.map((path) => readFileSync(path, "utf8"));
    for (const [index, messages] of (await page.evaluate(compile, sources)).entries()) {
      for (const message of messages) {
        console.log(`${batch[index]}:${message}`);
        process.exitCode = 1;
      }
    }
  }
} finally {
  await browser.close();
  server.close();
}
