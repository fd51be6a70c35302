import type { ClusterConfiguration } from "./cluster-configuration.ts";

function lastingSettings({ controlPlaneEndpoint, networking, etcd }: ClusterConfiguration): Record<string, unknown> {
  return { controlPlaneEndpoint, ...networking, "etcd.local.dataDir": etcd?.local?.dataDir };
}

/** The coordinator checks these against the stored plan, but after a take-over only the node knows them. */
export function whyNotReconfigurable(
  before: ClusterConfiguration,
  after: ClusterConfiguration,
  etcdManifest = "",
): string | undefined {
  const [was, wanted] = [lastingSettings(before), lastingSettings(after)];
  const field = Object.keys(was).find((name) => was[name] !== wanted[name]);
  if (field) {
    return `${field} cannot change on a running cluster: it is ${was[field] ?? "unset"}, not ${wanted[field] ?? "unset"}`;
  }
  // An upgrade that halted may have got as far as etcd, whose data an earlier minor version cannot open.
  const running = /^\s*image: \S+:v?3\.(\d+)\.[^\s/]+$/m.exec(etcdManifest)?.[1];
  const planned = /^v?3\.(\d+)\./.exec(after.etcd?.local?.imageTag ?? "")?.[1];
  return Number(planned) < Number(running)
    ? `etcd 3.${running} runs here, and cannot go back to 3.${planned}`
    : undefined;
}
