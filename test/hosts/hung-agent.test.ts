import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { fileStep, step } from "../agent/agents.ts";
import { firstReleaseOptions } from "../support/first-release.ts";
import { createLab, describeLab, eventually } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const UNIT = "/etc/systemd/system/kk-agent.service";
const BUNDLE = "/opt/kkctl/kk-agent.mjs";
/** This only keeps a silent agent from holding the suite up. */
const CALL = { timeoutMs: 90_000 };

describeLab("an agent on a node where something hangs", () => {
  let lab, host, agent;
  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1");
    agent = await startLabAgent(lab, host);
    await host.exec("test -e /dev/fuse || mknod /dev/fuse c 10 229");
  });
  afterAll(() => {
    agent?.close();
    return lab?.destroy();
  });

  const property = (name) => host.output(`systemctl show --value --property=${name} kk-agent`);
  const troubles = async () => (await agent.client.getNodeState({}, CALL)).health;

  async function restart() {
    await host.exec("systemctl daemon-reload; systemctl restart kk-agent");
    await agent.ready();
  }

  /** Replaces a file of the agent's installation until the test ends. */
  async function install(path, source) {
    await host.exec(`cp ${path} /root/kept`);
    onTestFinished(() => host.exec(`mv /root/kept ${path}`).then(restart));
    await host.copyIn(source, path);
    await restart();
  }

  /** Covers a folder with a FUSE mount whose server never answers. The result frees it, as does the test's end. */
  async function hang(folder) {
    const unit = `hang-${randomUUID()}`;
    const mount = `mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung ${folder}`;
    const free = () => host.exec(`systemctl stop ${unit} || true; umount --lazy ${folder} || true`);
    await host.exec(`mkdir -p ${folder}
      systemd-run --quiet --unit=${unit} sh -c 'exec 3<>/dev/fuse; ${mount}; exec sleep infinity'`);
    onTestFinished(free);
    await eventually(() => host.exec(`grep -q ' ${folder} ' /proc/self/mountinfo`));
    return free;
  }

  async function own(steps) {
    await agent.apply(steps);
    onTestFinished(() => Promise.all(steps.map((one) => agent.release(one))));
  }

  describe("a hung mount", () => {
    it("is named in every status, stops no other work, and is used again once it answers", async () => {
      const paths = ["a", "b", "c", "d", "e", "f"].map((name) => `/mnt/share/${name}`);
      await own(paths.map((path) => fileStep(path, "x")));
      const free = await hang("/mnt/share");

      const atOnce = await Promise.all(Array.from({ length: 20 }, troubles));
      for (const found of [...atOnce, await troubles()]) {
        expect(found).toMatchObject(
          paths.map((path) => ({
            code: "path-conflict",
            message: expect.stringContaining(`${path}: the file system at /mnt/share does not answer`),
            remedy: expect.stringContaining("umount --force --lazy /mnt/share"),
          })),
        );
      }
      await agent.apply([fileStep("/etc/elsewhere", "written")]);
      expect(await host.readFile("/etc/elsewhere")).toBe("written");

      await free();
      expect(await troubles()).toEqual([]);
    });

    it("fails a task that meets it behind a link, with heartbeats until then", async () => {
      await hang("/mnt/linked");
      await host.exec("ln -s /mnt/linked /etc/linked; ln -s /mnt/linked/tool /usr/local/bin/tool");
      const request = { header: { id: "linked", epoch: 1n }, steps: [fileStep("/etc/linked/a", "x")] };
      const events = [];
      for await (const { event } of agent.client.runTask(request, CALL)) events.push(event);
      expect(events[0].case).toBe("heartbeat");
      expect(events.at(-1).value.failure.message).toContain("/etc/linked/a: the file system at /mnt/linked");

      const { failure } = await agent.run([step("hook", "command", { argv: ["tool"] })]);
      expect(failure.message).toContain("the file system at /mnt/linked does not answer");
    });

    it("ends inspections that meet it the moment after it was mounted, and stops no other work", async () => {
      await host.exec("mkdir /mnt/sudden");
      // The mount comes among these reads, while the agent's copy of the mount table does not have it.
      const steps = Array.from({ length: 100 }, (_, index) => fileStep(`/mnt/sudden/${index}`, "x"));
      const firstProblem = async () => (await agent.client.inspect({ steps }, CALL)).problems[0] ?? firstProblem();
      // Together they make more calls at once than the agent has threads.
      const [, ...problems] = await Promise.all([hang("/mnt/sudden"), ...Array.from({ length: 6 }, firstProblem)]);
      for (const { message } of problems) expect(message).toContain("the file system at /mnt/sudden does not answer");
      await agent.apply([fileStep("/etc/beside", "written")]);
      expect(await host.readFile("/etc/beside")).toBe("written");
    });

    it("keeps the agent neither from undoing an unconfirmed task nor from stopping", async () => {
      await own([fileStep("/mnt/stop/a", "x")]);
      await hang("/mnt/stop");
      expect(await troubles()).toHaveLength(1);
      const steps = [fileStep("/etc/unconfirmed", "x"), step("hook", "command", { argv: ["true"] })];
      const request = { header: { id: "unconfirmed", epoch: 1n }, steps, confirmSeconds: 2 };
      let last;
      for await (const { event } of agent.client.runTask(request, CALL)) last = event.value;
      expect(last).toMatchObject({ needsConfirmation: true, changes: [{}, {}] });
      await eventually(async () => expect(await host.exists("/etc/unconfirmed")).toBe(false));

      await host.exec("timeout 90 systemctl stop kk-agent");
      expect([await property("ActiveState"), await property("Result")]).toEqual(["inactive", "success"]);
      await restart();
    });

    it("leaves the journal a thread, however many hang, also under the first release's unit", async () => {
      await install(UNIT, join((await firstReleaseOptions()).dist, "../deploy/kk-agent.service"));
      const folders = [1, 2, 3, 4, 5].map((number) => `/mnt/many-${number}`);
      await own(folders.map((folder) => fileStep(`${folder}/a`, "x")));
      for (const folder of folders) await hang(folder);
      expect(await troubles()).toHaveLength(folders.length);
      await agent.apply([fileStep("/etc/still", "written"), step("hook", "command", { argv: ["true"] })]);
      expect(await host.readFile("/etc/still")).toBe("written");
      expect(await property("WatchdogUSec")).toMatch(/^(0|infinity)$/);
    });
  });

  describe("the watchdog", () => {
    it("is on, and programs that the agent starts cannot feed it", async () => {
      await eventually(async () => expect(await property("WatchdogUSec")).toBe("2min"));
      const { log } = await agent.apply([step("hook", "command", { argv: ["env"] })]);
      expect(log).toContain("LC_ALL=C");
      expect(log.filter((line) => /NOTIFY_SOCKET|WATCHDOG|UV_THREADPOOL|MALLOC_ARENA/.test(line))).toEqual([]);
    });

    it("stays off for the first release's agent, which would never feed it", async () => {
      await install(BUNDLE, join((await firstReleaseOptions()).dist, "kk-agent.mjs"));
      expect([await property("NotifyAccess"), await property("WatchdogUSec")]).toEqual([
        "all",
        expect.stringMatching(/^(0|infinity)$/),
      ]);
    });

    it("is fed by a running agent, and restarts a frozen one", async () => {
      await host.writeFile("/opt/kkctl/agent.env", "KK_AGENT_WATCHDOG_SECONDS=12\n");
      await restart();
      await eventually(async () => expect(await property("WatchdogUSec")).toBe("12s"));
      const [pid, fed] = [await property("MainPID"), await property("WatchdogTimestampMonotonic")];
      await eventually(async () => expect(await property("WatchdogTimestampMonotonic")).not.toBe(fed));
      expect(await property("MainPID")).toBe(pid);

      await host.exec(`kill -STOP ${pid}`);
      await eventually(async () => expect(await property("NRestarts")).toBe("1"), { timeout: 90_000 });
      await agent.ready();
      expect(await host.output("journalctl --unit=kk-agent --output=cat")).toContain("Watchdog timeout");
    });
  });
});
