import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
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

    if (name === "firewalld") {
      const withPorts = (...ports) => step("firewall", { case: "firewall", value: { ports } });
      const inBoth = (words) => host.exec(`for scope in "" --permanent; do firewall-cmd $scope ${words}; done`);

      /** Has the administrator set something until the test ends. */
      async function administer(setting) {
        await inBoth(setting.replaceAll("%", "add"));
        onTestFinished(() => inBoth(setting.replaceAll("%", "remove")));
      }

      /** Asks the running and the permanent configuration, which must agree. */
      async function openOf(...ports) {
        const answers = await host.output(`for port in ${ports.join(" ")}; do
          echo $port $(firewall-cmd --query-port=$port/udp) $(firewall-cmd --permanent --query-port=$port/udp); done`);
        expect(answers).not.toMatch(/yes no|no yes/);
        return [...answers.matchAll(/(\d+) yes/g)].map(([, port]) => Number(port));
      }

      it.each(["30080", "29000-30999", "20000-40000", "32768-33000"])(
        "leave the administrator's port %s, which firewalld merges with their range",
        async (ports) => {
          await administer(`--%-port=${ports}/udp`);
          const before = await host.output(list);
          await agent.apply([withPorts("30000-32767/udp")]);
          expect(await openOf(30000, 30081, 32767)).toEqual([30000, 30081, 32767]);
          expect(await agent.diff([withPorts("30000-32767/udp")])).toEqual([]);
          await agent.release(opening());
          expect(await host.output(list)).toBe(before);
        },
      );

      it("follow a range that moves and overlaps its old self, there and back", async () => {
        await agent.apply([withPorts("30000-32767/udp")]);
        const moved = await agent.apply([withPorts("31000-34000/udp", "31500/udp")]);
        expect(await openOf(30999, 31000, 32767, 34000)).toEqual([31000, 32767, 34000]);
        await agent.revert(moved);
        expect(await openOf(30000, 32767, 32768)).toEqual([30000, 32767]);
        await agent.release(opening());
        expect(await host.output(list)).toBe(asFound);
      });

      it.each([
        ["--permanent", "--reload"],
        ["", "--runtime-to-permanent"],
      ])("leave a port that was added with `%s` and then copied by %s", async (scope, copy) => {
        await host.exec(`firewall-cmd ${scope} --add-port=30080/udp`);
        await agent.apply([withPorts("30000-32767/udp")]);
        await host.exec(`firewall-cmd ${copy}`);
        await agent.release(opening());
        expect(await openOf(30079, 30080, 30081)).toEqual([30080]);
        await inBoth("--remove-port=30080/udp");
      });

      it("forget a range that was removed by hand and has left the plan", async () => {
        await agent.apply([withPorts("30000-32767/udp")]);
        await inBoth("--remove-port=30000-32767/udp");
        await agent.apply([withPorts("20000-22767/udp")]);
        await administer("--%-port=30080/udp");
        await agent.release(opening());
        expect(await openOf(20000, 30080)).toEqual([30080]);
      });

      it("are reverted although a node of before is now in another zone", async () => {
        await agent.apply([opening("192.0.2.2")]);
        const moved = await agent.apply([opening("192.0.2.4")]);
        await administer("--zone=internal --%-source=192.0.2.2");
        await agent.revert(moved);
        expect(await host.output(list)).not.toContain("192.0.2.4");
        await agent.release(opening());
      });

      it.each(["192.0.2.2", "192.0.2.0/24", "192.0.2.0/255.255.255.0", "10.233.65.0/24"])(
        "warn of %s in another zone, which may decide the cluster's traffic",
        async (source) => {
          await administer(`--zone=internal --%-source=${source}`);
          await administer("--zone=drop --%-source=198.51.100.0/24 --%-source=02:00:00:00:00:01");
          await agent.apply([opening("192.0.2.2")]);
          expect(await agent.diff([opening("192.0.2.2")])).toEqual([
            expect.stringContaining(`firewalld has ${source} in the zone internal, `),
          ]);
          await agent.release(opening());
        },
      );
    }

    if (name === "ufw") {
      it.each(["deny", "reject", "limit", "allow log"])("never replace an administrator's `%s`", async (action) => {
        await host.exec(`ufw ${action} 30000:32767/udp`);
        const before = await host.output(list);
        await agent.apply([opening("192.0.2.2")]);
        expect(await host.output(list)).toContain(`ufw ${action} 30000:32767/udp\n`);
        expect(await agent.diff([opening("192.0.2.2")])).toEqual([
          expect.stringContaining(`kkctl adds no rule in the place of ufw ${action} 30000:32767/udp`),
        ]);
        await agent.release(opening());
        expect(await host.output(list)).toBe(before);
      });
    }
  });
}
