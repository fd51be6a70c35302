import { spawn } from "node:child_process";
import { mkdtempSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A new folder that is removed when this process ends. */
export function tempDir(prefix = "kkctl"): string {
  const dir = mkdtempSync(join(tmpdir(), `${prefix}-`));
  // vitest ends its workers by a signal, so an exit handler would not run; a closed pipe is always noticed.
  const remover = spawn("sh", ["-c", 'read -r _; rm -rf "$1"', "sh", dir], {
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  remover.unref();
  (remover.stdin as Socket).unref();
  return dir;
}
