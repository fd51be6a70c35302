import { appendFile, cp, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, it } from "vitest";
import { packageFile } from "../../shared/product.ts";
import { runtimeArtifact } from "../../supply/downloads/node-runtime.ts";
import {
  createLab,
  describeLab,
  eventually,
  kkctlEnv,
  labPlan,
  natsServerPath,
  runKkctl,
  serveFolder,
} from "../support/index.ts";

describeLab("agents behind a bastion, over their life", () => {
  let lab;
  let bastion;
  let nodes;
  const kkctl = (...args) => runKkctl(args, { lab });
  const plan = async (spec = {}) => {
    const ssh = { jump: { host: bastion.address, user: "hop", password: "marker-hop" } };
    return (await labPlan(lab, { hosts: nodes, spec: { ssh, ...spec } })).path;
  };
  const releases = async () =>
    JSON.parse((await kkctl("agent", "list", "-o", "json")).stdout).agents.map(({ release }) => release);

  /** A copy of kkctl whose agent starts with this code. */
  async function kkctlWithAgent(code) {
    const copy = await lab.tempDir("kkctl");
    for (const folder of ["dist", "deploy"]) await cp(packageFile(folder), join(copy, folder), { recursive: true });
    const agent = join(copy, "dist/kk-agent.mjs");
    await writeFile(agent, (await readFile(agent, "utf8")).replace("\n", `\n${code}\n`));
    const env = await kkctlEnv({ lab });
    return (...args) => lab.exec([process.execPath, join(copy, "dist/kkctl.mjs"), ...args], { env, check: false });
  }

  beforeAll(async () => {
    lab = await createLab();
    [bastion, ...nodes] = await Promise.all([
      lab.up("bastion", { user: { name: "hop", password: "marker-hop", sudo: "none" } }),
      lab.up("n1"),
      lab.up("n2", { user: { name: "ops" } }),
    ]);
    for (const node of nodes) await node.partition(lab.address);
  });
  afterAll(() => lab?.destroy());

  it("are installed and called through it, and again after it reboots", async () => {
    const files = [{ path: "/etc/motd", content: "hello\n" }];
    expect(await kkctl("apply", await plan({ files }))).toMatchObject({ exitCode: 0 });
    for (const node of nodes) expect(await node.readFile("/etc/motd")).toBe("hello\n");
    expect(await bastion.exists("/opt/kkctl")).toBe(false);
    const found = await execa("grep", ["-rl", "marker-hop", `${lab.dir}/kkctl-home`], { reject: false });
    expect(found).toMatchObject({ exitCode: 1, stdout: "" });

    await bastion.powerOff();
    await bastion.powerOn();
    await eventually(async () => (await releases()).every(Boolean));
  });

  it("keep the old agent, and stop at the first node, if the new one does not start", async () => {
    const before = await releases();
    const broken = await kkctlWithAgent('if (process.argv.includes("serve")) process.exit(1);');
    const { exitCode, stdout } = await broken("agent", "upgrade", await plan(), "-o", "json");
    expect(exitCode).toBe(1);
    expect(JSON.parse(stdout)).toMatchObject({
      behind: ["n1", "n2"],
      problems: [{ code: "upgrade-failed", nodes: ["n1"] }],
    });
    expect(await releases()).toEqual(before);
    expect(await nodes[1].output("ls /opt/kkctl/releases")).toBe(before[1]);
  });

  it("fall back by themselves if the new one starts but never answers", async () => {
    const before = await releases();
    const deaf = await kkctlWithAgent(
      'if (process.argv.includes("serve")) await new Promise(() => setInterval(Date, 1e6));',
    );
    expect((await deaf("agent", "upgrade", await plan(), "n1")).stderr).toMatch(/upgrade-failed/);
    expect(await releases()).toEqual(before);
  });

  it("are upgraded, runtime included, and start the new release after a reboot", async () => {
    const [before] = await releases();
    const folder = await lab.tempDir("node");
    await mkdir(join(folder, "node-v0/bin"), { recursive: true });
    await cp(process.execPath, join(folder, "node-v0/bin/node"));
    await appendFile(join(folder, "node-v0/bin/node"), "another build");
    await execa("tar", ["-I", "gzip -1", "-cf", "node.tar.gz", "node-v0"], { cwd: folder });
    const arch = process.arch === "x64" ? "amd64" : process.arch;
    const path = await plan({ agent: { runtime: { [arch]: join(folder, "node.tar.gz") } } });

    expect(await kkctl("agent", "upgrade", path)).toMatchObject({ exitCode: 0, stdout: "Upgraded 2 of 2." });
    await nodes[0].powerOff();
    await nodes[0].powerOn();
    const after = await eventually(async () => (await releases()).every(Boolean) && releases());
    expect(after).toEqual([after[0], after[0]]);
    expect(after[0]).not.toBe(before);
    expect(await nodes[0].output("tail -c 13 /opt/kkctl/current/node")).toBe("another build");
    expect((await kkctl("agent", "upgrade", path)).stdout).toBe("No agent needs an upgrade.");
  });

  it("let a package manager finish when they are restarted, and leave what a hook started", async () => {
    const [node] = nodes;
    await node.heal();
    const hold = "echo begun >>/run/installing; until [ -e /run/go ]; do sleep 0.2; done; echo going on";
    await node.writeFile("/etc/apt/apt.conf.d/hold", `DPkg::Pre-Invoke { "${hold}"; };\n`);
    const select = { nodes: ["n1"] };
    const daemon = { name: "daemon", run: "setsid sleep 600 >/dev/null 2>&1 & echo $! >/run/daemon", select };
    const packages = [{ name: "lab-hello", select }];
    const applying = kkctl("apply", await plan({ packages, hooks: { before: [daemon] } }));
    await eventually(() => node.exists("/run/installing"));
    const agentPid = () => node.output("systemctl show --value --property=MainPID kk-agent");
    const before = await agentPid();
    await node.exec("systemctl --no-block restart kk-agent");
    await eventually(
      async () => (await node.output("systemctl is-active kk-agent", { check: false })) === "deactivating",
    );
    await node.exec("sleep 1; touch /run/go");
    expect(await applying).toMatchObject({ exitCode: 0 });
    await eventually(async () => ![before, "0"].includes(await agentPid()));
    expect(await node.readFile("/run/installing")).toBe("begun\n"); // once: it was not killed and repeated
    expect(await node.output("dpkg --audit; cat /usr/share/lab-hello/version; kill -0 $(cat /run/daemon)")).toBe("1.0");
  });

  it("are uninstalled only once they have left the plan", async () => {
    const path = await plan();
    const early = await kkctl("agent", "uninstall", path);
    expect(early).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("belongs to the plan lab") });
    expect(await kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect(await kkctl("agent", "uninstall", path)).toMatchObject({ exitCode: 0 });
    for (const node of nodes) {
      expect(await node.output("find /opt /var/lib /etc/systemd /run -name '*kkctl*' -o -name 'kk-agent*'")).toBe("");
      expect(await node.output("ss -Hltn sport = 7441")).toBe("");
    }
  });

  it("get the official runtime for another processor, checked against its published checksum", async () => {
    const arch = process.arch === "x64" ? "arm64" : "amd64";
    const { key, checksumKey } = runtimeArtifact(arch);
    const folder = await lab.tempDir("downloads");
    await mkdir(join(folder, dirname(key), "node/bin"), { recursive: true });
    const header = Buffer.alloc(64);
    header.write("\x7fELF", "latin1");
    header.writeUInt16LE(arch === "arm64" ? 0xb7 : 0x3e, 18);
    await writeFile(join(folder, dirname(key), "node/bin/node"), header);
    await execa("tar", ["-czf", join(folder, key), "node"], { cwd: join(folder, dirname(key)) });
    await lab.exec(`cd ${join(folder, dirname(key))}; sha256sum *.tar.gz >${join(folder, checksumKey)}`);
    const server = await serveFolder(lab, folder);
    const out = join(folder, "agent.tar.gz");
    const pack = async (downloads) =>
      kkctl("agent", "package", await plan({ downloads }), "--arch", arch, "--out", out);
    for (const downloads of [{ folder }, { baseURL: server.url }]) {
      expect(await pack(downloads)).toMatchObject({ exitCode: 0 });
      const { stdout } = await execa("tar", ["-xOf", out, "kk-agent/node"], { encoding: "buffer" });
      expect(header.equals(stdout)).toBe(true);
    }
    await appendFile(join(folder, key), "damage");
    expect((await pack({ folder })).stderr).toMatch(/does not match its published checksum/);
  });

  it("are installed on localhost by a sudo user, with no SSH", async () => {
    const [, host] = nodes;
    await host.exec("systemctl stop ssh");
    await host.copyIn(process.execPath, "/usr/local/bin/node");
    await host.copyIn(await natsServerPath(), "/usr/local/bin/nats-server");
    const { stdout: archive } = await execa("tar", ["-c", "dist", "deploy"], {
      cwd: packageFile(""),
      encoding: "buffer",
    });
    await host.exec("mkdir /srv/kkctl; tar -x -C /srv/kkctl; chmod -R a+rX /srv/kkctl", { input: archive });
    const spec = {
      nodes: [{ name: "self", address: "localhost" }],
      files: [{ path: "/etc/motd", content: "local\n" }],
    };
    const input = JSON.stringify({ metadata: { name: "local" }, spec });
    await host.exec(["runuser", "-u", "ops", "--", "/srv/kkctl/dist/kkctl.mjs", "apply", "-"], { input });
    expect(await host.readFile("/etc/motd")).toBe("local\n");
  });
});
