import type { KeyPath } from "../../shared/containerd/tables.ts";

/** The field that each of these flags overrides. Any other flag has the name of its field, if it has one. */
const FIELD_OF_FLAG: Readonly<Record<string, string>> = {
  "anonymous-auth": "authentication.anonymous.enabled",
  "authentication-token-webhook": "authentication.webhook.enabled",
  "client-ca-file": "authentication.x509.clientCAFile",
  "contention-profiling": "enableContentionProfiling",
  "event-qps": "eventRecordQPS",
  "image-gc-high-threshold": "imageGCHighThresholdPercent",
  "image-gc-low-threshold": "imageGCLowThresholdPercent",
  "authentication-token-webhook-cache-ttl": "authentication.webhook.cacheTTL",
  "kube-api-content-type": "contentType",
  "log-flush-frequency": "logging.flushFrequency",
  "log-json-info-buffer-size": "logging.options.json.infoBufferSize",
  "log-json-split-stream": "logging.options.json.splitStream",
  "log-text-info-buffer-size": "logging.options.text.infoBufferSize",
  "log-text-split-stream": "logging.options.text.splitStream",
  "manifest-url": "staticPodURL",
  "minimum-image-ttl-duration": "imageMinimumGCAge",
  "pod-manifest-path": "staticPodPath",
  "pod-max-pids": "podPidsLimit",
  "registry-qps": "registryPullQPS",
  "reserved-cpus": "reservedSystemCPUs",
  "rotate-server-certificates": "serverTLSBootstrap",
  v: "logging.verbosity",
  vmodule: "logging.vmodule",
};

/** The flag among these that the kubelet obeys in place of a field of its configuration file. */
export function overridingFlag(flags: Readonly<Record<string, string>>, field: KeyPath): string | undefined {
  return Object.entries(flags).find(([flag, value]) => {
    if (flag === "config") return true;
    const gates = (): string[] => [...value.matchAll(/\w+(?=\s*=)/g)].map(([name]) => `featureGates.${name}`);
    return isWithinAny(field, flag === "feature-gates" ? gates() : [FIELD_OF_FLAG[flag] ?? flag]);
  })?.[0];
}

/** Whether a field is one of the named ones, or lies in one. A name is a dotted path, or is spelt as a flag. */
export function isWithinAny(field: KeyPath, names: readonly string[]): boolean {
  return field.some((_, end) => names.map(letters).includes(letters(field.slice(0, end + 1).join(""))));
}

function letters(name: string): string {
  return name.replaceAll(/[-.]/g, "").toLowerCase();
}
