import type { Command } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { environmentSecrets } from "../../../shared/redact.ts";
import type { ReadContext, RunOptions } from "../../host/host.ts";
import type { ActContext, Action, Difference } from "../resource.ts";

const DEFAULT_TIMEOUT_SECONDS = 60;
/** The longest that a timer can be set for. A longer one would fire at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** The action that runs a program, such as a hook. */
export const command: Action<Command> = {
  interruptible: true,
  leavesNoTrace: true,
  secrets: ({ env }) => environmentSecrets(env),

  async guard(spec: Command, { host, signal }: ReadContext): Promise<Difference | undefined> {
    const done = spec.unless.length > 0 && (await host.tryRun(spec.unless, optionsOf(spec, signal))).exitCode === 0;
    return done ? undefined : { summary: `run ${nameOf(spec)}`, irreversible: true };
  },

  async run(spec: Command, context: ActContext): Promise<void> {
    await context.host.run(spec.argv, { ...optionsOf(spec, context.signal), onLine: (line) => context.log(line) });
  },
};

/** Gives a command's name. Viewers see it, so it holds no arguments. */
export function nameOf({ name, argv }: Command): string {
  return name || (argv[0] ?? "");
}

/** Gives the options to run a command with. */
export function optionsOf({ env, timeoutSeconds }: Command, signal: AbortSignal): RunOptions {
  const timeoutMs = Math.min((timeoutSeconds || DEFAULT_TIMEOUT_SECONDS) * 1000, LONGEST_TIMEOUT_MS);
  return { env, signal, timeoutMs, tailOnly: true };
}
