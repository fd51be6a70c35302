import { create } from "@bufbuild/protobuf";
import { type LogQuery, LogQuerySchema } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { ReadContext } from "../host/host.ts";
import { readJournal } from "./journal.ts";
import type { LogLine, LogRange } from "./log-lines.ts";
import { readPodLog } from "./pod-logs.ts";

/** Streams the log that a query names. Nothing more is read until the caller asks for the next lines. */
export function readLog(query: LogQuery = create(LogQuerySchema), context: ReadContext): AsyncIterable<LogLine[]> {
  const range = rangeOf(query);
  return query.pod === "" ? readJournal(query.units, range, context) : readPodLog(query.pod, range, context);
}

function rangeOf({ start, follow }: LogQuery): LogRange {
  if (start.case === "lastLines") return { follow, lastLines: start.value };
  if (start.case === "lastSeconds") return { follow, sinceMs: Math.max(0, Date.now() - start.value * 1000) };
  return { follow, sinceMs: Number(start.value ?? 0) };
}
