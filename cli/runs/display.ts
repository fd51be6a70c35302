import { type Run, type RunEvent, TaskState, type TaskStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { printable } from "../../shared/terminal.ts";
import { formatNodes } from "../output/problems.ts";
import { isLive, painterFor } from "../output/terminal.ts";
import { RunBoard } from "./board.ts";
import { formatLogLine, logLineOf, timeTaken } from "./describe.ts";

/** Shows a run's progress on stderr. */
export interface Display {
  show(event: RunEvent): void;
  say(line: string): void;
  /** Present if the display shows tasks before they start. */
  expect?(tasks: readonly TaskStatus[]): void;
  close(): void;
}

const FRAME_MS = 200;
const SILENCE_MS = 20_000;

export async function displayFor(run: Run, verbose: boolean): Promise<Display> {
  return isLive(process.stderr) && !verbose
    ? liveDisplay(run, process.stderr)
    : plainDisplay(run, verbose, process.stderr);
}

function plainDisplay({ operation }: Run, verbose: boolean, stream: NodeJS.WriteStream): Display {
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
  // A reset undoes every step that a node ever had, which would be too many lines, so only its tasks are shown.
  const hidden = verbose ? [] : ["output", ...(operation === "reset" ? ["step"] : [])];
  const running = new Map<string, TaskStatus>();
  const tellOfWaiting = (): void => {
    const tasks = [...running.values()].map((task) => `${task.node} (${task.phase}, ${timeTaken(task)})`);
    const text = tasks.length > 0 ? `still working on ${formatNodes(tasks)}` : "still working";
    write(formatLogLine({ time: new Date().toISOString(), node: null, kind: "note", text }));
  };
  const silence = setInterval(tellOfWaiting, SILENCE_MS);
  return {
    show(event: RunEvent): void {
      const { kind } = event;
      if (kind.case === "task" && kind.value.state === TaskState.RUNNING) running.set(kind.value.id, kind.value);
      else if (kind.case === "task") running.delete(kind.value.id);
      const line = logLineOf(event);
      if (!line || hidden.includes(line.kind)) return;
      write(formatLogLine(line));
      silence.refresh();
    },
    say: (line: string): void => write(`${printable(line)}\n`),
    close(): void {
      clearInterval(silence);
      flush();
    },
  };
}

/** A board that is redrawn in place. It draws on a timer, so that a burst of events costs one frame. */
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
