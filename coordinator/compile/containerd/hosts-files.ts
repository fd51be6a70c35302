import { memoised } from "../../../shared/collections.ts";
import { type HostsEntry, PLANNED_MARK, renderHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import { DEFAULT_FOLDER, HOSTS_FOLDER } from "../../../shared/containerd/names.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ANY_REGISTRY, type Hop, plannedRoutes, urlOf } from "../../../shared/registry/model.ts";
import { formatVersion, type Version } from "../../../shared/values/version.ts";
import type { Plan } from "../../plan/plan.ts";
import { registryModel } from "../registry/index.ts";
import { tlsFileSteps, tlsPaths } from "../registry/tls-files.ts";
import { fileStep } from "../steps.ts";

export function folderOf(registry: string): string {
  return registry === ANY_REGISTRY ? DEFAULT_FOLDER : registry;
}

/** By plan and release: they are the same for most nodes. */
const compiled = new WeakMap<Plan, Map<string, readonly Step[]>>();

/** containerd reads these at each pull, so none of them restarts it. */
export function hostsFileSteps(plan: Plan, release: Version): readonly Step[] {
  const byRelease = memoised(compiled, plan, () => new Map<string, readonly Step[]>());
  return memoised(byRelease, formatVersion(release), () => compile(plan, release));
}

function compile(plan: Plan, release: Version): Step[] {
  const model = registryModel(plan);
  const routes = [...plannedRoutes(model)].map(([registry, hops]) => {
    const thenUpstream = registry === ANY_REGISTRY && !model.offline;
    const text = PLANNED_MARK + renderHostsToml(hops.map(entryOf), { release, thenUpstream });
    const source = hops[0]?.mirror ?? hops[0]?.entry?.source;
    return fileStep(`${HOSTS_FOLDER}/${folderOf(registry)}/hosts.toml`, text, { source });
  });
  return [...tlsFileSteps(model, HOSTS_FOLDER), ...routes];
}

function entryOf({ endpoint, host, mirror }: Hop): HostsEntry {
  return {
    url: urlOf(endpoint),
    mirror: mirror !== undefined,
    overridePath: endpoint.prefix !== "",
    skipVerify: endpoint.skipVerify,
    ...tlsPaths(endpoint, host, HOSTS_FOLDER),
  };
}
