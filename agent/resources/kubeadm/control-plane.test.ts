import { expect, it, vi } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { controlPlane } from "./control-plane.ts";

// This machine's own containerd must not be asked.
const running = vi.hoisted(() => ({ containers: [], argv: [] }));
vi.mock("../../system/cri/pods.ts", () => ({
  runningContainers: async () => running.containers,
  containerArgv: async () => running.argv,
}));

const etcd = (local) => ({ etcd: { local: { dataDir: "/var/lib/etcd", imageTag: "3.5.21-0", ...local } } });
const configOf = (fields) =>
  JSON.stringify({
    kind: "ClusterConfiguration",
    controlPlaneEndpoint: "api:6443",
    networking: { podSubnet: "10.1.0.0/16" },
    ...etcd(),
    ...fields,
  });

async function compared(fields, runningEtcd = "3.5.21-0") {
  const manifest = (tag) => `    image: hub.test:5000/etcd:${tag}\n`;
  const applied = { config: configOf(), manifests: { etcd: manifest("3.5.21-0") } };
  const context = scriptedContext({
    "/etc/kubernetes/kkctl/applied.json": JSON.stringify(applied),
    "/etc/kubernetes/manifests/etcd.yaml": manifest(runningEtcd),
  });
  const spec = { config: configOf(fields) };
  return controlPlane.compare(spec, await controlPlane.observe(spec, context));
}

it.each([
  [{ networking: { podSubnet: "10.2.0.0/16" } }, "podSubnet cannot change on a running cluster: it is 10.1.0.0/16"],
  [{ controlPlaneEndpoint: "other:6443" }, "controlPlaneEndpoint cannot change"],
  [etcd({ dataDir: "/srv/etcd" }), "etcd.local.dataDir cannot change"],
  [{ etcd: { external: {} } }, "etcd.local.dataDir cannot change"],
])("refuses by itself what a cluster keeps for life, as no plan may be stored (%#)", async (fields, text) => {
  await expect(compared(fields)).rejects.toThrow(text);
});

it("does not take etcd back a minor version after an upgrade that halted, but lets that go on", async () => {
  await expect(compared({}, "3.6.5-0")).rejects.toThrow("etcd 3.6 runs here");
  expect(await compared(etcd({ imageTag: "3.6.5-0" }), "3.6.5-0")).toMatchObject({ restarts: ["etcd"] });
});

it("accepts a flag, and an earlier patch of etcd", async () => {
  expect(await compared({ scheduler: { extraArgs: { v: "2" } } })).toMatchObject({ restarts: ["kube-scheduler"] });
  expect(await compared(etcd({ imageTag: "3.5.16-0" }))).toMatchObject({ restarts: ["etcd"] });
});

it("makes a manifest again that a join made without one of the plan's flags", async () => {
  const spec = { node: "cp", config: configOf({ scheduler: { extraArgs: [{ name: "v", value: "2" }] } }) };
  running.argv = ["kube-scheduler", "--leader-elect=true"];
  running.containers = [{ id: "1", pod: "kube-scheduler-cp", name: "kube-scheduler" }];
  const manifest = JSON.stringify({ spec: { containers: [{ command: running.argv }] } });
  const applied = { config: spec.config, manifests: { "kube-scheduler": manifest } };
  const context = scriptedContext({
    "/etc/kubernetes/kkctl/applied.json": JSON.stringify(applied),
    "/etc/kubernetes/manifests/kube-scheduler.yaml": manifest,
    "/etc/kubernetes/manifests/notes": "kube-scheduler: [*unclosed",
  });
  const state = await controlPlane.observe(spec, context);
  const difference = controlPlane.compare(spec, state);
  expect(difference).toMatchObject({ restarts: ["kube-scheduler"], diff: expect.stringContaining("+ --v: 2") });
  expect(controlPlane.problems(state)).toEqual([]);
});
