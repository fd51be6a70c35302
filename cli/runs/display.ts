import type { Run, RunEvent, TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { printable } from "../output/format.ts";
import { isLive, painterFor } from "../output/terminal.ts";
import { RunBoard } from "./board.ts";
import { formatLogLine, logLineOf } from "./describe.ts";

/** Shows a run's progress on stderr. */
export interface Display {
  show(event: RunEvent): void;
  say(line: string): void;
  /** Present if the display shows tasks before they start. */
  expect?(tasks: readonly TaskStatus[]): void;
  close(): void;
}

const FRAME_MS = 200;

export async function displayFor(run: Run, verbose: boolean): Promise<Display> {
  return isLive(process.stderr) && !verbose ? liveDisplay(run, process.stderr) : plainDisplay(verbose, process.stderr);
}

function plainDisplay(verbose: boolean, stream: NodeJS.WriteStream): Display {
  let unwritten = "";
  const flush = (): void => {
    if (unwritten !== "") stream.write(unwritten);
    unwritten = "";
  };
  // Events come in bursts, and each write is a system call.
  const write = (text: string): void => {
    if (unwritten === "") process.nextTick(flush);
    unwritten += text;
  };
  return {
    show(event: RunEvent): void {
      const line = logLineOf(event);
      if (line && (verbose || line.kind !== "output")) write(formatLogLine(line));
    },
    say: (line: string): void => write(`${printable(line)}\n`),
    close: flush,
  };
}

/** Draws on a timer, so that a burst of events costs one frame. */
async function liveDisplay(run: Run, stream: NodeJS.WriteStream): Promise<Display> {
  const { createLogUpdate } = await import("log-update");
  const board = new RunBoard(run);
  // Hiding the cursor would install a signal handler that ends the process on Ctrl-C.
  const update = createLogUpdate(stream, { showCursor: true });
  const paint = painterFor(stream);
  const draw = (): void => update(board.draw(stream, paint));
  const timer = setInterval(draw, FRAME_MS);
  const say = (line: string): void => update.persist(printable(line));
  return {
    show(event: RunEvent): void {
      board.record(event);
      if (event.kind.case === "note") say(event.kind.value);
    },
    say,
    expect: (tasks: readonly TaskStatus[]): void => board.expect(tasks),
    close(): void {
      clearInterval(timer);
      draw();
      update.done();
    },
  };
}
