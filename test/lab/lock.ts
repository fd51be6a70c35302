import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { say, script } from "./shell.ts";

export interface Lock {
  release(): Promise<void>;
}

/**
 * Takes an flock through a child that watches a pipe from this process. The pipe closes however this process ends,
 * SIGKILL included; the child then runs `onRelease` and frees the lock.
 */
export async function takeLock(file: string, waitingFor: string, onRelease: string[] = ["true"]): Promise<Lock> {
  const holder = spawn("bash", [script("hold-lock.sh"), file, ...onRelease], { detached: true, stdio: "pipe" });
  const closed = once(holder, "close");
  let errors = "";
  holder.stderr.on("data", (chunk: Buffer) => {
    errors += chunk;
  });
  const handles = [holder, ...([holder.stdin, holder.stdout, holder.stderr] as Socket[])];
  const release = async (): Promise<void> => {
    for (const handle of handles) handle.ref();
    holder.stdin.end();
    const [status] = await closed;
    if (status !== 0) throw new Error(`The holder of ${file} failed: ${errors}`);
  };

  for await (const line of createInterface(holder.stdout)) {
    if (line === "held") {
      holder.stdout.resume();
      for (const handle of handles) handle.unref();
      return { release };
    }
    say(`waiting for ${waitingFor}`);
  }
  await closed;
  throw new Error(`Cannot lock ${file}: ${errors}`);
}

/** Two clusters at once starve each other on a small machine, so whatever makes one holds this lock meanwhile. */
export function takeClusterLock(): Promise<Lock> {
  return takeLock(join("/run/lock", "kkctl-lab-cluster"), "another lab's Kubernetes cluster to end");
}
