import { singleSpaced, sysctlDropIn } from "../../../shared/drop-ins.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { Sysctl } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host, ReadContext, ReadHost } from "../../host/host.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

interface State {
  /** The kernel's value, which is absent while it has no such key, as before its module is loaded. */
  readonly live?: string;
  readonly persisted: boolean;
  /** The value of the key's counterpart, if it has one. */
  readonly counterpart?: string;
}

/** Setting one of a pair makes the other 0, and only setting that other undoes it. `usual` is the kernel's default. */
const COUNTERPARTS: Partial<Record<string, { readonly key: string; readonly usual: string }>> = {
  "vm.dirty_bytes": { key: "vm.dirty_ratio", usual: "20" },
  "vm.dirty_ratio": { key: "vm.dirty_bytes", usual: "0" },
  "vm.dirty_background_bytes": { key: "vm.dirty_background_ratio", usual: "10" },
  "vm.dirty_background_ratio": { key: "vm.dirty_background_bytes", usual: "0" },
  "vm.overcommit_kbytes": { key: "vm.overcommit_ratio", usual: "50" },
  "vm.overcommit_ratio": { key: "vm.overcommit_kbytes", usual: "0" },
};

/** Gives a key's file. Dots part the folders and a slash stands for a dot, as in `net.ipv4.conf.eth0/100.rp_filter`. */
export function procPath(key: string): string {
  const names = key.split(".").map((name) => name.replaceAll("/", "."));
  if (names.some((name) => /^\.*$/.test(name))) {
    throw refused(`"${key}" is not a sysctl key`, "Write one such as vm.max_map_count.");
  }
  return `/proc/sys/${names.join("/")}`;
}

/** The resource for a kernel setting, now and after a reboot. */
export const sysctl: Resource<Sysctl, State> = {
  isEasilyUndone: () => true,

  async observe({ key, value }: Sysctl, { host }: ReadContext): Promise<State> {
    const { path, content } = sysctlDropIn(key, value);
    const [live, kept] = await Promise.all([liveValue(host, key), host.readText(path)]);
    const other = COUNTERPARTS[key];
    return { live, persisted: kept === content, counterpart: other && (await liveValue(host, other.key)) };
  },

  compare({ key, value }: Sysctl, { live, persisted }: State): Difference | undefined {
    const wanted = singleSpaced(value);
    if (live === wanted) return persisted ? undefined : { summary: `keep ${key} = ${wanted} across reboots` };
    return { summary: `set ${key} = ${wanted}${live === undefined ? "" : ` (now ${live || "empty"})`}` };
  },

  async apply({ key, value }: Sysctl, { live, persisted }: State, { host, files }: ActContext): Promise<void> {
    if (live === undefined) {
      throw refused(
        `the kernel has no setting ${key}`,
        "Check its spelling, or add the module that provides it to `kernelModules`.",
      );
    }
    // The kernel goes first, so that a value which it rejects is never left for the next boot.
    if (live !== singleSpaced(value)) await change(host, key, singleSpaced(value), live);
    const { path, content } = sysctlDropIn(key, value);
    if (!persisted) await files.write(path, content, { mode: 0o644 });
  },

  async revert({ key }: Sysctl, before: State, { host, warn }: ActContext): Promise<void> {
    const live = await liveValue(host, key);
    if (before.live === undefined || live === undefined || live === before.live) return;
    const other = COUNTERPARTS[key];
    const counterpart = before.counterpart ?? other?.usual ?? "0";
    const viaCounterpart = other && before.live === "0" && counterpart !== "0";
    // Some settings, such as kernel.kexec_load_disabled, go only one way. No later attempt would do better.
    await (viaCounterpart ? set(host, other.key, counterpart) : set(host, key, before.live)).catch((caught: unknown) =>
      warn({
        code: "kernel-refused",
        message: `${key} stays at ${live} until the node reboots, as ${messageOf(caught)}`,
        remedy: "Reboot the node when it suits you.",
      }),
    );
  },
};

async function liveValue(host: ReadHost, key: string): Promise<string | undefined> {
  const path = procPath(key);
  const text = await host.readText(path).catch((caught: unknown) => {
    throw refused(`${key} cannot be read: ${messageOf(caught)}`, "Name a single setting that holds a value.");
  });
  return text === undefined ? undefined : singleSpaced(text);
}

async function change(host: Host, key: string, value: string, old: string): Promise<void> {
  try {
    await set(host, key, value);
    const kept = await liveValue(host, key);
    if (kept === value) return;
    throw refused(
      `the kernel reads ${key} = ${value} back as ${kept}`,
      "Write the value as the kernel prints it, with every field, or it would always show as drift.",
    );
  } catch (caught) {
    // The kernel takes a value field by field, so even one that it rejected may have changed some.
    if ((await liveValue(host, key)) !== old) await set(host, key, old);
    throw caught;
  }
}

async function set(host: Host, key: string, value: string): Promise<void> {
  await host.writeInPlace(procPath(key), `${value}\n`).catch((caught: unknown) => {
    throw refused(
      `the kernel refused ${key} = ${value}: ${messageOf(caught)}`,
      "Check the value. On a node that is a container, most keys outside `net.` are read-only.",
    );
  });
}

function refused(message: string, remedy: string): KkError {
  return new KkError({ code: "kernel-refused", message, remedy });
}
