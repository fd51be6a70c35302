import { KkError } from "../../shared/errors.ts";
import type { NodeStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type ConnectOptions, withCoordinator } from "../connect/index.ts";
import { note, type OutputOptions } from "../output/format.ts";
import { report } from "../output/problems.ts";
import { untilInterrupted } from "../output/terminal.ts";
import { counted } from "../output/words.ts";
import { type Filters, filterFor } from "../status/node-state.ts";
import { writeArchive } from "./archive.ts";
import { collect } from "./collect.ts";

export interface SupportFlags extends ConnectOptions, OutputOptions, Filters {
  readonly plan?: string;
  readonly out?: string;
  readonly runs: number;
  readonly logLines: number;
}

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
