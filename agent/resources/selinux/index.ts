import { KkError } from "../../../shared/errors.ts";
import type { SelinuxPermissive } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host, ReadContext, ReadHost } from "../../host/host.ts";
import { ENFORCE_SWITCH, selinuxMode } from "../../system/os.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const CONFIG = "/etc/selinux/config";
/** libselinux takes the first such line, in any case of letters. With none it does not enforce. */
const MODE_LINE = /^(SELINUX=[ \t]*)(enforcing|permissive|disabled)/im;

interface State {
  readonly now: string;
  /** The mode that the file gives, if it gives one. */
  readonly atBoot?: string;
  /** The kernel's command line has `enforcing=1`, which wins over the file. */
  readonly forced: boolean;
}

/** The resource that keeps SELinux permissive, now and after a reboot. */
export const selinuxPermissive: Resource<SelinuxPermissive, State> = {
  async observe(_spec: SelinuxPermissive, { host }: ReadContext): Promise<State> {
    const [now, config, commandLine] = await Promise.all([
      selinuxMode(host),
      readConfig(host),
      host.readText("/proc/cmdline"),
    ]);
    return { now, atBoot: modeIn(config), forced: /(^|\s)enforcing=1(\s|$)/.test(commandLine ?? "") };
  },

  compare(_spec: SelinuxPermissive, { now, atBoot, forced }: State): Difference | undefined {
    if (forced && now !== "disabled") {
      throw new KkError({
        code: "kernel-refused",
        message: "the kernel's command line has enforcing=1, so SELinux would enforce again at the next boot",
        remedy: "Take that word out of the boot loader's settings, and reboot.",
      });
    }
    if (now === "enforcing") return { summary: "make SELinux permissive" };
    return atBoot === "enforcing" ? { summary: "keep SELinux permissive across reboots" } : undefined;
  },

  apply: (_spec: SelinuxPermissive, _state: State, { host }: ActContext): Promise<void> =>
    setModes(host, { now: "permissive", atBoot: "permissive" }),

  revert: (_spec: SelinuxPermissive, before: State, { host }: ActContext): Promise<void> => setModes(host, before),

  // A node that was permissive of its own, and that someone has since made to enforce, stays so.
  unmanage(_spec: SelinuxPermissive, { now, atBoot }: State, { host }: ActContext): Promise<void> {
    const ifEnforcing = (mode?: string): string | undefined => (mode === "enforcing" ? mode : undefined);
    return setModes(host, { now: ifEnforcing(now), atBoot: ifEnforcing(atBoot) });
  },
};

/** Moves only between enforcing and permissive, since the way out of `disabled` needs every file labelled anew. */
async function setModes(host: Host, wanted: Partial<Pick<State, "now" | "atBoot">>): Promise<void> {
  const switches = (from?: string, to?: string): boolean => [from, to].sort().join() === "enforcing,permissive";
  const config = await readConfig(host);
  // This does not go through `files`, as restoring the whole file would lose what else was changed in it since.
  if (switches(modeIn(config), wanted.atBoot)) {
    await host.write(CONFIG, Buffer.from(config.replace(MODE_LINE, `$1${wanted.atBoot}`), "latin1"));
  }
  if (switches(await selinuxMode(host), wanted.now)) {
    await host.writeInPlace(ENFORCE_SWITCH, wanted.now === "enforcing" ? "1" : "0");
  }
}

function modeIn(config: string): string | undefined {
  return MODE_LINE.exec(config)?.[2]?.toLowerCase();
}

// Latin-1 maps every byte to a character and back, so a comment in any encoding survives the edit.
async function readConfig(host: ReadHost): Promise<string> {
  return (await host.read(CONFIG))?.toString("latin1") ?? "";
}
