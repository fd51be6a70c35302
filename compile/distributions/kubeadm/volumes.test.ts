import { expect, it } from "vitest";
import { planFromDocument } from "../../load.ts";
import { clusterConfiguration } from "./config.ts";

function mountsOf(kubernetes, section = "apiServer") {
  const nodes = [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }];
  const spec = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const { extraVolumes } = clusterConfiguration({ plan, node: plan.spec.nodes[0], resolved: {} })[section];
  expect(new Set(extraVolumes?.map(({ name }) => name)).size).toBe(extraVolumes?.length ?? 0);
  return extraVolumes?.map(({ mountPath, readOnly, pathType = "" }) =>
    `${mountPath} ${readOnly ? "ro" : "rw"} ${pathType}`.trim(),
  );
}

it.each([
  [
    { "audit-policy-file": "/etc/site/audit.yaml", "audit-log-path": "/var/log/site/audit.log" },
    ["/etc/site ro DirectoryOrCreate", "/var/log/site rw DirectoryOrCreate"],
  ],
  [{ "audit-policy-file": "/audit/policy.yaml", "audit-log-path": "/audit/log" }, ["/audit rw DirectoryOrCreate"]],
  [{ "encryption-provider-config": "/etc/kubernetes/enc.yaml" }, ["/etc/kubernetes/enc.yaml ro File"]],
  [{ "tls-sni-cert-key": "/etc/a.crt,/etc/a.key:a.test,b.test" }, ["/etc/a.crt ro File", "/etc/a.key ro File"]],
  [
    { "oidc-ca-file": "/etc/kubernetes/pki/oidc.crt", "etcd-prefix": "/other", "audit-log-path": "/dev/stdout" },
    undefined,
  ],
])("mounts what the API server needs for %j", (extraArgs, mounts) => {
  expect(mountsOf({ apiServer: { extraArgs } })).toEqual(mounts);
});

it("gives the scheduler what only the other pods have from kubeadm", () => {
  const extraArgs = { "client-ca-file": "/etc/kubernetes/pki/ca.crt", kubeconfig: "/etc/kubernetes/scheduler.conf" };
  expect(mountsOf({ scheduler: { extraArgs } }, "scheduler")).toEqual(["/etc/kubernetes/pki/ca.crt ro File"]);
});

it("keeps the volumes that the plan gives, and adds none for a path that they cover", () => {
  const extraVolumes = [{ name: "theirs", hostPath: "/srv/policy", mountPath: "/etc/site", readOnly: true }];
  const apiServer = {
    extraArgs: { "audit-policy-file": "/etc/site/a.yaml" },
    extraVolumes: [{ hostPath: "/run/kms" }],
  };
  const kubeadm = { clusterConfiguration: { apiServer: { extraVolumes } } };
  expect(mountsOf({ apiServer, kubeadm })).toEqual(["/etc/site ro", "/run/kms rw"]);
});
