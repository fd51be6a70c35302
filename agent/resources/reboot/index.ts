import { setTimeout as sleep } from "node:timers/promises";
import { STATE_FOLDER } from "../../../shared/agent-paths.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Reboot } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { expandGlob, type Host, type ReadHost } from "../../host/host.ts";
import { bootId, bootTimeMs } from "../../system/os.ts";
import type { Action } from "../resource.ts";

/** The boot that kkctl has meant to end, and after a space the token of the step that asked. */
const OWED_PATH = `${STATE_FOLDER}/reboot`;
/** What only a reboot takes into use. Debian flags few such updates, and the rpm systems flag none. */
const LOADED_AT_BOOT = {
  "a kernel": ["/boot/vmlinuz-*"],
  "the C library": ["/lib/*-linux-gnu/libc.so.6", "/lib64/libc.so.6"],
  systemd: ["/lib/systemd/systemd"],
  "D-Bus": ["/usr/bin/dbus-daemon", "/usr/bin/dbus-broker"],
};

/** The action that reboots the host. */
export const reboot: Action<Reboot> = {
  outlivesAgent: true,

  async guard({ token, ifNeeded }, { host }) {
    const owed = await owedReboot(host);
    const isDue = owed.token === token ? owed.isOpen : !ifNeeded || (await rebootReasons(host)).length > 0;
    return isDue ? { summary: "reboot" } : undefined;
  },

  async run({ token, timeoutSeconds }, { host, signal }) {
    await oweReboot(host, token);
    const { exitCode, stderr } = await host.tryRun(["systemctl", "reboot"], { signal });
    // The shutdown may take the bus or systemctl itself down before it has answered.
    if (exitCode !== 0 && !(await isShuttingDown(host))) {
      const remedy = "See what holds it with `systemd-inhibit --list`, then reboot again.";
      throw new KkError({ code: "command-failed", message: `systemd refused to reboot: ${stderr.trim()}`, remedy });
    }
    await sleep(timeoutSeconds * 1000, undefined, { signal });
    throw new KkError({
      code: "service-failed",
      message: `the host was told to reboot, and is still up after ${timeoutSeconds} s`,
      remedy: "See what it waits for with `systemctl list-jobs`. It reboots when that ends.",
    });
  },
};

/** Records that the host needs a reboot, until it has another boot id. */
export async function oweReboot(host: Host, token = ""): Promise<void> {
  await host.write(OWED_PATH, `${await bootId(host)} ${token}`);
}

/** Says why the host needs a reboot. The list is empty if it needs none. */
export async function rebootReasons(host: ReadHost): Promise<string[]> {
  const [owed, flag, askers, booted] = await Promise.all([
    owedReboot(host),
    host.stat("/run/reboot-required"),
    host.readText("/run/reboot-required.pkgs"),
    bootTimeMs(host),
  ]);
  const reasons = owed.isOpen ? ["a run did not get as far as its reboot"] : [];
  if (flag) reasons.push(`${[...new Set(askers?.match(/\S+/g) ?? ["a package"])].join(", ")} asked for one`);
  for (const [name, patterns] of Object.entries(LOADED_AT_BOOT)) {
    if (await changedSince(host, patterns, booted)) reasons.push(`${name} was installed after the boot`);
  }
  return reasons;
}

async function owedReboot(host: ReadHost): Promise<{ isOpen: boolean; token?: string }> {
  const [boot, token] = (await host.readText(OWED_PATH))?.split(" ") ?? [];
  return { isOpen: boot === (await bootId(host)), token };
}

/** A time in the future comes from a clock that was wrong, and no reboot would put it right. */
async function changedSince(host: ReadHost, patterns: readonly string[], sinceMs: number): Promise<boolean> {
  const paths = await Promise.all(patterns.map((pattern) => expandGlob(host, pattern)));
  const files = await Promise.all(paths.flat().map((path) => host.stat(path)));
  return files.some((file) => file && file.ctimeMs > sinceMs && file.ctimeMs <= Date.now());
}

async function isShuttingDown(host: ReadHost): Promise<boolean> {
  return (await host.tryRun(["systemctl", "is-system-running"])).stdout.trim() === "stopping";
}
