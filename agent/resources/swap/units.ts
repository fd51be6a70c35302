import { MANAGED_NOTICE } from "../../../shared/drop-ins.ts";
import type { Host } from "../../host/host.ts";

const ADMIN_UNITS = "/etc/systemd/system";

/** `generator` has zram's and fstab's units, and `generator.late` those of GPT swap partitions. */
const UNIT_FOLDERS = [
  ADMIN_UNITS,
  ...["/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"],
  ...["/run/systemd/generator", "/run/systemd/generator.late"],
];

/** Services that run swapon themselves. */
const SWAP_SERVICES = [
  "zramswap.service",
  "zram-config.service",
  "zram-swap.service",
  "dphys-swapfile.service",
  "swapspace.service",
];

/** A condition that never holds. Unlike a mask, it also works on a unit whose file is in /etc. */
export const NEVER_START = `${MANAGED_NOTICE}\n[Unit]\nConditionPathExists=!/\n`;

/** Stands for every swap unit, from systemd 244 on. */
export const ALL_SWAP_UNITS = "swap";

export function dropInOf(unit: string): string {
  return `${ADMIN_UNITS}/${unit}.d/kkctl-swap-off.conf`;
}

/** The units that could turn swap on at the next boot, other than through fstab. */
export async function unitsLeftOn(host: Host): Promise<string[]> {
  const units = new Set<string>();
  for (const folder of UNIT_FOLDERS) {
    for (const name of await host.list(folder)) {
      if (!name.endsWith(".swap") && !SWAP_SERVICES.includes(name)) continue;
      if ((await host.readText(`${folder}/${name}`))?.includes("\nSourcePath=/etc/fstab\n")) continue;
      // A name with a disk's sequence number can differ at the next boot.
      if (!name.includes("diskseq")) units.add(name);
      if (name.endsWith(".swap")) units.add(ALL_SWAP_UNITS);
    }
  }
  const dropIns = await Promise.all([...units].map((unit) => host.readText(dropInOf(unit))));
  return [...units].filter((_, index) => dropIns[index] !== NEVER_START).sort();
}
