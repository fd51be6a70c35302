import { afterAll, beforeAll, expect, it } from "vitest";
import { step } from "../../compile/core/steps.ts";
import { createLab, describeLab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const opening = (...nodes) =>
  step("firewall", { case: "firewall", value: { nodes, pods: ["10.233.64.0/18"], ports: ["30000-32767/udp"] } });

const FIREWALLS = {
  firewalld: {
    setUp: `for scope in "" --permanent; do
      firewall-cmd $scope --add-port=7441/tcp && firewall-cmd $scope --zone=trusted --add-source=192.0.2.1; done`,
    list: "for scope in '' --permanent; do firewall-cmd $scope --list-all-zones | grep -E '^  (sources|ports): .'; done",
    stop: "systemctl stop firewalld",
    start: "systemctl start firewalld && firewall-cmd --state",
  },
  ufw: {
    setUp: "ufw logging off && ufw allow 7441/tcp && ufw allow from 192.0.2.1 && ufw --force enable",
    list: "ufw show added",
    stop: "ufw disable",
    start: "ufw --force enable",
  },
};

for (const [name, { setUp, list, stop, start }] of Object.entries(FIREWALLS)) {
  // The tests share one host and run in order.
  describeLab(`the cluster's rules in ${name}`, () => {
    let lab, host, agent, asFound;

    beforeAll(async () => {
      lab = await createLab();
      host = await lab.up("n1", { variant: "containerd", packages: [name] });
      await host.exec(setUp);
      agent = await startLabAgent(lab, host);
      asFound = await host.output(list);
    });

    afterAll(async () => {
      agent?.close();
      await lab?.destroy();
    });

    it("follow the nodes, and a revert brings back the rules of before", async () => {
      await agent.apply([opening("192.0.2.1", "192.0.2.2")]);
      const before = await host.output(list);
      expect(before).toContain("192.0.2.2");

      const moved = await agent.apply([opening("192.0.2.3")]);
      const after = await host.output(list);
      expect(["192.0.2.1", "192.0.2.2", "192.0.2.3"].map((node) => after.includes(node))).toEqual([true, false, true]);

      await agent.revert(moved);
      expect((await host.output(list)).split(/\s+/).sort()).toEqual(before.split(/\s+/).sort());
    });

    it("are taken back while the firewall is off, and the administrator's stay", async () => {
      await host.exec(stop);
      await agent.release(opening());
      await host.exec(start);
      expect(await host.output(list)).toBe(asFound);
    });

    if (name === "ufw") {
      it.each(["deny", "reject", "limit", "allow log"])("never replace an administrator's `%s`", async (action) => {
        await host.exec(`ufw ${action} 30000:32767/udp`);
        const before = await host.output(list);
        await agent.apply([opening("192.0.2.2")]);
        expect(await host.output(list)).toContain(`ufw ${action} 30000:32767/udp\n`);
        await agent.release(opening());
        expect(await host.output(list)).toBe(before);
      });
    }
  });
}
