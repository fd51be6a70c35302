import { existsSync } from "node:fs";
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, eventually, labPlan, runKkctl, spawnKkctl } from "../support/index.ts";

const PASSWORD = "marker 'pass' $word";
const files = (content) => [{ path: "/etc/motd", content }];

describeLab("installing agents", () => {
  let lab;
  let root;
  let sudo;
  let userHome;
  const kkctl = (args, { env, ...options } = {}) =>
    runKkctl(args, { lab, env: { HOME: userHome, ...env }, ...options });
  const apply = async (plan, flags = [], options = {}) =>
    kkctl(["apply", (await labPlan(lab, plan)).path, ...flags], options);
  const untouched = async (...hosts) => {
    for (const host of hosts) expect(await host.exists("/opt/kkctl"), host.name).toBe(false);
  };
  /** Puts a script in front of one of a host's programs while `work` runs. */
  const shadowing = async (host, program, script, work) => {
    await host.writeFile(`/usr/local/bin/${program}`, `#!/bin/sh\n${script}\n`, 0o755);
    return work().finally(() => host.exec(["rm", `/usr/local/bin/${program}`]));
  };

  beforeAll(async () => {
    lab = await createLab();
    userHome = await lab.tempDir("user");
    await mkdir(join(userHome, ".ssh"));
    [root, sudo] = await Promise.all([
      lab.up("root"),
      lab.up("sudo", { sshPort: 2222, user: { name: "ops", password: PASSWORD, sudo: "password" } }),
    ]);
  });
  afterAll(() => lab?.destroy());

  it("reports every node's obstacle at once, and changes none", async () => {
    const nodes = [
      { name: "root", address: root.address },
      { name: "login", address: sudo.address, ssh: { port: 2222, user: "ops", password: "wrong" } },
      {
        name: "sudo",
        address: sudo.address6,
        ssh: { port: 2222, user: "ops", password: PASSWORD, sudoPassword: "no" },
      },
      { name: "closed", address: root.address6, ssh: { port: 23 } },
    ];
    const { exitCode, stdout } = await apply({ spec: { nodes } }, ["-o", "json"]);
    expect(exitCode).toBe(1);
    const found = Object.fromEntries(JSON.parse(stdout).problems.map((one) => [one.nodes.join(), one.message]));
    expect(found).toEqual({
      login: expect.stringMatching(/refused the login of ops/),
      sudo: expect.stringMatching(/cannot become root.*incorrect password/s),
      closed: expect.stringMatching(/no SSH at .*:23/),
    });
    await untouched(root, sudo);
  });

  it("refuses a wrong clock, an old glibc, and one machine under two names", async () => {
    const clock = await shadowing(root, "date", "echo $(($(/bin/date +%s) - 7200))", () => apply({ hosts: [root] }));
    expect(clock.stderr).toMatch(/clock is 120 minutes behind/);
    const glibc = await shadowing(root, "getconf", "echo glibc 2.17", () => apply({ hosts: [root] }));
    expect(glibc.stderr).toMatch(/glibc 2\.17.*agent\.runtime\./s);
    const nodes = [root.address, root.address6].map((address, index) => ({ name: `n${index}`, address }));
    expect((await apply({ spec: { nodes } })).stderr).toMatch(/one machine under several addresses/);
    await untouched(root);
  });

  it("refuses a host key other than the plan's, or than the one in ~/.ssh/known_hosts", async () => {
    const pinned = await apply({ hosts: [root], spec: { ssh: { hostKey: "SHA256:another" } } });
    expect(pinned.stderr).toMatch(/host-key-changed.*not the plan's hostKey/);

    const knownHosts = join(userHome, ".ssh/known_hosts");
    await writeFile(knownHosts, `${root.address} ${await sudo.readFile("/etc/ssh/ssh_host_ed25519_key.pub")}`);
    await execa("ssh-keygen", ["-H", "-f", knownHosts]);
    const listed = await apply({ hosts: [root] }, [], { home: await lab.tempDir("home") });
    expect(listed.stderr).toContain(`is not the one in ${knownHosts}`);
    await writeFile(knownHosts, "");
    await untouched(root);
  });

  it("installs as root by a key with a passphrase, and by password and sudo, past a node that is down", async () => {
    const key = join(userHome, "locked-key");
    await copyFile(lab.sshKey, key);
    await execa("ssh-keygen", ["-p", "-N", "open sesame", "-f", key]);
    const hostKey = (await root.output("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key")).split(" ")[1];
    const nodes = [
      { name: "root", address: root.address, ssh: { key: { file: key }, passphrase: "open sesame", hostKey } },
      { name: "sudo", address: sudo.address, agentPort: 9000, ssh: { port: 2222, user: "ops", password: PASSWORD } },
      { name: "down", address: root.address6, agentPort: 9, ssh: { port: 23 } },
    ];
    const result = await apply({ spec: { nodes, files: files("hello\n") } }, ["--skip-unreachable"]);
    expect(result).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("down: skipped") });
    for (const host of [root, sudo]) {
      expect(await host.readFile("/etc/motd")).toBe("hello\n");
      expect(await host.output("systemctl is-enabled kk-agent")).toBe("enabled");
      expect(await host.output("stat -c %a /var/lib/kkctl/identity/*")).toBe("600");
    }
    const journal = await sudo.output("journalctl --no-pager");
    expect(journal).toContain("COMMAND=");
    expect(journal + result.stdout + result.stderr).not.toContain("marker");
  });

  const both = (spec = {}) => ({ nodes: { sudo: { agentPort: 9000 } }, spec: { files: files("hello\n"), ...spec } });

  it("starts a stopped agent again, logging in through ssh-agent, unless the host's key has changed", async () => {
    const socket = join(await lab.tempDir("agent"), "socket");
    const sshAgent = lab.spawn(["ssh-agent", "-D", "-a", socket]);
    const env = { SSH_AUTH_SOCK: socket };
    await eventually(() => execa("ssh-add", [lab.sshKey], { env }));
    await root.exec("systemctl stop kk-agent");
    const plan = both({ ssh: { key: undefined } });
    const flags = ["--remove-node", "down", "--skip-unreachable"];
    expect(await apply(plan, flags, { env })).toMatchObject({ exitCode: 0 });
    sshAgent.kill();
    expect(await root.output("systemctl is-active kk-agent")).toBe("active");

    await root.exec("systemctl stop kk-agent; cd /etc/ssh; mv ssh_host_ed25519_key kept");
    await root.exec("ssh-keygen -qt ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; systemctl restart ssh");
    expect((await apply(both())).stderr).toMatch(/host-key-changed.*kkctl-home\/known_hosts/);
    await root.exec("cd /etc/ssh; mv kept ssh_host_ed25519_key; rm *.pub; systemctl restart ssh kk-agent");
  });

  it("has a run outlive kkctl and the idle time-out, and the coordinator exit after it", async () => {
    await kkctl(["coordinator", "stop"]);
    const run = "touch /run/begun; until [ -e /run/end ]; do sleep 0.2; done";
    const hooks = { before: [{ name: "wait", run, select: { nodes: ["root"] } }] };
    const { path } = await labPlan(lab, both({ files: files("alone\n"), hooks }));
    const { child } = await spawnKkctl(["apply", path], { lab, env: { HOME: userHome, KKCTL_IDLE_SECONDS: "1" } });
    await eventually(() => root.exists("/run/begun"));
    child.kill("SIGKILL");
    await root.exec("sleep 2.5; touch /run/end");
    await eventually(() => !existsSync(join(lab.dir, "kkctl-home/embedded/serving.json")));
    for (const host of [root, sudo]) expect(await host.readFile("/etc/motd")).toBe("alone\n");
  });

  it("refuses an empty home by name, and lets it take over once no run is live", async () => {
    const home = await lab.tempDir("home");
    const refused = await apply(both(), [], { home });
    expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/root.*another coordinator.*"kkctl /) });
    await sudo.exec("systemctl stop kk-agent");
    expect((await apply(both(), [], { home })).stderr).toMatch(/enrolled as lab\/sudo under another CA, "kkctl /);
    await sudo.exec("systemctl start kk-agent");

    const wait = {
      name: "wait",
      run: ["sh", "-c", "touch /run/waiting; until [ -e /run/go ]; do sleep 0.2; done"],
    };
    const slow = apply(both({ files: files("slow\n"), hooks: { before: [{ ...wait, select: { nodes: ["root"] } }] } }));
    await eventually(() => root.exists("/run/waiting"));
    expect((await apply(both(), ["--take-over"], { home })).stderr).toMatch(/run-in-progress/);
    await root.exec("touch /run/go");
    expect(await slow).toMatchObject({ exitCode: 0 });

    const revisionIn = async (options) =>
      JSON.parse((await kkctl(["runs", "show", "-o", "json"], options)).stdout).run.revision;
    const last = await revisionIn();
    expect(await apply(both({ files: [] }), ["--take-over"], { home })).toMatchObject({ exitCode: 0 });
    expect(await revisionIn({ home })).toBe(last + 1);
    // The ledger came through: the file that left the plan is as it was before any plan.
    expect(await root.output("cat /etc/motd", { check: false })).not.toMatch(/hello|slow/);
    expect((await apply(both())).stderr).toMatch(/agent-foreign/);
    expect(await readFile(join(home, "known_hosts"), "utf8")).toContain(`[${sudo.address}]:2222 ssh-ed25519 `);
  });
});
