import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa, type ResultPromise } from "execa";
import { type NatsSeries, natsServerPath } from "../lab/cache/debian.ts";
import { type CommandResult, runCommand } from "../lab/command.ts";
import type { Lab } from "../lab/lab.ts";
import { tempDir } from "./temp-dir.ts";

export interface KkctlOptions {
  /** KKCTL_HOME. By default a lab has one for all its runs, and otherwise each run gets a new one. */
  home?: string;
  env?: Record<string, string | undefined>;
  /** Runs kkctl at 10.99.0.1. The coordinator that it starts ends with the lab. */
  lab?: Lab;
  nats?: NatsSeries;
  /** The folder of another build of kkctl. */
  dist?: string;
  cwd?: string;
  input?: string;
  timeout?: number;
}

const DIST = fileURLToPath(new URL("../../dist", import.meta.url));

function commandOf({ lab, dist = DIST }: KkctlOptions): string[] {
  return [...(lab?.entry ?? []), process.execPath, join(dist, "kkctl.mjs")];
}

/** The variables that keep a kkctl apart from the user's own state, agent and proxies. */
export async function kkctlEnv({ home, env, lab, nats }: KkctlOptions): Promise<Record<string, string | undefined>> {
  const inherited = Object.keys(process.env).filter((name) => /^KKCTL_|^SSH_AUTH_SOCK$|_proxy$/i.test(name));
  return {
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    KKCTL_HOME: home ?? (lab ? `${lab.dir}/kkctl-home` : tempDir("kkctl-home")),
    PATH: [dirname(await natsServerPath(nats)), process.env.PATH].join(delimiter),
    ...env,
  };
}

/** Runs the built kkctl to its end. A non-zero exit is returned, not thrown. */
export async function runKkctl(args: string[], options: KkctlOptions = {}): Promise<CommandResult> {
  const { cwd, input, timeout } = options;
  const env = await kkctlEnv(options);
  return runCommand("kkctl", commandOf(options), args, { env, cwd, input, timeout, check: false });
}

/** Starts kkctl, to watch or kill it. The process comes wrapped, since awaiting it would wait for its end. */
export async function spawnKkctl(
  args: string[],
  options: KkctlOptions = {},
): Promise<{ child: ResultPromise<{ reject: false }> }> {
  const { cwd, timeout } = options;
  const [program = "", ...rest] = [...commandOf(options), ...args];
  return { child: execa(program, rest, { env: await kkctlEnv(options), cwd, timeout, reject: false }) };
}
