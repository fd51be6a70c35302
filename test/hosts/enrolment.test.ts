import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, labPlan, runKkctl } from "../support/index.ts";
import { commandsIn, shellIn } from "../support/remedies.ts";

const PASSWORD = "marker 'pass' $word";
const motd = (content) => ({ files: [{ path: "/etc/motd", content }] });

describeLab("a hardened host, through its agent's life", () => {
  let lab;
  let host;
  const kkctl = (...args) => runKkctl(args, { lab });
  const apply = async (name, spec, ...flags) => {
    const result = await kkctl("apply", (await labPlan(lab, { name, spec })).path, "-o", "json", ...flags);
    return { ...result, ...JSON.parse(result.stdout) };
  };
  const identity = () => host.output("sha256sum /var/lib/kkctl/identity/credentials.json");
  const processId = () => host.output("systemctl show --value --property=MainPID kk-agent");

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { variant: "containerd", user: { name: "ops", password: PASSWORD, sudo: "password" } });
    await host.writeFile("/etc/sudoers.d/tty", "Defaults requiretty\n", 0o440);
    await host.exec("mount -t tmpfs -o noexec,mode=755 tmpfs /opt");
  });
  afterAll(() => lab?.destroy());

  it("names a noexec /opt before it copies anything, and refuses a folder that a user could swap", async () => {
    const refused = await apply("a", motd("a"));
    expect(refused.problems).toMatchObject([{ code: "host-unsupported", message: expect.stringContaining("noexec") }]);
    expect(refused.stderr).not.toContain("installing the agent");
    expect(await host.output("ls -A /opt")).toBe("");
    const { problems } = await apply("a", { agent: { folder: "/home/ops/kkctl" } });
    expect(problems).toMatchObject([
      { message: expect.stringContaining("can change /home/ops,"), source: { line: expect.any(Number) } },
    ]);
    expect(await host.exists("/home/ops/kkctl")).toBe(false);
  });

  it("installs in the folder that the remedy gives, through a sudo that demands a terminal", async () => {
    const [, folder] = /agent\.folder: (\S+)`/.exec((await apply("a", {})).problems[0].remedy);
    const result = await apply("a", { ...motd("a"), agent: { folder } });
    expect(result.problems).toEqual([]);
    expect(await host.readFile("/etc/motd")).toBe("a");
    expect(await host.output(`readlink /proc/${await processId()}/exe`)).toMatch(`${folder}/releases/`);
    expect(await host.output("ls -A /opt; find /tmp -user ops")).toBe("");
    expect((await host.output("journalctl --no-pager")) + result.stderr).not.toContain("marker");
  });

  it("leaves a healthy agent alone when a firewall closes its port", async () => {
    const before = [await identity(), await processId()];
    await host.exec("iptables -A INPUT -p tcp --dport 7441 -j REJECT --reject-with tcp-reset");
    await kkctl("coordinator", "stop");
    const { problems } = await apply("a", motd("b"));
    expect(problems).toMatchObject([{ code: "unreachable", step: null, remedy: expect.stringMatching(/port 7441/) }]);
    expect([await identity(), await processId()]).toEqual(before);
    await host.exec("iptables -F INPUT");
  });

  it("moves the agent to the port that the plan now gives", async () => {
    expect(await apply("a", { ...motd("a"), agent: { port: 7500 } })).toMatchObject({ exitCode: 0 });
    expect(await host.output("ss -Hltn")).toMatch(/:7500 /);
  });

  it("knows a stopped agent by its identity, after the host has gone from one plan to another", async () => {
    const agent = { port: 7500 };
    expect(await kkctl("reset", "--confirm", "a")).toMatchObject({ exitCode: 0 });
    expect(await apply("b", { ...motd("b"), agent })).toMatchObject({ exitCode: 0 });
    await host.exec("systemctl stop kk-agent");
    expect((await apply("a", { ...motd("a"), agent })).problems).toMatchObject([
      { code: "agent-foreign", message: expect.stringContaining("node n1 of plan b") },
    ]);
    expect(await apply("b", { ...motd("again"), agent })).toMatchObject({ exitCode: 0 });
    expect(await host.readFile("/etc/motd")).toBe("again");
  });

  it("names a masked containerd, downloads nothing for it, and goes on once the remedy is followed", async () => {
    await host.exec("systemctl mask --now containerd");
    const spec = { agent: { port: 7500 }, containerd: {}, downloads: { folder: await lab.tempDir("empty") } };
    const { problems } = await apply("b", spec);
    expect(problems.map(({ message }) => message)).toEqual([expect.stringContaining("containerd.service is masked")]);
    await host.exec(shellIn(problems[0].remedy)[0]);
    expect(await apply("b", spec)).toMatchObject({ exitCode: 0 });
    expect(await host.output("systemctl is-active containerd")).toBe("active");
  });

  it("uninstalls from that folder, once the refusal's command has let go of the host", async () => {
    const { path } = await labPlan(lab, { name: "b" });
    const [{ remedy }] = JSON.parse((await kkctl("agent", "uninstall", path, "-o", "json")).stdout).problems;
    expect(await kkctl(...commandsIn(remedy).at(-1))).toMatchObject({ exitCode: 0 });
    expect(await kkctl("agent", "uninstall", path)).toMatchObject({ exitCode: 0 });
    expect(await host.output("find /usr/local /var/lib /etc/systemd -name kkctl -o -name 'kk-agent*'")).toBe("");
  });
});
