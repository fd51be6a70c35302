import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { startLink } from "../coordinator/link.ts";
import { fixture } from "../import/load.ts";
import { eventually, runKkctl, spawnKkctl, startConfinedAgents, tempDir } from "../support/index.ts";

const motd = (content) => ({ files: [{ path: "/etc/motd", content }] });

describe("with no coordinator", () => {
  test("init gives a plan that validate reads from standard input", async () => {
    const home = join(tempDir("cli"), "home");
    const { stdout: input } = await runKkctl(["init"], { home });
    const { exitCode, stdout } = await runKkctl(["validate", "-", "-o", "json"], { home, input });
    expect([exitCode, JSON.parse(stdout)]).toMatchObject([0, { ok: true, plan: "my-cluster", nodes: 3, problems: [] }]);
    expect(existsSync(home)).toBe(false);
  });

  test("mistakes come at once with line, field and remedy, as text and as JSON", async () => {
    const input = "metadata: {name: p}\nspec:\n  nodes: [{name: a, address: h}]\n  pakages: []\n  offline: maybe\n";
    const { exitCode, stdout, stderr } = await runKkctl(["apply", "-", "-o", "json"], { input });
    expect(exitCode).toBe(2);
    expect(stderr).toMatch(/stdin:4 spec\.pakages\n.*Did you mean "packages"\?[\s\S]*stdin:5 spec\.offline/);
    expect(stderr).not.toMatch(/^\s+at /m);
    expect(JSON.parse(stdout)).toMatchObject({
      ok: false,
      problems: [{ severity: "error", code: "plan-invalid", source: { line: 4, field: "spec.pakages" } }, {}],
    });
  });

  test("a wrong flag is exit 2, and JSON if that was asked for", async () => {
    const { exitCode, stdout } = await runKkctl(["status", "--wach", "-o", "json"]);
    expect([exitCode, JSON.parse(stdout).problems[0].code]).toEqual([2, "usage"]);
  });

  test("--yes does not stand in for --confirm", async () => {
    const { exitCode, stderr } = await runKkctl(["reset", "--yes"]);
    expect([exitCode, stderr]).toEqual([2, expect.stringContaining("--confirm PLAN-NAME")]);
  });

  test("images list takes a Config alone, which has no hosts", async () => {
    const { stdout } = await runKkctl(["images", "list", "-", "-o", "json"], { input: fixture("config") });
    const pause = { source: "registry.k8s.io/pause:3.10", ref: "harbor.example.test/kubernetes/pause:3.10" };
    expect(JSON.parse(stdout)).toContainEqual(pause);
  });

  test("a Kubespray inventory is imported into a plan that validates, with idle notes only on request", async () => {
    const folder = tempDir("inventory");
    writeFileSync(join(folder, "hosts"), "[kube_control_plane]\ncp1 ip=192.0.2.1 ndots=2 helm_enabled=false\n");
    const args = ["import", folder, "-e", "kube_version=1.33.4"];
    const { stdout: input, stderr } = await runKkctl(args);
    expect(stderr).toContain("2 more notes change nothing; `kkctl import --verbose`");
    expect((await runKkctl([...args, "--verbose"])).stderr).toContain("helm_enabled");
    expect(await runKkctl(["validate", "-"], { input })).toMatchObject({ exitCode: 0 });
  });

  test("what an import left out stops apply, in KubeKey's file and in the plan made from it", async () => {
    const input = `{apiVersion: kubekey.kubesphere.io/v1alpha2, kind: Cluster, spec: {hosts: [{name: a, address: a.invalid}],
      roleGroups: {master: [a]}, kubernetes: {version: v1.30.3, kata: {enabled: true}}}}`;
    const imported = await runKkctl(["import", "-"], { input });
    expect(imported.exitCode).toBe(0);
    expect(imported.stderr).toContain("not imported: stdin:2: spec.kubernetes.kata.enabled");
    for (const text of [input, imported.stdout]) {
      const { exitCode, stderr } = await runKkctl(["apply", "-", "--yes"], { input: text });
      expect([exitCode, stderr]).toEqual([2, expect.stringContaining("--acknowledge spec.kubernetes.kata.enabled")]);
    }
  });
});

describe("with three agents", () => {
  let fleet;
  let link;
  let planOf;
  const motdOf = (index) => join(fleet.agents[index].root, "etc/motd");
  const json = async (...args) => {
    const { exitCode, stdout } = await fleet.kkctl([...args, "-o", "json"]);
    return { exitCode, ...JSON.parse(stdout) };
  };

  beforeAll(async () => {
    fleet = await startConfinedAgents(3);
    link = await startLink(fleet.agents[0]);
    const nodes = [link, ...fleet.agents.slice(1)].map(({ name, port }, index) => {
      return { name, address: "127.0.0.1", agentPort: port, labels: { zone: index === 2 ? "b" : "a" } };
    });
    planOf = (content) => fleet.plan({ nodes, ...motd(content) });
  });
  afterAll(async () => {
    link?.close();
    await fleet?.stop();
  });

  /** A kkctl whose run cannot end until the link is released. */
  async function stalledApply(content) {
    link.holdWhen(() => readFileSync(motdOf(0), "utf8") === content);
    const { child } = await spawnKkctl(["apply", await planOf(content)], { home: fleet.home });
    let stderr = "";
    child.stderr.on("data", (chunk) => {
      stderr += chunk;
    });
    await eventually(() =>
      expect([readFileSync(motdOf(0), "utf8"), stderr.includes("Started")]).toEqual([content, true]),
    );
    return { child, stderr: () => stderr };
  }

  test("diff groups nodes, exits 3 and changes nothing", async () => {
    const { exitCode, stdout } = await fleet.kkctl(["diff", await planOf("one\n")]);
    expect(exitCode).toBe(3);
    expect(stdout).toMatch(/^n1, n2, n3 \(3 nodes\):\n {2}create \/etc\/motd\n(.*\n){3} {4}\+one\n/m);
    expect(existsSync(motdOf(0))).toBe(false);
  });

  test("apply in a pipe asks nothing, and keeps progress off stdout", async () => {
    const plan = await planOf("one\n");
    const { exitCode, stdout, stderr } = await fleet.kkctl(["apply", plan]);
    expect([exitCode, stdout.trim()]).toEqual([0, expect.stringMatching(/^Run \S+ succeeded .* 3 nodes changed\.$/)]);
    expect(stderr).toMatch(/^\d\d:\d\d:\d\d n2: create \/etc\/motd$/m);
    expect(stderr).not.toContain("\u001b");
    expect(await json("diff", plan)).toEqual({ exitCode: 0, ok: true, plan: "demo", nodes: [], problems: [] });
  });

  test("status shows drift with its difference, and filters", async () => {
    writeFileSync(motdOf(2), "edited\n");
    const { stdout, stderr } = await fleet.kkctl(["status"]);
    expect(stdout).toMatch(/^n3 +drifted[\s\S]*Drift on n3:[\s\S]*-edited\n +\+one/m);
    expect(stderr).toContain("standing coordinator");
    expect((await json("status", "--state", "ok", "--label", "zone=a")).nodes).toMatchObject([
      { name: "n1", states: ["ok"], reachable: true, revision: 1, behind: false, drift: [] },
      { name: "n2" },
    ]);
    expect(await json("status", "n9")).toMatchObject({ exitCode: 2, problems: [{ code: "not-found" }] });
  });

  test("status --watch prints a line of JSON for each node until Ctrl-C", async () => {
    const { child } = await spawnKkctl(["status", "--watch", "-o", "json", "--state", "drifted"], { home: fleet.home });
    child.stdout.once("data", () => child.kill("SIGINT"));
    const { exitCode, stdout } = await child;
    expect([exitCode, JSON.parse(stdout).name]).toEqual([0, "n3"]);
  });

  test("Ctrl-C detaches, and runs watch sees the run to its end", async () => {
    const { child } = await stalledApply("two\n");
    child.kill("SIGINT");
    const { exitCode, stderr } = await child;
    const id = /kkctl runs watch (\S+)`.*kkctl runs cancel \1`/.exec(stderr)?.[1];
    expect([exitCode, id]).toEqual([130, expect.any(String)]);
    link.release();
    expect(await json("runs", "watch", id)).toMatchObject({
      exitCode: 0,
      run: { id, state: "succeeded", revision: 2 },
    });
    const { tasks, log } = await json("runs", "show", id, "--node", "n2");
    expect(new Set([...tasks, ...log].map(({ node }) => node))).toEqual(new Set(["n2"]));
  });

  test("apply follows its run across a restart of the coordinator, and repeats no line", async () => {
    const { child, stderr } = await stalledApply("three\n");
    await fleet.kkctl(["coordinator", "stop"]);
    await eventually(() => expect(stderr()).toContain("Reconnecting"));
    link.release();
    expect((await child).exitCode).toBe(0);
    expect(stderr().match(/run checking/g)).toHaveLength(1);
    expect(readFileSync(motdOf(2), "utf8")).toBe("three\n");
  });

  test("a cancelled run is exit 1 for whoever follows it", async () => {
    const { child } = await stalledApply("four\n");
    expect((await fleet.kkctl(["runs", "cancel"])).exitCode).toBe(0);
    link.release();
    expect((await child).exitCode).toBe(1);
    const { runs } = await json("runs", "list");
    expect(runs.map(({ state }) => state)).toEqual(["cancelled", "succeeded", "succeeded", "succeeded"]);
  });

  test("a node with no agent is a difference", async () => {
    const { spec } = parse(readFileSync(await planOf("three\n"), "utf8"));
    const plan = await fleet.plan({
      ...spec,
      nodes: [...spec.nodes, { name: "n4", address: "127.0.0.1", agentPort: spec.ssh.port }],
    });
    const { exitCode, nodes } = await json("diff", plan);
    expect(exitCode).toBe(3);
    expect(nodes.at(-1)).toMatchObject({ name: "n4", changes: [{ summary: expect.stringContaining("agent") }] });
  });

  test("reset takes the plan's files away, under the right name only", async () => {
    expect((await fleet.kkctl(["reset", "--confirm", "other"])).exitCode).toBe(2);
    expect(existsSync(motdOf(1))).toBe(true);
    expect((await fleet.kkctl(["reset", "--confirm", "demo"])).exitCode).toBe(0);
    expect(existsSync(motdOf(1))).toBe(false);
  });
});

test("kkctl prints nothing of a plan when the YAML library's tracing variables are set", async () => {
  const validate = async (env) => (await runKkctl(["validate", "examples/confined-hosts.yaml"], { env })).stdout;
  expect(await validate({ LOG_TOKENS: "1", LOG_STREAM: "1" })).toMatch(/^The plan \S+ is valid[^\n]*$/);
});
