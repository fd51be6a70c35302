import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { problem, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type ExecRecord,
  type ExecRequest,
  type ExecResult,
  ExecResultSchema,
  ExecState,
  type ProgramOutput,
} from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { type Redactor, redactProblem } from "../../shared/redact.ts";
import { type AgentClient, AgentTooOld } from "../agents/pool.ts";

const REACH_TIMEOUT_MS = 30_000;
/** An agent needs some seconds past the time limit to kill a program. */
const ANSWER_MS = 30_000;
/** The nodes share `total` for each of the two streams, so that a large fleet cannot fill the caller's memory. */
const OUTPUT_BYTES = { total: 32 * 1024 * 1024, most: 1024 * 1024 };

/** One exec that has been recorded, and is about to run. */
export interface Execution {
  readonly request: ExecRequest;
  readonly record: ExecRecord;
  /** The chosen nodes' agents, by name. */
  readonly agents: ReadonlyMap<string, AgentClient>;
  readonly redact: Redactor;
  readonly signal: AbortSignal;
}

/** Runs the program on each node, tells `onResult` as each ends, and gives all results. It never rejects. */
export function runEverywhere(execution: Execution, onResult: (result: ExecResult) => void): Promise<ExecResult[]> {
  const { request, agents, redact } = execution;
  const blanked = (output?: ProgramOutput): ProgramOutput | undefined =>
    output && { ...output, text: redact(output.text) };
  return pLimit(request.parallel).map(agents, async ([node, agent]) => {
    const found = await runOn(agent, execution);
    onResult({
      ...found,
      node,
      stdout: blanked(found.stdout),
      stderr: blanked(found.stderr),
      problem: found.problem && { ...redactProblem(found.problem, redact), nodes: [node] },
    });
    return create(ExecResultSchema, { node, state: found.state, exitCode: found.exitCode });
  });
}

async function runOn(agent: AgentClient, { request, record, agents, signal }: Execution): Promise<ExecResult> {
  const ended = (state: ExecState, why?: Problem): ExecResult => create(ExecResultSchema, { state, problem: why });
  try {
    signal.throwIfAborted();
    // This call can be repeated, and the next cannot. It tells a node that is down from one that is lost on the way.
    await agent.getFacts({ archOnly: true }, { signal, timeoutMs: REACH_TIMEOUT_MS });
  } catch (caught) {
    return ended(ExecState.NOT_RUN, toKkError(caught).problems[0]);
  }
  try {
    const { argv, timeoutSeconds } = request;
    const { plan, id, caller } = record;
    const mostOutputBytes = Math.min(OUTPUT_BYTES.most, Math.floor(OUTPUT_BYTES.total / agents.size));
    const { result } = await agent.runProgram(
      { plan, id, caller, argv, timeoutSeconds, mostOutputBytes },
      { signal, timeoutMs: timeoutSeconds * 1000 + ANSWER_MS },
    );
    return result ?? ended(ExecState.UNSPECIFIED);
  } catch (caught) {
    if (caught instanceof AgentTooOld) return ended(ExecState.NOT_RUN, caught.problems[0]);
    if (signal.aborted) return ended(ExecState.CANCELLED);
    const message = `the program was sent to the node, and how it ended is not known: ${toKkError(caught).message}`;
    const remedy = "It is not sent again. Look at the node before you repeat it.";
    return ended(ExecState.UNSPECIFIED, problem({ code: "unreachable", message, remedy }));
  }
}
