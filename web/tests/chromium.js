// Starts headless Chromium, with WebGPU on its software adapter.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/**
 * `CHROMIUM` names the program, if it is not `chromium` on the PATH.
 * @param {{ webgpu?: boolean }} options
 */
export function launch({ webgpu = true } = {}) {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const flags = webgpu ? ["--enable-unsafe-webgpu"] : ["--disable-gpu"];
  return chromium.launch({ executablePath, args: flags });
}
