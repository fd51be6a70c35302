import type { Readable } from "node:stream";
import { execa } from "execa";

export interface CommandOptions {
  input?: string | Uint8Array | Readable;
  env?: Record<string, string | undefined>;
  cwd?: string;
  /** In milliseconds. */
  timeout?: number;
  /** With false, a non-zero exit is returned. Otherwise it throws, with the output. */
  check?: boolean;
}

export interface CommandResult {
  exitCode: number;
  /** Without its final newline, as is stderr. */
  stdout: string;
  stderr: string;
}

/** Runs `argv` behind `entry`, the command that enters a namespace. Errors name only `where` and `argv`. */
export async function runCommand(
  where: string,
  entry: string[],
  argv: string[],
  { check = true, input = "", ...options }: CommandOptions,
): Promise<CommandResult> {
  const [program = "", ...args] = [...entry, ...argv];
  const result = await execa(program, args, { ...options, input, reject: false, killSignal: "SIGKILL" });
  const { stdout, stderr, exitCode = 128 } = result;
  if (result.timedOut || (check && result.failed)) {
    const outcome = result.timedOut ? "timed out" : `exited with ${result.signal ?? exitCode}`;
    throw new Error(`${where}: \`${argv.join(" ")}\` ${outcome}\n${stdout}\n${stderr}`.trim());
  }
  return { exitCode, stdout, stderr };
}

/** A string is a line for bash; an array is an argument vector. */
export function toArgv(command: string | string[]): string[] {
  return typeof command === "string" ? ["bash", "-euo", "pipefail", "-c", command] : command;
}
