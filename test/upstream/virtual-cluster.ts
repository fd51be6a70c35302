import { merge } from "../lab/plan.ts";
import { type Host, type Lab, LabCluster, type Registry } from "../support/index.ts";
import { privateRegistry, upstreamDownloads } from "./folder.ts";
import type { SetUp } from "./set-ups.ts";

/** Two emulated hosts are slow. The first is for `eventually`, and the second for a test. */
export const PATIENTLY = { timeout: 15 * 60_000, interval: 10_000 };
export const SLOW = { timeout: 90 * 60_000 };

/** On an emulated host a busy API server lets a lease run out, and its holder then exits. */
const NO_ELECTION = { extraArgs: { "leader-elect": "false" } };

/** Boots `cp` and `worker` as virtual hosts, and gives a plan for them that takes every image from a private registry. */
export async function virtualCluster(lab: Lab, setUp: SetUp): Promise<LabCluster> {
  const registry = await privateRegistry(lab, setUp.images);
  const hosts: Host[] = [];
  for (const name of ["cp", "worker"]) hosts.push(await lab.up(name, { virtual: true, packages: ["ipset"] }));
  return new LabCluster(lab, planOf(setUp, { hosts, registry, downloads: await upstreamDownloads(lab) }));
}

export function planOf(
  setUp: SetUp,
  { hosts, registry, downloads }: { hosts: Host[]; registry: Registry; downloads: string },
): LabCluster["plan"] {
  const common = {
    downloads: { folder: downloads },
    images: { registry: registry.host },
    kubernetes: { readyTimeout: "20m", controllerManager: NO_ELECTION, scheduler: NO_ELECTION },
  };
  const nodes = { cp: { roles: ["control-plane", "worker"] } };
  return { hosts, kubernetes: true, registry, nodes, spec: merge(common, setUp.spec) };
}

/** Applies the plan once more, and gives the number of nodes that this changed. */
export async function nodesChangedByApply(cluster: LabCluster): Promise<number> {
  return JSON.parse((await cluster.apply({}, "-o", "json")).stdout).run.changedNodes;
}
