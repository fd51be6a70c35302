import { type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { note, printable } from "../../../shared/terminal.ts";
import { timestampOf } from "../../../shared/words.ts";
import { formatTable } from "../../output/format.ts";
import { printProblems, report } from "../../output/problems.ts";
import { untilInterrupted } from "../../output/terminal.ts";
import {
  formatLogLine,
  hasEnded,
  type LogLine,
  logLineOf,
  runJson,
  runStateLabel,
  summaryOf,
  taskJson,
  taskStateLabel,
  timeTaken,
} from "../../runs/describe.ts";
import { type FollowOptions, follow, runOf } from "../../runs/follow.ts";

export async function listRuns(options: FollowOptions & { readonly plan?: string }): Promise<void> {
  const { runs } = await withCoordinator(options, (client) => client.listRuns({ plan: options.plan }));
  const header = ["RUN", "PLAN", "REVISION", "OPERATION", "STATE", "CHANGED", "STARTED", "TOOK", "BY"];
  const rows = runs.map((run) => [
    run.id,
    run.plan,
    String(run.revision || ""),
    run.operation,
    runStateLabel(run),
    `${run.changedNodes - run.revertedNodes}${run.unknownNodes.length > 0 ? "+?" : ""}`,
    toTheSecond(run.startedUnixMs),
    timeTaken(run),
    run.operator,
  ]);
  if (runs.length === 0) note("There are no runs yet.");
  report(options, { text: runs.length > 0 ? formatTable(header, rows) : "", json: { runs: runs.map(runJson) } });
}

/** `kkctl runs show`. It exits with 0 even if the run failed. */
export async function showRun(id: string | undefined, options: FollowOptions & { node?: string }): Promise<void> {
  await withCoordinator(options, async (client) => {
    const found = await client.getRun({ id });
    const run = runOf(found);
    const wanted = ({ node }: { readonly node: string | null }): boolean => !options.node || node === options.node;
    // Waves are counted from 1 and without gaps, as on the dashboard.
    const waves = [...new Set(found.tasks.map(({ wave }) => wave))].sort((a, b) => a - b);
    const tasks = found.tasks.filter(wanted).map((task) => ({ ...task, wave: waves.indexOf(task.wave) + 1 }));
    if (options.node && tasks.length === 0) {
      const message = `run ${run.id} has no task for ${options.node}`;
      throw new KkError({ code: "not-found", message, remedy: "Leave --node out to see its nodes." });
    }
    const log = hasEnded(run) ? (await logOf(client, run.id)).filter(wanted) : [];
    const rows = tasks.map((task) => [
      task.node,
      task.phase,
      String(task.wave),
      taskStateLabel(task),
      task.resultUnknown ? "?" : String(task.changes.length),
      timeTaken(task),
    ]);
    const sections = [
      summaryOf(run) + printable(`Started by ${run.operator} at ${toTheSecond(run.startedUnixMs)}.\n`),
      rows.length > 0 ? formatTable(["NODE", "PHASE", "WAVE", "STATE", "CHANGES", "TOOK"], rows) : "",
      hasEnded(run) ? log.map(formatLogLine).join("") : `For its log so far: kkctl runs watch ${run.id} --verbose\n`,
    ];
    const json = { run: runJson(run), tasks: tasks.map(taskJson), log };
    report(options, { text: sections.filter(Boolean).join("\n"), json });
    if (options.output === "text") printProblems(run.problems);
  });
}

export async function watchRun(id: string | undefined, options: FollowOptions): Promise<void> {
  await withCoordinator(options, async (client) => {
    const run = runOf(await client.getRun({ id }));
    await untilInterrupted((signal) => follow(client, run, options, signal));
  });
}

export async function cancelRun(id: string | undefined, options: FollowOptions): Promise<void> {
  const run = runOf(await withCoordinator(options, (client) => client.cancelRun({ id })));
  const asked = `Run ${run.id} is stopping. See it end with: kkctl runs watch ${run.id}\n`;
  report(options, { text: hasEnded(run) ? summaryOf(run) : asked, json: { run: runJson(run) } });
}

async function logOf(client: CoordinatorClient, id: string): Promise<LogLine[]> {
  const lines: LogLine[] = [];
  for await (const { events } of client.watchRun({ id })) {
    lines.push(...events.flatMap((event) => logLineOf(event) ?? []));
  }
  return lines;
}

function toTheSecond(unixMs: bigint): string {
  return timestampOf(unixMs)?.replace(/\.\d+Z$/, "Z") ?? "";
}
