import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { KkError, messageOf, problem } from "../../../shared/errors.ts";
import { execStateLabel } from "../../../shared/exec.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ExecRecord,
  type ExecResponse,
  type ExecResult,
  ExecResultSchema,
} from "../../../shared/gen/kkctl/v1/remote_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { counted, someOf } from "../../../shared/words.ts";
import { secondsOf } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { painterFor, untilInterrupted } from "../../output/terminal.ts";
import { operatorName } from "../../runs/follow.ts";
import { formatResults } from "./results.ts";

export interface ExecFlags extends ConnectOptions, OutputOptions {
  readonly plan?: string;
  readonly limit?: string[];
  readonly all?: boolean;
  readonly timeout: string;
  readonly parallel: number;
  readonly history?: boolean;
}

const PROGRESS_MS = 10_000;
const SEE_HISTORY = "The program may have run there, in whole or in part. See `kkctl exec --history`.";

export async function exec(nodes: string[], argv: string[], flags: ExecFlags): Promise<void> {
  if (argv.length === 0) {
    const remedy = "Put the program after --, as in: kkctl exec w1 -- uname -r";
    throw new KkError({ code: "usage", message: "no program is given", remedy });
  }
  const { plan, limit, all, parallel } = flags;
  const timeoutSeconds = secondsOf("--timeout", flags.timeout);
  const request = { plan, nodes, limit, all, argv, timeoutSeconds, parallel };
  // The call is never repeated, not even on another replica.
  const { record, results } = await withCoordinator(flags, ({ remote }) =>
    untilInterrupted((signal) =>
      gather(remote.exec({ ...request, operator: operatorName(), requestId: randomUUID() }, { signal }), signal),
    ),
  );
  report(flags, {
    text: formatResults(results, painterFor(process.stdout)),
    json: { id: record.id, plan: record.plan, nodes: results.map(resultJson) },
    problems: results.flatMap(problemsOf),
  });
}

/** Gives a result for each chosen node. If the call is cut short, those that have come are kept. */
async function gather(
  events: AsyncIterable<ExecResponse>,
  signal: AbortSignal,
): Promise<{ record: ExecRecord; results: ExecResult[] }> {
  let record: ExecRecord | undefined;
  let cutShort: unknown = "the coordinator ended the call";
  const heard = new Map<string, ExecResult>();
  const chosen = (): string[] => record?.outcomes.flatMap(({ nodes }) => nodes) ?? [];
  const progress = setInterval(() => {
    const waiting = chosen().filter((node) => !heard.has(node));
    if (waiting.length > 0) note(`waiting for ${counted(waiting.length, "node")}: ${someOf(waiting)}`);
  }, PROGRESS_MS);
  try {
    for await (const { event } of events) {
      if (event.case === "started") record = event.value;
      if (event.case === "result") heard.set(event.value.node, event.value);
    }
  } catch (caught) {
    if (!record && !(caught instanceof KkError && ["unreachable", "cancelled"].includes(caught.code))) throw caught;
    cutShort = caught;
  } finally {
    clearInterval(progress);
  }
  const why = signal.aborted
    ? problem({ code: "cancelled", message: "interrupted: the program is being stopped", remedy: SEE_HISTORY })
    : problem({ code: "unreachable", message: `no result came: ${messageOf(cutShort)}`, remedy: SEE_HISTORY });
  if (!record) throw new KkError([why]);
  const missing = (node: string): ExecResult => create(ExecResultSchema, { node, problem: { ...why, nodes: [node] } });
  return { record, results: chosen().map((node) => heard.get(node) ?? missing(node)) };
}

function problemsOf({ node, exitCode, problem: found }: ExecResult): Problem[] {
  if (exitCode === 0) return [];
  const message = exitCode === undefined ? "the program did not end" : `the program exited with status ${exitCode}`;
  return [found ?? problem({ code: "command-failed", message, remedy: "See its output.", nodes: [node] })];
}

function resultJson({ node, state, exitCode, stdout, stderr }: ExecResult): object {
  return {
    name: node,
    state: execStateLabel(state),
    exitCode: exitCode ?? null,
    stdout: stdout?.text ?? "",
    stderr: stderr?.text ?? "",
    omittedBytes: { stdout: Number(stdout?.omittedBytes ?? 0), stderr: Number(stderr?.omittedBytes ?? 0) },
  };
}
