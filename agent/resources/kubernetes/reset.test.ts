import { create } from "@bufbuild/protobuf";
import { expect, it, vi } from "vitest";
import { distributionOf } from "../../../compile/core/plan.ts";
import { planFromDocument } from "../../../compile/load.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { K3S_DATA } from "../../../shared/k3s.ts";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { handlers } from "../index.ts";

// The socket is this machine's, whatever folder the host is confined to.
vi.mock("../../system/cri/client.ts", () => ({ isCriReady: async () => false }));

const DISTRIBUTIONS = [
  ["kubeadm", "v1.34.3"],
  ["k3s", "v1.34.3+k3s1"],
];
const MOUNTS = "/proc/self/mountinfo";

/** A worker whose volumes at `mounted` go away once they are unmounted. */
function worker(paths, mounted = []) {
  const files = {
    "/etc/kubernetes/kkctl/enlistment.json": JSON.stringify({ finished: true, kept: [] }),
    [MOUNTS]: mounted.map((path) => `1 1 0:1 / ${path} rw\n`).join(""),
    ...Object.fromEntries(paths.map((path) => [path, ""])),
  };
  const context = scriptedContext(files, async ([program]) => {
    if (program === "umount") await context.host.write(MOUNTS, "");
    return {};
  });
  return context;
}

function planOf(kubernetes) {
  const nodes = ["control-plane", "worker"].map((role, at) => ({
    name: role,
    address: `192.0.2.${at + 1}`,
    roles: [role],
  }));
  return planFromDocument({
    metadata: { name: "p" },
    spec: { nodes, kubernetes: { network: { plugin: "bridge" }, ...kubernetes } },
  });
}

async function reset(context, kubernetes) {
  const plan = planOf(kubernetes);
  const [{ kind }] = distributionOf(plan).reset({ plan, node: plan.spec.nodes[1], facts: create(FactsSchema) });
  await handlers[kind.case].run(kind.value, context);
}

it.each(DISTRIBUTIONS)("%s: leaves what else is on the kubelet's disk", async (distribution, version) => {
  const context = worker(["/data/pods/a/etc-hosts", "/data/database/table"]);
  await reset(context, { distribution, version, kubelet: { dataDir: "/data" } });
  expect(await context.host.list("/data")).toEqual(["database"]);
});

it.each(DISTRIBUTIONS)(
  "%s: clears a kubelet's folder behind a link, and keeps the link",
  async (distribution, version) => {
    const context = worker(
      ["/data/pods/a/etc-hosts", "/data/pki/kubelet.key", "/data/database/table"],
      ["/data/pods/a/volume"],
    );
    await context.host.symlink("/data", "/var/lib/kubelet");
    await reset(context, { distribution, version });
    expect(context.ran).toContain("umount /data/pods/a/volume");
    expect(await context.host.list("/data")).toEqual(["database"]);
    expect(await context.host.readLink("/var/lib/kubelet")).toBe("/data");
  },
);

it("does not take the data from under pods that it cannot stop, as containerd is down", async () => {
  const data = "/var/lib/kubelet/pods/a/etc-hosts";
  const context = worker(["/run/containerd/io.containerd.runtime.v2.task/k8s.io/abc/init.pid", data]);
  await expect(reset(context, { version: "v1.34.3" })).rejects.toThrow("pods still run");
  expect(context.ran).toContain("systemctl start containerd.service");
  expect(await context.host.stat(data)).toBeDefined();
});

it.each(DISTRIBUTIONS)("%s: leaves the address leases of another runtime", async (distribution, version) => {
  const ours = "/var/lib/cni/networks/kkctl/10.244.0.2";
  const [alone, shared] = [worker([ours]), worker([ours, "/var/lib/cni/networks/podman/10.88.0.2"])];
  for (const context of [alone, shared]) await reset(context, { distribution, version });
  expect(await alone.host.stat("/var/lib/cni")).toBeUndefined();
  expect(await shared.host.list("/var/lib/cni/networks")).toEqual(["podman"]);
});

const UID = "0f2b7c1e-5d3a-4b8c-9e6f-1a2b3c4d5e6f";

async function expectOnly(theirs, ours, act) {
  const context = worker([...theirs, ...ours]);
  await act(context);
  const all = [...theirs, ...ours];
  const found = await Promise.all(all.map((path) => context.host.stat(path)));
  expect(all.filter((_, index) => found[index])).toEqual(theirs);
}

it("leaves what else is on an adopted worker's disk", () =>
  expectOnly(["/data/database/table", "/etc/kubernetes/pki/oidc.crt"], [`/data/pods/${UID}/x`], async (context) => {
    const plan = planOf({ version: "v1.34.3", kubelet: { dataDir: "/data" } });
    const facts = create(FactsSchema, { kubernetes: { joined: true } });
    const { kind } = distributionOf(plan).retire({ plan, node: plan.spec.nodes[1], facts }).at(-1);
    await handlers[kind.case].run(kind.value, context);
  }));

it.each(DISTRIBUTIONS)("%s: leaves others' files in folders that have the kubelet's names", (distribution, version) =>
  expectOnly(
    ["/data/checkpoints/model.pt", "/data/plugins/game/mod.jar", "/data/pods/episode/1.mp3"],
    [`/data/pods/${UID}/x`, "/data/plugins/kubernetes.io/x", "/data/plugins/disk.example.test/csi.sock"],
    (context) => reset(context, { distribution, version, kubelet: { dataDir: "/data" } }),
  ),
);

it.each(DISTRIBUTIONS)("%s: leaves others' files in the usual folders", (distribution, version) =>
  expectOnly(
    ["/var/lib/kubelet/seccomp/audit.json", "/var/lib/kubelet/database/table", "/var/lib/cni/bin/plugin"],
    ["/var/lib/kubelet/config.yaml", "/var/lib/kubelet/plugins/any/state", "/var/lib/cni/results/one"],
    (context) => reset(context, { distribution, version }),
  ),
);

it("leaves others' files beside kubeadm's", () =>
  expectOnly(
    ["pki/oidc.crt", "pki/etcd/backup.key", "tmp/notes"].map((name) => `/etc/kubernetes/${name}`),
    ["pki/ca.key", "pki/sa.pub", "pki/etcd/peer.crt", "tmp/kubeadm-backup-etcd-1/db"].map(
      (name) => `/etc/kubernetes/${name}`,
    ),
    (context) => reset(context, { version: "v1.34.3" }),
  ));

it("leaves others' files beside k3s's", () =>
  expectOnly(
    ["database/table", "server/manifests/own.yaml", "agent/etc/containerd/config.toml.tmpl"].map(
      (name) => `${K3S_DATA}/${name}`,
    ),
    ["data/abc/bin/k3s", "server/manifests/coredns.yaml", "agent/etc/containerd/config.toml"].map(
      (name) => `${K3S_DATA}/${name}`,
    ),
    (context) => reset(context, { distribution: "k3s", version: "v1.34.3+k3s1" }),
  ));
