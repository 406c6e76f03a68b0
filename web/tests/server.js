// Runs `cargo web` for the tests.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

/** The repository. */
export const root = new URL("../..", import.meta.url);

/** Builds the page and the tests' wasm, and serves them on a free port. */
export async function serve() {
  const server = spawn("cargo", ["web", "--tests", "--port", "0"], {
    cwd: root,
    stdio: ["ignore", "pipe", "inherit"],
  });
  for await (const line of createInterface(server.stdout)) {
    return { url: line.replace("Open ", ""), stop: () => void server.kill() };
  }
  throw new Error("`cargo web` failed");
}
