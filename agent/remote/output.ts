import { isUtf8 } from "node:buffer";
import { create } from "@bufbuild/protobuf";
import { type ProgramOutput, ProgramOutputSchema } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { Redactor } from "../../shared/redact.ts";

/** What could be one character of UTF-8, or else one byte that is not ASCII. */
const SEQUENCE = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;

/** Keeps the end of a program's output, in bounded memory. */
export class OutputTail {
  readonly #mostBytes: number;
  #chunks: Buffer[] = [];
  #held = 0;
  #total = 0;

  constructor(mostBytes: number) {
    this.#mostBytes = mostBytes;
  }

  add(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#held += chunk.length;
    this.#total += chunk.length;
    if (this.#held <= 2 * this.#mostBytes) return;
    const end = this.#end();
    [this.#chunks, this.#held] = [[end], end.length];
  }

  /** Output that is too long is cut between lines, since part of a line could be part of a secret. */
  result(redact: Redactor): ProgramOutput {
    const end = this.#end();
    const kept = this.#total <= this.#mostBytes ? end : end.subarray(end.indexOf("\n") + 1 || end.length);
    return create(ProgramOutputSchema, { text: redact(textOf(kept)), omittedBytes: BigInt(this.#total - kept.length) });
  }

  /** It has one byte more than is kept, which tells whether a line starts there. */
  #end(): Buffer {
    return Buffer.concat(this.#chunks).subarray(-this.#mostBytes - 1);
  }
}

/** Decodes UTF-8, and writes any other byte as `\xNN`, so that outputs that differ still do. */
export function textOf(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  return bytes.toString("latin1").replace(SEQUENCE, (sequence) => {
    const piece = Buffer.from(sequence, "latin1");
    return isUtf8(piece) ? piece.toString() : piece.toString("hex").replace(/../g, "\\x$&");
  });
}
