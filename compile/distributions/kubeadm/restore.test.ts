import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { BlobSchema } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { planFromDocument } from "../../load.ts";
import { freshHost } from "../../preview/fresh-host.ts";
import { kubeadm } from "./index.ts";

function targetOf(version, etcd = {}) {
  const nodes = [{ name: "cp", address: "192.0.2.1", roles: ["control-plane", "etcd"] }];
  const kubernetes = { version, network: { plugin: "none" }, etcd };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } });
  return { ...freshHost(plan, plan.spec.nodes[0], "arm64"), resolved: { addresses: new Map() } };
}

const unpacking = (target) => kubeadm.restore(create(BlobSchema), "token")[0].steps(target)[0].kind.value;

it.each([
  ["v1.25.3", "etcd:3.5.4-0", "etcdctl", false],
  ["v1.29.0", "etcd:3.5.10-0", "etcdctl", true],
  ["v1.33.4", "etcd:3.5.21-0", "etcdctl", true],
  ["v1.34.3", "etcd:3.6.5-0", "etcdutl", true],
])("restores Kubernetes %s with a program that %s has", (version, image, program, bumps) => {
  const step = unpacking(targetOf(version));
  expect([step.image, step.argv[0]]).toEqual([`registry.k8s.io/${image}`, program]);
  expect(step.argv.includes("--mark-compacted")).toBe(bumps);
});

it("takes etcdutl from the release where the image has none, and runs it on the host", () => {
  const release = create(BlobSchema, { digest: "release" });
  const [unpack] = kubeadm.restore(create(BlobSchema), "token", new Map([["cp", release]]));
  const step = unpack.steps(targetOf("v1.34.1"))[0].kind.value;
  expect([step.image, step.argv[0], step.release]).toEqual(["", "etcdutl", release]);
});
