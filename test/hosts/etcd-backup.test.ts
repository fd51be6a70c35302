import { readdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { expect, it } from "vitest";
import { backupJob } from "../../compile/distributions/kubeadm/maintenance.ts";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost } from "../../compile/preview/fresh-host.ts";
import { rustCoreutilsTree, toolsTree } from "../lab/cache/debian.ts";
import { describeLab, eventually, tempDir } from "../support/index.ts";
import { startEtcd } from "./loopback-etcd.ts";

const COREUTILS = "base64 cut date head mkdir mv od rm sha256sum sort split sync tail tr".split(" ");

/** A PATH on which they come before the machine's own. */
async function withRustCoreutils() {
  const [tree, folder] = [await rustCoreutilsTree(), tempDir("bin")];
  const libraries = join(tree, "usr/lib/x86_64-linux-gnu");
  const program = `${libraries}/ld-linux-x86-64.so.2 --library-path ${libraries} ${tree}/usr/bin/coreutils`;
  for (const name of COREUTILS) {
    await writeFile(join(folder, name), `#!/bin/sh\nexec ${program} ${name} "$@"\n`, { mode: 0o755 });
  }
  return `${folder}:${process.env.PATH}`;
}

/** Debian has no release from 0.2 to 0.4, whose base64 refuses padding before the end. This makes its own do so. */
async function withStrictBase64() {
  const [rest, folder] = [await withRustCoreutils(), tempDir("bin")];
  const script = `#!/bin/sh
input=$(tr -d '\\n')
case $input in *=[!=]*) echo "base64: error: invalid input" >&2; exit 1 ;; esac
printf %s "$input" | PATH='${rest}' base64 "$@"
`;
  await writeFile(join(folder, "base64"), script, { mode: 0o755 });
  return `${folder}:${rest}`;
}

function backupScript() {
  const nodes = [{ name: "cp", address: "192.0.2.1", roles: ["control-plane"] }];
  const kubernetes = { version: "v1.34.3", network: { plugin: "none" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } });
  return backupJob({ ...freshHost(plan, plan.spec.nodes[0], "amd64"), resolved: { addresses: new Map() } }).script;
}

describeLab("the backup script", () => {
  it.each([
    ["the machine's coreutils", async () => process.env.PATH],
    ["the coreutils in Rust", withRustCoreutils],
    ["a base64 that takes padding only at the end", withStrictBase64],
  ])("saves a snapshot that etcd restores, with %s", async (_, pathOf) => {
    const [{ access }] = await startEtcd(1);
    const { url, caFile, certFile, keyFile } = access;
    const put = JSON.stringify({ key: "a2V5", value: Buffer.alloc(300_000, "value").toString("base64") });
    const curl = ["-sSf", "--noproxy", "*", "--cacert", caFile, "-d@-", `${url}/v3/kv/put`];
    await eventually(() => execa("curl", curl, { input: put }));

    const folder = tempDir("snapshots");
    const args = ["-c", backupScript(), "backup", folder, "1", url, caFile, certFile, keyFile];
    await execa("sh", args, { env: { PATH: await pathOf() } });

    const saved = (await readdir(folder)).filter((name) => !name.startsWith("."));
    expect(saved).toEqual([expect.stringMatching(/^etcd-\d{8}T\d{6}Z\.db$/)]);
    const restore = ["snapshot", "restore", join(folder, saved[0]), `--data-dir=${folder}/data`];
    await execa(join(await toolsTree(), "usr/bin/etcdutl"), restore);
  });
});
