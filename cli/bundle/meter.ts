import { createLogUpdate } from "log-update";
import { printable } from "../output/format.ts";

/** One transfer's line. */
export interface Gauge {
  set(bytes: number): void;
  end(): void;
}

const REDRAW_MS = 150;
const BAR_WIDTH = 24;
const MOST_BARS = 10;

/** Progress on stderr: bars for what is under way on a terminal, and plain lines for what is done anywhere. */
export class Meter {
  readonly #bars = new Set<{ readonly label: string; readonly total: number; bytes: number }>();
  readonly #live = process.stderr.isTTY && process.env.TERM !== "dumb";
  readonly #draw = createLogUpdate(process.stderr, { showCursor: true });
  #timer: NodeJS.Timeout | undefined;

  /** A total of 0 means that it is not known. */
  gauge(label: string, total: number): Gauge {
    const bar = { label: printable(label), total, bytes: 0 };
    this.#bars.add(bar);
    if (this.#live) this.#timer ??= setInterval(() => this.#redraw(), REDRAW_MS).unref();
    return {
      set: (bytes: number): void => {
        bar.bytes = bytes;
      },
      end: (): void => {
        this.#bars.delete(bar);
        if (this.#bars.size > 0 || !this.#live) return;
        clearInterval(this.#timer);
        this.#timer = undefined;
        this.#draw.clear();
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
    if (this.#live) this.#draw.clear();
    process.stderr.write(`${printable(line)}\n`);
  };

  readonly onRetry = ({ message }: Error, waitMs: number): void => {
    this.note(`retrying in ${(waitMs / 1000).toFixed(1)} s: ${message}`);
  };

  #redraw(): void {
    const lines = [...this.#bars].slice(0, MOST_BARS).map(({ label, total, bytes }) => {
      const filled = total > 0 ? Math.min(BAR_WIDTH, Math.round((BAR_WIDTH * bytes) / total)) : 0;
      const amount = total > 0 ? `${formatBytes(bytes)} of ${formatBytes(total)}` : formatBytes(bytes);
      const line = `[${"#".repeat(filled).padEnd(BAR_WIDTH)}] ${amount.padEnd(21)} ${label}`;
      return line.slice(0, (process.stderr.columns || 80) - 1);
    });
    this.#draw(lines.join("\n"));
  }
}

export function formatBytes(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** step).toFixed(step === 0 ? 0 : 1)} ${units[step]}`;
}
