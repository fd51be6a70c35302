import { open, rm } from "node:fs/promises";
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { pack } from "tar-stream";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { diskError } from "../../../shared/blobs/blob-store.ts";
import { KkError, systemCode } from "../../../shared/errors.ts";
import type { NodeStatus } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { counted } from "../../../shared/words.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { untilInterrupted } from "../../output/terminal.ts";
import { type Filters, filterFor } from "../../status/describe.ts";
import { collect } from "./collect.ts";

export interface SupportFlags extends ConnectOptions, OutputOptions, Filters {
  readonly plan?: string;
  readonly out?: string;
  readonly runs: number;
  readonly logLines: number;
}

/** Adds a file to the archive. `path` may come from a node, and cannot lead out of `folder`. */
export type AddFile = (folder: string, path: string, text: string) => Promise<void>;

export async function supportBundle(names: readonly string[], flags: SupportFlags): Promise<void> {
  const passes = filterFor(flags);
  const out = flags.out ?? `kkctl-support-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}.tar.gz`;
  await withCoordinator(flags, async (client) => {
    const nodes = choose((await client.getStatus({ plan: flags.plan })).nodes, names, passes);
    note(`collecting from ${counted(nodes.length, "node")}`);
    const problems = await untilInterrupted((signal) =>
      writeArchive(out, (add) => collect({ ...flags, client, nodes, signal }, add)),
    );
    report(flags, {
      text: `Wrote ${out}. Secrets are removed; names and addresses are not. Read it before you share it.\n`,
      json: { file: out, nodes: nodes.map(({ name }) => name) },
      problems,
    });
  });
}

function choose(all: NodeStatus[], names: readonly string[], passes: (node: NodeStatus) => boolean): NodeStatus[] {
  const missing = (message: string): KkError =>
    new KkError({ code: "not-found", message, remedy: "See `kkctl status`, or `kkctl runs show` if an apply failed." });
  const unknown = names.filter((name) => !all.some((node) => node.name === name));
  if (unknown.length > 0) throw missing(`no node is named ${unknown.join(", ")}`);
  const nodes = all.filter((node) => (names.length === 0 || names.includes(node.name)) && passes(node));
  if (nodes.length === 0) throw missing(all.length === 0 ? "no plan has been applied" : "no node matches");
  return nodes;
}

/** Writes a new .tar.gz that only its owner can read, as `fill` adds to it. If that fails, no file is left. */
async function writeArchive<Result>(out: string, fill: (add: AddFile) => Promise<Result>): Promise<Result> {
  const file = await open(out, "wx", 0o600).catch((caught: unknown) => {
    if (systemCode(caught) !== "EEXIST") throw diskError(out, caught);
    throw new KkError({ code: "usage", message: `${out} exists`, remedy: "Remove it, or name another with --out." });
  });
  const archive = pack();
  const written = pipeline(archive, createGzip(), file.createWriteStream()).catch((caught: unknown) => {
    throw diskError(out, caught);
  });
  const add: AddFile = (folder, path, text) =>
    new Promise((resolve) => {
      const name = posix.join("kkctl-support", folder, posix.resolve("/", path));
      archive.entry({ name, mode: 0o600 }, text, () => resolve()).on("error", () => resolve()); // `written` has the cause
    });
  try {
    const [result] = await Promise.all([fill(add).finally(() => archive.finalize()), written]);
    return result;
  } catch (caught) {
    await rm(out, { force: true });
    throw caught;
  }
}
