import { createHash } from "node:crypto";
import bcrypt from "bcryptjs";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { bareVersion } from "../../shared/values/version.ts";
import type { Artifact } from "../core/artifact.ts";
import { yamlDocuments } from "../core/encoding.ts";
import type { Plan } from "../core/plan.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";
import { archOfNode, blobOf, type Surveyed } from "../core/target.ts";
import { dataSteps, type RegistryServer, type Served, tlsFiles } from "./served.ts";

const DEFAULT_VERSION = "2.8.3";
/** distribution checks the password at every request, so a higher cost would slow every pull. */
const BCRYPT_COST = "06";

/** CNCF distribution, run by systemd. */
export const distribution: RegistryServer = {
  unit: OWN_REGISTRY.unit,
  livePath: "/",
  repositories: "docker/registry/v2/repositories",
  artifacts: (surveyed) => [release(surveyed)],

  steps(target, served) {
    const { plan } = target;
    const { dataDir, anonymous } = plan.spec.ownRegistry;
    const options = { restart: [OWN_REGISTRY.unit], source: plan.locate("images", "registry") };
    const program = { blob: blobOf(target, release(target).key), destination: OWN_REGISTRY.programFolder };
    return [
      step("archive:registry", { case: "archive", value: program }, options),
      ...dataSteps(plan, served, options),
      ...(anonymous ? [] : [fileStep(OWN_REGISTRY.logins, loginsFile(plan, served), { ...options, sensitive: true })]),
      fileStep(OWN_REGISTRY.config, configFile(plan, served), options),
      fileStep(`/etc/systemd/system/${OWN_REGISTRY.unit}`, unitFile(dataDir), options),
      serviceStep(OWN_REGISTRY.unit, true),
    ];
  },
};

function release(surveyed: Surveyed): Artifact {
  const given = surveyed.plan.spec.ownRegistry.version;
  const version = given ? bareVersion(given) : DEFAULT_VERSION;
  const folder = `github.com/distribution/distribution/releases/download/v${version}`;
  const key = `${folder}/registry_${version}_linux_${archOfNode(surveyed)}.tar.gz`;
  return { key, checksumKey: `${key}.sha256` };
}

/** The htpasswd file. The salt follows from the plan, so that the file changes only when the login does. */
function loginsFile(plan: Plan, { endpoint: { authority, username, password } }: Served): string {
  const salt = createHash("sha256")
    .update(JSON.stringify([plan.name, authority, username]))
    .digest();
  return `${username}:${bcrypt.hashSync(password, `$2b$${BCRYPT_COST}$${bcrypt.encodeBase64(salt, 16)}`)}\n`;
}

function configFile(plan: Plan, { port, endpoint }: Served): string {
  const { ownRegistry } = plan.spec;
  return yamlDocuments({
    version: "0.1",
    log: { level: "warn" },
    storage: { filesystem: { rootdirectory: ownRegistry.dataDir }, delete: { enabled: true } },
    ...(ownRegistry.anonymous ? {} : { auth: { htpasswd: { realm: "kkctl", path: OWN_REGISTRY.logins } } }),
    http: { addr: `:${port}`, relativeurls: true, ...(endpoint.plainHttp ? {} : { tls: tlsFiles(plan) }) },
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
