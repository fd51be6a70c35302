import type { ImageRef } from "../../../shared/registry/reference.ts";
import { atLeast, formatVersion, type Version } from "../../../shared/values/version.ts";

/** Each tag by the first patch release that has it. */
type Tags = Readonly<Record<number, string>>;

interface Minor {
  readonly pause: string;
  readonly coredns: Tags;
  readonly etcd: Tags;
}

const OLDEST: Minor = { pause: "3.5", coredns: { 0: "v1.8.4" }, etcd: { 0: "3.5.0", 17: "3.5.6" } };

const MINORS: Readonly<Record<number, Minor>> = {
  22: OLDEST,
  23: { pause: "3.6", coredns: { 0: "v1.8.6" }, etcd: { 0: "3.5.1", 14: "3.5.5", 15: "3.5.6" } },
  24: { pause: "3.7", coredns: { 0: "v1.8.6" }, etcd: { 0: "3.5.3", 8: "3.5.5", 9: "3.5.6" } },
  25: { pause: "3.8", coredns: { 0: "v1.9.3" }, etcd: { 0: "3.5.4", 4: "3.5.5", 5: "3.5.6", 15: "3.5.9" } },
  26: { pause: "3.9", coredns: { 0: "v1.9.3" }, etcd: { 0: "3.5.6", 10: "3.5.9", 13: "3.5.10" } },
  27: { pause: "3.9", coredns: { 0: "v1.10.1" }, etcd: { 0: "3.5.7", 7: "3.5.9", 10: "3.5.10", 12: "3.5.12" } },
  28: { pause: "3.9", coredns: { 0: "v1.10.1" }, etcd: { 0: "3.5.9", 6: "3.5.10", 8: "3.5.12", 14: "3.5.15" } },
  29: { pause: "3.9", coredns: { 0: "v1.11.1" }, etcd: { 0: "3.5.10", 3: "3.5.12", 9: "3.5.15", 11: "3.5.16" } },
  30: { pause: "3.9", coredns: { 0: "v1.11.1", 5: "v1.11.3" }, etcd: { 0: "3.5.12", 5: "3.5.15" } },
  31: { pause: "3.10", coredns: { 0: "v1.11.1", 1: "v1.11.3" }, etcd: { 0: "3.5.15", 14: "3.5.24" } },
  32: { pause: "3.10", coredns: { 0: "v1.11.3" }, etcd: { 0: "3.5.16", 10: "3.5.24" } },
  33: { pause: "3.10", coredns: { 0: "v1.12.0" }, etcd: { 0: "3.5.21", 6: "3.5.24" } },
  34: { pause: "3.10.1", coredns: { 0: "v1.12.1" }, etcd: { 0: "3.6.4", 2: "3.6.5" } },
  35: { pause: "3.10.1", coredns: { 0: "v1.13.1" }, etcd: { 0: "3.6.6" } },
  36: { pause: "3.10.2", coredns: { 0: "v1.14.2" }, etcd: { 0: "3.6.8" } },
  37: { pause: "3.10.2", coredns: { 0: "v1.14.6" }, etcd: { 0: "3.7.0" } },
};

/** The first patch release of each minor that pulls from registry.k8s.io. */
const MOVED_AT: Readonly<Record<number, number>> = { 22: 17, 23: 15, 24: 9 };

/** What `kubeadm config images list` prints, in its order. A release newer than the table gets the newest tags. */
export function imagesFromTable(version: Version): ImageRef[] {
  const moved = atLeast(version, 1, 25) || version.patch >= (MOVED_AT[version.minor] ?? Number.POSITIVE_INFINITY);
  const registry = { host: moved ? "registry.k8s.io" : "k8s.gcr.io" };
  const { pause, coredns, etcd } = latestUpTo(MINORS, version.minor) ?? OLDEST;
  const patch = version.minor in MINORS ? version.patch : Number.POSITIVE_INFINITY;
  const tag = formatVersion(version).replace("+", "_");
  return [
    ...["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => ({ repository: `kube-${name}`, tag })),
    { repository: "pause", tag: pause },
    { repository: "etcd", tag: `${latestUpTo(etcd, patch)}-0` },
    { repository: "coredns/coredns", tag: latestUpTo(coredns, patch) },
  ].map((image) => ({ registry, ...image }));
}

function latestUpTo<Value>(table: Readonly<Record<number, Value>>, limit: number): Value | undefined {
  return Object.entries(table).findLast(([key]) => Number(key) <= limit)?.[1];
}
