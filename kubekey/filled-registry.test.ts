import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { fixture, loadTexts, renderedFiles } from "../test/import/load.ts";
import { cluster, config, imagesOf, NO_CACHE, notesOf, specOf } from "../test/import/samples.ts";

const registry = { privateRegistry: "r.test" };
const kubernetes = (folder, version) =>
  ["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => `${folder}/kube-${name}:${version}`);
const told = (texts, surroundings?) => loadTexts(texts, surroundings).notes.map(({ text }) => text);
const lacks = (...texts) => told(texts).filter((text) => text.startsWith("lacks"));

describe("a registry that KubeKey v3 filled", () => {
  const own = [...kubernetes("r.test/kubesphere", "v1.28.8"), "r.test/kubesphere/pause:3.9"];
  const cilium = ["r.test/cilium/cilium:v1.15.3", "r.test/cilium/operator-generic:v1.15.3"];

  test.each([
    ["kubekey", []],
    ["kubeadm", ["r.test/kubesphere/etcd:v3.5.24"]],
  ])("has every image of a cluster with Cilium and etcd of type %s", (type, etcd) => {
    const text = cluster({ registry, etcd: { type }, network: { plugin: "cilium" } });
    expect(imagesOf(text + NO_CACHE)).toEqual([...own, ...etcd, "r.test/coredns/coredns:1.9.3", ...cilium]);
    expect(lacks(text)).toEqual([]);
  });

  const calico = ["cni", "node", "kube-controllers"].map((name) => `r.test/calico/${name}:v3.27.4`);

  test.each([
    [{ plugin: "calico" }, calico],
    [{ calico: { typha: { enabled: true } } }, [...calico, "r.test/calico/typha:v3.27.4"]],
    [{ plugin: "flannel" }, ["r.test/flannel/flannel-cni-plugin:v1.1.2", "r.test/flannel/flannel:v0.21.3"]],
  ])("has every image of %j, from its manifest", (network, images) => {
    const text = cluster({ registry, network });
    expect(imagesOf(text + NO_CACHE)).toEqual([...own, "r.test/coredns/coredns:1.9.3", ...images]);
    expect(lacks(text)).toEqual([]);
    expect(notesOf("differs", text)).toEqual([]);
  });

  test.each([
    [
      { calico: { vxlanMode: "Always", ipv4NatOutgoing: false, typha: { enabled: true, replicas: 2 } } },
      { encapsulation: "VXLAN", natOutgoing: false, typhaReplicas: 2 },
    ],
    [{ calico: { ipipMode: "Off", ipv6NatOutgoing: true } }, { encapsulation: "None", natOutgoingV6: true }],
    [{ plugin: "flannel", flannel: { backendMode: "host-gw" } }, { backend: "host-gw" }],
  ])("gives %j to the manifest", (network, values) => {
    expect(specOf(cluster({ registry, network })).kubernetes.network.values).toEqual(values);
  });

  test("gives the settings to the chart if an overlay asks for that", () => {
    const overlay = "kind: Plan\nspec: {kubernetes: {network: {installFrom: chart}}}";
    const { network } = specOf(fixture("cluster-full"), overlay).kubernetes;
    expect(network.version).toBeUndefined();
    expect(network.values.installation.calicoNetwork).toMatchObject({
      mtu: 1440,
      bgp: "Enabled",
      ipPools: [{ encapsulation: "IPIPCrossSubnet" }, { encapsulation: "None" }],
    });
  });

  test.each([
    [
      { plugin: "calico", calico: { defaultIPPOOL: false } },
      /tigera\/operator:v1.40.3, r.test\/calico\/node:v3.31.3, .*typha/,
    ],
    [
      { plugin: "flannel", flannel: { backendMode: "udp" } },
      /flannel\/flannel:v0.27.4, r.test\/flannel\/flannel-cni-plugin:/,
    ],
    [{ plugin: "kubeovn" }, /kubeovn\/kube-ovn:v1.13.0$/],
  ])("lacks the images of %j, which are named with the command", (network, names) => {
    const [note] = lacks(cluster({ registry, network }));
    expect(note).toContain("`kkctl images copy FILE` adds r.test/");
    expect(note).toMatch(names);
  });

  test.each(["calico", "cilium"])("needs nothing of %s once an overlay names another plugin", (plugin) => {
    const texts = [
      cluster({ registry, network: { plugin, calico: { vethMTU: 1400 } } }),
      "kind: Plan\nspec: {kubernetes: {network: {plugin: bridge}}}",
    ];
    expect(specOf(...texts).kubernetes.network.plugin).toBe("bridge");
    expect(lacks(...texts)).toEqual([]);
  });

  test("serves k3s's own images from the namespace that overrides theirs", () => {
    const text = cluster({ kubernetes: { version: "v1.30.4-k3s" }, registry: { ...registry, namespaceOverride: "k" } });
    const files = renderedFiles(loadTexts([text]).plan, "node1");
    expect(parse(files["/etc/rancher/k3s/registries.yaml"]).mirrors["docker.io"]).toEqual({
      endpoint: expect.arrayContaining([expect.stringMatching(/^https:\/\/r\.test/)]),
      rewrite: { "^rancher/(.*)": "k/$1" },
    });
    expect(parse(files["/etc/rancher/k3s/config.yaml"])).not.toHaveProperty("system-default-registry");
    expect(imagesOf(text)).toContain("r.test/k/cni:v3.27.4");
    expect(notesOf("differs", text)).toEqual([]);
  });
});

describe("a registry that KubeKey v4 filled", () => {
  const file = (cni, etcd = {}) =>
    config({ kubernetes: { kube_version: "v1.30.3" }, dns: { coredns: null }, cni, etcd, image_manifests: [] });

  test.each([
    ["calico", "tigera/operator:v1.36.16"],
    ["flannel", "flannel-io/flannel:v0.27.4"],
    ["kubeovn", "kubeovn/kube-ovn:v1.15.0"],
  ])("has its default %s and CoreDNS for that Kubernetes", (type, image) => {
    expect(imagesOf(file({ type }))).toEqual(
      expect.arrayContaining([`harbor.example.test/${image}`, "harbor.example.test/coredns/coredns:v1.11.3"]),
    );
    expect(lacks(file({ type }))).toEqual([]);
  });

  test("lacks the images of its default Cilium", () => {
    expect(lacks(file({ type: "cilium" }))).toEqual([expect.stringContaining("cilium/operator-generic:v1.18.7")]);
  });

  test("has its own image of an internal etcd", () => {
    expect(imagesOf(file({}, { deployment_type: "internal" }))).toContain(
      "harbor.example.test/kubernetes/etcd:v3.5.24",
    );
  });

  test("lacks the plugin that stands in for one too old to install", () => {
    expect(lacks(file({ type: "calico", calico_version: "v3.24.5" }))).toEqual([expect.stringContaining("v3.31.3")]);
  });
});

describe("KubeKey's public registry", () => {
  const zone = { zone: "cn" };
  const folder = "registry.cn-beijing.aliyuncs.com/kubesphereio";

  test("gives its names only to the images that it has", () => {
    expect(imagesOf(cluster({}) + NO_CACHE, zone)).toEqual([
      ...kubernetes(folder, "v1.28.8"),
      `${folder}/pause:3.9`,
      `${folder}/coredns:1.9.3`,
      ...["cni", "node", "kube-controllers"].map((name) => `${folder}/${name}:v3.27.4`),
    ]);
    const chart = cluster({ network: { calico: { defaultIPPOOL: false } } });
    expect(imagesOf(chart, zone)).toContain("quay.io/calico/node:v3.31.3");
    expect(told([chart], zone)).toContainEqual(expect.stringMatching(/publishers.*quay.io\/tigera\/operator/));
    expect(imagesOf(cluster({ network: { plugin: "cilium" } }), zone)).toContain(`${folder}/cilium:v1.15.3`);
  });

  test("is read-only however it is named", () => {
    const named = { privateRegistry: "registry.cn-beijing.aliyuncs.com", namespaceOverride: "kubesphereio" };
    const v4 = config({ zone: "cn", image_registry: null, cni: { type: "calico" } });
    for (const text of [cluster({ registry: named }), v4]) expect(specOf(text).images.readOnly).toBe(true);
    expect(imagesOf(v4)).toContain("hub.kubesphere.com.cn/calico/node:v3.31.3");
    expect(specOf(fixture("cluster")).images.readOnly).toBeUndefined();
  });
});
