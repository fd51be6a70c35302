import { setTimeout as sleep } from "node:timers/promises";
import type { Host, StartedProgram } from "../host/host.ts";
import { signalGroup } from "../host/programs.ts";
import { STATE_FOLDER } from "../state/records.ts";

// Never synced: what a power cut loses, it has also ended.
const PROGRAMS_PATH = `${STATE_FOLDER}/programs`;
const POLL_MS = 250;

/** Notes the programs that start until the returned function is called, for the next agent if this one is killed. */
export function notePrograms(host: Host): () => Promise<void> {
  const notes: Promise<void>[] = [];
  const note = async ({ pid, timeoutMs }: StartedProgram): Promise<void> => {
    const birth = await birthOf(host, pid);
    if (birth) await host.append(PROGRAMS_PATH, `${pid} ${birth} ${Date.now() + timeoutMs}\n`, { sync: false });
  };
  // A full disk must not stop the program that would clear it.
  const forget = host.watchPrograms((program) => notes.push(note(program).catch(() => {})));
  return async (): Promise<void> => {
    forget();
    if (notes.length === 0) return;
    await Promise.all(notes);
    await host.remove(PROGRAMS_PATH).catch(() => {});
  };
}

/** A program outlives an agent that is killed. No task may start beside it, and its time limit still holds. */
export async function awaitLeftoverPrograms(
  host: Host,
  signal: AbortSignal,
  log: (line: string) => void,
): Promise<void> {
  const text = host.confined ? undefined : await host.readText(PROGRAMS_PATH);
  if (text === undefined) return;
  for (const [, id, birth, deadline] of text.matchAll(/^(\d+) (\S+) (\d+)\n/gm)) {
    const pid = Number(id);
    const isRunning = async (): Promise<boolean> => (await birthOf(host, pid)) === birth;
    if (await isRunning()) log(`waiting for process ${pid}, which the agent started before it was killed`);
    while (await isRunning()) {
      if (Date.now() > Number(deadline)) signalGroup(pid, "SIGKILL");
      await sleep(POLL_MS, undefined, { signal });
    }
  }
  await host.remove(PROGRAMS_PATH);
}

/** Tells a process from any other that has had its id. Undefined once it has ended. */
async function birthOf(host: Host, pid: number): Promise<string | undefined> {
  const stat = await host.readText(`/proc/${pid}/stat`).catch(() => undefined);
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  if (!fields || fields[0] === "Z") return undefined;
  return `${(await host.readText("/proc/sys/kernel/random/boot_id"))?.trim()}/${fields[19]}`;
}
