import { hostname, totalmem } from "node:os";
import { expect, test } from "vitest";
import { folderHost } from "../../test/support/folder-host.ts";
import { gatherFacts } from "./index.ts";

const factsOf = async (files) => (await gatherFacts(folderHost(files), { programs: [], folders: [] })).host;

test("a confined agent with an empty folder still reports its machine", async () => {
  const facts = await gatherFacts(folderHost(), { programs: ["sh"], folders: ["/var/lib/etcd"] });
  expect(facts.confined).toBe(true);
  expect(facts.host).toMatchObject({ hostname: hostname(), osId: "", packageManager: "", selinux: "disabled" });
  expect(facts.host.memoryBytes).toBe(BigInt(totalmem()));
  expect(facts.host.addresses).toContain("127.0.0.1/8");
});

test("os-release is read with or without quotes, and decides between two package managers", async () => {
  const tools = { "/usr/bin/apt-get": "", "/usr/bin/dnf": "", "/usr/bin/yum": "" };
  const rocky = await factsOf({ ...tools, "/etc/os-release": 'ID="rocky"\nID_LIKE="rhel fedora"\nVERSION_ID=9.4\n' });
  expect(rocky).toMatchObject({ osId: "rocky", osLike: ["rhel", "fedora"], osVersion: "9.4", packageManager: "dnf" });
  const mint = await factsOf({ ...tools, "/usr/lib/os-release": "ID=linuxmint\nID_LIKE='ubuntu debian'\n" });
  expect(mint.packageManager).toBe("apt");
});

test.each([
  ["nameserver 10.0.0.2\n# nameserver 127.0.0.1\n", "/etc/resolv.conf"],
  ["nameserver 127.0.0.53\noptions edns0\n", "/run/systemd/resolve/resolv.conf"],
  ["nameserver ::1\n", "/run/systemd/resolve/resolv.conf"],
])("the resolver file for %j is %s", async (text, expected) => {
  const facts = await factsOf({ "/etc/resolv.conf": text, "/run/systemd/resolve/resolv.conf": "nameserver 10.0.0.2" });
  expect(facts.resolvConf).toBe(expected);
});

test("cloud-init's templates count only where it manages /etc/hosts", async () => {
  const [debian, suse] = ["debian", "suse"].map((name) => `/etc/cloud/templates/hosts.${name}.tmpl`);
  const templatesWith = async (files) => (await factsOf({ [debian]: "", [suse]: "", ...files })).hostsTemplates;
  expect(await templatesWith({ "/etc/hosts": "127.0.0.1 localhost\n" })).toEqual([]);
  expect(await templatesWith({ "/etc/hosts": `# 'manage_etc_hosts' is True\n# see ${debian}\n` })).toEqual([debian]);
  expect(await templatesWith({ "/etc/cloud/cloud.cfg.d/9.cfg": "manage_etc_hosts: true\n" })).toEqual([debian, suse]);
});

test.each([
  [{ "/sys/fs/selinux/enforce": "1" }, { selinux: "enforcing" }],
  [{ "/sys/fs/selinux/enforce": "0" }, { selinux: "permissive" }],
  [{ "/sys/fs/cgroup/cgroup.controllers": "" }, { cgroupVersion: 2 }],
  [{ "/sys/fs/cgroup/system.slice/firewalld.service/cgroup.procs": "7" }, { firewall: "firewalld" }],
  [{ "/usr/sbin/ufw": "", "/etc/ufw/ufw.conf": "ENABLED=yes\n" }, { firewall: "ufw" }],
  [{ "/usr/sbin/ufw": "", "/etc/ufw/ufw.conf": "ENABLED=no\n" }, { firewall: "" }],
  [{ "/etc/ufw/ufw.conf": "ENABLED=yes\n" }, { firewall: "" }],
])("%j gives %j", async (files, expected) => {
  expect(await factsOf(files)).toMatchObject(expected);
});

test("AppArmor without its parser, and the program folders under a noexec mount, are reported", async () => {
  const kernel = { "/sys/module/apparmor/parameters/enabled": "Y\n", "/sys/kernel/security/apparmor/profiles": "" };
  expect((await factsOf(kernel)).lacksApparmorParser).toBe(true);
  expect((await factsOf({ ...kernel, "/sbin/apparmor_parser": "" })).lacksApparmorParser).toBe(false);
  expect((await factsOf({ ...kernel, "/sys/module/apparmor/parameters/enabled": "N\n" })).lacksApparmorParser).toBe(
    false,
  );

  const mounts = ["/ ext4 rw", "/opt xfs rw,noexec", "/opt/cni/bin xfs rw", "/usr/local/b xfs rw,noexec"];
  const host = folderHost({ "/proc/self/mounts": mounts.map((mount) => `/dev/a ${mount} 0 0\n`).join("") });
  expect((await gatherFacts(host, { programs: ["runc"], folders: [] })).host.noexecFolders).toEqual([
    "/opt/kkctl-registry",
  ]);
});
