import { create } from "@bufbuild/protobuf";
import { expect, it, vi } from "vitest";
import { distributionOf } from "../../../coordinator/compile/distributions.ts";
import { planFromDocument } from "../../../coordinator/plan/index.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { handlers } from "../index.ts";

// The socket is this machine's, whatever folder the host is confined to.
vi.mock("../../cri/client.ts", () => ({ isCriReady: async () => false }));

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

async function reset(context, kubernetes) {
  const nodes = ["control-plane", "worker"].map((role, at) => ({
    name: role,
    address: `192.0.2.${at + 1}`,
    roles: [role],
  }));
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: { nodes, kubernetes: { network: { plugin: "bridge" }, ...kubernetes } },
  });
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
