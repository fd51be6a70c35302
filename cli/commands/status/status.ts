import { withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import type { NodeStatus } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { byName } from "../../../shared/words.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { painterFor } from "../../output/terminal.ts";
import {
  type Filters,
  filterFor,
  formatNodeDetails,
  formatNodeTable,
  formatNotices,
  formatTally,
  formatTroubles,
  nodeJson,
  planJson,
} from "../../status/describe.ts";

export interface StatusFlags extends OutputOptions, Filters {
  readonly context?: string;
  readonly plan?: string;
  readonly watch?: boolean;
}

const NOT_STANDING = "Nodes are checked only while kkctl runs. Continuous checks need a standing coordinator.";

export async function status(name: string | undefined, flags: StatusFlags): Promise<void> {
  const passes = filterFor(flags);
  const wanted = (node: NodeStatus): boolean => (name === undefined || node.name === name) && passes(node);
  await withCoordinator(flags, async (client) => {
    const { nodes: all, plans, standing } = await client.getStatus({ plan: flags.plan, node: name });
    if (name !== undefined && all.length === 0) {
      throw new KkError({ code: "not-found", message: `no node is named ${name}`, remedy: "See kkctl status." });
    }
    if (all.length === 0) note("No plan has been applied yet.");
    else if (!standing) note(NOT_STANDING);
    if (flags.watch) return (await import("./watch.ts")).watchStatus(client, wanted, flags);

    const nodes = all.filter(wanted).sort((a, b) => byName(a.plan, b.plan) || byName(a.name, b.name));
    const table = (): string => (nodes.length > 0 ? formatNodeTable(nodes) : "") + formatTally(nodes);
    const overview = name === undefined || nodes.length === 0 ? table() : nodes.map(formatNodeDetails).join("\n");
    report(flags, {
      text: overview + formatNotices(plans) + formatTroubles(nodes, painterFor(process.stdout)),
      json: { standing, plans: plans.map(planJson), nodes: nodes.map(nodeJson) },
    });
  });
}
