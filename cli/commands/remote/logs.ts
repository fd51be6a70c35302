import { once } from "node:events";
import * as z from "zod";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import type { LogEntry, LogQuery } from "../../../shared/gen/kkctl/v1/remote_pb.ts";
import { hanging, note } from "../../../shared/terminal.ts";
import { secondsOf } from "../../options.ts";
import { jsonText, type OutputOptions, oneLine } from "../../output/format.ts";
import { untilInterrupted } from "../../output/terminal.ts";

export interface LogsFlags extends ConnectOptions, OutputOptions {
  readonly plan?: string;
  readonly unit?: string[];
  readonly pod?: string;
  readonly since?: string;
  readonly lines: number;
  readonly follow?: boolean;
}

export async function logs(node: string, flags: LogsFlags): Promise<void> {
  const { plan, unit: units, pod, follow } = flags;
  if (pod === "") throw new KkError({ code: "usage", message: "--pod is empty", remedy: "Give a pod's name." });
  const query = { units, pod, follow, start: startOf(flags) };
  const format = flags.output === "json" ? jsonLine : textLine;
  const readerLeft = new AbortController();
  process.stdout.once("error", () => readerLeft.abort());

  await withCoordinator(flags, ({ remote }) =>
    untilInterrupted(async (interrupted) => {
      const signal = AbortSignal.any([interrupted, readerLeft.signal]);
      let isEmpty = true;
      try {
        for await (const { entries } of remote.streamLog({ plan, node, query }, { signal })) {
          isEmpty = false;
          if (!process.stdout.write(entries.map(format).join(""))) await once(process.stdout, "drain", { signal });
        }
        if (isEmpty && flags.lines > 0) note(`The log has no lines${flags.since === undefined ? "" : " since then"}.`);
      } catch (caught) {
        // Ctrl-C is the way to end --follow, but without that flag it leaves the output incomplete.
        if (!(follow ? signal : readerLeft.signal).aborted) throw caught;
      }
    }),
  );
}

/** A time must have its zone, since the operator's and the node's may differ. */
function startOf({ since, lines }: LogsFlags): LogQuery["start"] {
  if (since === undefined) return { case: "lastLines", value: lines };
  if (/^\d+[smhd]$/.test(since)) return { case: "lastSeconds", value: secondsOf("--since", since) };
  const time = since.replace(" ", "T").replace(/(?<=T\d\d:\d\d)(?=[Z+-])/, ":00");
  if (z.iso.datetime({ offset: true }).safeParse(time).success) {
    return { case: "sinceUnixMs", value: BigInt(Math.max(0, Date.parse(time))) };
  }
  throw new KkError({
    code: "usage",
    message: `--since ${since} is neither a duration nor a time with its zone`,
    remedy: "Write one such as 10m, 2h, 2026-01-31T12:00:00Z or 2026-01-31T13:00:00+01:00.",
  });
}

function timeOf({ unixMs }: LogEntry): string {
  return new Date(Number(unixMs)).toISOString();
}

function textLine(entry: LogEntry): string {
  return `${timeOf(entry)} ${oneLine(entry.source)}: ${hanging(entry.text.replace(/\r$/, ""))}\n`;
}

function jsonLine(entry: LogEntry): string {
  return `${jsonText({ time: timeOf(entry), source: entry.source, text: entry.text })}\n`;
}
