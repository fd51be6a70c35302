import { setTimeout as sleep } from "node:timers/promises";
import type { Host } from "../lab/index.ts";
import type { NamespaceHost } from "../lab/namespace-host.ts";

export const bootIdOf = (host: Host): Promise<string> => host.output("cat /proc/sys/kernel/random/boot_id");

/**
 * Does the firmware's part for hosts in namespaces, which stay off after `reboot`: it powers each on again, unless it
 * is among the `stuck`. `log` gets `NAME down` and `NAME up`, in the order that they happen.
 */
export function actAsFirmware(hosts: Host[]) {
  const stuck = new Set<string>();
  const log: string[] = [];
  let isOn = true;
  const watching = (hosts as NamespaceHost[]).map(async (host) => {
    for (; isOn; await sleep(100)) {
      if (host.initPid()) continue;
      log.push(`${host.name} down`);
      while (isOn && stuck.has(host.name)) await sleep(100);
      await host.powerOn();
      log.push(`${host.name} up`);
    }
  });
  const stop = async (): Promise<void> => {
    isOn = false;
    await Promise.all(watching);
  };
  return { stuck, log, stop };
}
