import { createPrivateKey } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { toolsTree } from "../lab/cache/debian.ts";
import { eventually, kubernetesBinaries, type Lab } from "../lab/index.ts";

/** A real kube-apiserver and etcd that end with the lab. No controller or kubelet runs, so no pod ever starts. */
export async function startApiServer(lab: Lab, flags: string[] = []) {
  const [dir, programs, tools] = await Promise.all([lab.tempDir("api"), kubernetesBinaries(), toolsTree()]);
  const client = await issueCredentials(await createAuthority("API"), { role: "coordinator", name: "admin" });
  await writeFile(join(dir, "ca.pem"), client.caPem);
  await writeFile(join(dir, "key.pem"), createPrivateKey(client.keyPem).export({ type: "sec1", format: "pem" }));
  lab.spawn([join(tools, "usr/bin/etcd"), "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error"], { cwd: dir });
  const own = [
    ...[`--bind-address=${lab.address}`, `--advertise-address=${lab.address}`, "--etcd-servers=http://127.0.0.1:2379"],
    ...["--cert-dir=.", "--client-ca-file=ca.pem", "--service-cluster-ip-range=10.96.0.0/24"],
    ...["--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"],
    "--service-account-issuer=lab",
  ];
  const server = lab.spawn([join(programs, "kube-apiserver"), ...own, ...flags], { cwd: dir });

  const path = join(dir, "kubeconfig");
  const kubectl = async (...args: string[]) =>
    (await lab.exec([join(programs, "kubectl"), `--kubeconfig=${path}`, `--cache-dir=${dir}/cache`, ...args])).stdout;
  const base64 = (pem: string | Buffer) => Buffer.from(pem).toString("base64");
  const ready = async () => {
    const ca = base64(await readFile(join(dir, "apiserver.crt")));
    const user = { "client-certificate-data": base64(client.certificatePem), "client-key-data": base64(client.keyPem) };
    const config = {
      clusters: [{ name: "lab", cluster: { server: `https://${lab.address}:6443`, "certificate-authority-data": ca } }],
      users: [{ name: "lab", user }],
      contexts: [{ name: "lab", context: { cluster: "lab", user: "lab" } }],
      "current-context": "lab",
    };
    await writeFile(path, JSON.stringify(config), { mode: 0o600 });
    await kubectl("get", "--raw=/readyz");
  };
  const ended = await Promise.race([eventually(ready, { timeout: 180_000 }), server]);
  if (ended) throw new Error(`kube-apiserver ended:\n${ended.stderr?.slice(-2000)}`);
  return { kubeconfig: path, kubectl };
}
