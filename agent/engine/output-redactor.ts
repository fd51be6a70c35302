import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createOutputRedactor, createTextRedactor, type Redactor } from "../../shared/redact.ts";
import { decodeStep, isSensitiveFile } from "../state/records.ts";
import type { NodeStore } from "../state/store.ts";
import { actionFor, fileOf } from "./steps.ts";

const MOST_INDEXED_BYTES = 16 * 1024 * 1024;
const WITHHELD = "[withheld: the node has a sensitive file that is too large to search for]";

/** Makes the redactor for programs' output, which can quote any part of a sensitive file, or a hook's variables. */
export async function outputRedactor(
  { host, blobs, journal: { ledger } }: NodeStore,
  steps: readonly Step[] = [],
  secrets: readonly string[] = [],
): Promise<Redactor> {
  const variables = steps.flatMap((step) => actionFor(step)?.secrets?.(step.kind.value) ?? []);
  const redact = createOutputRedactor([...secrets, ...ledger.secrets(), ...variables]);

  // A large file travels as a blob, so no list of secrets has its text.
  const known = ledger.entries().flatMap(({ step }) => (isSensitiveFile(step) ? [decodeStep(step)] : []));
  const large = new Map<string, string>();
  for (const file of [...known, ...steps].map(fileOf)) {
    if (file?.sensitive && file.blob !== undefined) large.set(file.blob, file.path);
  }
  const texts: Redactor[] = [];
  let bytes = 0;
  for (const [digest, path] of large) {
    const stored = await blobs.size(digest);
    const size = stored ?? (await host.stat(path).catch(() => undefined))?.size;
    bytes += size ?? 0;
    // The first line of a failure is kkctl's own.
    if (bytes > MOST_INDEXED_BYTES)
      return (text) => (text.includes("\n") ? `${redact(text.split("\n")[0] ?? "")}\n${WITHHELD}` : WITHHELD);
    if (size === undefined) continue;
    const chunks = await (stored === undefined ? host.readStream(path) : blobs.read(digest)).toArray().catch(() => []);
    texts.push(createTextRedactor(Buffer.concat(chunks)));
  }
  return (text) => texts.reduce((rest, blank) => blank(rest), redact(text));
}
