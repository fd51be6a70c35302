import { isIP } from "node:net";
import type { Check } from "../../../../plan/checks/check.ts";
import type { FieldPath, Report } from "../../../../plan/mistakes.ts";
import type { KubeSphereSpec } from "../../../../plan/schema/built-in-addons.ts";
import type { Spec } from "../../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../../plan/schema/kubernetes.ts";
import { atLeast, formatVersion } from "../../../../shared/values/version.ts";
import { type Values, valueAtDotted } from "../../networks/chart.ts";
import { configurationOf, NAMING_KEYS } from "./configuration.ts";
import { etcdSettings, monitorsEtcd } from "./etcd.ts";
import { installerNaming, startedImages } from "./installer-images.ts";

/** A plan with KubeSphere 3, and its whole configuration. */
interface Subject {
  readonly spec: Spec;
  readonly kubernetes: KubernetesSpec;
  readonly given: KubeSphereSpec;
  readonly configuration: Values;
}

/** The rules for KubeSphere 3, whose installer would tell of these mistakes only in its log, if at all. */
export const installerChecks: readonly Check[] = [
  isOnlySpec,
  switchesAreBooleans,
  kubernetesFits,
  hasStorage,
  imagesFollowPlan,
  hasOneMetricsServer,
  etcdCanBeMonitored,
  passwordIsTaken,
].map((check) => (spec, report) => {
  const { kubernetes, kubesphere: given } = spec;
  if (kubernetes && given) check({ spec, kubernetes, given, configuration: configurationOf(given, spec) }, report);
});

function at(path: string): FieldPath {
  return ["kubesphere", "configuration", ...path.split(".")];
}

function isOnlySpec({ given }: Subject, report: Report): void {
  const key = ["spec", "kind", "apiVersion"].find((name) => name in given.configuration);
  if (key) report(at(key), "this is a whole ClusterConfiguration", "Give only what is under its `spec`.");
}

/** Some playbooks take any text for true, even "false", and others take none. */
function switchesAreBooleans({ given }: Subject, report: Report): void {
  const visit = (value: unknown, path: string): void => {
    if (value === null || typeof value === "boolean") return;
    if (path.endsWith(".enabled") || path === "etcd.monitoring") {
      report(at(path), `${JSON.stringify(value)} is not true or false`, "Write one of the two, with no quotes.");
    } else if (typeof value === "object" && !Array.isArray(value)) {
      for (const [key, inner] of Object.entries(value)) visit(inner, `${path}.${key}`);
    }
  };
  for (const [key, value] of Object.entries(given.configuration)) visit(value, key);
}

function kubernetesFits({ kubernetes, given: { version } }: Subject, report: Report): void {
  if (atLeast(version, 3, 4) || !atLeast(kubernetes.version, 1, 25)) return;
  const message = `KubeSphere ${formatVersion(version)} uses APIs that Kubernetes 1.25 has dropped`;
  report(["kubesphere", "version"], message, "Use v3.4.1 or KubeSphere 4, or Kubernetes up to 1.24.");
}

function hasStorage({ spec, kubernetes, configuration }: Subject, report: Report): void {
  const { storage, distribution, k3s } = kubernetes;
  const hasDefault =
    (storage.local && storage.local.default !== false) ||
    storage.nfs?.default ||
    (distribution === "k3s" && !k3s.disable.includes("local-storage"));
  // Any of the add-ons may bring a class.
  if (hasDefault || spec.addons.length > 0 || valueAtDotted(configuration, "persistence.storageClass")) return;
  report(
    ["kubesphere"],
    "KubeSphere 3 needs a storage class, and the plan has no default one",
    "Add `storage: {local: {}}` under `kubernetes`, or name the cluster's in configuration.persistence.storageClass.",
  );
}

function imagesFollowPlan({ spec, given, configuration }: Subject, report: Report): void {
  const { settings, stray } = installerNaming(startedImages(given.version, configuration).used, spec.images);
  if (stray) {
    const remedy = "Its images must all keep their paths under one registry, or all lie in one folder there.";
    report(["images"], `KubeSphere's installer cannot be told to pull ${stray}`, remedy);
  }
  for (const key of NAMING_KEYS) {
    const value = given.configuration[key];
    if (!value || value === valueAtDotted({ ...settings }, key)) continue;
    const remedy = "Take it out. images.registry and images.namespace say where images come from.";
    report(at(key), `with this ${key}, KubeSphere would pull other images than the plan's`, remedy);
  }
}

function hasOneMetricsServer({ kubernetes, configuration }: Subject, report: Report): void {
  if (!kubernetes.metricsServer?.enabled || valueAtDotted(configuration, "metrics_server.enabled") !== true) return;
  const message = "kubernetes.metricsServer installs a metrics-server too, under the same names";
  report(at("metrics_server.enabled"), message, "Turn one of the two off.");
}

function etcdCanBeMonitored({ spec, kubernetes, configuration }: Subject, report: Report): void {
  if (!monitorsEtcd(configuration)) return;
  if (kubernetes.distribution === "k3s" && !kubernetes.etcd.external) {
    report(at("etcd.monitoring"), "kkctl does not give KubeSphere the certificates of k3s's etcd", "Turn this off.");
  }
  const name = etcdSettings(configuration, spec)
    .endpointIps?.split(",")
    .find((host) => !isIP(host));
  if (name === undefined) return;
  const remedy = "List the members' IP addresses here, with commas between.";
  report(at("etcd.endpointIps"), `KubeSphere needs IP addresses of etcd, and the plan has the name ${name}`, remedy);
}

function passwordIsTaken({ given: { adminPassword, version } }: Subject, report: Report): void {
  if (adminPassword === undefined) return;
  const field = ["kubesphere", "adminPassword"];
  if (!atLeast(version, 3, 3, 1)) {
    report(
      field,
      `KubeSphere ${formatVersion(version)} takes no first password`,
      "Take it out, or use v3.3.1 or later.",
    );
  } else if (typeof adminPassword === "string" && ![/[a-z]/, /[A-Z]/, /\d/].every((kind) => kind.test(adminPassword))) {
    report(field, "KubeSphere's installer refuses this password", "Use a lower-case letter, a capital and a digit.");
  }
}
