import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { runKkctl } from "../support/index.ts";

export const say = (message) => process.stderr.write(`bench: ${message}\n`);

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

export async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/** What `take` gives in each of `count` rounds, one after the other. */
export async function repeated(count, take) {
  const samples = [];
  for (let round = 0; round < count; round += 1) samples.push(await take(round));
  return samples;
}

/** A command that fails must not count as a fast one. */
export async function kkctl(args, options) {
  const result = await runKkctl(args, options);
  if (result.exitCode !== 0)
    throw new Error(`kkctl ${args[0]} exited ${result.exitCode}:\n${result.stderr.slice(-4000)}`);
  return result;
}

/** In MB, from a process's /proc/PID/status. VmRSS is what is resident now, and VmHWM the most that ever was. */
export const memoryIn = (status, field = "VmRSS") => Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)[1]) / 1024;

export const memoryOf = (pid, field = "VmRSS") => memoryIn(readFileSync(`/proc/${pid}/status`, "utf8"), field);

export async function bareNodeMemory() {
  const bare = spawn(process.execPath, ["-e", "process.stdin.resume()"], { stdio: ["pipe", "ignore", "ignore"] });
  await sleep(1000);
  const resident = memoryOf(bare.pid);
  bare.kill();
  return resident;
}

/** Of all its threads. */
export function cpuSecondsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) / 100;
}
