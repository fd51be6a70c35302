import { describe, expect, it } from "vitest";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { kubeadmImageSettings } from "../distributions/kubeadm/images.ts";
import { planFromDocument } from "../load.ts";
import { freshHost } from "../preview/fresh-host.ts";
import { imagesOn, planImages } from "./planned.ts";

const nodes = [
  { name: "cp", address: "192.0.2.1", roles: ["control-plane"] },
  { name: "w", address: "192.0.2.2", roles: ["worker"] },
];
const planOf = (images, kubernetes = {}) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: { nodes, images, kubernetes: { version: "v1.34.3", network: { plugin: "none" }, ...kubernetes } },
  });
const names = (images) => images.map(({ ref }) => formatImageRef(ref));

describe("image names", () => {
  it.each([
    ["1.22.16", "k8s.gcr.io"],
    ["1.22.17", "registry.k8s.io"],
    ["1.23.14", "k8s.gcr.io"],
    ["1.23.15", "registry.k8s.io"],
    ["1.24.8", "k8s.gcr.io"],
    ["1.24.9", "registry.k8s.io"],
    ["1.25.0", "registry.k8s.io"],
  ])("of Kubernetes %s are on %s, with CoreDNS's folder spelled out", (version, host) => {
    expect(kubeadmImageSettings(planOf({}, { version }))).toMatchObject({
      imageRepository: host,
      dns: { imageRepository: `${host}/coredns` },
      pause: expect.stringContaining(`${host}/pause:`),
    });
  });

  const digest = `sha256:${"a".repeat(64)}`;
  it.each([
    [{}, "registry.k8s.io/pause:3", "hub.test/kubernetes/pause:3"],
    [{}, "redis", "hub.test/library/redis:latest"],
    [{}, `quay.io/a/b:1@${digest}`, `hub.test/a/b:1@${digest}`],
    [{ registry: "hub.test:8080/site" }, "quay.io/a/b:1", "hub.test:8080/site/a/b:1"],
    [{ namespace: "platform" }, "quay.io/a/b/c:1", "hub.test/platform/c:1"],
    [{ namespace: "platform" }, "hub.test/team/app:1", "hub.test/team/app:1"],
    [{ rewrite: { "docker.io": "hub", "docker.io/calico": "net" } }, "calico/node:1", "hub.test/net/node:1"],
    [{ rewrite: { "docker.io/calico": "net" } }, "calico-x/node:1", "hub.test/calico-x/node:1"],
    [{ rewrite: { "k8s.gcr.io": "k8s" } }, "registry.k8s.io/a:1", "hub.test/k8s/a:1"],
  ])("with %j, %s is %s", (naming, source, ref) => {
    expect(names(planImages(planOf({ registry: "hub.test", ...naming, extra: [source] })))).toContain(ref);
  });

  it("take the plan's tags first", () => {
    expect(
      kubeadmImageSettings(planOf({}, { etcd: { imageTag: "3.5.16-0" }, pause: { imageTag: "9" } })),
    ).toMatchObject({
      etcd: { imageTag: "3.5.16-0" },
      pause: "registry.k8s.io/pause:9",
    });
  });

  it.each([
    [
      { registry: "hub.test", extra: ["quay.io/a/b:1", "ghcr.io/a/b:1"] },
      "quay.io/a/b:1 and ghcr.io/a/b:1 would both be named",
    ],
    [{ registry: "hub.test", rewrite: { "registry.k8s.io/kube-proxy": "x/kube-proxy" } }, "kubeadm cannot be told"],
    [{ registry: "hub.test", rewrite: { calico: "net" } }, "matches no image"],
    [{ registry: "harbor" }, "Docker Hub"],
    [{ namespace: "platform" }, "needs images.registry"],
  ])("%j is refused", (images, message) => expect(() => planOf(images)).toThrow(message));

  it("a worker needs only what runs on it", () => {
    const plan = planOf({
      prepull: ["a.test/all:1", { image: "a.test/cp:1", select: { roles: ["control-plane"] } }],
      extra: ["a.test/no:1"],
    });
    expect(names(imagesOn(freshHost(plan, plan.spec.nodes[1], "amd64")))).toEqual([
      "registry.k8s.io/kube-proxy:v1.34.3",
      "registry.k8s.io/pause:3.10.1",
      "registry.k8s.io/coredns/coredns:v1.12.1",
      "a.test/all:1",
    ]);
  });
});

it("lists the images of the newest Kubernetes without its kubeadm", () => {
  expect(names(planImages(planOf({}, { version: "v1.37.1" })))).toEqual(
    expect.arrayContaining(
      ["etcd:3.7.0-0", "coredns/coredns:v1.14.6", "pause:3.10.2"].map((image) => `registry.k8s.io/${image}`),
    ),
  );
});
