import type { createLogUpdate } from "log-update";
import type { Content } from "../shared/blobs/digest.ts";
import { note, printable } from "../shared/terminal.ts";

/** One transfer's line. */
export interface Gauge {
  set(bytes: number): void;
  end(): void;
}

const REDRAW_MS = 150;
/** Without a terminal, a line is printed this often, so that neither a reader nor CI takes the command for dead. */
const REMIND_MS = 15_000;
const BAR_WIDTH = 24;
const MOST_BARS = 10;

/** Shows progress on stderr: as bars on a terminal, and as a line now and then anywhere else. */
export class Meter {
  readonly #bars = new Set<{ readonly label: string; readonly total: number; bytes: number }>();
  readonly #live = process.stderr.isTTY && process.env.TERM !== "dumb";
  #draw: ReturnType<typeof createLogUpdate> | undefined;
  #timer: NodeJS.Timeout | undefined;

  /** Starts a bar. A total of 0 means that the size is not known. */
  gauge(label: string, total: number): Gauge {
    const bar = { label: printable(label), total, bytes: 0 };
    this.#bars.add(bar);
    this.#timer ??= setInterval(() => void this.#show(), this.#live ? REDRAW_MS : REMIND_MS).unref();
    return {
      set: (bytes: number): void => {
        bar.bytes = bytes;
      },
      end: (): void => {
        this.#bars.delete(bar);
        if (this.#bars.size > 0) return;
        clearInterval(this.#timer);
        this.#timer = undefined;
        this.#draw?.clear();
      },
    };
  }

  async track<Result>(label: string, total: number, work: (onBytes: Gauge["set"]) => Promise<Result>): Promise<Result> {
    const gauge = this.gauge(label, total);
    try {
      return await work(gauge.set);
    } finally {
      gauge.end();
    }
  }

  readonly note = (line: string): void => {
    this.#draw?.clear();
    note(line);
  };

  readonly onRetry = ({ message }: Error, waitMs: number): void => {
    this.note(`retrying in ${(waitMs / 1000).toFixed(1)} s: ${message}`);
  };

  async #show(): Promise<void> {
    if (this.#live) {
      const { createLogUpdate } = await import("log-update"); // slow to load, and most commands end before a bar is due
      this.#draw ??= createLogUpdate(process.stderr, { showCursor: true });
    }
    const lines = [...this.#bars].slice(0, MOST_BARS).map(({ label, total, bytes }) => {
      const filled = total > 0 ? Math.min(BAR_WIDTH, Math.round((BAR_WIDTH * bytes) / total)) : 0;
      const amount = total > 0 ? `${formatBytes(bytes)} of ${formatBytes(total)}` : formatBytes(bytes);
      if (!this.#live) return total + bytes > 0 ? `${label}, ${amount}` : label;
      const line = `[${"#".repeat(filled).padEnd(BAR_WIDTH)}] ${amount.padEnd(21)} ${label}`;
      return line.slice(0, (process.stderr.columns || 80) - 1);
    });
    if (!this.#draw) for (const line of lines) note(line);
    else if (lines.length > 0) this.#draw(lines.join("\n"));
  }
}

/** Passes content on, and tells how much of it has been taken. */
export async function* counted(content: Content, onBytes: Gauge["set"]): AsyncIterable<Uint8Array> {
  let taken = 0;
  for await (const chunk of content) {
    yield chunk;
    taken += chunk.length;
    onBytes(taken);
  }
}

export function formatBytes(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step === 0 ? 0 : 1)} ${units[step]}`;
}
