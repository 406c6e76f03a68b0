// The library in Chromium, on WebGPU and on the CPU: the checks of `src/browser.rs`, and the op table.
//
// TAPEGRAD_ONE_IN=N takes every Nth row of the table, and TAPEGRAD_ROWS those whose names contain it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch } from "./chromium.js";
import { serve } from "./server.js";

const MODULE = "/pkg/tapegrad_web_tests.js";
const oneIn = Number(process.env.TAPEGRAD_ONE_IN ?? 1);

const server = await serve();
const browser = await launch();
after(() => browser.close().finally(server.stop));
const page = await browser.newPage();
await page.route("**/blank", (route) => route.fulfill({ contentType: "text/html", body: "" }));

/** Starts the wasm afresh, and lists its checks. */
async function start() {
  await page.goto(`${server.url}blank`);
  return page.evaluate(async (path) => {
    /** @type {typeof import("../static/pkg/tapegrad_web_tests.js")} */
    const wasm = await import(path);
    await wasm.default();
    const adapter = await wasm.open();
    return { adapter, checks: wasm.checks(), rowChecks: wasm.rowChecks(), rows: wasm.rows() };
  }, MODULE);
}

/**
 * Why the check failed, if it did.
 * @param {string} check
 * @param {string} [row]
 */
async function failure(check, row) {
  try {
    await page.evaluate(async ({ path, check, row }) => (await import(path)).run(check, row), {
      path: MODULE,
      check,
      row,
    });
  } catch (error) {
    await start();
    return `${row ?? check}: ${/** @type {Error} */ (error).message.split("\n    at ")[0]}`;
  }
}

const { adapter, checks, rowChecks, rows } = await start();
console.log(`the tests run on ${adapter}`);

for (const check of checks) {
  test(check, async () => assert.equal(await failure(check), undefined));
}

for (const [offset, check] of rowChecks.entries()) {
  test(`the op table: ${check}`, async (context) => {
    const named = rows.filter((row) => row.includes(process.env.TAPEGRAD_ROWS ?? ""));
    // Each check samples other rows.
    const chosen = named.filter((_, index) => (index + offset) % oneIn === 0);
    assert.ok(chosen.length > 0, "no row was chosen");
    const failures = [];
    for (const row of chosen) failures.push(await failure(check, row));
    context.diagnostic(`${chosen.length} of ${rows.length} rows`);
    assert.deepEqual(failures.filter(Boolean), []);
  });
}
