import type { LogEntry } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { lineSplitter } from "../host/programs.ts";

export type LogLine = Omit<LogEntry, "$typeName">;

/** Which part of a log to read. It has `lastLines` or `sinceMs`. */
export interface LogRange {
  readonly lastLines?: number;
  readonly sinceMs?: number;
  readonly follow: boolean;
}

/**
 * Makes a function that takes the next bytes of a log, and gives the lines that they complete. Lines stay bytes until
 * they are whole, as a character can be split between two reads.
 */
export function createLineReader(): (chunk: Buffer) => string[] {
  const lines: string[] = [];
  const splitter = lineSplitter((line) => lines.push(line), /\n/);
  return (chunk) => {
    splitter.write(chunk.toString("latin1"));
    return lines.splice(0);
  };
}

/** The bytes of a line, or of part of one, that `createLineReader` gave. */
export function bytesOf(line: string): Buffer {
  return Buffer.from(line, "latin1");
}
