import { join } from "node:path";
import { run } from "../lab/shell.ts";
import type { Host, Lab } from "../support/index.ts";
import { UPSTREAM } from "./location.ts";

const archiveOf = (version: string): string =>
  `github.com/kubesphere/kubekey/releases/download/${version}/kubekey-${version}-linux-amd64.tar.gz`;

export const KUBEKEY_3 = archiveOf("v3.1.12");
/** It edits /etc/sudoers wherever it runs, so it runs only on a lab host. */
export const KUBEKEY_4 = archiveOf("v4.0.6");

/** Boots a host for KubeKey. It runs each command through sudo, which would ask DNS for the host's name each time. */
export async function hostForKubeKey(lab: Lab, name: string): Promise<Host> {
  const host = await lab.up(name);
  await host.exec(`echo ${host.address} ${name} >>/etc/hosts`);
  return host;
}

/** Unpacks KubeKey into a new folder, as v3 keeps its work beside its program. It gives the program's path. */
export async function unpackKubeKey(lab: Lab, archive: string): Promise<string> {
  const folder = await lab.tempDir("kk");
  await run(["tar", "--extract", "--file", `${UPSTREAM}/${archive}`, "--directory", folder]);
  return join(folder, "kk");
}
