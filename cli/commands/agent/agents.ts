import pLimit from "p-limit";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { problemsOn } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { timestampOf } from "../../../shared/words.ts";
import { chosen } from "../../options.ts";
import { formatTable, type OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface AgentFlags extends ConnectOptions, OutputOptions {
  readonly plan?: string;
}

const RENEWALS_AT_ONCE = 16;

export async function list(flags: AgentFlags): Promise<void> {
  const found = await withCoordinator(flags, ({ access }) => access.listAgents({ plan: flags.plan }));
  const agents = found.agents.map(({ node, release, expiresUnixMs }) => ({
    node,
    version: release?.version ?? null,
    release: release?.id || null,
    expires: timestampOf(expiresUnixMs),
  }));
  const rows = agents.map(({ node, version, release, expires }) => [node, version ?? "", release ?? "", expires ?? ""]);
  report(flags, {
    text: formatTable(["NODE", "VERSION", "RELEASE", "CERTIFICATE ENDS"], rows),
    json: { plan: found.plan, agents },
    problems: found.agents.flatMap(({ problem }) => (problem ? { ...problem, warning: true } : [])),
  });
}

export async function renew(names: readonly string[], flags: AgentFlags): Promise<void> {
  const problems: Problem[] = [];
  const results = await withCoordinator(flags, async ({ access }) => {
    const { plan, agents } = await access.listAgents({ plan: flags.plan });
    const nodes = chosen(agents, names, ({ node }) => node);
    return pLimit(RENEWALS_AT_ONCE).map(nodes, async ({ node }) => {
      try {
        return [{ node, expires: timestampOf((await access.renewAgent({ plan, node })).expiresUnixMs) }];
      } catch (caught) {
        problems.push(...problemsOn(node, caught));
        return [];
      }
    });
  });
  const renewed = results.flat();
  const text = renewed.map(({ node, expires }) => `${node}: renewed until ${expires}\n`).join("");
  report(flags, { text, json: { renewed }, problems });
}

export async function revoke(node: string, flags: AgentFlags): Promise<void> {
  await withCoordinator(flags, ({ access }) => access.revokeAgent({ plan: flags.plan, node }));
  const text = `Revoked ${node}. It keeps what it was given, so change the plan's secrets if it is in the wrong hands.\n`;
  report(flags, { text, json: { revoked: node } });
}
