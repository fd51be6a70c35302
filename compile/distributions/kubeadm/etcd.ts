import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { runsEtcdApart } from "../../../plan/model/etcd.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { preferredRelease } from "../../../plan/model/releases.ts";
import { textOf } from "../../../plan/schema/fields.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ETCD_BOOTSTRAP, ETCD_UNIT } from "../../../shared/product.ts";
import { formatVersion, parseVersion, type Version } from "../../../shared/values/version.ts";
import { etcdAccess, etcdPki, etcdUrl, needsEtcdCertificates } from "../../cluster/etcd.ts";
import type { Artifact } from "../../core/artifact.ts";
import type { DedicatedEtcd } from "../../core/distribution.ts";
import { unitCommandLine, yamlDocuments } from "../../core/encoding.ts";
import type { Plan } from "../../core/plan.ts";
import { criEndpoint } from "../../core/runtime.ts";
import { fileStep, serviceStep, step } from "../../core/steps.ts";
import { addressOf, archOfNode, blobOf, type Surveyed, type Target } from "../../core/target.ts";
import { kubeadmImageSettings } from "./images.ts";
import { binaryStep, kubeadmHeader } from "./program.ts";

const PROGRAMS = "/usr/local/lib/kkctl-etcd";

const EXTERNAL_ETCD_FILES = {
  ca: "/etc/kkctl/external-etcd/ca.crt",
  clientCert: "/etc/kkctl/external-etcd/client.crt",
  clientKey: "/etc/kkctl/external-etcd/client.key",
} as const;

export const dedicatedEtcd: DedicatedEtcd = {
  shareCa: (seed) => [etcdCertificatesStep(seed, { shareCa: true })],
  enter: (target, seed) => [
    binaryStep(target, "kubeadm"),
    etcdCertificatesStep(target, { createCa: target.node === seed.node }),
    ...(runsEtcdApart(target.plan, target.node) ? [...etcdInstallSteps(target), joinStep(target, seed)] : []),
  ],
  isUpgradedBy: ({ kind }) => kind.case === "archive" && kind.value.destination === PROGRAMS,
};

/** The release of etcd: the one that the plan names, or else the one whose image kubeadm would run. */
export function etcdVersion(plan: Plan): Version {
  const { imageTag } = kubeadmImageSettings(plan).etcd;
  return (
    kubernetesOf(plan).etcd.version ?? preferredRelease(plan.spec, "etcd") ?? { ...parseVersion(imageTag), suffix: "" }
  );
}

export function etcdProgram(surveyed: Surveyed, name: string): string {
  return `${PROGRAMS}/${releaseName(surveyed)}/${name}`;
}

export function etcdRelease(surveyed: Surveyed): Artifact {
  const release = `github.com/etcd-io/etcd/releases/download/${formatVersion(etcdVersion(surveyed.plan))}`;
  return { key: `${release}/${releaseName(surveyed)}.tar.gz`, checksumKey: `${release}/SHA256SUMS` };
}

export function etcdArtifacts(surveyed: Surveyed): Artifact[] {
  return runsEtcdApart(surveyed.plan, surveyed.node) ? [etcdRelease(surveyed)] : [];
}

export function dedicatedEtcdSteps(target: Target): Step[] {
  return runsEtcdApart(target.plan, target.node) ? [...etcdInstallSteps(target), serviceStep(ETCD_UNIT, true)] : [];
}

export function etcdResetSteps(surveyed: Surveyed): Step[] {
  const { plan, node } = surveyed;
  if (!needsEtcdCertificates(surveyed)) return [];
  const dataDir = runsEtcdApart(plan, node) ? kubernetesOf(plan).etcd.dataDir : "";
  return [step("etcd:reset", { case: "etcdReset", value: { dataDir } })];
}

export function externalEtcdSteps({ plan, node }: Target): Step[] {
  const { external } = kubernetesOf(plan).etcd;
  if (!external || !isControlPlane(node)) return [];
  return (["ca", "clientCert", "clientKey"] as const).flatMap((field) => {
    const value = external[field];
    const options = { sensitive: field === "clientKey", source: plan.locate("kubernetes", "etcd", "external", field) };
    return value === undefined ? [] : fileStep(EXTERNAL_ETCD_FILES[field], textOf(value), options);
  });
}

/** kubeadm's `etcd.external`, for an etcd that is not stacked. */
export function externalEtcdConfig(target: Target): object {
  const { plan } = target;
  const { external } = kubernetesOf(plan).etcd;
  if (external) {
    return {
      endpoints: external.endpoints.map(({ origin }) => origin),
      caFile: external.ca && EXTERNAL_ETCD_FILES.ca,
      certFile: external.clientCert && EXTERNAL_ETCD_FILES.clientCert,
      keyFile: external.clientKey && EXTERNAL_ETCD_FILES.clientKey,
    };
  }
  const members = plan.spec.nodes.filter((node) => runsEtcdApart(plan, node));
  const { caFile, certFile, keyFile } = etcdAccess(
    { ...target, node: { ...target.node, roles: ["control-plane"] } },
    target.node,
  );
  return { endpoints: members.map((member) => etcdUrl(target, member, "client")).sort(), caFile, certFile, keyFile };
}

function releaseName(surveyed: Surveyed): string {
  return `etcd-${formatVersion(etcdVersion(surveyed.plan))}-linux-${archOfNode(surveyed)}`;
}

/** What a member has before it first starts. */
function etcdInstallSteps(target: Target): Step[] {
  const options = { restart: [ETCD_UNIT], source: target.plan.locate("kubernetes", "etcd") };
  return etcdArtifacts(target).flatMap(({ key }) => [
    step("archive:etcd", { case: "archive", value: { blob: blobOf(target, key), destination: PROGRAMS } }, options),
    fileStep(`/etc/systemd/system/${ETCD_UNIT}`, unitFile(target), options),
  ]);
}

function etcdCertificatesStep(target: Target, ca: { createCa?: boolean; shareCa?: boolean } = {}): Step {
  const { plan, node } = target;
  const config = yamlDocuments(
    {
      ...kubeadmHeader(plan, "InitConfiguration"),
      localAPIEndpoint: { advertiseAddress: addressOf(target, node) },
      nodeRegistration: { name: node.name, criSocket: criEndpoint(plan.runtime) },
    },
    {
      ...kubeadmHeader(plan, "ClusterConfiguration"),
      kubernetesVersion: formatVersion(kubernetesOf(plan).version),
      certificatesDir: etcdPki(plan),
    },
  );
  const names = [
    ...(runsEtcdApart(plan, node) ? ["etcd-server", "etcd-peer", "etcd-healthcheck-client"] : []),
    ...(isControlPlane(node) ? ["apiserver-etcd-client"] : []),
  ];
  return step("etcd:certificates", { case: "etcdCertificates", value: { config, names, ...ca } });
}

// Which members to start with depends on who has joined by then, so the agent writes that to a file of its own.
function unitFile(target: Target): string {
  const { dataDir, extraArgs } = kubernetesOf(target.plan).etcd;
  const [client, peer] = [etcdUrl(target, target.node, "client"), etcdUrl(target, target.node, "peer")];
  const pki = `${etcdPki(target.plan)}/etcd`;
  const flags = {
    name: target.node.name,
    "data-dir": dataDir,
    "listen-client-urls": `https://127.0.0.1:2379,${client}`,
    "advertise-client-urls": client,
    "listen-peer-urls": peer,
    "initial-advertise-peer-urls": peer,
    "client-cert-auth": "true",
    "trusted-ca-file": `${pki}/ca.crt`,
    "cert-file": `${pki}/server.crt`,
    "key-file": `${pki}/server.key`,
    "peer-client-cert-auth": "true",
    "peer-trusted-ca-file": `${pki}/ca.crt`,
    "peer-cert-file": `${pki}/peer.crt`,
    "peer-key-file": `${pki}/peer.key`,
    ...extraArgs,
  };
  const argv = [etcdProgram(target, "etcd"), ...Object.entries(flags).map(([name, value]) => `--${name}=${value}`)];
  return `[Unit]
Description=etcd for Kubernetes
Wants=network-online.target
After=network-online.target
ConditionPathExists=${ETCD_BOOTSTRAP}
StartLimitIntervalSec=0

[Service]
EnvironmentFile=${ETCD_BOOTSTRAP}
ExecStart=${unitCommandLine(argv)}
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
`;
}

function joinStep(target: Target, seed: Target): Step {
  const { plan, node } = target;
  const value = {
    name: node.name,
    address: addressOf(target, node),
    own: etcdAccess(target, node),
    through: node === seed.node ? undefined : etcdAccess(target, seed.node),
    dataDir: kubernetesOf(plan).etcd.dataDir,
  };
  return step("etcd:join", { case: "etcdJoin", value });
}
