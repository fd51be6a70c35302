import { describe, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { CRI } from "../../shared/containerd/names.ts";
import { KUBEADM_CONFIG } from "../../shared/kubeadm.ts";
import { stagesOf } from "../../test/compiled/stages.ts";
import { renderedFiles } from "../../test/import/load.ts";
import { settingProblems } from "../cluster/setting-problems.ts";
import { loadPlan } from "../load.ts";
import { compileProblems, unmatchedEntryWarnings } from "../preview/validate.ts";

/** A plan whose pools start on line 12, one to a line. */
function planOf(pools, { kubelet = "{config: {maxPods: 50, podPidsLimit: 9}}", more = "version: v1.34.3" } = {}) {
  const text = `metadata: {name: p}
spec:
  nodes:
    - {name: cp, address: 10.0.0.1, roles: [control-plane]}
    - {name: w1, address: 10.0.0.2, roles: [worker], taints: [{key: own, value: a, effect: NoSchedule}]}
    - {name: w2, address: 10.0.0.3, roles: [worker]}
    - {name: g1, address: 10.0.0.4, roles: [worker], labels: {gpu: "true"}}
    - {name: g2, address: 10.0.0.5, roles: [worker], labels: {gpu: "true"}}
  kubernetes: {${more}, network: {plugin: bridge}, kubelet: ${kubelet}}
  sysctls: {vm.nr_hugepages: 1, vm.swappiness: 1}
  pools:
${pools.map((pool) => `    - {${pool}}`).join("\n")}`;
  return loadPlan(Buffer.from(text), "p.yaml");
}

const gpu = (settings) => `name: gpu, select: {labels: {gpu: "true"}}, ${settings}`;
const workers = (settings) => `name: workers, select: {roles: [worker]}, ${settings}`;
const cri = (settings) => `containerd: {config: {plugins: {${CRI}: {${settings}}}}}`;
const K3S = { more: "distribution: k3s, version: v1.31.4+k3s1" };
const lines = (problems) => problems.map(({ source, message }) => `${source.line} ${message}`);

function mistakes(pools, options = undefined) {
  try {
    return lines(compileProblems(planOf(pools, options), new Map()));
  } catch (caught) {
    return lines(caught.problems);
  }
}

test("a node has the settings of all its pools over the plan's, and any other has the plan's", () => {
  const plan = planOf([
    gpu(
      `kubelet: {config: {maxPods: 32}, extraArgs: {v: 4}}, sysctls: {vm.nr_hugepages: 512}, ${cri("enable_cdi: true")}`,
    ),
    `name: one, select: {nodes: [g1]}, kubelet: {config: {maxPods: 32}}, kernelModules: [vfio-pci]`,
  ]);
  const [pooled, plain] = ["g1", "w1"].map((name) => Object.values(renderedFiles(plan, name)).join("\n"));
  for (const setting of [/maxPods: 32/, /--v=4/, /nr_hugepages ?= ?512/, /enable_cdi = true/, /vfio-pci/]) {
    expect(pooled).toMatch(setting);
    expect(plain).not.toMatch(setting);
  }
  for (const setting of [/podPidsLimit: 9/, /swappiness ?= ?1/]) expect(pooled).toMatch(setting);
});

test("a node has its pools' taints after its own, each once", () => {
  const plan = planOf([workers("taints: [{key: gpu, effect: NoSchedule}, {key: own, value: a, effect: NoSchedule}]")]);
  const { nodeRegistration } = parse(renderedFiles(plan, "w1")[KUBEADM_CONFIG]);
  expect(nodeRegistration.taints.map(({ key }) => key)).toEqual(["own", "gpu"]);
});

test("the cluster's shared kubelet settings are the plan's, though a pool has the node that writes them", () => {
  const plan = planOf(["name: cp, select: {nodes: [cp]}, kubelet: {config: {maxPods: 20}}"]);
  const shared = Object.values(stagesOf(plan))
    .flat()
    .flatMap(({ steps }) => steps)
    .flatMap(({ kind }) => ({ clusterSettings: kind.value, kubeadmInit: kind.value.cluster })[kind.case] ?? [])
    .flatMap(({ config }) => parseAllDocuments(config).flatMap((document) => document.get("maxPods") ?? []));
  expect(new Set(shared)).toEqual(new Set([50]));
});

test("k3s gets a pool's kubelet settings", () => {
  const plan = planOf([gpu("kubelet: {config: {maxPods: 32}, extraArgs: {v: 4}}")], K3S);
  expect(renderedFiles(plan, "g1")).toMatchObject({
    "/etc/rancher/k3s/kubelet.yaml": expect.stringContaining("maxPods: 32"),
    "/etc/rancher/k3s/config.yaml": expect.stringContaining("v=4"),
  });
});

test.each([
  ["change files", "change"],
  ["upgrade", "replace"],
])("to %s, a node of each pool goes before any batch", (stage, wanted) => {
  const tasks = stagesOf(planOf([gpu("kubelet: {config: {maxPods: 32}}")]))[stage];
  const order = tasks.filter(({ phase, node }) => phase === wanted && node !== "cp");
  expect(order.map(({ node }) => node)).toEqual(["w1", "g1", "w2", "g2"]);
  if (wanted === "change") expect(order.map(({ critical }) => critical)).toEqual([true, true, false, false]);
});

test("a step's failure points at the pool only on the pool's nodes", () => {
  const { create } = stagesOf(planOf([gpu("sysctls: {vm.nr_hugepages: 512}")]));
  const lineOn = (name, key) =>
    create.flatMap(({ node, steps }) => (node === name ? steps : [])).find(({ id }) => id === `sysctl:${key}`).source
      .line;
  expect([lineOn("g1", "vm.nr_hugepages"), lineOn("g1", "vm.swappiness"), lineOn("w1", "vm.nr_hugepages")]).toEqual([
    12, 10, 10,
  ]);
});

describe("refusals", () => {
  test.each([
    ["sysctls: {vm.swappiness: 2}", "sysctls: {vm.swappiness: 3}", 'sysctls["vm.swappiness"]'],
    ["kubelet: {config: {logging: {verbosity: 2}}}", "kubelet: {config: {logging: 3}}", "kubelet.config.logging"],
    ["kubelet: {extraArgs: {v: 2}}", "kubelet: {extraArgs: {v: 3}}", "kubelet.extraArgs.v"],
    ["containerd: {config: {a: [1]}}", "containerd: {config: {a: [1, 2]}}", "containerd.config.a"],
    ["taints: [{key: t, effect: NoExecute}]", "taints: [{key: t, value: b, effect: NoExecute}]", "the taint t"],
  ])("two pools with %s and %s, at both lines", (first, second, what) => {
    const message = `the pool gpu and the pool workers disagree on ${what} for g1`;
    expect(mistakes([gpu(first), workers(second)])).toEqual([`12 ${message}`, `13 ${message}`]);
    expect(mistakes([gpu(first), `name: apart, select: {nodes: [w2]}, ${second}`])).toEqual([]);
  });

  test.each([
    [[gpu(cri("sandbox_image: x"))], /^12 in the pool gpu, sandbox_image cannot be set/],
    [[gpu(cri("containerd: {runtimes: {runc: {options: {SystemdCgroup: false}}}}"))], /^12 .*different cgroup drivers/],
    [[gpu("sysctls: {net.ipv4.ip_forward: 0}")], /^12 with net.ipv4.ip_forward off, no pod of g1/],
    [[gpu("sysctls: {Hugepages: 1}")], /^12 .*not a sysctl key/],
    [[gpu("kubelet: {config: {imageGCLowThresholdPercent: 90}}")], /^12 in the pool gpu, the kubelet would collect/],
    [[gpu("kubelet: {dataDir: /k}")], /^12 "dataDir" is not a known field/],
    [[gpu("kubelet: {extraArgs: {healthz-port: 1}}")], /^12 healthz-port cannot differ by pool/],
    [[gpu("taints: [{key: t, effect: NoExecute}, {key: t, effect: NoExecute}]")], /^12 the taint t is repeated/],
    [[gpu(""), gpu("")], /^13 another pool is named "gpu"/],
    [["name: a, select: {nodes: [g3]}"], /^12 no node is named "g3"/],
    [["name: a"], /^12 select is missing/],
    [[`name: a, select: {roles: [registry]}, ${cri("sandbox_image: x")}`], /^12 .*sandbox_image cannot be set/],
    [[gpu("kubelet: {config: {maxPods: 1}}"), workers("kubelet: {extraArgs: {max-pods: 2}}")], /^12 .*p.yaml:13/],
    [
      [gpu("kubelet: {config: {maxPods: 1}}")],
      /^12 .*flag max-pods, at p.yaml:9/,
      { kubelet: "{extraArgs: {max-pods: 2}}" },
    ],
    [[gpu(cri("enable_cdi: true"))], /^12 in the pool gpu, k3s cannot express containerd.config/, K3S],
    [[gpu("kubelet: {config: {readOnlyPort: 1}}")], /^12 in the pool gpu, k3s cannot express/, K3S],
  ])("%s", (pools, expected, options = undefined) => {
    expect(mistakes(pools, options)).toEqual([expect.stringMatching(expected)]);
  });

  test("a pool's taint against a node's own", () => {
    expect(mistakes([workers("taints: [{key: own, value: b, effect: NoSchedule}]")])).toEqual([
      expect.stringMatching(/^5 .*disagree on the taint own for w1/),
      expect.stringMatching(/^12 /),
    ]);
  });

  test("a mistake of the plan's own is not repeated for each pool", () => {
    const kubelet = "{config: {imageGCLowThresholdPercent: 90}}";
    expect(mistakes([gpu("kubelet: {config: {maxPods: 1}}")], { kubelet })).toEqual([expect.stringMatching(/^9 the/)]);
  });

  test("kubelet settings with no cluster", () => {
    const text = `metadata: {name: p}\nspec: {nodes: [{name: a, address: h}], pools: [{${gpu("kubelet: {config: {a: 1}}")}}]}`;
    expect(() => loadPlan(Buffer.from(text), "p.yaml")).toThrow("the plan has no cluster");
  });
});

test("warns of a pool with no node, and of a pool's doubtful settings", () => {
  const plan = planOf([
    "name: idle, select: {labels: {gpu: ture}}",
    gpu("kubelet: {config: {maxPod: 1, maxPods: 400}}"),
  ]);
  expect(lines([...unmatchedEntryWarnings(plan), ...settingProblems(plan)])).toEqual([
    expect.stringMatching(/^12 the pool idle matches no node/),
    expect.stringMatching(/^13 in the pool gpu, "maxPod" is not a field/),
    expect.stringMatching(/^13 in the pool gpu, a node may get 400 pods/),
  ]);
});
