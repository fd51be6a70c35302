import { isRecord } from "../../plan/read/schema-form.ts";
import { minorOf } from "../cluster-settings.ts";
import type { Draft } from "../draft.ts";
import { type Field, firstGiven } from "../field.ts";

/** KubeKey replaced these with its own registry settings, whatever the document said. */
const OVERWRITTEN = ["local_registry", "namespace_override", "zone"];
/** The Helm values by which the usual storage charts make their class the default. */
const DEFAULT_CLASS = /"(is)?default(Storage)?Class":true/i;

/** Imports KubeSphere from its own document, or from `spec.kubesphere`. */
export function importKubeSphere(section: Field, document: Field | undefined, draft: Draft): void {
  const enabled = section.get("enabled");
  if (!document && (enabled.flag() === false || !section.given)) {
    if (section.get("version").given) draft.note(section, "has no effect, as it is not enabled");
    return;
  }
  enabled.flag();
  const version = firstGiven(
    ...([document?.get("metadata.labels.version") ?? [], section.get("version")].flat() as [Field]),
  );
  const release = version.text()?.replace(/^v?/, "v");
  const obstacle = obstacleTo(release, draft);
  // An earlier kkctl left KubeSphere out, and its fleet may since have got one, or a default storage class, by hand.
  const isHeldBack = draft.appliedLacks("runtime") && draft.appliedLacks("kubesphere") && !enabled.flag();
  if (isHeldBack || obstacle !== undefined) {
    const stays = "is left out, as the applied plan has no KubeSphere; set spec.kubesphere.enabled to install it";
    // A version alone made KubeKey install nothing either.
    const isAsked = !isHeldBack && (document !== undefined || enabled.given);
    draft[isAsked ? "differs" : "warn"](version, isHeldBack ? stays : `${obstacle}, so KubeSphere is left out`);
    for (const part of [section, document?.get("spec"), document?.get("data")]) if (part) part.settled = true;
    return;
  }
  draft.set("kubesphere.version", release, version);
  if (document) importConfiguration(document.get("spec"), draft);
  else if (!enabled.given) draft.warn(version, "installs KubeSphere, which KubeKey did only with --with-kubesphere");
}

function obstacleTo(release: string | undefined, draft: Draft): string | undefined {
  if (release === undefined) return "is not set";
  if (!/^v(3\.2\.1|3\.3\.[0-2]|3\.4\.[01]|4\.1\.[23])$/.test(release))
    return `is ${release}, and kkctl installs v3.2.1 to v3.4.1, v4.1.2 and v4.1.3`;
  return /^v3\.[23]/.test(release) && minorOf(draft) >= 25
    ? `is ${release}, which needs Kubernetes 1.24 or earlier`
    : undefined;
}

function importConfiguration(spec: Field, draft: Draft): void {
  const settings = spec.settings();
  for (const key of OVERWRITTEN) {
    if (spec.get(key).given) draft.note(spec.get(key), "gives way to the Cluster's registry settings, as in KubeKey");
    delete settings[key];
  }
  // KubeKey filled in etcd's place, and kkctl does so too.
  for (const key of ["endpointIps", "port", "tlsEnable"]) if (isRecord(settings.etcd)) delete settings.etcd[key];
  for (const key of ["jwtSecret", "adminPassword"]) {
    const secret = spec.get(`authentication.${key}`);
    draft.set(["kubesphere", key], secret.raw(), secret);
    if (isRecord(settings.authentication)) delete settings.authentication[key];
  }
  for (const [key, value] of Object.entries(settings))
    draft.set(["kubesphere", "configuration", key], value, spec.get(key));
}

/**
 * Imports the local storage class. KubeKey installed it for KubeSphere or at a flag's request, unless an add-on had
 * brought a default class. Call this once those two are drafted.
 */
export function importStorage(storage: Field, draft: Draft): void {
  const path = storage.get("openebs.basePath");
  if (!path.given && draft.get("kubesphere") === undefined) return;
  const addons = draft.get("addons");
  const hasDefault = DEFAULT_CLASS.test(JSON.stringify(addons ?? []));
  if (hasDefault && !path.given) return;
  draft.set("kubernetes.storage.local", { path: path.text(), default: !hasDefault }, path);
  if (addons !== undefined && !hasDefault) {
    draft.warn(
      path,
      "gives a default storage class; if an add-on brings one, set kubernetes.storage.local.default to false",
    );
  }
}
