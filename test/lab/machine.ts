import { existsSync } from "node:fs";
import { execa, execaSync } from "execa";
import { takeLock } from "./lock.ts";
import { findOnPath, say } from "./shell.ts";

/** What the lab needs on the machine, with its Debian package. None of these is a service. */
const TOOLS = {
  mmdebstrap: "mmdebstrap",
  "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
  ip: "iproute2",
  openssl: "openssl",
  "ssh-keygen": "openssh-client",
  skopeo: "skopeo",
};

export const isRoot = (): boolean => process.getuid?.() === 0;

/** Why lab hosts cannot run here, or undefined if they can. */
export function whyNoLab(): string | undefined {
  if (process.platform !== "linux") return "lab hosts need Linux";
  if (process.arch !== "x64") return "lab hosts need an amd64 machine";
  if (!isRoot()) return "lab hosts need root";
  const probe = execaSync("unshare", ["--mount", "--net", "--pid", "--fork", "true"], { reject: false });
  return probe.failed ? `lab hosts need namespaces (${probe.stderr || probe.shortMessage})` : undefined;
}

function missingPackages(tools: Readonly<Record<string, string>>): string[] {
  return Object.entries(tools)
    .filter(([tool]) => !(tool.startsWith("/") ? existsSync(tool) : findOnPath(tool)))
    .map(([, name]) => name);
}

export async function installTools(tools: Readonly<Record<string, string>> = TOOLS): Promise<void> {
  if (missingPackages(tools).length === 0) return;
  if (!isRoot() || !findOnPath("apt-get")) throw new Error(`The lab needs: ${missingPackages(tools).join(", ")}`);
  const lock = await takeLock("/run/lock/kkctl-lab-tools", "another process to install the lab's tools");
  try {
    const packages = missingPackages(tools);
    if (packages.length === 0) return;
    say(`installing with apt-get: ${packages.join(", ")}`);
    const apt = execa({ env: { DEBIAN_FRONTEND: "noninteractive" }, stdin: "ignore" });
    await apt("apt-get", ["update"], { reject: false }); // one dead source must not stop the others being used
    await apt("apt-get", ["install", "--yes", "--no-install-recommends", ...packages]);
  } finally {
    await lock.release();
  }
}
