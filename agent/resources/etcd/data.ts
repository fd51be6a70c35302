import type { Host } from "../../host/host.ts";

/** All inside the data folder, which is often a disk of its own, so that a restore only has to rename. */
export function dataPaths(dataDir: string): Record<"member" | "kept" | "workshop", string> {
  return {
    member: `${dataDir}/member`,
    kept: `${dataDir}/member.before-restore`,
    workshop: `${dataDir}/kkctl-restore`,
  };
}

/** Whatever else the folder holds is not etcd's. */
export async function removeData(host: Host, dataDir: string): Promise<void> {
  for (const path of Object.values(dataPaths(dataDir))) await host.removeTree(path);
}
