import { endpointOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { blockStep } from "../core/steps.ts";
import { addressOf, clusterNodes, setsUpKubernetes, type Target } from "../core/target.ts";
import { registryHostEntries } from "../registry/network.ts";
import { endpointAddress } from "./endpoint.ts";

const HOSTS_FILE = "/etc/hosts";

/** Steps that keep kkctl's block in /etc/hosts, and in every template that cloud-init would overwrite that from. */
export function hostsSteps(target: Target): Step[] {
  const content = hostsContent(target, endpointFor(target));
  const paths = content === "" ? [] : [HOSTS_FILE, ...(target.facts.host?.hostsTemplates ?? [])];
  return paths.map((path) => blockStep(path, "kkctl", content));
}

/** Steps that point the endpoint's name at the primary while a control plane joins, as it has no API server yet. */
export function joinEndpointSteps(target: Target, primary: Target): Step[] {
  const own = endpointFor(target);
  if (own !== addressOf(target, target.node)) return [];
  return [blockStep(HOSTS_FILE, "kkctl", hostsContent(target, addressOf(target, primary.node)))];
}

function endpointFor(target: Target): string | undefined {
  return setsUpKubernetes(target) ? endpointAddress(target) : undefined;
}

function hostsContent(target: Target, endpoint: string | undefined): string {
  const { plan, node } = target;
  const peers = inCluster(plan, node) ? clusterNodes(target) : [];
  return [
    ...(endpoint ? [{ address: endpoint, name: endpointOf(plan).host }] : []),
    ...registryHostEntries(plan),
    ...peers
      .filter(({ name }) => name !== "localhost")
      .map((peer) => ({ address: addressOf(target, peer), name: peer.name }))
      .sort((a, b) => (a.name < b.name ? -1 : 1)),
  ]
    .map(({ address, name }) => `${address} ${name}\n`)
    .join("");
}
