import { mkdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Host } from "./host.ts";
import { PACKAGES_URL } from "./services/packages.ts";
import { put, run } from "./shell.ts";
import { OPERATOR_ADDRESS } from "./versions.ts";

/** Makes a key pair at `path` and returns the public key. */
export async function makeSshKey(path: string): Promise<string> {
  await run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path]);
  return readFile(`${path}.pub`, "utf8");
}

/** Writes what makes this host itself into its still empty disk. */
export async function writeIdentity(disk: string, host: Host, authorizedKey: string): Promise<void> {
  const files = {
    "etc/hostname": `${host.options.hostname ?? host.name}\n`,
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/resolv.conf": `nameserver ${OPERATOR_ADDRESS}\n`,
    "etc/machine-id": "",
    // All tests come from one address, so one's wrong password must not lock the next one out.
    "etc/ssh/sshd_config.d/lab.conf": `Port ${host.sshPort}\nPerSourcePenalties no\n`,
    "etc/apt/sources.list": `deb [trusted=yes] ${PACKAGES_URL}/apt ./\n`,
    ...(host.options.variant === "dnf" && {
      "etc/yum.repos.d/lab.repo": `[lab]\nname=lab\nbaseurl=${PACKAGES_URL}/rpm\ngpgcheck=0\n`,
    }),
  };
  for (const [path, content] of Object.entries(files)) await put(join(disk, path), content);
  await mkdir(join(disk, "root"), { mode: 0o700 });
  await put(join(disk, "root/.ssh/authorized_keys"), authorizedKey, 0o600);
  await makeSshKey(join(disk, "etc/ssh/ssh_host_ed25519_key"));
}

export interface UserOptions {
  name: string;
  /** With one, the user logs in by it; without, by the lab's key. */
  password?: string;
  /** Lets a user who has a password use the lab's key too. */
  key?: boolean;
  /** What sudo asks for. The default is "nopasswd". */
  sudo?: "nopasswd" | "password" | "none";
}

export async function addUser(host: Host, user: UserOptions): Promise<void> {
  const { name, password, key = password === undefined, sudo = "nopasswd" } = user;
  await host.exec(["useradd", "--create-home", "--shell", "/bin/bash", name]);
  if (password !== undefined) await host.exec(["chpasswd"], { input: `${name}:${password}\n` });
  if (key) {
    await host.exec(["cp", "-r", "/root/.ssh", `/home/${name}/`]);
    await host.exec(["chown", "-R", `${name}:`, `/home/${name}/.ssh`]);
  }
  if (sudo === "none") return;
  const rule = `Defaults !fqdn\n${name} ALL=(ALL) ${sudo === "nopasswd" ? "NOPASSWD: " : ""}ALL\n`;
  await host.writeFile(`/etc/sudoers.d/${name}`, rule, 0o440);
}
