import { create } from "@bufbuild/protobuf";
import { AGENT_FEATURES } from "../../shared/agent-features.ts";
import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import { DOCKER_UNIT } from "../../shared/docker/names.ts";
import { type DockerFacts, DockerFactsSchema } from "../../shared/gen/kkctl/v1/docker_pb.ts";
import {
  type ContainerdFacts,
  ContainerdFactsSchema,
  type Facts,
  FactsSchema,
} from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import type { ReadHost } from "../host/host.ts";
import { readRecord } from "../resources/bootstrap/record.ts";
import { hasForeignHarbor } from "../resources/harbor/containers.ts";
import { hasPodsInContainerd } from "../resources/kubeadm/reset.ts";
import { hasUnprovenPatch } from "../resources/packages/patch.ts";
import { installedContainerd, unitFrom, versionOf } from "../system/containerd.ts";
import { dockerInfo, dockerUnitFrom, installedDocker, otherContainers } from "../system/docker.ts";
import { PROCESS_PROPERTIES, propertiesOfUnits, type UnitProperties, unitProperties } from "../system/systemd.ts";
import { type FactsRequest, hostFacts } from "./host.ts";
import { etcdVersion, kubernetesFacts } from "./kubernetes.ts";

const DOCKER_WAIT_MS = 5000;

/**
 * Gathers what the machine shows. The caller adds what only the agent knows: epoch, membership, ledger and live run.
 */
export async function gatherFacts(host: ReadHost, request: FactsRequest): Promise<Facts> {
  const parts = await Promise.all([
    // Each part of the facts has one line here.
    hostFacts(host, request).then((found) => ({ host: found })),
    kubernetesFacts(host).then((found) => ({ kubernetes: found })),
    runtimeFacts(host),
    etcdVersion(host).then((found) => ({ etcdVersion: found })),
    hasUnprovenPatch(host).then((found) => ({ patchUnproven: found })),
    host.readText(OWN_REGISTRY.ca).then((found) => ({ registryCaPem: found })),
    hasForeignHarbor(host).then((found) => ({ foreignHarbor: found })),
    machineIdOf(host).then((found) => ({ machineId: found })),
  ]);
  const agent = { agentVersion: PRODUCT_VERSION, confined: host.confined, features: [...AGENT_FEATURES] };
  return create(FactsSchema, Object.assign(agent, ...parts));
}

async function machineIdOf(host: ReadHost): Promise<string | undefined> {
  // A damaged record must not hide the node.
  return (await readRecord(host).catch(() => undefined))?.machineId;
}

async function runtimeFacts(host: ReadHost): Promise<Pick<Facts, "containerd" | "docker">> {
  if (host.confined) return {};
  const propertiesOf = await propertiesOfUnits([CONTAINERD_UNIT, DOCKER_UNIT], PROCESS_PROPERTIES, host);
  const [containerd, docker] = await Promise.all([
    containerdFacts(host, propertiesOf(CONTAINERD_UNIT)),
    dockerFacts(host, propertiesOf(DOCKER_UNIT)),
  ]);
  return { containerd, docker };
}

async function containerdFacts(host: ReadHost, properties: UnitProperties): Promise<ContainerdFacts | undefined> {
  const unit = unitFrom(properties);
  const installed = await installedContainerd(host, unit);
  if (!installed) return undefined;
  const runcVersion = await versionOf(host, await host.which("runc"));
  return create(ContainerdFactsSchema, { ...installed, runcVersion, killMode: unit.killMode });
}

async function dockerFacts(host: ReadHost, properties: UnitProperties): Promise<DockerFacts | undefined> {
  const unit = await dockerUnitFrom(properties, host);
  const version = await installedDocker(host, unit);
  if (!version) return undefined;
  // A daemon that hangs must not hide the node. The step that would change it asks again.
  const signal = AbortSignal.timeout(DOCKER_WAIT_MS);
  const asked = unit.active && Promise.all([dockerInfo(signal), otherContainers(signal)]).catch(() => undefined);
  const [info, others] = (await asked) || [];
  const socketUnit = (await unitProperties("docker.socket", ["LoadState"], host))("LoadState") === "loaded";
  return create(DockerFactsSchema, {
    version,
    socketUnit,
    liveRestore: info?.LiveRestoreEnabled,
    otherContainers: others,
    podsInContainerd: await hasPodsInContainerd(host),
  });
}
