import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

/** Names one process for good: its id alone may go to another after it ends. */
export interface ProcessMark {
  readonly pid: number;
  readonly started: string;
}

export async function markOf(pid: number): Promise<ProcessMark> {
  return { pid, started: (await startOf(pid)) ?? "ended" };
}

export async function isAlive(mark: ProcessMark | undefined): Promise<boolean> {
  return mark !== undefined && Number.isInteger(mark.pid) && mark.pid > 0 && (await startOf(mark.pid)) === mark.started;
}

/** Asks the process to end, and kills it once `graceMs` have passed. */
export async function terminate(mark: ProcessMark | undefined, graceMs: number): Promise<void> {
  const deadline = Date.now() + graceMs;
  for (let asked = false; mark && (await isAlive(mark)); asked = true) {
    const signal = Date.now() > deadline ? "SIGKILL" : "SIGTERM";
    try {
      if (!asked || signal === "SIGKILL") process.kill(mark.pid, signal);
    } catch {
      return; // it ended in between
    }
    await sleep(25);
  }
}

/** When a process started, or undefined if it has ended, even if nobody has collected it yet. */
async function startOf(pid: number): Promise<string | undefined> {
  if (process.platform !== "linux") {
    const { execa } = await import("execa");
    const env = { LC_ALL: "C", TZ: "UTC" };
    const { stdout } = await execa("ps", ["-o", "state=,lstart=", "-p", String(pid)], { reject: false, env });
    return /^[^Z\s]\S*\s+(.+)$/.exec(stdout.trim())?.[1];
  }
  const stat = fromProc(`${pid}/stat`);
  const [state, ...fields] = stat?.slice(stat.lastIndexOf(")") + 2).split(" ") ?? [];
  if (state === undefined || state === "Z") return undefined;
  return `${fromProc("sys/kernel/random/boot_id")?.trim() ?? ""}/${fields[18]}`;
}

function fromProc(name: string): string | undefined {
  try {
    return readFileSync(`/proc/${name}`, "utf8");
  } catch {
    return undefined;
  }
}
