import { Readable } from "node:stream";
import { execa } from "execa";
import type { Client } from "ssh2";
import { KkError, messageOf } from "../../shared/errors.ts";

interface Outcome {
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a program on a host as whoever logged in. */
export type Execute = (argv: readonly string[], input: readonly Uint8Array[]) => Promise<Outcome>;

/** Runs a program as root and gives its output. `doing` completes "cannot …" if it fails. */
export type RootShell = (
  doing: string,
  argv: readonly string[],
  input?: string | readonly Uint8Array[],
) => Promise<string>;

const COMMAND_TIMEOUT_MS = 35 * 60_000; // stopping an agent waits for the step in hand

export const executeLocally: Execute = async ([program = "", ...args], input) => {
  const options = {
    input: Readable.from(input, { objectMode: false }),
    reject: false,
    timeout: COMMAND_TIMEOUT_MS,
    cwd: "/",
  } as const;
  const { exitCode, stdout, stderr, shortMessage } = await execa(program, args, options);
  return { exitCode: exitCode ?? 127, stdout: stdout ?? "", stderr: stderr || (shortMessage ?? "") };
};

export function executeOver(client: Client): Execute {
  return (argv, input) =>
    new Promise<Outcome>((resolve, reject) => {
      // SSH carries a command as one line for the login shell, so each word is quoted.
      client.exec(argv.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" "), (error, channel) => {
        if (error) return reject(error);
        const timer = setTimeout(() => reject(new Error(`${argv[0]} did not finish`)), COMMAND_TIMEOUT_MS).unref();
        const output = { stdout: "", stderr: "" };
        channel.setEncoding("utf8").on("data", (text: string) => {
          output.stdout += text;
        });
        channel.stderr.setEncoding("utf8").on("data", (text: string) => {
          output.stderr += text;
        });
        channel.on("error", reject).once("close", (exitCode: number | null | undefined) => {
          clearTimeout(timer);
          if (exitCode === undefined) reject(new Error("it was closed"));
          else resolve({ exitCode: exitCode ?? 128, ...output });
        });
        for (const part of input) channel.write(part);
        channel.end();
      });
    }).catch((caught: unknown) => {
      const message = `the SSH connection failed: ${messageOf(caught)}`;
      throw new KkError({ code: "unreachable", message, remedy: "Check the host, and run the command again." });
    });
}

/** A password for sudo travels on standard input, ahead of the program's own. */
export async function becomeRoot(execute: Execute, sudoPassword: string | undefined): Promise<RootShell> {
  const { prefix, preamble } = await wayToRoot(execute, sudoPassword);
  return async (doing, argv, input = "") => {
    const body = typeof input === "string" ? [Buffer.from(input)] : input;
    const outcome = await execute([...prefix, ...argv], [...preamble, ...body]);
    if (outcome.exitCode === 0) return outcome.stdout;
    const message = `cannot ${doing}: ${complaintOf(outcome)}`;
    if (message.includes("No space left on device")) {
      throw new KkError({ code: "disk-full", message, remedy: "Free some space on the node, and try again." });
    }
    throw new KkError({ code: "command-failed", message, remedy: "Mend that on the node, and try again." });
  };
}

async function wayToRoot(
  execute: Execute,
  password: string | undefined,
): Promise<{ prefix: string[]; preamble: Uint8Array[] }> {
  const id = await execute(["id", "-u"], []);
  if (id.exitCode !== 0) {
    const remedy = "Log in as a user who has a shell, and whose password has not expired.";
    throw new KkError({ code: "ssh-failed", message: `the login cannot run commands: ${complaintOf(id)}`, remedy });
  }
  if (/(^|\n)0\s*$/.test(id.stdout)) return { prefix: [], preamble: [] };

  // With -k, sudo asks always or never, so a password cannot end up as a program's input.
  const ways = [{ prefix: ["sudo", "-k", "-n", "--"], preamble: [] as Uint8Array[] }];
  if (password) ways.push({ prefix: ["sudo", "-k", "-S", "-p", "", "--"], preamble: [Buffer.from(`${password}\n`)] });
  let complaint = "";
  for (const way of ways) {
    const outcome = await execute([...way.prefix, "sh", "-c", ":"], way.preamble);
    if (outcome.exitCode === 0) return way;
    complaint = complaintOf(outcome);
  }
  const remedy = "Log in as root, or as a user who may sudo without a terminal, and check `ssh.sudoPassword`.";
  throw new KkError({ code: "ssh-failed", message: `cannot become root: ${complaint}`, remedy });
}

function complaintOf({ exitCode, stdout, stderr }: Outcome): string {
  return (stderr.trim() || stdout.trim()).split("\n").slice(-10).join("\n").slice(-2000) || `exit status ${exitCode}`;
}
