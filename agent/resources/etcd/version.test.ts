import { expect, it } from "vitest";
import { folderHost } from "../../../test/support/folder-host.ts";
import { etcdVersion } from "./version.ts";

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
