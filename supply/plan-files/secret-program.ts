import { existsSync } from "node:fs";
import { duration, programName, type SecretProgram } from "../../plan/schema/fields.ts";
import { memoised } from "../../shared/collections.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { resolvePlanPath } from "./files.ts";

/** Long enough to type a passphrase or touch a key. */
const DEFAULT_TIMEOUT = "2m";

/** A command reads some secrets only when it comes to need them, and must not prompt twice for one. */
const outputs = new Map<string, Promise<Uint8Array>>();

/**
 * What a program prints, which may be up to `most` bytes. Equal commands run once in the life of kkctl. It throws
 * InvalidValue, whose message has neither the program's arguments nor any of its output.
 */
export function outputOf(program: SecretProgram, folder: string, most: number): Promise<Uint8Array> {
  const cwd = resolvePlanPath(folder, program.dir ?? ".");
  return memoised(outputs, JSON.stringify([cwd, program.exec]), () => run(program, cwd, most));
}

async function run(program: SecretProgram, cwd: string, most: number): Promise<Uint8Array> {
  const { exec, timeout = DEFAULT_TIMEOUT } = program;
  const [file = "", ...args] = exec;
  const name = programName(program);
  if (process.env.KKCTL_NO_EXEC) {
    const remedy = "Give the secret as {env: NAME} or {file: PATH} in an overlay, or unset the variable.";
    throw new InvalidValue(`the plan would run ${name}, which KKCTL_NO_EXEC forbids`, remedy);
  }
  if (file === "" || exec.some((word) => word.includes("\0"))) {
    throw new InvalidValue("the command has no program, or has a NUL character", "Write [PROGRAM, ARGUMENT].");
  }
  if (!existsSync(cwd)) throw new InvalidValue(`${name} cannot run in ${cwd}, which does not exist`, "Check `dir`.");

  const { execa } = await import("execa"); // slow to load, and most plans have no program
  const milliseconds = duration.parse(timeout) * 1000;
  const child = execa(file, args, {
    cwd,
    // A person may answer a prompt, but a job's log must not get what the program says.
    stdin: process.stdin.isTTY ? "inherit" : "ignore",
    stderr: process.stderr.isTTY ? "inherit" : "ignore",
    encoding: "buffer",
    stripFinalNewline: false,
    maxBuffer: most,
    timeout: milliseconds,
    reject: false,
  });
  // A process that the program started may outlive it, and hold the pipe open.
  const timer = setTimeout(() => child.stdout?.destroy(), milliseconds + 100);
  const { stdout, failed, timedOut, isMaxBuffer, code, exitCode, signal } = await child;
  clearTimeout(timer);
  if (!failed) return stdout;

  const byHand = `Run it yourself in ${cwd} to see why: kkctl does not repeat its output, which may hold the secret.`;
  if (isMaxBuffer)
    throw new InvalidValue(`${name} printed more than ${most / 2 ** 20} MiB`, "Have it print only the value.");
  if (timedOut)
    throw new InvalidValue(
      `${name} did not end within ${timeout}, or left a process that holds its output open`,
      `${byHand} Or give it a longer \`timeout\`.`,
    );
  if (exitCode !== undefined) throw new InvalidValue(`${name} exited with status ${exitCode}`, byHand);
  if (signal !== undefined) throw new InvalidValue(`${name} was ended by ${signal}`, byHand);
  throw new InvalidValue(
    `${name} ${code === "ENOENT" ? "was not found" : `cannot be started (${code})`}`,
    /\s/.test(file)
      ? "No shell splits the command: give the program and each argument as an item of the list."
      : "Give an executable program that is on PATH, or its path, such as ./secret.sh.",
  );
}
