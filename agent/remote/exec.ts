import { once } from "node:events";
import { create } from "@bufbuild/protobuf";
import { type ProblemInit, problem } from "../../shared/errors.ts";
import {
  type ExecResult,
  ExecResultSchema,
  ExecState,
  type RunProgramRequest,
} from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { Redactor } from "../../shared/redact.ts";
import { formatDuration } from "../../shared/words.ts";
import { abandonOutput, findProgram, startProgram, superviseProgram } from "../host/programs.ts";
import { OutputTail } from "./output.ts";

/** This is longer than the agent itself takes to end a program. */
const BACKSTOP_SECONDS = 10;

export interface ExecContext {
  /** Aborts when the caller cancels or goes away. */
  readonly signal: AbortSignal;
  /** Aborts when the agent stops. */
  readonly closing: AbortSignal;
  readonly redactor: () => Promise<Redactor>;
}

/**
 * Runs an operator's program. It does not go through the host, which would count it among the programs of a task that
 * runs at the same time.
 */
export async function execute(request: RunProgramRequest, context: ExecContext): Promise<ExecResult> {
  const { argv, timeoutSeconds, mostOutputBytes } = request;
  const { signal, closing } = context;
  const [program = ""] = argv;
  if (!(await findProgram(program))) return withoutExit(ExecState.NOT_RUN, noSuchProgram(program));
  // The program may stop the agent, and its time limit must still hold.
  const backstop = ["timeout", "--signal=KILL", String(timeoutSeconds + BACKSTOP_SECONDS)];
  const child = await startProgram([...backstop, ...argv], { signal: AbortSignal.any([signal, closing]) });
  if (!child) return withoutExit(ExecState.NOT_RUN, noSuchProgram("timeout"));
  const [stdout, stderr] = [new OutputTail(mostOutputBytes), new OutputTail(mostOutputBytes)];
  child.stdout.on("data", (chunk: Buffer) => stdout.add(chunk));
  child.stderr.on("data", (chunk: Buffer) => stderr.add(chunk));

  // An agent that stops drops its calls, and that must not end a program which is restarting it.
  const cancel = new AbortController();
  signal.addEventListener("abort", () => closing.aborted || cancel.abort(), { once: true });
  const ended = new AbortController();
  const ending = await Promise.race([
    superviseProgram(child, timeoutSeconds * 1000, cancel.signal),
    once(closing, "abort", { signal: ended.signal }).then(() => void abandonOutput(child)),
  ]).finally(() => ended.abort());

  const redact = await context.redactor();
  const output = { stdout: stdout.result(redact), stderr: stderr.result(redact) };
  if (!ending) return { ...withoutExit(ExecState.UNSPECIFIED, AGENT_STOPPED), ...output };
  if (ending.timedOut) return { ...withoutExit(ExecState.TIMED_OUT, timedOut(timeoutSeconds)), ...output };
  return create(ExecResultSchema, { state: ExecState.EXITED, exitCode: ending.exitCode, ...output });
}

const AGENT_STOPPED: ProblemInit = {
  code: "unreachable",
  message: "the agent stopped or restarted while the program ran, so how it ended is not known",
  remedy: "The program goes on until it ends or its time is up. Look at the node before you run it again.",
};

function withoutExit(state: ExecState, why: ProblemInit): ExecResult {
  return create(ExecResultSchema, { state, problem: problem(why) });
}

function noSuchProgram(program: string): ProblemInit {
  return {
    code: "command-failed",
    message: `the node has no executable program named ${JSON.stringify(program)}`,
    remedy: /[\s|;&<>=]|^cd$/.test(program)
      ? "No shell reads the command. Give each argument as a word of its own, or write: -- sh -c 'COMMAND'"
      : "Check the name, or give the program's whole path.",
  };
}

function timedOut(seconds: number): ProblemInit {
  return {
    code: "command-failed",
    message: `the program did not finish within ${formatDuration(seconds * 1000)}, and was killed with its process group`,
    remedy: "If it needs longer, raise --timeout.",
  };
}
