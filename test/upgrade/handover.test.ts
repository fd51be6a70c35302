import { afterAll, beforeAll, expect, it } from "vitest";
import { LabCluster, webPod } from "../support/cluster.ts";
import { FIRST_RELEASE, runFirstRelease } from "../support/first-release.ts";
import { createLab, describeLab, downloadsFolder, startRegistry } from "../support/index.ts";

/** Any earlier commit of this repository. */
const FROM = process.env.KKCTL_FROM ?? FIRST_RELEASE;
const KUBERNETES = "v1.33.4";

/** What kkctl has meant to change on a running cluster since its first release, by the id of the step. */
const MEANT = [
  // A unit puts the bridge's routes back when a network manager has flushed them.
  /pod-network-watch/,
  // The script also runs with the Rust coreutils.
  /^file:\/usr\/local\/sbin\/kkctl-etcd-backup$/,
];
/** Only an upgraded agent asks the running kubelet what it uses, and it needs a right for that. */
const MEANT_WITH_NEW_AGENTS = "let nodes read their kubelet's configuration";

// The tests share one cluster and run in order.
describeLab(`a cluster that ${FROM} built, handed to this kkctl`, () => {
  let lab, cluster, containers;
  const json = async (...args) => {
    const { exitCode, stdout } = await cluster.kkctl(...args, "-o", "json");
    return { exitCode, ...JSON.parse(stdout) };
  };
  /** Every container's process on the nodes, the control plane's included. A restart would give it another id. */
  const runningContainers = () =>
    Promise.all(lab.hosts.map((host) => host.output("ctr -n k8s.io tasks list | grep RUNNING | sort")));
  const unmeantChanges = async () => {
    const { exitCode, nodes } = await json("diff", await cluster.planFile());
    expect([0, 3]).toContain(exitCode);
    return nodes.flatMap(({ changes }) => changes).filter(({ step }) => !MEANT.some((meant) => meant.test(step)));
  };
  const agents = async () => (await json("agent", "list")).agents.map(({ release }) => release);

  beforeAll(async () => {
    const folder = await downloadsFolder([KUBERNETES]);
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [KUBERNETES] });
    const hosts = [await lab.up("cp1", { variant: "containerd" }), await lab.up("w1", { variant: "containerd" })];
    const nodes = { cp1: { roles: ["control-plane"] }, w1: { roles: ["worker"] } };
    const spec = { downloads: { folder }, files: [{ path: "/etc/motd", content: "from the plan\n" }] };
    cluster = new LabCluster(lab, { hosts, kubernetes: KUBERNETES, registry, nodes, spec });
    await runFirstRelease(["apply", await cluster.planFile()], lab, FROM);
    await cluster.create(webPod("web", "w1"));
    await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=120s", "pods", "--all", "--all-namespaces"]);
    containers = await runningContainers();
  });
  afterAll(() => lab?.destroy());

  it("shows its nodes as well, through their old agents", async () => {
    expect(await json("status")).toMatchObject({ exitCode: 0, nodes: [{ states: ["ok"] }, { states: ["ok"] }] });
  });

  it("finds no difference that was not meant", async () => {
    expect(await unmeantChanges()).toEqual([]);
  });

  it("upgrades the agents, in a run of the coordinator", async () => {
    const before = await agents();
    expect(await json("agent", "upgrade", await cluster.planFile())).toMatchObject({
      exitCode: 0,
      upgraded: ["cp1", "w1"],
      run: { operation: "agent-upgrade", state: "succeeded" },
    });
    for (const release of await agents()) expect(before).not.toContain(release);
    expect((await unmeantChanges()).filter(({ summary }) => summary !== MEANT_WITH_NEW_AGENTS)).toEqual([]);
  });

  it("applies the plan, and has restarted no container", async () => {
    await cluster.apply();
    expect(await json("diff", await cluster.planFile())).toMatchObject({ exitCode: 0 });
    expect(await json("status")).toMatchObject({ exitCode: 0 });
    expect(await runningContainers()).toEqual(containers);
  });
});
