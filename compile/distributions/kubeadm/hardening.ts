import { X509Certificate } from "node:crypto";
import type { Report } from "../../../plan/mistakes.ts";
import { kubernetesOf, POD_SECTIONS } from "../../../plan/model/cluster.ts";
import { runsEtcd } from "../../../plan/model/etcd.ts";
import { encryptsSecrets, keepsAuditLog } from "../../../plan/model/hardening.ts";
import { inCluster, isControlPlane } from "../../../plan/model/nodes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { PEM_START, textOf } from "../../../plan/schema/fields.ts";
import { DEFAULT_AUDIT, type KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { isTable } from "../../../shared/containerd/tables.ts";
import { ENCRYPTION_CONFIG, ENCRYPTION_FLAG } from "../../../shared/encryption.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_FOLDER } from "../../../shared/kubeadm.ts";
import type { SettingFinding } from "../../cluster/setting-problems.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { fileStep, step } from "../../core/steps.ts";
import type { Target } from "../../core/target.ts";
import { DEFAULT_AUDIT_POLICY } from "./audit-policy.ts";
import { controlPlaneAccess } from "./program.ts";

type Section = (typeof POD_SECTIONS)[number];
type Flags = Record<string, string>;

/** A file that the API server reads as it starts. Its name has its digest, so new content changes a flag and restarts it. */
interface ServerFile {
  readonly path: string;
  readonly content: string;
}

const FOLDER = "/etc/kkctl/api-server";

const STRONG_CIPHERS = ["ECDSA", "RSA"].flatMap((signature) =>
  ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256"].map(
    (cipher) => `TLS_ECDHE_${signature}_WITH_${cipher}`,
  ),
);

/** What the CIS Kubernetes Benchmark asks for beyond kubeadm's defaults, the audit log and encryption. */
const CIS_FLAGS: Record<Section, Flags> = {
  apiServer: {
    profiling: "false",
    "service-account-extend-token-expiration": "false",
    "tls-cipher-suites": STRONG_CIPHERS.join(","),
  },
  controllerManager: { profiling: "false", "terminated-pod-gc-threshold": "1000" },
  scheduler: { profiling: "false" },
};

/** A pod's flags: those that follow from the plan's hardening, and over them its `extraArgs`. */
export function flagsOf(kubernetes: KubernetesSpec, section: Section): Flags {
  return {
    ...(kubernetes.hardening && CIS_FLAGS[section]),
    ...(section === "apiServer" && {
      ...auditFlags(kubernetes),
      ...oidcFlags(kubernetes),
      ...encryptionFlags(kubernetes),
    }),
    ...kubernetes[section].extraArgs,
  };
}

/** Steps for the files that those flags name. */
export function apiServerFileSteps({ plan, node }: Target): Step[] {
  if (!isControlPlane(node)) return [];
  const kubernetes = kubernetesOf(plan);
  return Object.entries({ audit: auditPolicy(kubernetes), oidc: oidcCa(kubernetes) }).flatMap(([field, file]) =>
    file ? fileStep(file.path, file.content, { source: plan.locate("kubernetes", field) }) : [],
  );
}

/** Steps that give up earlier such files. They follow the API server's change, whose revert needs the files back first. */
export function outdatedFileSteps(target: Target): Step[] {
  const wanted = apiServerFileSteps(target).map(({ id }) => id);
  return target.facts.owned
    .filter((id) => id.startsWith(`file:${FOLDER}/`) && !wanted.includes(id))
    .filter((id) => !target.plan.spec.files.some(({ path }) => id === `file:${path}`))
    .map((id) => step(id, { case: "release", value: {} }));
}

export function oidcCheckSteps(target: Target): Step[] {
  const { plan, node } = target;
  const { oidc } = kubernetesOf(plan);
  if (!oidc || !isControlPlane(node)) return [];
  const value = { controlPlane: controlPlaneAccess(target), issuer: oidc.issuer, clientId: oidc.clientID };
  return [step("kubeadm:oidc", { case: "oidcCheck", value }, { source: plan.locate("kubernetes", "oidc") })];
}

/** The kubelet's steps, with its files readable by root alone if the plan is hardened. */
export function withPrivateFiles({ plan }: Target, steps: Step[]): Step[] {
  if (!kubernetesOf(plan).hardening) return steps;
  return steps.map((one) =>
    one.kind.case === "file" ? { ...one, kind: { case: "file", value: { ...one.kind.value, mode: 0o600 } } } : one,
  );
}

/** The step that does the same for what kubeadm and etcd write. */
export function privatePathSteps({ plan, node }: Target): Step[] {
  const { hardening, etcd } = kubernetesOf(plan);
  if (!hardening) return [];
  const paths = [
    ...(inCluster(plan, node) ? [`${KUBELET_FOLDER}/config.yaml`] : []),
    ...(runsEtcd(plan, node) ? [etcd.dataDir] : []),
  ];
  const source = plan.locate("kubernetes", "hardening");
  return [step("kubeadm:private-paths", { case: "privatePaths", value: { paths } }, { source })];
}

/** Refuses other settings that would silently take the place of the plan's hardening. */
export function hardeningIsNotOverridden({ kubernetes, files }: Spec, report: Report): void {
  if (kubernetes?.distribution !== "kubeadm") return;
  // The CA's file may not have been read yet, and only the flags' names matter here.
  const named = { ...kubernetes, oidc: kubernetes.oidc && { ...kubernetes.oidc, ca: kubernetes.oidc.ca && "unread" } };
  const owners = {
    audit: Object.keys(auditFlags(named)),
    oidc: named.oidc ? [...Object.keys(oidcFlags(named)), "authentication-config"] : [],
    encryption: encryptsSecrets(named) ? [ENCRYPTION_FLAG, `${ENCRYPTION_FLAG}-automatic-reload`] : [],
  };
  for (const [field, flags] of Object.entries(owners)) {
    const off = field === "oidc" ? "take that field out" : `set \`${field}: {enabled: false}\``;
    for (const flag of flags.filter((name) => name in kubernetes.apiServer.extraArgs)) {
      const message = `${flag} cannot stand beside kubernetes.${field}, which decides it`;
      report(["kubernetes", "apiServer", "extraArgs", flag], message, `Take the flag out, or ${off}.`);
    }
  }
  for (const section of POD_SECTIONS) {
    const passed: unknown = kubernetes.kubeadm.clusterConfiguration[section];
    const hasOwnFlags = kubernetes.hardening || (section === "apiServer" && Object.values(owners).flat().length > 0);
    if (!hasOwnFlags || !isTable(passed) || passed.extraArgs === undefined) continue;
    const path = ["kubernetes", "kubeadm", "clusterConfiguration", section, "extraArgs"];
    report(
      path,
      "these flags would replace those that harden the cluster",
      `Move them to kubernetes.${section}.extraArgs.`,
    );
  }
  const index = encryptsSecrets(kubernetes) ? files.findIndex(({ path }) => path === ENCRYPTION_CONFIG) : -1;
  if (index >= 0)
    report(["files", index, "path"], "kkctl keeps the keys for Secrets in this file", "Remove this entry.");
}

/** Refuses a CA that the API server would not start with. */
export function oidcCaIsCertificate({ kubernetes }: Spec, report: Report): void {
  const ca = kubernetes?.oidc?.ca;
  if (typeof ca !== "string" || !ca.includes(PEM_START)) return;
  const refuse = (message: string): void =>
    report(["kubernetes", "oidc", "ca"], message, "Give only the certificate of the issuer's CA, as PEM.");
  try {
    new X509Certificate(ca);
    if (ca.includes("PRIVATE KEY-----")) refuse("this has a private key in it");
  } catch {
    refuse("this is not a certificate");
  }
}

/** Finds the flags in which the plan departs from the benchmark that it names. */
export function departuresFromCis(kubernetes: KubernetesSpec): SettingFinding[] {
  return (kubernetes.hardening ? POD_SECTIONS : []).flatMap((section) =>
    Object.entries(CIS_FLAGS[section])
      .filter(([flag, value]) => value === "false" && (kubernetes[section].extraArgs[flag] ?? value) !== value)
      .map(
        ([flag]): SettingFinding => [
          [section, "extraArgs", flag],
          `the CIS benchmark wants ${flag} to be false`,
          "Take the flag out, or record it as an exception for your auditors.",
        ],
      ),
  );
}

function auditFlags(kubernetes: KubernetesSpec): Flags {
  const policy = auditPolicy(kubernetes);
  if (!policy) return {};
  const { path, keepDays, keepFiles, maxSizeMB } = kubernetes.audit ?? DEFAULT_AUDIT;
  return {
    "audit-policy-file": policy.path,
    "audit-log-path": path,
    "audit-log-maxage": String(keepDays),
    "audit-log-maxbackup": String(keepFiles),
    "audit-log-maxsize": String(maxSizeMB),
  };
}

function oidcFlags(kubernetes: KubernetesSpec): Flags {
  const [{ oidc }, ca] = [kubernetes, oidcCa(kubernetes)];
  if (!oidc) return {};
  return {
    "oidc-issuer-url": oidc.issuer,
    "oidc-client-id": oidc.clientID,
    "oidc-username-claim": oidc.usernameClaim,
    // The API server takes an empty prefix for the issuer's URL, and a dash for none.
    "oidc-username-prefix": oidc.usernamePrefix || "-",
    "oidc-groups-claim": oidc.groupsClaim,
    "oidc-groups-prefix": oidc.groupsPrefix,
    ...(ca && { "oidc-ca-file": ca.path }),
  };
}

function encryptionFlags(kubernetes: KubernetesSpec): Flags {
  return encryptsSecrets(kubernetes) ? { [ENCRYPTION_FLAG]: ENCRYPTION_CONFIG } : {};
}

function auditPolicy(kubernetes: KubernetesSpec): ServerFile | undefined {
  if (!keepsAuditLog(kubernetes)) return undefined;
  const policy = {
    apiVersion: "audit.k8s.io/v1",
    kind: "Policy",
    ...(kubernetes.audit?.policy ?? DEFAULT_AUDIT_POLICY),
  };
  return serverFile("audit-policy", "yaml", yamlDocuments(policy));
}

function oidcCa({ oidc }: KubernetesSpec): ServerFile | undefined {
  return oidc?.ca ? serverFile("oidc-ca", "crt", textOf(oidc.ca)) : undefined;
}

function serverFile(name: string, extension: string, content: string): ServerFile {
  return { path: `${FOLDER}/${name}-${digestOf(content).slice(-10)}.${extension}`, content };
}
