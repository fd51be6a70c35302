import { parse as parseToml } from "smol-toml";
import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { fixture, importTexts, loadTexts, refusalOf, renderedFiles } from "../../test/import/load.ts";
import { planImages } from "../compile/images/index.ts";
import { overlaid } from "./draft.ts";

const NAMES = ["cluster", "cluster-full", "manifest", "config", "kkcluster", "kkcluster-v4"];

/** The sample Cluster, with no registry and these fields of `spec` merged over it. */
function cluster(spec, apiVersion = "kubekey.kubesphere.io/v1alpha2") {
  const document = parse(fixture("cluster"));
  delete document.spec.registry;
  delete document.spec.roleGroups.registry;
  return stringify(overlaid(document, { apiVersion, spec }));
}
const config = (spec) => stringify(overlaid(parse(fixture("config")), { spec }));

const specOf = (...texts) => loadTexts(texts).document.spec;
const imagesOf = (text, surroundings) =>
  planImages(loadTexts([text], surroundings).plan).map(({ ref }) => formatImageRef(ref));
const notesOf = (kind, ...texts) =>
  loadTexts(texts)
    .notes.filter((note) => note.kind === kind)
    .map(({ source }) => `${source.line} ${source.field}`.trim());

describe("reported faults, written as KubeKey's users wrote them", () => {
  test("a Config alone lists images from four registries, under KubeKey's names", () => {
    expect(
      planImages(loadTexts([fixture("config")]).plan).map(({ source, ref }) =>
        [source, ref].map(formatImageRef).join(" "),
      ),
    ).toEqual([
      ...["apiserver", "controller-manager", "scheduler", "proxy"].map(
        (name) => `registry.k8s.io/kube-${name}:v1.33.4 harbor.example.test/kubernetes/kube-${name}:v1.33.4`,
      ),
      "registry.k8s.io/pause:3.10 harbor.example.test/kubernetes/pause:3.10",
      "registry.k8s.io/etcd:3.5.21-0 harbor.example.test/kubernetes/etcd:3.5.21-0",
      "registry.k8s.io/coredns/coredns:v1.12.1 harbor.example.test/coredns/coredns:v1.12.1",
      "docker.io/library/haproxy:2.9.6-alpine harbor.example.test/library/haproxy:2.9.6-alpine",
      "quay.io/tigera/operator:v1.40.3 harbor.example.test/tigera/operator:v1.40.3",
      "ghcr.io/example/tool:v1 harbor.example.test/example/tool:v1",
      "registry.k8s.io/dns/k8s-dns-node-cache:1.25.0 harbor.example.test/dns/k8s-dns-node-cache:1.25.0",
    ]);
  });

  test("a plain-HTTP registry on a node gets its bare name in /etc/hosts, and keeps its port elsewhere", () => {
    const files = renderedFiles(loadTexts([fixture("cluster")]).plan, "node3");
    expect(files["/etc/hosts"]).toMatch(/^10\.0\.0\.12\s.*\bhub\.example\.test(\s|$)/m);
    expect(files["/etc/hosts"]).not.toContain("8080");
    expect(files["/etc/containerd/certs.d/hub.example.test:8080/hosts.toml"]).toContain("http://hub.example.test:8080");
    const cri = parseToml(files["/etc/containerd/config.toml"]).plugins["io.containerd.grpc.v1.cri"];
    expect(cri.sandbox_image).toBe("hub.example.test:8080/kubesphere/pause:3.9");
    expect(cri.registry.configs["hub.example.test:8080"].auth).toMatchObject({
      username: "robot$ci",
      password: 's3"cr\\et',
    });
  });

  test("a KKCluster's mirror serves the cluster's own images, the sandbox image among them", () => {
    const files = renderedFiles(loadTexts([fixture("kkcluster")]).plan, "cp1");
    for (const upstream of ["registry.k8s.io", "docker.io"]) {
      const { host } = parseToml(files[`/etc/containerd/certs.d/${upstream}/hosts.toml`]);
      expect(Object.keys(host)[0]).toBe("https://k8s-mirror.example.test");
    }
    expect(files["/etc/containerd/config.toml"]).toContain('sandbox_image = "registry.k8s.io/pause:3.8"');
    expect(imagesOf(fixture("kkcluster"))).toContain("registry.k8s.io/coredns/coredns:v1.9.3");
  });

  test.each([
    ["in auths", { auths: { "192.0.2.61:1080": { plainHTTP: true, skipTLSVerify: true } } }],
    ["in insecureRegistries", { insecureRegistries: ["192.0.2.61:1080"] }],
  ])("plain HTTP %s reaches k3s, with the registry as its own mirror", (_, settings) => {
    const text = cluster({
      kubernetes: { version: "v1.21.4-k3s" },
      controlPlaneEndpoint: { internalLoadbalancer: "haproxy" },
      registry: { privateRegistry: "192.0.2.61:1080", containerdDataDir: "/data", ...settings },
    });
    const files = renderedFiles(loadTexts([text]).plan, "node1");
    const endpoint = expect.arrayContaining([expect.stringMatching(/^http:\/\/192\.0\.2\.61:1080/)]);
    expect(parse(files["/etc/rancher/k3s/registries.yaml"]).mirrors).toMatchObject({
      "192.0.2.61:1080": { endpoint },
      "docker.io": { endpoint },
    });
    expect(parse(files["/etc/rancher/k3s/config.yaml"]).disable).toContain("traefik");
    expect(imagesOf(text).filter((image) => image.includes("kube-apiserver"))).toEqual([]);
    expect(notesOf("note", text)).toContainEqual(expect.stringContaining("containerdDataDir"));
  });

  test("an insecure registry reaches containerd as plain HTTP", () => {
    const { plan } = loadTexts([cluster({ registry: { insecureRegistries: ["192.0.2.61:1080"] } })]);
    expect(renderedFiles(plan, "node2")["/etc/containerd/certs.d/192.0.2.61:1080/hosts.toml"]).toContain(
      "http://192.0.2.61:1080",
    );
  });
});

describe("image names", () => {
  const rewrite = (src) => ({ namespaceRewrite: { policy: "changePrefix", src, dest: "lib" } });
  test.each([
    [{}, "calico", "kubesphere", "coredns"],
    [{ namespaceOverride: "k" }, "k", "k", "k"],
    [rewrite(["calico"]), "lib", "lib/kubesphere", "lib/coredns"],
    [rewrite(["x", "kube"]), "lib/calico", "libsphere", "lib/coredns"],
  ])("follow KubeKey's rule with %j", (settings, calico, kubernetes, coredns) => {
    expect(imagesOf(cluster({ registry: { privateRegistry: "r:5000", ...settings } }))).toEqual(
      expect.arrayContaining([
        expect.stringContaining(`r:5000/${calico}/cni:`),
        `r:5000/${kubernetes}/kube-apiserver:v1.28.8`,
        `r:5000/${kubernetes}/pause:3.9`,
        `r:5000/${coredns}/coredns:1.9.3`,
      ]),
    );
  });

  test("KubeKey's CoreDNS tag is fetched from the publisher that has it", () => {
    const sources = planImages(loadTexts([fixture("cluster")]).plan).map(({ source }) => formatImageRef(source));
    expect(sources).toContain("docker.io/coredns/coredns:1.9.3");
  });

  test("the zone cn has its own registry, unless there is a private one", () => {
    const zone = { zone: "cn" };
    expect(imagesOf(cluster({}), zone)).toContain("registry.cn-beijing.aliyuncs.com/kubesphereio/pause:3.9");
    expect(imagesOf(fixture("cluster"), zone)).toContain("hub.example.test:8080/kubesphere/pause:3.9");
    expect(imagesOf(config({ zone: "cn", image_registry: null }))).toContain(
      "hub.kubesphere.com.cn/kubernetes/pause:3.10",
    );
  });

  test("a Config with the old key names gets that release's names", () => {
    const auths = [{ repo: "other.test", username: "u", password: "p", insecure: false }];
    const old = config({
      dns: { coredns: null, dns_image: { tag: "v1.11.1" }, dns_domain: "old.local" },
      cri: { registry: { auths } },
    });
    expect(imagesOf(old)).toContain("harbor.example.test/registry.k8s.io/coredns/coredns:v1.11.1");
    expect(specOf(old).kubernetes.domain).toBe("old.local");
    expect(specOf(old).registries["other.test"]).toEqual({ username: "u", password: "p" });
  });

  test("kubeadm's imageRepository is flat", () => {
    expect(imagesOf(fixture("kkcluster-v4"))).toContain("registry.example.test/google_containers/coredns:v1.11.1");
    expect(notesOf("differs", fixture("kkcluster-v4"))).toContainEqual(expect.stringContaining("imageRepository"));
  });
});

describe("a Cluster", () => {
  const full = () => loadTexts([fixture("cluster-full")], { listFolder: () => ["ca.crt", "h.cert", "h.key"] }).document;

  test("has its hosts, roles and ranges, and no node where Harbor runs", () => {
    const { metadata, spec } = full();
    expect(metadata.name).toBe("prod-1");
    expect(spec.nodes).toEqual([
      {
        name: "node1",
        address: "192.0.2.11",
        internalAddress: "10.0.0.11",
        internalAddressV6: "fd00::11",
        roles: ["control-plane"],
        arch: "arm64",
      },
      { name: "node2", address: "10.0.0.12", internalAddressV6: "fd00::12", roles: ["control-plane"] },
      { name: "node3", address: "10.0.0.13", internalAddressV6: "fd00::13", roles: ["control-plane", "worker"] },
    ]);
    const file = (name) => ({ file: `/etc/docker/certs.d/harbor.example.test/${name}` });
    expect(spec.registries).toEqual({
      "harbor.example.test": {
        address: "10.0.0.5",
        username: "admin",
        password: "12345678",
        ca: file("ca.crt"),
        clientCert: file("h.cert"),
        clientKey: file("h.key"),
      },
    });
  });

  test("has its components' settings", () => {
    expect(full().spec.kubernetes).toMatchObject({
      domain: "prod.local",
      loadBalancer: { type: "kube-vip", address: "10.0.0.100" },
      apiServer: { extraArgs: { "feature-gates": "InPlacePodVerticalScaling=true", "oidc-required-claim": "a=b" } },
      etcd: { dataDir: "/data/etcd", extraArgs: { "quota-backend-bytes": "8589934592" } },
      kubelet: {
        extraArgs: { v: "2" },
        config: { failSwapOn: false, featureGates: { InPlacePodVerticalScaling: true, NodeSwap: true } },
      },
      kubeProxy: { config: { mode: "iptables", iptables: { masqueradeAll: true } } },
      network: {
        nodeMaskSizeV6: 120,
        values: {
          installation: {
            calicoNetwork: {
              mtu: 1440,
              bgp: "Enabled",
              ipPools: [{ encapsulation: "IPIPCrossSubnet" }, { encapsulation: "None" }],
            },
          },
        },
      },
    });
  });

  test("has its add-ons, with Helm's --set as values", () => {
    expect(full().spec.addons).toMatchObject([
      {
        name: "nfs",
        chart: { repository: "https://charts.example.test", name: "nfs-provisioner", version: "4.0.18" },
        values: {
          nfs: { port: 2049 },
          class: { default: true },
          labels: { "app.kubernetes.io/name": "007" },
          args: ["-v"],
          zones: ["a", "b"],
        },
      },
      {
        name: "nfs-manifests",
        namespace: "storage",
        manifests: [{ file: "extra.yaml" }, { url: "https://example.test/more.yaml" }],
      },
    ]);
  });

  test("lists what would be built otherwise, each with its line", () => {
    expect(notesOf("differs", fixture("cluster-full"))).toEqual([
      "19 spec.controlPlaneEndpoint.kubevip.mode",
      "21 spec.system.ntpServers",
      "28 spec.system.postInstall[0]",
      "32 spec.dns.coredns",
      "42 spec.kubernetes.containerManager",
      "56 spec.network.calico.ipAutoDetectionMethod",
      "58 spec.storage",
    ]);
    expect(notesOf("note", fixture("cluster-full"))).toEqual(
      expect.arrayContaining(["43 spec.kubernetes.cgroupDriver", "83"]),
    );
  });

  test("keeps a registry's node only if kkctl can run the registry", () => {
    expect(specOf(fixture("cluster")).nodes[1].roles).toEqual(["worker", "registry"]);
    const anonymous = specOf(fixture("cluster").replace(/^ +(username|password): .*\n/gm, ""));
    expect(anonymous.nodes[1].roles).toEqual(["worker"]);
    expect(anonymous.registries).toEqual({ "hub.example.test:8080": { plainHTTP: true, address: "10.0.0.12" } });
  });

  test("has etcd on hosts of its own, or outside, with its backups", () => {
    const own = specOf(cluster({ roleGroups: { etcd: ["node3"] }, etcd: { backupPeriod: 30, keepBackupNumber: 9 } }));
    expect(own.nodes.map(({ roles }) => roles)).toEqual([["control-plane"], ["worker"], ["worker", "etcd"]]);
    expect(own.kubernetes.etcd).toEqual({ backup: { schedule: "*:0/30", keep: 9 } });
    const external = { endpoints: ["https://10.0.0.7:2379"], caFile: "ca.pem" };
    expect(specOf(cluster({ etcd: { type: "external", external } })).kubernetes.etcd).toEqual({
      external: { endpoints: external.endpoints, ca: { file: "ca.pem" } },
    });
  });

  test("as KubeKey generates it needs no acknowledgement", () => {
    expect(notesOf("differs", fixture("cluster"))).toEqual([]);
  });

  test("has keys in any case, and a near miss stops apply", () => {
    const { document } = loadTexts([cluster({ Registry: { PrivateRegistry: "r.test", registryMirror: ["m.test"] } })]);
    expect(document.spec.images.registry).toBe("r.test");
    expect(document.metadata.notImported).toEqual({
      "spec.Registry.registryMirror": expect.stringContaining('"registryMirrors"'),
    });
  });

  test("of v1alpha1 has its DNS domain in clusterName", () => {
    expect(
      specOf(cluster({ kubernetes: { clusterName: "old.local" } }, "kubekey.kubesphere.io/v1alpha1")).kubernetes.domain,
    ).toBe("old.local");
  });

  test("is refused at its own lines and fields", () => {
    expect(refusalOf([fixture("cluster").replace("node[2:3]", "node[2:4]")])).toEqual([
      expect.stringMatching(/^16 spec\.roleGroups\.worker\[0\] no host is named "node4"/),
    ]);
    expect(refusalOf([fixture("cluster").replace("10.233.64.0/18", "10.233.64.0")])).toEqual([
      expect.stringMatching(/^33 spec\.network\.kubePodsCIDR /),
    ]);
  });
});

test("in an Inventory a host beats its group, which beats the inventory", () => {
  expect(specOf(fixture("inventory"), fixture("config"))).toMatchObject({
    ssh: { user: "ubuntu", key: { file: "~/.ssh/fleet" } },
    nodes: [
      {
        name: "cp1",
        address: "192.0.2.11",
        internalAddress: "10.0.0.11",
        roles: ["control-plane"],
        ssh: { port: 2201 },
      },
      {
        name: "w1",
        roles: ["worker"],
        labels: { zone: "a" },
        taints: [{ key: "gpu", value: "true", effect: "NoSchedule" }],
        ssh: { port: 2200 },
      },
    ],
  });
});

test("a Manifest gives a bundle's version, architectures, images and logins", () => {
  expect(specOf(fixture("manifest"))).toMatchObject({
    kubernetes: { version: "v1.30.3", network: { cniVersion: "v1.2.0" } },
    containerd: { version: "1.7.13" },
    bundle: { architectures: ["amd64", "arm64"] },
    registries: { "docker.io": { username: "me" } },
  });
  expect(imagesOf(fixture("manifest"))).toContain("docker.io/calico/cni:v3.27.3");
});

test("a Config's plugin gets its version, and its values from their text", () => {
  const cni = { type: "kubeovn", kubeovn_version: "v1.14.0", kubeovn: { values: "func: {ENABLE_LB: no}" } };
  expect(specOf(config({ cni })).kubernetes.network).toEqual({
    plugin: "kube-ovn",
    version: "v1.14.0",
    values: { func: { ENABLE_LB: false } },
  });
});

test("a Go template is not taken for a value", () => {
  const { document } = loadTexts([config({ dns: { domain: "{{ .name }}.local" } })]);
  expect(document.spec.kubernetes.domain).toBeUndefined();
  expect(document.metadata.notImported).toEqual({ "spec.dns.domain": expect.stringContaining("template") });
});

test("a KKCluster of v4 takes its version, ranges and files from its siblings", () => {
  expect(specOf(fixture("kkcluster-v4"))).toMatchObject({
    nodes: [
      { name: "a", internalAddress: "10.0.0.11", roles: ["control-plane"] },
      { name: "b", roles: ["worker"] },
    ],
    kubernetes: {
      version: "v1.30.3",
      domain: "edge.local",
      network: { podCIDR: "10.244.0.0/16" },
      loadBalancer: { type: "kube-vip" },
    },
    files: [{ path: "/etc/audit.yaml", mode: "0600", owner: "root", select: { roles: ["control-plane"] } }],
    packages: ["socat"],
  });
});

test("a file that lacks hosts or a version is written all the same, and says what to add", () => {
  const written = importTexts([
    fixture("kkcluster")
      .split("---")[0]
      .replace(/ {4}instances:[\s\S]*?(?= {2}registry)/, ""),
  ]);
  expect(written).toMatch(/# To add: .*`nodes`/);
  expect(written).toMatch(/# To add: .*kubernetes\.version/);
  expect(parse(written).spec.mirrors["registry.k8s.io"]).toEqual(["k8s-mirror.example.test"]);
});

test("part of a plan is merged over the import, nodes by name, and keeps its own lines", () => {
  const over =
    "kind: Plan\nspec:\n  kubernetes: {network: {plugin: bridge}}\n  nodes:\n  - {name: node2, arch: arm64}\n";
  const { plan } = loadTexts([fixture("cluster"), over]);
  expect(plan.spec.kubernetes).toMatchObject({ network: { plugin: "bridge" }, endpoint: { host: "lb.example.test" } });
  expect(plan.spec.nodes[1]).toMatchObject({ address: "192.0.2.12", arch: "arm64" });
  expect(plan.locate("nodes", 1, "arch")).toMatchObject({ file: "f2", line: 5 });
});

test("two clusters are not merged", () => {
  expect(refusalOf([fixture("cluster"), fixture("config")])).toEqual([expect.stringContaining("another cluster")]);
});

describe.each(NAMES)("%s", (name) => {
  test("gives the same plan directly and through the written one", () => {
    expect(loadTexts([importTexts([fixture(name)])]).document).toEqual(loadTexts([fixture(name)]).document);
  });

  test("loses no value: changing any one changes the plan or is noted", () => {
    const documents = fixture(name)
      .split(/^---\n/m)
      .map((part) => parse(part));
    const outcome = () => {
      const text = documents.map((document) => JSON.stringify(document)).join("\n---\n");
      try {
        return { plan: importTexts([text]), noted: loadTexts([text]).notes.map(({ source }) => source.field) };
      } catch (caught) {
        return { plan: caught.message, noted: [] };
      }
    };
    const original = outcome();
    const lost = [];
    const visit = (parent, path) => {
      for (const [key, value] of Object.entries(parent)) {
        const field = Array.isArray(parent)
          ? `${path}[${key}]`
          : /^[\w-]+$/.test(key)
            ? `${path}.${key}`
            : `${path}["${key}"]`;
        if (typeof value === "object") visit(value, field);
        if (typeof value === "object" || value === "") continue;
        parent[key] = { string: `x${value}`, number: value + 1, boolean: !value }[typeof value];
        const changed = outcome();
        parent[key] = value;
        const isNoted = [...original.noted, ...changed.noted].some(
          (noted) => noted.includes(".") && field.startsWith(noted),
        );
        if (changed.plan === original.plan && !isNoted) lost.push(field);
      }
    };
    for (const { spec } of documents) visit(spec ?? {}, "spec");
    expect(lost).toEqual([]);
  });
});
