import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, labPlan, runKkctl, startRegistry, VERSIONS } from "../support/index.ts";

const addon = (name) => ({
  name,
  manifests: [{ content: `{apiVersion: v1, kind: ConfigMap, metadata: {name: ${name}}}` }],
});
const script = (name, turn) => ({
  name,
  run: `maps=$(kubectl get configmap one two --ignore-not-found -o name) && echo ${name} $maps >>/run/seen`,
  select: { nodes: ["cp"] },
  ...turn,
});

describeLab("scripts in a cluster", () => {
  let lab;
  beforeAll(async () => {
    lab = await createLab({ cluster: true });
  });
  afterAll(() => lab?.destroy());

  it("run in their turn among the add-ons, with the cluster at hand", async () => {
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const [host, store] = await Promise.all([lab.up("cp", { variant: "containerd" }), lab.up("store")]);
    const scripts = [
      script("last", { when: "afterAddons" }),
      script("between", { when: "afterAddons", addon: "one" }),
      script("early", { when: "beforeAddons" }),
      { name: "export", run: "touch /run/seen", select: { nodes: ["store"] } },
    ];
    const spec = { addons: [addon("one"), addon("two")], scripts };
    const nodes = { cp: { roles: ["control-plane", "worker"] }, store: { roles: [] } };
    const { path } = await labPlan(lab, { kubernetes: true, registry, nodes, spec });

    const applied = await runKkctl(["apply", path], { lab });
    expect(applied.exitCode, applied.stderr).toBe(0);
    expect((await host.output("cat /run/seen")).split("\n")).toEqual([
      "early",
      "between configmap/one",
      "last configmap/one configmap/two",
    ]);
    expect([await store.exists("/run/seen"), await store.exists("/usr/local/bin/kubelet")]).toEqual([true, false]);
    expect(await runKkctl(["diff", path], { lab })).toMatchObject({ exitCode: 0 });
  });
});
