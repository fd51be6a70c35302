import type { Host } from "./host.ts";
import { parseMounts } from "./mounts.ts";

const ON_DISK = new Set(["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs"]);
const POD_VOLUME = /\/(kubernetes\.io[~/]|volume-subpaths\/)/;
const TIMEOUT_MS = 10 * 60_000;

/** A mount point of each of the node's own file systems. Network shares and pods' volumes may hang, and are left out. */
export function ownFileSystems(table: string): string[] {
  const own = parseMounts(table).filter(
    ({ path, type }) => path === "/" || (ON_DISK.has(type) && !POD_VOLUME.test(path)),
  );
  return own.filter((mount) => own.find(({ device }) => device === mount.device) === mount).map(({ path }) => path);
}

/**
 * Waits until what other programs wrote is on the disk. kubeadm, containerd and packages' scripts do not, so a power
 * cut would leave empty files behind a record which says that the work is done.
 */
export async function flushDisks(host: Host): Promise<void> {
  if (host.confined) return;
  const paths = ownFileSystems((await host.readText("/proc/self/mountinfo")) ?? "");
  // One dead disk among many must not stop every apply, and sync goes on to the others.
  await host.tryRun(["sync", "--file-system", "--", ...paths], { timeoutMs: TIMEOUT_MS });
}
