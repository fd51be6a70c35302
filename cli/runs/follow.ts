import { hostname, userInfo } from "node:os";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type CoordinatorClient, withCoordinator } from "../../client/connect.ts";
import { withReconnection } from "../../client/reconnect.ts";
import { KkError, problem, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Run, RunSchema, RunState, type StartRunRequestSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../../shared/terminal.ts";
import type { OutputOptions } from "../output/format.ts";
import { printProblems, report } from "../output/problems.ts";
import { untilInterrupted } from "../output/terminal.ts";
import { hasEnded, problemsOfRun, runJson, summaryOf } from "./describe.ts";
import { type Display, displayFor } from "./display.ts";

type Operation = NonNullable<MessageInitShape<typeof StartRunRequestSchema>["operation"]>;

export interface FollowOptions extends OutputOptions {
  readonly context?: string;
  /** Prints plain lines, with the output of the programs on the nodes. */
  readonly verbose?: boolean;
  /** Set if the command starts another run after this one, whose success is then only progress. */
  readonly prelude?: boolean;
  /** Runs the epilogue however the run has ended. */
  readonly alwaysEpilogue?: boolean;
}

/** The exit status after Ctrl-C, as a shell reports it. */
const DETACHED_STATUS = 130;

/** Further work once a run has succeeded, whose result is printed with the run's. It gets a coordinator that answers. */
type Epilogue = (
  run: Run,
  client: CoordinatorClient,
) => Promise<{ readonly text: string; readonly json: object; readonly problems?: readonly Problem[] }>;

/** Starts a run, shows it to its end, prints the result and sets the exit status. */
export async function startAndFollow(
  client: CoordinatorClient,
  operation: Operation,
  options: FollowOptions,
  epilogue?: Epilogue,
): Promise<Run> {
  return untilInterrupted(async (signal) => {
    // This call cannot be cancelled: the operator must learn of a run that did start.
    const run = runOf(await client.startRun({ operator: operatorName(), operation }));
    note(`Started run ${run.id}.`);
    return follow(client, run, options, signal, epilogue);
  });
}

export function runOf({ run }: { readonly run?: Run }): Run {
  if (run) return run;
  throw new KkError({ code: "internal", message: "the coordinator named no run", remedy: "See kkctl runs list." });
}

/** Shows a run and any that follows it, and prints the result. It gives the run as last seen, which may be active. */
export async function follow(
  client: CoordinatorClient,
  run: Run,
  options: FollowOptions,
  signal: AbortSignal,
  epilogue?: Epilogue,
): Promise<Run> {
  const watcher = await watchToEnd(client, run, options, signal);
  const { lost } = watcher;
  const json = { run: runJson(watcher.run) };
  const { state, followedBy, plan } = watcher.run;
  if (!lost && state === RunState.SUCCEEDED && (options.prelude || followedBy)) {
    note(summaryOf(watcher.run).trimEnd());
    if (!followedBy) return watcher.run;
    note(`Started run ${followedBy}.`);
    printProblems(watcher.run.problems);
    const next = await follow(client, create(RunSchema, { id: followedBy, plan }), options, signal, epilogue);
    if (process.exitCode === 2 && watcher.run.changedNodes > 0) process.exitCode = 1;
    return next;
  }
  if (!lost) {
    const problems = [...problemsOfRun(watcher.run), ...(await followLoginsRun(client, watcher.run, options, signal))];
    const isDue = epilogue && (state === RunState.SUCCEEDED || options.alwaysEpilogue);
    const more = isDue ? await withCoordinator(options, (current) => epilogue(watcher.run, current)) : undefined;
    problems.push(...(more?.problems ?? []));
    report(options, { text: more?.text ?? summaryOf(watcher.run), json: { ...json, ...more?.json }, problems });
    // Status 2 tells a script that nothing has changed.
    if (process.exitCode === 2 && watcher.beganWork) process.exitCode = 1;
    return watcher.run;
  }
  const argument = `${run.id}${options.context ? ` --context ${options.context}` : ""}`;
  const remedy = `Reattach with \`kkctl runs watch ${argument}\`, or stop it with \`kkctl runs cancel ${argument}\`.`;
  const message = `${signal.aborted ? "detached from" : "lost sight of"} run ${run.id}, which goes on`;
  const detached = problem({ code: "detached", message, remedy });
  report(options, { json, problems: signal.aborted ? [detached] : [...lost.problems, detached] });
  if (signal.aborted) process.exitCode = DETACHED_STATUS;
  return watcher.run;
}

async function watchToEnd(
  client: CoordinatorClient,
  run: Run,
  options: FollowOptions,
  signal: AbortSignal,
): Promise<{ readonly run: Run; readonly beganWork: boolean; readonly lost?: KkError }> {
  const display = await displayFor(run, options.verbose ?? false);
  const watcher = new Watcher(run, display, signal);
  const onLost = (): void => display.say("Lost the coordinator. Reconnecting…");
  const lost = await withReconnection(client, { ...options, signal, onLost }, (...args) => watcher.watch(...args))
    .then(() => undefined, toKkError)
    .finally(() => display.close());
  return { run: watcher.run, beganWork: watcher.beganWork, lost };
}

/** Follows the run, if any, that puts new registry passwords back after a rollback restored the old ones. */
async function followLoginsRun(
  client: CoordinatorClient,
  { followedBy: id }: Run,
  options: FollowOptions,
  signal: AbortSignal,
): Promise<Problem[]> {
  if (id === "") return [];
  note(`The rollback restored old registry passwords. Run ${id} puts the new ones back.`);
  const { run } = await watchToEnd(client, create(RunSchema, { id }), options, signal);
  if (run.state === RunState.SUCCEEDED) return run.problems;
  const message = `run ${id} has not succeeded, so nodes may have old registry passwords`;
  const remedy = `See \`kkctl runs show ${id}\`, and apply a plan with the right passwords.`;
  return [problem({ code: "not-verified", message, remedy })];
}

/** Shows a run's events, each once. Every new watch replays the run from its start, so this counts those shown. */
class Watcher {
  run: Run;
  beganWork = false;
  readonly #display: Display;
  readonly #signal: AbortSignal;
  #shown = 0;

  constructor(run: Run, display: Display, signal: AbortSignal) {
    this.run = run;
    this.#display = display;
    this.#signal = signal;
  }

  async watch(client: CoordinatorClient, heard: () => void): Promise<void> {
    const [request, call] = [{ id: this.run.id }, { signal: this.#signal }];
    let position = 0;
    for await (const { events } of client.watchRun(request, call)) {
      heard();
      for (const event of events) {
        if (++position <= this.#shown) continue;
        this.#shown = position;
        this.#display.show(event);
        if (event.kind.case === "task") this.beganWork = true;
        if (event.kind.case !== "run") continue;
        this.run = event.kind.value;
        if (this.run.state === RunState.RUNNING) this.#display.expect?.((await client.getRun(request, call)).tasks);
      }
    }
    if (!hasEnded(this.run)) this.run = runOf(await client.getRun(request, call));
    if (hasEnded(this.run)) return;
    const message = "the coordinator stopped reporting before the run ended";
    throw new KkError({ code: "unreachable", message, remedy: "Check that it is running." });
  }
}

export function operatorName(): string {
  try {
    return `${process.env.SUDO_USER ?? userInfo().username}@${hostname()}`;
  } catch {
    return `${process.getuid?.() ?? "unknown"}@${hostname()}`; // a container's user may have no name
  }
}
