import { appendFile, cp } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startStanding } from "../coordinator/standing.ts";
import { greeting, web, webChart } from "../lifecycle/addons.ts";
import { createLab, describeLab, LabCluster, runKkctl, startRegistry, tempDir, VERSIONS } from "../support/index.ts";

const MANIFEST = "/etc/kubernetes/manifests/kube-scheduler.yaml";

// The tests share one cluster and run in order.
describeLab("a cluster that is changed only by approved diffs", () => {
  const [file, credentials] = ["review.json", "planner.json"].map((name) => join(tempDir("review"), name));
  const job = tempDir("job");
  let lab, standing, registry, cluster, one, two;

  const asPlanner = (...args) => runKkctl(args, { lab, home: job });
  const applyApproved = (edit) => cluster.attempt("apply", edit, "--approved", file);
  async function propose(edit) {
    const { exitCode, stdout, stderr } = await asPlanner("diff", await cluster.planFile(edit), "--out", file);
    expect(exitCode, stderr).toBe(3);
    return stdout;
  }

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    [one, two, standing, registry] = await Promise.all([
      ...["one", "two"].map((name) => lab.up(name, { variant: "containerd" })),
      startStanding({ entry: lab.entry }),
      startRegistry(lab, { kubernetes: [VERSIONS.previousKubernetes, VERSIONS.kubernetes] }),
    ]);
    const nodes = { one: { roles: ["control-plane", "worker"] } };
    cluster = new LabCluster(lab, { hosts: [one], nodes, kubernetes: VERSIONS.previousKubernetes, registry });
    await runKkctl(["context", "add", "lab", "-"], { lab, input: standing.admin });
    await cluster.kkctl("credentials", "issue", "pr", "--role", "planner", "--out", credentials);
    await asPlanner("context", "add", "lab", credentials);
  });
  afterAll(async () => {
    await standing?.stop();
    await lab?.destroy();
  });

  it("is made from an admin's diff, after which a planner finds no difference", async () => {
    const edit = { spec: { addons: [web(await webChart(cluster, registry, "1.0.0"), "hello")] } };
    await cluster.kkctl("agent", "install", await cluster.planFile());
    expect(await cluster.attempt("diff", edit, "--out", file)).toMatchObject({ exitCode: 3 });
    await cluster.apply(edit, "--approved", file);
    expect(await asPlanner("diff", await cluster.planFile())).toMatchObject({ exitCode: 0 });
  });

  it("answers a planner's right guess at a chart's secret as it answers a wrong one", async () => {
    const [{ secretValues, ...addon }] = cluster.plan.spec.addons;
    const guess = (password) =>
      propose({ spec: { addons: [{ ...addon, values: { ...addon.values, auth: { password } } }] } });
    expect(await guess(secretValues["auth.password"])).toBe(await guess("wrong"));
  });

  it("refuses another chart and a hand edit of a manifest, and takes the settings and chart that a planner saw", async () => {
    const chart = await webChart(cluster, registry, "1.1.0");
    const kubernetes = { kubelet: { config: { maxPods: 77 } }, scheduler: { extraArgs: { v: "1" } } };
    const edit = { spec: { kubernetes, addons: [web(chart, "again")] } };
    expect(await propose(edit)).toMatch(/change addon:web.*not fetched or rendered: web/s);

    const [notes, kept] = [join(chart, "templates/NOTES.txt"), join(tempDir("kept"), "NOTES.txt")];
    await cp(notes, kept);
    await appendFile(notes, "slipped in\n");
    expect((await applyApproved(edit)).stderr).toMatch(/not-approved.*addons\/web is not the one/);
    await cp(kept, notes);
    await one.exec(`echo '# by hand' >>${MANIFEST}`);
    expect((await applyApproved(edit)).stderr).toMatch(/not-approved.*by hand/s);
    await one.exec(`sed -i '$d' ${MANIFEST}`);

    await cluster.apply(edit, "--approved", file);
    expect(await greeting(cluster)).toContain("again");
    expect(await cluster.kubectl(["get", "node/one", "-o=jsonpath={.status.capacity.pods}"])).toBe("77");
  });

  it("is upgraded from a planner's diff", async () => {
    const edit = { kubernetes: VERSIONS.kubernetes };
    expect(await propose(edit)).toContain("Upgrade 1.33.4 to 1.34.3");
    await cluster.apply(edit, "--approved", file);
    expect(await one.output("kubelet --version")).toContain(VERSIONS.kubernetes);
  });

  it("gets a host with no agent from a planner's diff", async () => {
    const edit = { hosts: [one, two], nodes: { two: { labels: { tier: "new" } } } };
    expect(await propose(edit)).toContain("The applied plan lacks two");
    await cluster.apply(edit, "--approved", file);
    expect(await cluster.readiness()).toEqual({ one: "True", two: "True" });
  });
});
