import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { findOnPath } from "../lab/shell.ts";

const PLAYBOOK = fileURLToPath(new URL("playbook.yaml", import.meta.url));

export function requireAnsible() {
  if (!findOnPath("ansible-playbook")) throw new Error("The baseline needs `apt-get install ansible-core`.");
}

/** Ansible at its quickest: a fork for each host, pipelining, kept connections, and no facts or discovery. */
export async function ansibleOn(lab, hosts) {
  const dir = await lab.tempDir("ansible");
  const config = `[defaults]
inventory = ${dir}/inventory
forks = ${hosts.length}
remote_user = root
private_key_file = ${lab.sshKey}
host_key_checking = false
interpreter_python = /usr/bin/python3
timeout = 60
[ssh_connection]
pipelining = true
control_path = ${dir}/%%h
ssh_args = -F /dev/null -o ControlMaster=auto -o ControlPersist=1h -o UserKnownHostsFile=${dir}/known_hosts
`;
  await writeFile(join(dir, "ansible.cfg"), config);
  await writeFile(join(dir, "inventory"), hosts.map(({ address }) => `${address}\n`).join(""));
  const env = { ANSIBLE_CONFIG: join(dir, "ansible.cfg"), ANSIBLE_HOME: dir, LC_ALL: "C.UTF-8" };

  /** Gives the number of hosts that it changed. */
  return async (variables) => {
    const { stdout } = await lab.exec(["ansible-playbook", PLAYBOOK, "--extra-vars", JSON.stringify(variables)], {
      env,
    });
    return stdout.match(/ changed=[1-9]/g)?.length ?? 0;
  };
}
