import { createHash } from "node:crypto";
import { isIP } from "node:net";
import bcrypt from "bcryptjs";
import { textOf } from "../../plan/schema/fields.ts";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { hopTo } from "../../shared/registry/model.ts";
import { bareVersion } from "../../shared/values/version.ts";
import type { Artifact } from "../core/artifact.ts";
import { yamlDocuments } from "../core/encoding.ts";
import type { Plan } from "../core/plan.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";
import { archOfNode, blobOf, type Surveyed, type Target } from "../core/target.ts";

interface Served {
  readonly host: string;
  readonly port: number;
  readonly endpoint: RegistryEndpoint;
}

/** distribution checks the password at every request, so a higher cost would slow every pull. */
const BCRYPT_COST = "06";

export function ownRegistryArtifacts(surveyed: Surveyed): Artifact[] {
  if (!surveyed.node.roles.includes("registry")) return [];
  const { version: given } = surveyed.plan.spec.ownRegistry;
  const version = given ? bareVersion(given) : "2.8.3";
  const release = `github.com/distribution/distribution/releases/download/v${version}`;
  const key = `${release}/registry_${version}_linux_${archOfNode(surveyed)}.tar.gz`;
  return [{ key, checksumKey: `${key}.sha256` }];
}

/** Steps that run CNCF distribution under systemd to serve `images.registry`, on the node of role `registry`. */
export function ownRegistrySteps(target: Target): Step[] {
  const { plan } = target;
  const [release] = ownRegistryArtifacts(target);
  const served = release && servedBy(plan);
  if (!release || !served) return [];
  const { dataDir, cert, key } = plan.spec.ownRegistry;
  const options = { restart: [OWN_REGISTRY.unit], source: plan.locate("images", "registry") };
  const secret = { ...options, sensitive: true };
  const program = { blob: blobOf(target, release.key), destination: OWN_REGISTRY.programFolder };
  const data = { folder: dataDir, tlsName: served.endpoint.plainHttp || cert ? "" : served.host };
  return [
    step("archive:registry", { case: "archive", value: program }, options),
    step("registry:data", { case: "registryData", value: data }, options),
    ...(cert ? [fileStep(OWN_REGISTRY.givenCertificate, textOf(cert), options)] : []),
    ...(key ? [fileStep(OWN_REGISTRY.givenKey, textOf(key), secret)] : []),
    fileStep(OWN_REGISTRY.logins, loginsFile(plan, served), secret),
    fileStep(OWN_REGISTRY.config, configFile(plan, served), options),
    fileStep(`/etc/systemd/system/${OWN_REGISTRY.unit}`, unitFile(dataDir), options),
    serviceStep(OWN_REGISTRY.unit, true),
  ];
}

/**
 * The step that opens the registry's port, if the plan asks for that. It is apart from the cluster's rules, since the
 * registry must be reached before the plan's other steps run.
 */
export function registryFirewallSteps({ plan, node }: Surveyed): Step[] {
  const served = plan.spec.firewall === "open" && node.roles.includes("registry") && servedBy(plan);
  if (!served) return [];
  const addresses = [node.address, node.internalAddress ?? "", node.internalAddressV6 ?? ""];
  const value = { ports: [`${served.port}/tcp`], ownAddresses: addresses.filter((address) => isIP(address)) };
  return [step("firewall:registry", { case: "firewall", value }, { source: plan.locate("firewall") })];
}

/** All that the registry's own run does to its node. */
export function registryRunSteps(target: Target): Step[] {
  return [...ownRegistrySteps(target), ...registryFirewallSteps(target)];
}

export function registryCheckSteps(plan: Plan): Step[] {
  const served = servedBy(plan);
  if (!served) return [];
  const { plainHttp, username, password, ca, skipVerify } = served.endpoint;
  const trust = { ca: plan.spec.ownRegistry.cert ? ca : "", skipVerify };
  const value = { host: served.host, port: served.port, plainHttp, username, password, ...trust };
  return [step("registry:check", { case: "registryCheck", value })];
}

function servedBy(plan: Plan): Served | undefined {
  const { registry } = plan.spec.images;
  if (!registry) return undefined;
  const { endpoint } = hopTo(plan.registryModel(), registry);
  return { endpoint, host: registry.host, port: registry.port ?? (endpoint.plainHttp ? 80 : 443) };
}

/** The htpasswd file. The salt follows from the plan, so that the file changes only when the login does. */
function loginsFile(plan: Plan, { endpoint: { authority, username, password } }: Served): string {
  const salt = createHash("sha256")
    .update(JSON.stringify([plan.name, authority, username]))
    .digest();
  return `${username}:${bcrypt.hashSync(password, `$2b$${BCRYPT_COST}$${bcrypt.encodeBase64(salt, 16)}`)}\n`;
}

function configFile({ spec: { ownRegistry } }: Plan, { port, endpoint }: Served): string {
  const tls = ownRegistry.cert
    ? { certificate: OWN_REGISTRY.givenCertificate, key: OWN_REGISTRY.givenKey }
    : { certificate: OWN_REGISTRY.certificate, key: OWN_REGISTRY.key };
  return yamlDocuments({
    version: "0.1",
    log: { level: "warn" },
    storage: { filesystem: { rootdirectory: ownRegistry.dataDir }, delete: { enabled: true } },
    auth: { htpasswd: { realm: "kkctl", path: OWN_REGISTRY.logins } },
    http: { addr: `:${port}`, relativeurls: true, ...(endpoint.plainHttp ? {} : { tls }) },
    // Otherwise it refuses an image with a Windows layer, which an index pinned by digest can have.
    validation: { disabled: true },
  });
}

function unitFile(dataDir: string): string {
  return `[Unit]
Description=The image registry of a kkctl plan
After=network.target local-fs.target

[Service]
ExecStart=${OWN_REGISTRY.programFolder}/registry serve ${OWN_REGISTRY.config}
Environment=OTEL_TRACES_EXPORTER=none
Restart=always
RestartSec=2
CapabilityBoundingSet=CAP_NET_BIND_SERVICE
NoNewPrivileges=yes
ProtectSystem=strict
ReadWritePaths=${JSON.stringify(dataDir.replaceAll("%", "%%"))}

[Install]
WantedBy=multi-user.target
`;
}
