import { type HostsEntry, PLANNED_MARK, renderHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import { DEFAULT_FOLDER, HOSTS_FOLDER } from "../../../shared/containerd/names.ts";
import type { RegistryEndpoint } from "../../../shared/gen/kkctl/v1/registry_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import {
  ANY_REGISTRY,
  apiRootOf,
  type Hop,
  mirrorHops,
  namedRegistries,
  originOf,
  type RegistryModel,
  routeOf,
} from "../../../shared/registry/model.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../plan/plan.ts";
import { registryModel } from "../registry/index.ts";
import { tlsFileSteps, tlsPaths } from "../registry/tls-files.ts";
import { fileStep } from "../steps.ts";

/** The route of each folder under certs.d. */
export function plannedFolders(model: RegistryModel): Map<string, Hop[]> {
  const folders = new Map(namedRegistries(model).map((host) => [formatHostPort(host), routeOf(model, host)]));
  const forAll = mirrorHops(model, ANY_REGISTRY);
  return forAll.length > 0 || model.offline ? folders.set(DEFAULT_FOLDER, forAll) : folders;
}

/** containerd reads these at each pull, so none of them restarts it. */
export function hostsFileSteps(plan: Plan): Step[] {
  const model = registryModel(plan);
  const routes = [...plannedFolders(model)].map(([folder, hops]) => {
    const thenUpstream = folder === DEFAULT_FOLDER && !model.offline;
    const text = PLANNED_MARK + renderHostsToml(hops.map(entryOf), { thenUpstream });
    const source = hops[0]?.mirror ?? hops[0]?.entry?.source;
    return fileStep(`${HOSTS_FOLDER}/${folder}/hosts.toml`, text, { source });
  });
  return [...tlsFileSteps(model, HOSTS_FOLDER), ...routes];
}

function entryOf({ endpoint, host, mirror }: Hop): HostsEntry {
  return { ...addressOf(endpoint), ...tlsPaths(endpoint, host, HOSTS_FOLDER), mirror: mirror !== undefined };
}

function addressOf(endpoint: RegistryEndpoint): Pick<HostsEntry, "url" | "overridePath" | "skipVerify"> {
  const overridePath = endpoint.prefix !== "";
  return { url: (overridePath ? apiRootOf : originOf)(endpoint), overridePath, skipVerify: endpoint.skipVerify };
}
