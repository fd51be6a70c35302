import pLimit from "p-limit";
import { createLab, labPlan } from "../support/index.ts";
import { kkctl, say } from "./measure.ts";

export const ONE_WAVE = { canary: 0, batch: "100%" };

/** Lab hosts with containerd, agents, and the Python that Ansible needs. They boot at the first `open`. */
export function twentyHosts(count) {
  let lab;
  let opened;
  async function open() {
    say(`booting ${count} hosts and installing their agents`);
    lab = await createLab();
    const names = Array.from({ length: count }, (_, index) => `n${index + 1}`);
    const hosts = await pLimit(4).map(names, (name) =>
      lab.up(name, { variant: "containerd", packages: ["python3", "python3-apt"] }),
    );
    // The lab has no DNS, and no side may lose time to a look-up of the host's own name.
    for (const host of hosts) await host.exec(`echo ${host.address} ${host.name} >>/etc/hosts`);
    const run = (...args) => kkctl(args, { lab, env: { KKCTL_IDLE_SECONDS: "3600" } });
    await run("apply", (await labPlan(lab)).path);
    return { lab, hosts, run };
  }
  return {
    open() {
      opened ??= open();
      return opened;
    },
    close: async () => lab?.destroy(),
  };
}
