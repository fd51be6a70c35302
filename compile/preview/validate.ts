import type { Plan } from "../../plan/plan.ts";
import type { Selector } from "../../plan/schema/nodes.ts";
import { textFieldsOf } from "../../plan/secrets.ts";
import { groupBy, lastOfEach } from "../../shared/collections.ts";
import { toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { settingProblems } from "../cluster/setting-problems.ts";
import { selects } from "../core/target.ts";
import { namedReleaseProblems } from "../runtimes/containerd/problems.ts";
import { freshHost } from "./fresh-host.ts";
import { renderNode } from "./render.ts";

/**
 * The mistakes that show only beside kkctl's own steps, as a fresh host would get them. Secrets that were not read are
 * overwritten with a stand-in, so the plan is of no further use.
 */
export function compileProblems(plan: Plan, addresses: ReadonlyMap<string, string>): Problem[] {
  const { files, services, sysctls, nodes } = plan.spec;
  const ofSettings = [...namedReleaseProblems(plan), ...settingProblems(plan).filter(({ warning }) => !warning)];
  if (files.length + services.length + Object.keys(sysctls).length === 0) return ofSettings;
  for (const { parent, key, value } of textFieldsOf(plan.spec)) if (typeof value !== "string") parent[key] = "unread";

  // kkctl's own steps follow from a node's roles, so one node with all their entries stands for those of its roles.
  const problems = groupBy(nodes, ({ roles }) => roles.join()).flatMap((peers) => {
    const hosts = peers.map((node) => freshHost(plan, node, "amd64"));
    const pooled = <Entry extends { readonly select?: Selector }>(entry: Entry): Entry => {
      const isUsed = hosts.some((host) => selects({ ...entry.select, os: undefined }, host));
      return { ...entry, select: isUsed ? undefined : { nodes: [] } };
    };
    const spec = { ...plan.spec, files: files.map(pooled), services: services.map(pooled) };
    try {
      renderNode({ ...plan, spec }, peers[0], { addresses });
      return [];
    } catch (caught) {
      const error = toKkError(caught);
      if (error.code !== "plan-invalid") throw error;
      return error.problems;
    }
  });
  return [...ofSettings, ...lastOfEach(problems, ({ source, message }) => source?.field ?? message)];
}
