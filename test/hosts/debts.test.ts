import { afterAll, beforeAll, beforeEach, expect, it, onTestFinished } from "vitest";
import { runFirstRelease } from "../support/first-release.ts";
import { startHostFleet } from "../support/host-fleet.ts";
import { createLab, describeLab, labPlan, runKkctl, tempDir } from "../support/index.ts";

const conf = (content) => [{ path: "/etc/site.conf", content }];
const checks = [{ name: "sound", run: "! grep -q bad /etc/site.conf && test ! -e /run/sick" }];
const HALT = { onFailure: "halt", healthTimeout: "1s" };

describeLab("work that a node still owes", () => {
  let fleet;
  beforeAll(async () => {
    fleet = await startHostFleet(2);
  });
  beforeEach(async () => {
    await fleet.everywhere("rm -f /run/sick /run/hooked /run/out");
    expect(await fleet.apply({ files: conf("good"), checks })).toMatchObject({ exitCode: 0 });
  });
  afterAll(() => fleet?.lab.destroy());
  const contents = () => fleet.everywhere("cat /etc/site.conf");

  it("keeps a halted change on its canary, however often it is applied, until a rollback", async () => {
    const bad = { files: conf("bad"), checks, rollout: HALT };
    for (let attempt = 0; attempt < 3; attempt++) {
      expect(await fleet.apply(bad)).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("Behind: n1, n2") });
      expect(await contents()).toEqual(["bad", "good"]);
    }
    expect(await fleet.states()).toEqual(["unhealthy,behind,unfinished", "behind"]);
    expect((await fleet.kkctl("status")).stdout).toMatch(
      /is partial.*still to pass: the check "sound".*kkctl rollback/s,
    );
    expect(await fleet.diff(bad)).toMatchObject({ exitCode: 3, stdout: expect.stringContaining('the check "sound"') });

    const back = await fleet.kkctl("rollback");
    expect(back).toMatchObject({
      exitCode: 0,
      stdout: expect.stringMatching(/rollback of lab to revision \d+ \(as revision/),
    });
    expect([await contents(), await fleet.states()]).toEqual([
      ["good", "good"],
      ["ok", "ok"],
    ]);
  });

  it("runs a hook that failed within the budget again, and first", async () => {
    const after = [{ name: "reload", run: "test ! -e /run/sick && cat /etc/site.conf >>/run/hooked" }];
    const spec = (content) => ({ files: conf(content), hooks: { after }, rollout: { maxFailures: 1 } });
    await fleet.hosts[1].exec("touch /run/sick /run/hooked");
    expect(await fleet.apply(spec("2"))).toMatchObject({
      exitCode: 1,
      stdout: expect.stringContaining("ended with failures"),
    });
    expect(await fleet.apply(spec("2"))).toMatchObject({ exitCode: 1 });
    expect(await fleet.apply(spec("3"))).toMatchObject({ exitCode: 1 });
    expect(await contents()).toEqual(["2", "2"]);
    await fleet.hosts[1].exec("rm /run/sick");
    expect(await fleet.apply(spec("2"))).toMatchObject({ exitCode: 0 });
    expect(await fleet.everywhere("cat /run/hooked")).toEqual(["2", "2"]);
  });

  it("runs the checks on a node that has nothing to change, in apply and in status", async () => {
    await fleet.hosts[1].exec("touch /run/sick");
    expect(await fleet.states()).toEqual(["ok", "unhealthy"]);
    expect(await fleet.apply({ files: conf("good"), checks, rollout: HALT })).toMatchObject({ exitCode: 1 });
    await fleet.hosts[1].exec("rm /run/sick");
    expect(await fleet.apply({ files: conf("good"), checks, rollout: HALT })).toMatchObject({ exitCode: 0 });
    expect(await fleet.states()).toEqual(["ok", "ok"]);
  });

  it("keeps a check out of status if the plan says so", async () => {
    const costly = [{ ...checks[0], inStatus: false }];
    expect(await fleet.apply({ files: conf("good"), checks: costly })).toMatchObject({ exitCode: 0 });
    await fleet.hosts[1].exec("touch /run/sick");
    expect(await fleet.states()).toEqual(["ok", "ok"]);
  });

  it("does not skip a canary that its change has cut off, and go on to cut off the next", async () => {
    const after = [
      {
        name: "cut",
        run: "touch /run/out; systemctl stop ssh; systemctl stop --no-block kk-agent; pkill -9 -f kk-agent[.]mjs",
      },
    ];
    const spec = { files: conf("fatal"), hooks: { after }, rollout: { ...HALT, waitForAgent: "1s" } };
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 1 });
    expect(await fleet.apply(spec, "--skip-unreachable")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("which no other node has passed"),
    });
    expect(await contents()).toEqual(["fatal", "good"]);
    expect(await fleet.apply({ files: conf("other") }, "--skip-unreachable")).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining("it has not finished revision"),
    });
    await fleet.hosts[0].exec("systemctl start ssh kk-agent");
  });

  it("owes the after hook once a before hook has begun, and warns of a plan that drops it", async () => {
    const hooks = {
      before: [{ name: "leave", run: "touch /run/out; sleep 30", timeout: "1s" }],
      after: [{ name: "return", run: "rm /run/out" }],
    };
    expect((await fleet.apply({ files: conf("new"), hooks })).stderr).toContain("undoes no hook");
    expect(await fleet.states()).toEqual(["unfinished", "ok"]);
    for (const command of [fleet.diff, fleet.apply]) {
      expect((await command({ files: conf("good") })).stderr).toMatch(
        /owes .*the hook "return", which this plan does not/,
      );
    }
  });

  it.each([
    ["a hook", { hooks: { after: [{ name: "rewrite", run: "echo other >/etc/site.conf" }] } }, "update /etc/site.conf"],
    ["a service", { services: [{ name: "wanted", running: false }, "wanting"] }, "stop wanted.service"],
  ])("fails a node on which %s undoes an earlier step", async (_, spec, left) => {
    const unit = (name, head) => ({
      path: `/etc/systemd/system/${name}.service`,
      content: `[Unit]\n${head}\n[Service]\nExecStart=sleep infinity\n`,
    });
    const files = [...conf("new"), unit("wanted", ""), unit("wanting", "Wants=wanted.service")];
    expect(await fleet.apply({ files, ...spec })).toMatchObject({ exitCode: 1, stderr: expect.stringContaining(left) });
    expect(await contents()).toEqual(["good", "good"]);
  });

  it("does not roll back to a revision that a node failed within the budget", async () => {
    await fleet.hosts[1].exec("touch /run/sick");
    await fleet.apply({ files: conf("partly"), checks, rollout: { ...HALT, maxFailures: 1 } });
    await fleet.apply({ files: conf("bad"), checks, rollout: HALT });
    await fleet.hosts[1].exec("rm /run/sick");
    expect([(await fleet.kkctl("rollback")).exitCode, await contents()]).toEqual([0, ["good", "good"]]);
  });

  it("has diff fail, as apply does, on the check of a node with nothing to change", async () => {
    await fleet.hosts[1].exec("touch /run/sick");
    for (const command of [fleet.diff, fleet.apply]) {
      expect(await command({ files: conf("good"), checks, rollout: HALT })).toMatchObject({
        exitCode: 1,
        stderr: expect.stringMatching(/the check "sound" failed.*node: +n2/s),
      });
    }
  });

  it.each([
    ["a link", "rm d/f; ln -s /etc/hostname d/f"],
    ["a folder", "rm d/f; mkdir d/f; touch d/f/theirs"],
    ["a link above it", "mv d e; ln -s /etc d"],
  ])("gives up a file and a block whose place a user has taken with %s", async (_, script) => {
    const [n1] = fleet.hosts;
    await n1.exec(
      "rm -rf /home/u; mkdir -p /home/u/1/d /home/u/2/d; echo first >/home/u/1/d/f; chown -R nobody /home/u",
    );
    const select = { nodes: ["n1"] };
    const files = [
      { path: "/home/u/1/d/f", content: "ours", select },
      { path: "/home/u/2/d/f", content: "ours", block: true, select },
    ];
    expect(await fleet.apply({ files })).toMatchObject({ exitCode: 0 });
    await n1.exec(["setpriv", "--reuid=65534", "sh", "-ec", `cd /home/u/1; ${script}; cd ../2; ${script}`]);
    const before = await n1.output("find /home/u -ls");
    expect((await fleet.diff()).exitCode).toBe(3);
    const { exitCode, stderr } = await fleet.apply();
    expect([exitCode, await n1.output("find /home/u -ls")]).toEqual([0, before]);
    expect(stderr).toContain("taken the place of /home/u/2/d/f");
    expect(await n1.readFile(/\/var\/lib\/kkctl\/kept\S+/.exec(stderr)[0])).toBe("first\n");
  });

  it("says in diff and in apply that it leaves a link of root's in a file's place", async () => {
    const [n1] = fleet.hosts;
    const select = { nodes: ["n1"] };
    expect(await fleet.apply({ files: [{ path: "/etc/linked", content: "ours", select }] })).toMatchObject({
      exitCode: 0,
    });
    await n1.exec("ln -sfn /etc/hostname /etc/linked");
    for (const command of [fleet.diff, fleet.apply]) {
      const { stdout, stderr } = await command();
      expect(stdout + stderr).toMatch(/stop managing \S*\/etc\/linked/);
      expect(stdout + stderr).not.toContain("remove /etc/linked");
    }
    expect(await n1.output("readlink /etc/linked")).toBe("/etc/hostname");
  });

  it("does not count a node as put back while a user keeps the revert from a file", async () => {
    const [n1] = fleet.hosts;
    await n1.exec("rm -rf /home/u; mkdir -p /home/u/d; echo first >/home/u/d/f; chown -R nobody /home/u");
    const files = [...conf("bad"), { path: "/home/u/d/f", content: "ours", select: { nodes: ["n1"] } }];
    const after = [{ name: "user", run: "setpriv --reuid=65534 sh -c 'cd /home/u; mv d e; ln -s e d'" }];
    const run = await fleet.apply({ files, checks, hooks: { after }, rollout: { healthTimeout: "1s" } });
    expect(await n1.output("cat /etc/site.conf /home/u/d/f")).toBe("goodours");
    expect(run).toMatchObject({ exitCode: 1, stdout: expect.not.stringContaining("put back") });
    expect(run.stderr).toContain("was not reverted: a link or a folder has taken the place of /home/u/d/f");
    expect(await n1.readFile(/\/var\/lib\/kkctl\/kept\S+/.exec(run.stderr)[0])).toBe("first\n");
    // The plan's own revision is the good one, so a rollback would go one too far.
    expect((await fleet.kkctl("status")).stdout).toMatch(/has not finished revision(?!.*kkctl rollback)/s);

    await n1.exec("cd /home/u; rm d; mv e d");
    expect(await fleet.apply({ files: conf("good"), checks })).toMatchObject({ exitCode: 0 });
    expect(await n1.readFile("/home/u/d/f")).toBe("first\n");
  });

  it("keeps a file as its own while the file's share is gone, and gives it up when that is back", async () => {
    const [n1] = fleet.hosts;
    await n1.exec("mkdir -p /mnt/share; echo first >/mnt/share/f");
    const files = [{ path: "/mnt/share/f", content: "ours", select: { nodes: ["n1"] } }];
    expect(await fleet.apply({ files })).toMatchObject({ exitCode: 0 });
    await n1.exec(`mknod /dev/fuse c 10 229
      mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 gone /mnt/share 3<>/dev/fuse`);
    const whileGone = await fleet.apply().finally(() => n1.exec("umount /mnt/share"));
    expect(whileGone).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("its network share has gone") });
    await fleet.clear();
    expect(await n1.readFile("/mnt/share/f")).toBe("first\n");
  });

  it("has a way to reuse a host that left its plan while it was down", async () => {
    const [n1, n2] = fleet.hosts;
    const apply = async (plan, ...flags) => fleet.kkctl("apply", (await labPlan(fleet.lab, plan)).path, ...flags);
    const remove = () => apply({ hosts: [n1] }, "--remove-node", "n2");
    await n2.exec("systemctl stop kk-agent");
    expect((await fleet.kkctl("reset", "--confirm", "lab")).stderr).toContain("add --skip-unreachable");
    await remove();
    await n2.exec("systemctl start kk-agent");
    expect((await apply({ name: "other", hosts: [n2] })).stderr).toContain("a plan named lab that lists it again");
    await fleet.clear();
    await remove();
    expect([(await apply({ name: "other", hosts: [n2] })).exitCode, await n2.exists("/etc/site.conf")]).toEqual([
      0,
      false,
    ]);
    await fleet.kkctl("reset", "--confirm", "other");
  });

  it("still owes the after hook of a change that was reverted between its hooks", async () => {
    const hooks = {
      before: [{ name: "leave", run: "touch /run/out" }],
      after: [{ name: "return", run: "rm /run/out" }],
    };
    const failed = await fleet.apply({ files: conf("new"), services: ["no-such-unit"], hooks });
    expect([failed.stdout, failed.stderr]).toEqual([
      expect.stringContaining("rolled back"),
      expect.stringContaining("undoes no hook"),
    ]);
    expect(await fleet.states()).toEqual(["unfinished", "ok"]);
    expect(await fleet.apply({ files: conf("good"), hooks })).toMatchObject({ exitCode: 0 });
    expect([await fleet.hosts[0].exists("/run/out"), await fleet.states()]).toEqual([false, ["ok", "ok"]]);
  });

  it("lasts through a power cut and a take-over", async () => {
    const bad = { files: conf("bad"), checks, rollout: HALT };
    await fleet.apply(bad, "--limit", "n2");
    await fleet.hosts[1].powerOff();
    expect((await fleet.states())[1]).toContain("unfinished");
    await fleet.hosts[1].powerOn();
    const options = { lab: fleet.lab, home: tempDir("colleague") };
    const taken = await runKkctl(["apply", await fleet.plan(bad), "--take-over"], options);
    expect(taken).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/"sound" failed.*node: +n2/s) });
    expect(await contents()).toEqual(["good", "bad"]);
  });
});

describeLab("work that a node with the first release's agent still owes", () => {
  it("is remembered by the coordinator, and paid first", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const hosts = await Promise.all(["n1", "n2"].map((name) => lab.up(name)));
    const plan = async (content) =>
      (await labPlan(lab, { spec: { files: conf(content), checks, rollout: HALT } })).path;
    const contents = () => Promise.all(hosts.map((host) => host.output("cat /etc/site.conf")));
    await runFirstRelease(["apply", await plan("good")], lab);

    for (let attempt = 0; attempt < 2; attempt++) {
      expect(await runKkctl(["apply", await plan("bad")], { lab })).toMatchObject({ exitCode: 1 });
      expect(await contents()).toEqual(["bad", "good"]);
    }
    expect((await runKkctl(["status"], { lab })).stdout).toMatch(/n1 +behind,unfinished/);
    expect(await runKkctl(["rollback"], { lab })).toMatchObject({ exitCode: 0 });
    expect(await contents()).toEqual(["good", "good"]);
    expect((await runKkctl(["status"], { lab })).stdout).toContain("2 ok");
  });
});
