import type { SwapOff } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host } from "../../host/host.ts";
import { decodeKernelPath } from "../../host/mounts.ts";
import type { ActContext, Difference, ReadContext, Resource } from "../resource.ts";
import { markedLines, swapSources, withMarks, withoutSwap } from "./fstab.ts";
import { ALL_SWAP_UNITS, dropInOf, NEVER_START, unitsLeftOn } from "./units.ts";

const FSTAB = "/etc/fstab";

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
    const reload = (): Promise<unknown> => host.run(["systemctl", "daemon-reload"], { signal });
    if (inFstab.length > 0) {
      // Not through `files`: restoring the whole of fstab would lose the mounts that were added since.
      await editFstab(host, withoutSwap);
      // Only when fstab has no swap does systemd make units for the partitions of that type.
      await reload();
    }
    const units = await unitsLeftOn(host);
    for (const unit of units) await files.write(dropInOf(unit), NEVER_START, { mode: 0o644 });
    if (units.length > 0) await reload();
    if (active.length > 0) await host.run(["swapoff", "--all"], { signal });
  },

  async revert(_spec: SwapOff, before: State, { host, signal }: ActContext): Promise<void> {
    const fstab = await readFstab(host);
    const restored = withMarks(fstab, before.marked);
    if (restored !== fstab) await editFstab(host, (text) => withMarks(text, before.marked));
    if (restored !== fstab || before.units.length > 0) await host.run(["systemctl", "daemon-reload"], { signal });
    if (before.active.length === 0) {
      // Swap that came back with a release goes again when that release is undone.
      if (before.heldOff && (await activeSwap(host)).length > 0) await host.run(["swapoff", "--all"], { signal });
      return;
    }
    // systemd goes first, as it knows the options and sets zram up. Whatever it leaves off is reported below.
    await host.tryRun(["systemctl", "start", "swap.target"], { signal });
    const active = await activeSwap(host);
    for (const path of before.active) {
      if (!active.includes(path) && (await host.stat(path))) await host.run(["swapon", "--", path], { signal });
    }
  },
};

async function activeSwap(host: Host): Promise<string[]> {
  const [, ...rows] = ((await host.readText("/proc/swaps")) ?? "").trim().split("\n");
  return rows.map((row) => decodeKernelPath(row.split(/\s/)[0] ?? ""));
}

// Latin-1 maps every byte to a character and back, so a comment in any encoding survives the edit.
async function readFstab(host: Host): Promise<string> {
  return (await host.read(FSTAB))?.toString("latin1") ?? "";
}

function editFstab(host: Host, edit: (text: string) => string): Promise<void> {
  return host.edit(FSTAB, (bytes) => Buffer.from(edit(bytes?.toString("latin1") ?? ""), "latin1"));
}
