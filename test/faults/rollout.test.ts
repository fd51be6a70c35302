import { afterAll, beforeAll, expect, it } from "vitest";
import { CONTAINERD_CONFIG, createLab, describeLab, LabCluster } from "../support/index.ts";

const NAMES = Array.from({ length: 10 }, (_, index) => `n${index}`);
const motd = (content) => [{ path: "/etc/motd", content }];

// The tests share ten hosts and run in order.
describeLab("rollouts on ten hosts", () => {
  let lab, fleet;

  beforeAll(async () => {
    lab = await createLab();
    for (const name of NAMES) await lab.up(name, { variant: "containerd" });
    const spec = {
      containerd: { config: CONTAINERD_CONFIG },
      files: motd("first\n"),
      rollout: { batch: 2, healthTimeout: "20s" },
    };
    fleet = new LabCluster(lab, { hosts: [...lab.hosts], nodes: { n9: { labels: { zone: "b" } } }, spec });
    await fleet.apply({ spec: { rollout: { canary: 0, batch: "100%" } } });
    fleet.plan.spec.rollout = spec.rollout;
  });

  afterAll(() => lab?.destroy());

  const everywhere = (command) => Promise.all(lab.hosts.map((host) => host.output(command)));
  const bytes = () =>
    everywhere("find /etc/containerd /etc/motd -printf '%p %m %u %g ' -type f -exec sha256sum {} ';' | sort");
  const nodesWith = async (path) => (await everywhere(`test ! -e ${path} || hostname`)).filter(Boolean);
  const hook = (run, more) => ({ name: "note", run, ...more });

  it("keeps a config that stops containerd to the canary, and restores that to the byte", async () => {
    const [before, started] = [await bytes(), await everywhere("systemctl show -p InvocationID containerd")];
    const containerd = { config: { debug: { address: "/proc/nowhere/debug.sock" } } };
    const { exitCode, stderr } = await fleet.attempt("apply", { spec: { containerd, files: motd("second\n") } });
    expect({ exitCode, stderr }).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/\/proc\/nowhere.*node: +n0\n/s),
    });
    expect(await bytes()).toEqual(before);
    expect((await everywhere("systemctl show -p InvocationID containerd")).slice(1)).toEqual(started.slice(1));
    expect(await lab.hosts[0].output("systemctl is-active containerd")).toBe("active");
  });

  it("reverts the earlier batches when a hook fails in the third", async () => {
    const before = await bytes();
    const after = [hook('cp /etc/motd /run/reached; [ "$KKCTL_NODE" != n5 ] || { echo out of luck; exit 7; }')];
    const { exitCode, stderr } = await fleet.attempt("apply", { spec: { files: motd("second\n"), hooks: { after } } });
    expect({ exitCode, stderr }).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/out of luck.*node: +n5\n/s),
    });
    expect((await nodesWith("/run/reached")).filter((name) => name !== "n6")).toEqual(NAMES.slice(0, 6));
    expect(await lab.hosts[4].readFile("/run/reached")).toContain("second");
    expect(await bytes()).toEqual(before);
    expect((await fleet.kkctl("runs", "show")).stdout).toContain("out of luck");
    expect(await fleet.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("changes only the nodes within --limit, and passes over a hook whose guard holds", async () => {
    await lab.hosts[3].exec("touch /run/guard");
    const before = [hook("touch /run/hooked", { unless: "test -e /run/guard" })];
    const edit = { spec: { files: motd("limited\n"), hooks: { before } } };
    expect(await fleet.attempt("apply", edit, "--limit", "zone=b", "--limit", "n3")).toMatchObject({ exitCode: 0 });
    expect((await everywhere("grep -q limited /etc/motd && hostname || true")).filter(Boolean)).toEqual(["n3", "n9"]);
    expect(await nodesWith("/run/hooked")).toEqual(["n9"]);
  });

  it("goes on within the failure budget, and reports the node that failed a check", async () => {
    const checks = [{ name: "not n4", run: '[ "$(hostname)" != n4 ]' }];
    const rollout = { batch: 5, maxFailures: 1, healthTimeout: "2s" };
    const { exitCode, stdout } = await fleet.attempt(
      "apply",
      { spec: { files: motd("third\n"), checks, rollout } },
      "-o",
      "json",
    );
    expect(exitCode).toBe(1);
    expect(JSON.parse(stdout).run.behind).toEqual(["n4"]);
    expect((await everywhere("cat /etc/motd")).slice(6)).toEqual(["third", "third", "third", "third"]);
  });
});
