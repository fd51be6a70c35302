import { Readable } from "node:stream";
import { execa } from "execa";
import type { Client } from "ssh2";
import type { Content } from "../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import { quoted } from "../../shared/words.ts";

interface Outcome {
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** Runs a program on a host as whoever logged in. Its input is read only as fast as the host takes it. */
export type Execute = (argv: readonly string[], input: Content, options?: { pty: boolean }) => Promise<Outcome>;

/** Runs a program as root and gives its output. `doing` completes "cannot …" if it fails. */
export type RootShell = (doing: string, argv: readonly string[], input?: string | Content) => Promise<string>;

const COMMAND_TIMEOUT_MS = 35 * 60_000; // stopping an agent waits for the step in hand
const MAKE_PIPES = 'd=$(mktemp -d) && mkfifo "$d/in" "$d/out" "$d/err" && echo && echo "$d"';
const RELAY = 'cat "$1/out" & cat "$1/err" >&2 & cat >"$1/in"; wait; rm -rf "$1"';
/** The outer shell stays, as sshd hangs up a terminal that nothing holds open. */
const ON_PIPES = 'd=$1; shift; (exec "$@" <"$d/in" >"$d/out" 2>"$d/err"); exit $?';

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
  return (argv, input, options = { pty: false }) =>
    new Promise<Outcome>((resolve, reject) => {
      // SSH carries a command as one line for the login shell, so each word is quoted.
      client.exec(argv.map(quoted).join(" "), options, (error, channel) => {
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
        Readable.from(input, { objectMode: false }).pipe(channel);
      });
    }).catch((caught: unknown) => {
      const message = `the SSH connection failed: ${messageOf(caught)}`;
      throw new KkError({ code: "unreachable", message, remedy: "Check the host, and run the command again." });
    });
}

/** Gives a shell that runs programs as root, through sudo unless the login is root's. */
export async function becomeRoot(execute: Execute, sudoPassword: string | undefined): Promise<RootShell> {
  const asRoot = await wayToRoot(execute, sudoPassword);
  return async (doing, argv, input = "") => {
    const outcome = await asRoot(argv, typeof input === "string" ? [Buffer.from(input)] : input);
    if (outcome.exitCode === 0) return outcome.stdout;
    const message = `cannot ${doing}: ${errorTextOf(outcome)}`;
    if (message.includes("No space left on device")) {
      throw new KkError({ code: "disk-full", message, remedy: "Free some space on the node, and try again." });
    }
    throw new KkError({ code: "command-failed", message, remedy: "Mend that on the node, and try again." });
  };
}

/**
 * Gives each program a terminal, for sudo's `requiretty`. A terminal would echo a password and garble a binary, so
 * input and output go through named pipes, which a second session relays.
 */
function withTerminal(execute: Execute): Execute {
  return async (argv, input) => {
    const made = await execute(["sh", "-c", MAKE_PIPES], []);
    if (made.exitCode !== 0) return made;
    const folder = made.stdout.trim().split("\n").at(-1) ?? "";
    const onPipes = ["sh", "-c", ON_PIPES, "sh", folder];
    const run = execute([...onPipes, ...argv], [], { pty: true }).catch(async (caught: unknown) => {
      await execute([...onPipes, "true"], []); // or the relay would wait for ever
      const remedy = "Allow PermitTTY in sshd_config, or take requiretty out of sudoers for this user.";
      throw new KkError({ code: "ssh-failed", message: `sudo wants a terminal, and ${messageOf(caught)}`, remedy });
    });
    const [relayed, { exitCode }] = await Promise.all([execute(["sh", "-c", RELAY, "sh", folder], input), run]);
    return { ...relayed, exitCode };
  };
}

async function wayToRoot(execute: Execute, password: string | undefined): Promise<Execute> {
  const id = await execute(["id", "-u"], []);
  if (id.exitCode !== 0) {
    const remedy = "Log in as a user who has a shell, and whose password has not expired.";
    throw new KkError({ code: "ssh-failed", message: `the login cannot run commands: ${errorTextOf(id)}`, remedy });
  }
  if (/(^|\n)0\s*$/.test(id.stdout)) return execute;

  // With -k, sudo asks always or never, so a password cannot end up as a program's input.
  const sudo = (through: Execute, secret?: string): Execute => {
    const flags = secret === undefined ? ["-n"] : ["-S", "-p", ""];
    return (argv, input) => through(["env", "LC_ALL=C", "sudo", "-k", ...flags, "--", ...argv], after(secret, input));
  };
  const nothing = ["sh", "-c", ":"];
  let outcome = await sudo(execute)(nothing, []);
  if (outcome.exitCode === 0) return sudo(execute);
  // Trying a wrong password both ways would count twice towards locking the account.
  const through = /\btty\b/.test(outcome.stderr) ? withTerminal(execute) : execute;
  for (const way of [...(through === execute ? [] : [sudo(through)]), ...(password ? [sudo(through, password)] : [])]) {
    outcome = await way(nothing, []);
    if (outcome.exitCode === 0) return way;
  }
  const remedy = "Log in as root, or as a user who may sudo, and check `ssh.sudoPassword`.";
  throw new KkError({ code: "ssh-failed", message: `cannot become root: ${errorTextOf(outcome)}`, remedy });
}

/** A password for sudo travels on standard input, ahead of the program's own. */
async function* after(password: string | undefined, input: Content): AsyncIterable<Uint8Array> {
  if (password !== undefined) yield Buffer.from(`${password}\n`);
  yield* input;
}

function errorTextOf({ exitCode, stdout, stderr }: Outcome): string {
  return (stderr.trim() || stdout.trim()).split("\n").slice(-10).join("\n").slice(-2000) || `exit status ${exitCode}`;
}
