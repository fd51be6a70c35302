import { readdirSync, readFileSync } from "node:fs";
import { parse } from "yaml";
import type { Plan } from "../../compile/core/plan.ts";
import { planFromDocument } from "../../compile/load.ts";
import type { AppliedSpec } from "../../conversion/draft.ts";
import { textFieldsOf } from "../../plan/secrets.ts";
import { fixture, loadTexts } from "../import/load.ts";
import { merge } from "../lab/plan.ts";
import { fixturePath } from "../support/fixtures.ts";

/** The plan with a fixed text for each secret and file that it names. */
function read(texts: string[], applied?: Map<string, AppliedSpec>): Plan {
  const { plan } = loadTexts(texts, { applied });
  const fill = (document: object): void => {
    for (const { parent, key, value } of textFieldsOf(document))
      if (typeof value !== "string") parent[key] = `a ${key}`;
  };
  fill(plan.spec);
  for (const { valuesFiles } of plan.spec.addons) for (const entry of valuesFiles) entry.content ??= "{}";
  return plan;
}

const ROLES = { cp: "control-plane", w: "worker", e: "etcd", r: "registry" };

function cluster(names: string, ...specs: object[]): Plan {
  const nodes = names.split(" ").map((name, index) => ({
    name,
    address: `10.99.0.${11 + index}`,
    roles: [ROLES[name.slice(0, -1)]],
    ...(specs.includes(DUAL_STACK) && { internalAddressV6: `fd00:99::${11 + index}` }),
  }));
  const base = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } }, ...SITE };
  return planFromDocument({ metadata: { name: "lab" }, spec: specs.reduce(merge, base) });
}

const SITE = {
  images: { registry: "registry.lab:5000" },
  registries: { "registry.lab:5000": { plainHTTP: true, username: "u", password: "secret", address: "10.99.0.1" } },
};
const DUAL_STACK = {
  kubernetes: { network: { podCIDR: "10.233.64.0/18,fd00:1::/56", serviceCIDR: "10.233.0.0/18,fd00:2::/112" } },
};
const RECONFIGURED = {
  kubernetes: {
    apiServer: { extraArgs: { "service-node-port-range": "20000-20100", "audit-log-path": "/var/log/audit/k8s.log" } },
    certSANs: ["api.example.test"],
    kubelet: { config: { maxPods: 42 } },
    kubeProxy: { config: { healthzBindAddress: "0.0.0.0:10300" } },
  },
  addons: [
    { name: "web", chart: { repository: "https://charts.lab", name: "web", version: "1.0.0" }, values: { a: 1 } },
    { name: "note", manifests: [{ content: "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}" }] },
  ],
  hooks: { before: [{ name: "out", run: "true" }], after: [{ name: "in", run: "true" }] },
  checks: [{ name: "up", run: "true" }],
  proxy: { https: "http://proxy.lab:3128" },
};
const K3S = { kubernetes: { distribution: "k3s", version: "v1.34.3+k3s1" } };
const network = (settings: object): object => ({ kubernetes: { network: settings } });

/**
 * The examples, the stages of test/lifecycle, one plan for each variant that those leave out, and KubeKey's files. Those
 * are read both for a fleet that the first release built from them, and for a new one.
 */
export function plans(): Record<string, Plan> {
  const examples = readdirSync("examples").map((name) => [name, read([readFileSync(`examples/${name}`, "utf8")])]);
  const kubekey = ["cluster", "cluster-full", "config inventory", "kkcluster", "kkcluster-v4"].flatMap((names) => {
    const texts = names.split(" ").map(fixture);
    const released = parse(readFileSync(fixturePath(`kubekey-plans-0.1.0/${names.split(" ")[0]}.yaml`), "utf8"));
    return [
      [`KubeKey's ${names}`, read(texts, new Map([[released.metadata.name, released.spec]]))],
      [`KubeKey's ${names}, for a new fleet`, read(texts)],
    ];
  });
  const three = "cp1 cp2 cp3 w1";
  return {
    ...Object.fromEntries([...examples, ...kubekey]),
    "lifecycle, built": cluster("cp1 w1 w2", DUAL_STACK, { kubernetes: { version: "v1.33.4" } }),
    "lifecycle, upgraded": cluster("cp1 w1 w2", DUAL_STACK),
    "lifecycle, reconfigured": cluster("cp1 w1 w2", DUAL_STACK, RECONFIGURED),
    "lifecycle, grown": cluster(three, DUAL_STACK, RECONFIGURED),
    "lifecycle, etcd apart": cluster("cp1 e1 e2 e3 w1"),
    "external etcd": cluster(three, { kubernetes: { etcd: { external: { endpoints: ["https://10.0.0.1:2379"] } } } }),
    "kube-vip": cluster(three, { kubernetes: { loadBalancer: { type: "kube-vip", address: "10.99.0.100" } } }),
    "own registry": cluster("cp1 w1 r1", { containerd: { version: "1.7.34" } }),
    "packaged containerd": cluster("cp1 w1", { containerd: { source: "package" }, offline: true }),
    ...Object.fromEntries(
      ["calico", "cilium", "flannel", "kube-ovn", "none"].map((plugin) => [
        plugin,
        cluster("cp1 w1", network({ plugin })),
      ]),
    ),
    "calico's manifest": cluster("cp1 w1", network({ plugin: "calico", installFrom: "manifest", version: "v3.27.4" })),
    ...Object.fromEntries(
      ["flannel", "bridge", "kube-ovn"].map((plugin) => [
        `k3s with ${plugin}`,
        cluster(three, K3S, network({ plugin }), { proxy: RECONFIGURED.proxy, images: { prepull: ["busybox:1"] } }),
      ]),
    ),
  };
}
