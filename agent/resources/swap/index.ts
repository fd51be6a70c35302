import { MANAGED_NOTICE } from "../../../shared/drop-ins.ts";
import type { SwapOff } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host, ReadContext, ReadHost } from "../../host/host.ts";
import { decodeKernelPath } from "../../host/mounts.ts";
import { daemonReload, trySystemctl } from "../../system/systemd.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const FSTAB = "/etc/fstab";
const MARK = "#kkctl-swap-off# ";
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
const NEVER_START = `${MANAGED_NOTICE}\n[Unit]\nConditionPathExists=!/\n`;
/** This name stands for every swap unit, from systemd 244 on. */
const ALL_SWAP_UNITS = "swap";

interface State {
  /** Devices and files in use. */
  readonly active: readonly string[];
  readonly inFstab: readonly string[];
  /** Lines of fstab that kkctl has commented out already. */
  readonly marked: readonly string[];
  readonly units: readonly string[];
  /** kkctl was keeping some swap off. */
  readonly heldOff: boolean;
}

/** The resource that keeps swap off, now and after a reboot. */
export const swapOff: Resource<SwapOff, State> = {
  async observe(_spec: SwapOff, { host }: ReadContext): Promise<State> {
    const [active, fstab, units] = await Promise.all([activeSwap(host), readFstab(host), unitsLeftOn(host)]);
    const marked = markedLines(fstab);
    const heldOff = marked.length > 0 || (await host.stat(dropInOf(ALL_SWAP_UNITS))) !== undefined;
    return { active, inFstab: swapSources(fstab), marked, units, heldOff };
  },

  compare(_spec: SwapOff, { active, inFstab, units }: State): Difference | undefined {
    const sources = [...new Set([...active, ...inFstab, ...units])];
    if (sources.length === 0) return undefined;
    const named = sources.filter((source) => source !== ALL_SWAP_UNITS);
    return { summary: `turn swap off (${named.join(", ") || "swap partitions"})` };
  },

  async apply(_spec: SwapOff, { active, inFstab }: State, context: ActContext): Promise<void> {
    const { host, files, signal } = context;

    if (inFstab.length > 0) {
      // This does not go through `files`, as restoring the whole of fstab would lose the mounts that were added since.
      await editFstab(host, withoutSwap);
      // Only when fstab has no swap does systemd make units for the partitions of that type.
      await daemonReload(context);
    }
    const units = await unitsLeftOn(host);
    for (const unit of units) await files.write(dropInOf(unit), NEVER_START, { mode: 0o644 });
    if (units.length > 0) await daemonReload(context);
    if (active.length > 0) await host.run(["swapoff", "--all"], { signal });
  },

  async revert(_spec: SwapOff, before: State, { host, signal }: ActContext): Promise<void> {
    const fstab = await readFstab(host);
    const restored = withMarks(fstab, before.marked);
    if (restored !== fstab) await editFstab(host, (text) => withMarks(text, before.marked));
    if (restored !== fstab || before.units.length > 0) await daemonReload({ host, signal });
    if (before.active.length === 0) {
      // Swap that came back when the resource was unmanaged goes again when that is reverted.
      if (before.heldOff && (await activeSwap(host)).length > 0) await host.run(["swapoff", "--all"], { signal });
      return;
    }
    // systemd goes first, as it knows the options and sets zram up. Whatever it leaves off is reported below.
    await trySystemctl(["start", "swap.target"], { host, signal });
    const active = await activeSwap(host);
    for (const path of before.active) {
      if (!active.includes(path) && (await host.stat(path))) await host.run(["swapon", "--", path], { signal });
    }
  },
};

async function activeSwap(host: ReadHost): Promise<string[]> {
  const [, ...rows] = ((await host.readText("/proc/swaps")) ?? "").trim().split("\n");
  return rows.map((row) => decodeKernelPath(row.split(/\s/)[0] ?? ""));
}

// Latin-1 maps every byte to a character and back, so a comment in any encoding survives the edit.
async function readFstab(host: ReadHost): Promise<string> {
  return (await host.read(FSTAB))?.toString("latin1") ?? "";
}

function editFstab(host: Host, edit: (text: string) => string): Promise<void> {
  return host.edit(FSTAB, (bytes) => Buffer.from(edit(bytes?.toString("latin1") ?? ""), "latin1"));
}

function isSwapLine(line: string): boolean {
  const [source = "", , type] = line.trim().split(/\s+/);
  return type === "swap" && !source.startsWith("#");
}

/** Lists the devices and files that an fstab swaps on. */
export function swapSources(fstab: string): string[] {
  return fstab
    .split("\n")
    .filter(isSwapLine)
    .map((line) => line.trim().split(/\s+/)[0] ?? "");
}

function markedLines(fstab: string): string[] {
  return fstab.split("\n").filter((line) => line.startsWith(MARK));
}

/** Comments out the swap lines of an fstab, with kkctl's mark. */
export function withoutSwap(fstab: string): string {
  return fstab
    .split("\n")
    .map((line) => (isSwapLine(line) ? `${MARK}${line}` : line))
    .join("\n");
}

/** Gives the fstab with just these lines commented out by kkctl. */
export function withMarks(fstab: string, marked: readonly string[]): string {
  return fstab
    .split("\n")
    .map((line) => (line.startsWith(MARK) ? line.slice(MARK.length) : line))
    .map((line) => (marked.includes(`${MARK}${line}`) ? `${MARK}${line}` : line))
    .join("\n");
}

function dropInOf(unit: string): string {
  return `${ADMIN_UNITS}/${unit}.d/kkctl-swap-off.conf`;
}

/** The units that could turn swap on at the next boot, other than through fstab. */
async function unitsLeftOn(host: ReadHost): Promise<string[]> {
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
