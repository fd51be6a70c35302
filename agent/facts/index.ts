import { create } from "@bufbuild/protobuf";
import { AGENT_FEATURES } from "../../shared/agent-features.ts";
import { type Facts, FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import type { Host } from "../host/host.ts";
import { kubernetesFacts } from "../kubernetes/facts.ts";
import { containerdFacts } from "../resources/containerd/facts.ts";
import { etcdVersion } from "../resources/etcd/version.ts";
import { type FactsRequest, hostFacts } from "./host-facts.ts";

/** What the machine shows. The caller adds what only the agent knows: its epoch, membership, ledger and live run. */
export async function gatherFacts(
  host: Host,
  request: FactsRequest,
  shownUnits = new Map<string, string>(),
): Promise<Facts> {
  const parts = await Promise.all([
    // One line for each part.
    hostFacts(host, request).then((found) => ({ host: found })),
    kubernetesFacts(host).then((found) => ({ kubernetes: found })),
    containerdFacts(host, shownUnits).then((found) => ({ containerd: found })),
    etcdVersion(host).then((found) => ({ etcdVersion: found })),
    host.readText(OWN_REGISTRY.ca).then((found) => ({ registryCaPem: found })),
  ]);
  const agent = { agentVersion: PRODUCT_VERSION, confined: host.confined, features: [...AGENT_FEATURES] };
  return create(FactsSchema, Object.assign(agent, ...parts));
}
