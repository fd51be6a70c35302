import type { Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";

const SYSTEM_FOLDERS = ["/etc", "/usr/local", "/home", "/root", "/opt/kkctl", "/var/lib/kkctl", "/var/log"];

/** A reset deletes the kubelet's entries in its folder, and their names are common ones. */
export function kubeletHasOwnFolder({ kubernetes, containerd, ownRegistry, agent }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { kubelet, etcd } = kubernetes;
  const prefix = kubelet.dataDir.replace(/\/?$/, "/");
  const others = [
    etcd.backup.folder,
    etcd.dataDir,
    ownRegistry.dataDir,
    containerd?.dataDir,
    agent.folder,
    ...SYSTEM_FOLDERS,
  ];
  const inside = others.find((folder) => folder !== undefined && `${folder}/`.startsWith(prefix));
  if (inside === undefined) return;
  report(
    ["kubernetes", "kubelet", "dataDir"],
    `a reset clears out the kubelet's folder, and ${inside} lies in it`,
    `Give the kubelet a folder of its own, such as ${prefix}kubelet.`,
  );
}
