import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { BlobSchema } from "../shared/gen/kkctl/v1/common_pb.ts";
import { kubeadm } from "./distributions/kubeadm/index.ts";
import { planFromDocument } from "./load.ts";
import { compileNode, nodeArtifacts, stepsOf } from "./node.ts";
import { freshHost } from "./preview/fresh-host.ts";

function targetOf(spec, kubernetes = {}) {
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "cp", address: "192.0.2.1", roles: ["control-plane"] }],
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...kubernetes },
      ...spec,
    },
  });
  const surveyed = freshHost(plan, plan.spec.nodes[0], "amd64");
  const blobs = new Map(nodeArtifacts(surveyed).map(({ key }) => [key, create(BlobSchema, { digest: key })]));
  return { ...surveyed, resolved: { addresses: new Map(), podSubnets: new Map(), blobs } };
}

const file = (path, block = false) => ({ files: [{ path, content: "x", block }] });

it.each([
  [file("/etc/kkctl/kubelet.yaml"), "/etc/kkctl/kubelet.yaml"],
  [file("/etc/systemd/system/kubelet.service", true), "kubelet.service"],
  [file("/etc/hosts"), "/etc/hosts"],
  [file("/etc/containerd/config.toml"), "config.toml"],
  [file("/etc/kubernetes/manifests/kube-apiserver.yaml"), "kube-apiserver.yaml"],
  [{ services: [{ name: "kubelet", running: false }] }, "kubelet.service"],
  [{ sysctls: { "net.ipv4.ip_forward": "0" } }, "net.ipv4.ip_forward"],
])("refuses a plan that would fight kkctl over a file, a unit or forwarding (%#)", (spec, name) => {
  expect(() => compileNode(targetOf(spec))).toThrow(name);
});

it("lets a plan add a block beside kkctl's, and ask for a unit that kkctl runs anyway", () => {
  const { install, settle } = compileNode(targetOf({ ...file("/etc/hosts", true), services: ["kubelet"] }));
  const ids = stepsOf({ install, settle }).map(({ id }) => id);
  expect(ids).toEqual([...new Set(ids)]);
  expect(settle.map(({ id }) => id)).toContain("service:kubelet.service");
});

it.each([
  ["enforcing", true],
  ["permissive", true],
  ["disabled", false],
])("gives a node on which SELinux is %s the step for it: %s", (selinux, expected) => {
  const target = targetOf({ selinux: "Permissive" });
  target.facts.host.selinux = selinux;
  expect(compileNode(target).install.some(({ kind }) => kind.case === "selinuxPermissive")).toBe(expected);
});

/** The packages and modules of a node, in order. */
function kernelAndPackages(host, { owned = [], bundle } = {}) {
  const target = targetOf({});
  Object.assign(target.facts.host, { packageManager: "dnf", ...host });
  target.facts.owned = owned;
  target.resolved.bundle = bundle && { images: [], kubeadmImages: {}, packageSets: [{ arch: "amd64", ...bundle }] };
  return stepsOf(compileNode(target)).flatMap(({ kind }) => {
    if (kind.case === "kernelModule") return [kind.value.name];
    if (kind.case !== "packages") return [];
    const from = kind.value.repository.length > 0 ? " (bundled)" : "";
    return kind.value.packages.map(({ name, version }) => `${name} ${version}`.trim() + from);
  });
}

it.each([
  ["rocky", "8.10", "iptables"],
  ["rocky", "9.5", "iptables-nft"],
  ["rhel", "10.0", "iptables-nft"],
  ["fedora", "43", "iptables-nft"],
  ["amzn", "2", "iptables"],
  ["amzn", "2023", "iptables-nft"],
  ["openEuler", "24.03", "iptables"],
  ["kylin", "V10", "iptables"],
])("asks %s %s for %s", (osId, osVersion, name) => {
  expect(kernelAndPackages({ osId, osVersion })).toEqual(expect.arrayContaining(["conntrack-tools", name, "iproute"]));
});

it("keeps to the name under which a node or a bundle has iptables", () => {
  const rocky = { osId: "rocky", osVersion: "9.5" };
  const iptables = (...args) => kernelAndPackages(...args).filter((name) => name.startsWith("iptables"));
  const installed = { ...rocky, programs: { iptables: "/usr/sbin/iptables" } };
  expect(iptables(installed)).toEqual([]);
  for (const name of ["iptables", "iptables-nft"]) {
    expect(iptables(installed, { owned: [`packages:${name}`] })).toEqual([name]);
    const bundle = { os: "rocky", version: "9", manager: "dnf", packages: [name], files: [{ path: "a.rpm" }] };
    expect(iptables(rocky, { bundle })).toEqual([`${name} (bundled)`]);
  }
});

it.each([
  ["openEuler", "24.03", "openeuler", "24.03", true],
  ["kylin", "V10", "kylin", "v10", true],
  ["amzn", "2023", "amzn", "2", false],
])("on %s %s, a bundle for %s %s serves: %s", (osId, osVersion, os, version, serves) => {
  const bundle = { os, version, manager: "dnf", packages: ["iproute"], files: [{ path: "a.rpm" }] };
  expect(kernelAndPackages({ osId, osVersion }, { bundle })).toContain(serves ? "iproute (bundled)" : "iproute");
});

it("selects openEuler however the plan capitalises it", () => {
  const target = targetOf({ packages: [{ name: "jq", select: { os: "openeuler" } }] });
  target.facts.host.osId = "openEuler";
  expect(stepsOf(compileNode(target)).map(({ id }) => id)).toContain("packages:plan");
});

it.each([
  ["6.12.0-124.52.2.el10_1.x86_64", "kernel-modules-extra 6.12.0-124.52.2.el10_1"],
  ["6.12.0-55.9.1.el10_0.x86_64_v2", "kernel-modules-extra 6.12.0-55.9.1.el10_0"],
  ["6.12.0-55.12.1.el10_0.0.1.aarch64+64k", "kernel-64k-modules-extra 6.12.0-55.12.1.el10_0.0.1"],
  ["6.12.0-150.el10.aarch64", "kernel-modules-extra 6.12.0-150.el10"],
  ["5.14.0-503.14.1.el9_5.x86_64", "overlay"],
  ["6.12.0-100.28.2.el10uek.x86_64", "overlay"],
  ["6.16.1-1.el10.elrepo.x86_64", "overlay"],
])("on the kernel %s, starts with %s", (kernel, first) => {
  expect(kernelAndPackages({ kernel })[0]).toBe(first);
});

it("clears only the kubelet's own entries from a data folder that the plan chose", () => {
  const [{ kind }] = kubeadm.reset(targetOf({}, { kubelet: { dataDir: "/data" } }));
  expect(kind.value.folders).toContain("/data/pods");
  expect(kind.value.folders).not.toContain("/data");
});
