import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished } from "vitest";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { K3S_NODE_KUBECONFIG } from "../../shared/k3s.ts";
import { KUBELET_KUBECONFIG } from "../../shared/kubeadm.ts";
import { folderHost } from "../../test/support/folder-host.ts";
import { createAuthority, loopback, tempDir } from "../../test/support/index.ts";
import { etcdVersion, nodeHealth } from "./kubernetes.ts";

/** A kubeconfig for a server that has every node as NotReady. */
async function kubeconfig() {
  const ca = await createAuthority(tempDir());
  const issued = await ca.issue(["127.0.0.1"]);
  const [caPem, cert, key] = await Promise.all([ca.cert, issued.cert, issued.key].map((path) => readFile(path)));
  const node = { status: { conditions: [{ type: "Ready", status: "False", message: "no network" }] } };
  const { port, close } = await loopback().listen(
    createServer({ cert, key }, (_, out) => out.end(JSON.stringify(node))),
  );
  onTestFinished(close);
  const cluster = { server: `https://127.0.0.1:${port}`, "certificate-authority-data": caPem.toString("base64") };
  return JSON.stringify({ clusters: [{ cluster }], users: [{ user: {} }] });
}

it.each([
  ["k3s's", { managed: true, k3s: true }, [K3S_NODE_KUBECONFIG], ["the node is not Ready: no network"]],
  ["an adopted", {}, [KUBELET_KUBECONFIG, "/etc/kubernetes/kkctl/adopted"], ["the node is not Ready: no network"]],
  ["someone else's", {}, [KUBELET_KUBECONFIG], []],
])("the health of a NotReady node in %s cluster", async (_, kubernetes, paths, messages) => {
  const text = await kubeconfig();
  const host = folderHost(Object.fromEntries(paths.map((path) => [path, text])));
  const facts = create(FactsSchema, { membership: { node: "n1" }, kubernetes: { joined: true, ...kubernetes } });
  expect((await nodeHealth(facts, host)).map(({ message }) => message)).toEqual(messages);
});

it.each([
  ["registry.k8s.io/etcd:3.5.21-0", "v3.5.21"],
  ["10.0.0.1:5000/coreos/etcd:v3.6.5", "v3.6.5"],
  [`r.test/etcd:3.6.5-0@sha256:${"1".repeat(64)}`, "v3.6.5"],
  ["r.test:5000/etcd:site", undefined],
])("reads the release of a static pod of %s", async (image, version) => {
  const host = folderHost({ "/etc/kubernetes/manifests/etcd.yaml": `spec:\n  containers:\n    image: ${image}\n` });
  expect(await etcdVersion(host)).toBe(version);
});

it("reads that of a member under systemd", async () => {
  const unit = "[Service]\nExecStart=/usr/local/lib/kkctl-etcd/etcd-v3.5.16-linux-amd64/etcd --name=e1\n";
  expect(await etcdVersion(folderHost({ "/etc/systemd/system/kkctl-etcd.service": unit }))).toBe("v3.5.16");
});
