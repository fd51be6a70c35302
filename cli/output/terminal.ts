import { styleText } from "node:util";

export type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";
export type Paint = (style: Style, text: string) => string;

/** Whether the stream can be redrawn in place. */
export function isLive(stream: NodeJS.WriteStream): boolean {
  return stream.isTTY === true && process.env.TERM !== "dumb" && stream.columns > 0;
}

/** Colours on a terminal that wants them, and plain text anywhere else. */
export function painterFor(stream: NodeJS.WriteStream): Paint {
  return stream.isTTY && stream.hasColors() ? (style, text) => styleText(style, text) : (_, text) => text;
}

/** Cuts a line so that it cannot wrap. Any character that may be two columns wide counts as two. */
export function clip(line: string, columns: number): string {
  let kept = "";
  let width = 0;
  for (const character of line) {
    width += character < "\u1100" ? 1 : 2;
    if (width > columns - 1) return `${kept}…`;
    kept += character;
  }
  return line;
}

/** Runs `work` with a signal that Ctrl-C aborts. A second Ctrl-C ends the process as usual. */
export async function untilInterrupted<Result>(work: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  process.once("SIGINT", abort).once("SIGTERM", abort);
  try {
    return await work(controller.signal);
  } finally {
    process.off("SIGINT", abort).off("SIGTERM", abort);
  }
}
