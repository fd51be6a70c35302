import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { planFromDocument } from "../plan/index.ts";
import { freshHost } from "./fresh-host.ts";
import { kubeadm } from "./kubeadm/index.ts";
import { compileNode, nodeArtifacts, stepsOf } from "./program.ts";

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

it("clears only the kubelet's own entries from a data folder that the plan chose", () => {
  const [{ kind }] = kubeadm.reset(targetOf({}, { kubelet: { dataDir: "/data" } }));
  expect(kind.value.folders).toContain("/data/pods");
  expect(kind.value.folders).not.toContain("/data");
});
