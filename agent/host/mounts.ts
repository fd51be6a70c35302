import type { Host } from "./host.ts";

const ON_DISK = new Set(["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs"]);
const POD_VOLUME = /\/(kubernetes\.io[~/]|volume-subpaths\/)/;
const FLUSH_TIMEOUT_MS = 10 * 60_000;

/** One line of the kernel's table of mounts. */
export interface Mount {
  readonly path: string;
  /** `MAJOR:MINOR`, which all mounts of one file system share. */
  readonly device: string;
  readonly type: string;
}

/** Parses the text of /proc/self/mountinfo, which is in the order of mounting. */
export function parseMounts(table: string): Mount[] {
  return table.split("\n").map((line) => {
    const fields = line.split(" ");
    const [, , device = "", , path = ""] = fields;
    return { path: decodeKernelPath(path), device, type: fields[fields.indexOf("-") + 1] ?? "" };
  });
}

/** Lists the mount points in the text of /proc/self/mountinfo. */
export function parseMountPoints(table: string): string[] {
  return parseMounts(table).map(({ path }) => path);
}

/** Decodes a path from one of the kernel's tables, where white space is written in octal. */
export function decodeKernelPath(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}

/** Picks a mount point for each of the node's own file systems. Shares and pods' volumes may hang, and are left out. */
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
  await host.tryRun(["sync", "--file-system", "--", ...paths], { timeoutMs: FLUSH_TIMEOUT_MS });
}
