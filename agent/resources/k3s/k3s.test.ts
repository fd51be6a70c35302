import { expect, it } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { k3sEnter, k3sInvite } from "./join.ts";
import { k3sReset, podProcesses, refuseLossOfQuorum } from "./leave.ts";
import { k3sFacts } from "./node.ts";
import { k3sRestore } from "./restore.ts";

const DATA = "/var/lib/rancher/k3s";
const RECORDS = "/etc/rancher/k3s/kkctl";
const CA = `K10${"a".repeat(64)}::`;
const reset = { kubeletData: ["/var/lib/kubelet"], backupFolder: "/var/backups/etcd" };
const entering = (fields) => ({ config: "cluster-init: true\n", timeoutSeconds: 7, reset, ...fields });

async function invitation(server) {
  const files = { [`${DATA}/server/token`]: `${CA}server:admin\n`, [`${RECORDS}/agent-token`]: "plain\n" };
  const outputs = {};
  const output = (name, value) => Object.assign(outputs, { [name]: value });
  await k3sInvite.run({ server }, { ...scriptedContext(files), output });
  return outputs;
}

it("makes two tokens that only root can read, and gives neither to a program", async () => {
  const context = scriptedContext({});
  await k3sEnter.run(entering({ server: true, first: true }), context);
  const paths = [`${RECORDS}/token`, `${RECORDS}/agent-token`];
  const tokens = await Promise.all(paths.map((path) => context.host.readText(path)));
  expect(new Set(tokens.filter((token) => /^[0-9a-f]{64}\n$/.test(token))).size).toBe(2);
  for (const path of paths) expect((await context.host.stat(path)).mode).toBe(0o600);
  expect(context.ran).toEqual(["systemctl reset-failed -- k3s.service", "systemctl start -- k3s.service"]);
  expect(await k3sEnter.guard(entering({ first: true }), context)).toBeUndefined();
});

it("gives a worker the agents' token with the CA's hash, and a server both tokens", async () => {
  const worker = { ...scriptedContext({}), inputs: await invitation(false) };
  expect(JSON.stringify(worker.inputs)).not.toContain("admin");
  await k3sEnter.run(entering({}), worker);
  expect(await worker.host.readText(`${RECORDS}/token`)).toBe(`${CA}node:plain\n`);
  const server = { ...scriptedContext({}), inputs: await invitation(true) };
  await k3sEnter.run(entering({ server: true }), server);
  expect(await server.host.readText(`${RECORDS}/token`)).toBe(`${CA}server:admin\n`);
  expect(await server.host.readText(`${RECORDS}/agent-token`)).toBe("plain\n");
});

it("stops an agent that misses the deadline, and does not count it as joined", async () => {
  const hangs = async (argv) => (argv[1] === "start" ? Promise.reject(new Error("timed out")) : {});
  const context = { ...scriptedContext({}, hangs), inputs: await invitation(false) };
  await expect(k3sEnter.run(entering({}), context)).rejects.toThrow("k3s-agent.service did not start within 7 s");
  expect(context.ran.at(-1)).toBe("systemctl stop --no-block k3s-agent.service");
  expect(await k3sFacts(context.host)).toBeUndefined();
});

it("neither enters nor resets a k3s that it did not start", async () => {
  const context = scriptedContext({ [`${DATA}/server/db/state.db`]: "" });
  await expect(k3sEnter.guard(entering({}), context)).rejects.toThrow("another k3s cluster");
  expect(await k3sReset.guard(reset, context)).toBeUndefined();
  expect(await k3sFacts(context.host)).toMatchObject({ joined: true, managed: false });
});

it("keeps volumes, and snapshots with the token that they need, through a reset", async () => {
  const kept = [`${DATA}/storage/pvc-1/file`, `${DATA}/server/db/snapshots/one`];
  const gone = [`${DATA}/server/db/etcd/name`, `${DATA}/server/token`, `${DATA}/agent/kubelet.kubeconfig`];
  gone.push(`${RECORDS}/state`, "/etc/rancher/k3s/k3s.yaml", "/var/lib/kubelet/pods/a");
  const context = scriptedContext(Object.fromEntries([...kept, ...gone].map((path) => [path, "joined"])));
  await k3sReset.run(reset, context);
  for (const path of kept) expect(await context.host.stat(path), path).toBeDefined();
  for (const path of gone) expect(await context.host.stat(path), path).toBeUndefined();
  expect(await context.host.list(`${DATA}/server/db/snapshots`)).toContainEqual(expect.stringMatching(/^\.token-/));
});

it("restores with no server to join, which k3s would refuse, and keeps the other servers' data", async () => {
  const entry = "/etc/rancher/k3s/config.yaml.d/10-kkctl-entry.yaml";
  const seen = [];
  const files = { [entry]: "server: https://192.0.2.1:6443\n", [`${DATA}/server/db/etcd/name`]: "" };
  const first = scriptedContext(files, async (argv) => {
    seen.push(await first.host.readText(entry), await first.host.readText(argv.at(-1).split("=")[1]));
  });
  await k3sRestore.run({ snapshot: {}, config: "cluster-init: true\n" }, { ...first, openBlob: () => "snapshot" });
  expect(first.ran).toEqual([expect.stringContaining("k3s server --cluster-reset ")]);
  expect(first.ran[0], "with S3 in config.yaml, the path would be sought there").toContain(" --etcd-s3=false ");
  expect(seen).toEqual(["cluster-init: true\n", "snapshot"]);
  const other = scriptedContext(files);
  await k3sRestore.run({ config: "server: https://192.0.2.2:6443\n" }, other);
  expect(other.ran).toEqual([expect.stringMatching(/^mv .*db\/etcd .*db\/etcd-old-\d+$/)]);
});

it("finds the processes of k3s's pods, and none of another containerd's", async () => {
  const parents = { 10: 1, 11: 10, 12: 11, 20: 1, 21: 20 };
  const files = Object.entries(parents).map(([pid, parent]) => [`/proc/${pid}/status`, `Name:\tx\nPPid:\t${parent}\n`]);
  const { host } = scriptedContext(Object.fromEntries(files));
  await host.symlink(`${DATA}/data/abc/bin/containerd-shim-runc-v2`, "/proc/10/exe");
  await host.symlink("/usr/bin/containerd-shim-runc-v2", "/proc/20/exe");
  expect(await podProcesses(host)).toEqual([10, 11, 12]);
});

it("lets a server go only if most of the others are ready", () => {
  const servers = (...ready) =>
    ready.map((is, index) => ({
      metadata: { name: `s${index}` },
      status: { conditions: [{ type: "Ready", status: is ? "True" : "Unknown" }] },
    }));
  expect(() => refuseLossOfQuorum("s0", servers(true, true, false))).toThrow("no quorum without s0: s2");
  expect(() => refuseLossOfQuorum("s2", servers(true, true, false))).not.toThrow();
  expect(() => refuseLossOfQuorum("worker", servers(true, false))).not.toThrow();
});
