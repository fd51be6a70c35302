import { expect, it, onTestFinished } from "vitest";
import { createLab, describeLab, labPlan, runKkctl, startRegistry, VERSIONS } from "../support/index.ts";

const addon = (name) => ({
  name,
  manifests: [{ content: `{apiVersion: v1, kind: ConfigMap, metadata: {name: ${name}}}` }],
});
const script = (name, turn) => ({
  name,
  run: `maps=$(kubectl get configmap one two --ignore-not-found -o name) && echo ${name} $maps >>/run/seen`,
  ...turn,
});

describeLab("scripts in a cluster", () => {
  it("run in their turn among the add-ons, with the cluster at hand", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const host = await lab.up("cp", { variant: "containerd" });
    const scripts = [
      script("last", { when: "afterAddons" }),
      script("between", { when: "afterAddons", addon: "one" }),
      script("early", { when: "beforeAddons" }),
    ];
    const spec = { addons: [addon("one"), addon("two")], scripts };
    const { path } = await labPlan(lab, { kubernetes: true, registry, spec });

    expect(await runKkctl(["apply", path], { lab })).toMatchObject({ exitCode: 0 });
    expect((await host.output("cat /run/seen")).split("\n")).toEqual([
      "early",
      "between configmap/one",
      "last configmap/one configmap/two",
    ]);
    expect(await runKkctl(["diff", path], { lab })).toMatchObject({ exitCode: 0 });
  });
});
