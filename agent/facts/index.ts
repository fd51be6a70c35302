import { create } from "@bufbuild/protobuf";
import { AGENT_FEATURES } from "../../shared/agent-features.ts";
import {
  type ContainerdFacts,
  ContainerdFactsSchema,
  type Facts,
  FactsSchema,
} from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import type { ReadHost } from "../host/host.ts";
import { hasUnprovenPatch } from "../resources/packages/patch.ts";
import { configuredUnit, installedContainerd, versionOf } from "../system/containerd.ts";
import { type FactsRequest, hostFacts } from "./host.ts";
import { etcdVersion, kubernetesFacts } from "./kubernetes.ts";

/**
 * Gathers what the machine shows. The caller adds what only the agent knows: epoch, membership, ledger and live run.
 */
export async function gatherFacts(host: ReadHost, request: FactsRequest): Promise<Facts> {
  const parts = await Promise.all([
    // Each part of the facts has one line here.
    hostFacts(host, request).then((found) => ({ host: found })),
    kubernetesFacts(host).then((found) => ({ kubernetes: found })),
    containerdFacts(host).then((found) => ({ containerd: found })),
    etcdVersion(host).then((found) => ({ etcdVersion: found })),
    hasUnprovenPatch(host).then((found) => ({ patchUnproven: found })),
    host.readText(OWN_REGISTRY.ca).then((found) => ({ registryCaPem: found })),
  ]);
  const agent = { agentVersion: PRODUCT_VERSION, confined: host.confined, features: [...AGENT_FEATURES] };
  return create(FactsSchema, Object.assign(agent, ...parts));
}

async function containerdFacts(host: ReadHost): Promise<ContainerdFacts | undefined> {
  if (host.confined) return undefined;
  const unit = await configuredUnit(host);
  const installed = await installedContainerd(host, unit);
  if (!installed) return undefined;
  const runcVersion = await versionOf(host, await host.which("runc"));
  return create(ContainerdFactsSchema, { ...installed, runcVersion, killMode: unit.killMode });
}
