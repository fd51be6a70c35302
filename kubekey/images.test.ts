import { parse as parseToml } from "smol-toml";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { planImages } from "../compile/images/planned.ts";
import { formatImageRef } from "../shared/registry/reference.ts";
import { fixture, loadTexts, renderedFiles } from "../test/import/load.ts";
import { cluster, config, imagesOf, NO_STORAGE, notesOf, specOf } from "../test/import/samples.ts";

describe("reported faults, written as KubeKey's users wrote them", () => {
  test("a Config alone lists images from four registries, under KubeKey's names", () => {
    expect(
      planImages(loadTexts([fixture("config") + NO_STORAGE]).plan).map(({ source, ref }) =>
        [source, ref].map(formatImageRef).join(" "),
      ),
    ).toEqual([
      ...["apiserver", "controller-manager", "scheduler", "proxy"].map(
        (name) => `registry.k8s.io/kube-${name}:v1.33.4 harbor.example.test/kubernetes/kube-${name}:v1.33.4`,
      ),
      "registry.k8s.io/pause:3.10 harbor.example.test/kubernetes/pause:3.10",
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
