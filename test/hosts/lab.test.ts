import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { basename, dirname, join } from "node:path";
import { execa } from "execa";
import ssh2 from "ssh2";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { planDocument } from "../../plan/schema/document.ts";
import {
  BUSYBOX_IMAGE,
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  type Host,
  type Lab,
  labPlan,
  startRegistry,
} from "../support/index.ts";

const login = { username: "robot$ci", password: "pa:ss" };

describeLab("the lab", () => {
  let lab: Lab;
  let bare: Host;
  let runtime: Host;

  beforeAll(async () => {
    lab = await createLab();
    [bare, runtime] = await Promise.all([
      lab.up("bare", { user: { name: "ops" }, sshPort: 2222, hostname: "other-name" }),
      lab.up("runtime", { variant: "containerd-1.6" }),
    ]);
  });
  afterAll(() => lab?.destroy());

  it("has hosts with sshd, sudo and a package repository, and no runtime", async () => {
    const options = ["-Fnone", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-p2222"];
    const ssh = await lab.exec(["ssh", ...options, "-i", lab.sshKey, `ops@${bare.address}`, "hostname; sudo id -u"]);
    expect(ssh.stdout).toBe("other-name\n0");
    expect(await bare.output("command -v containerd node || true")).toBe("");
    await bare.exec("apt-get update && apt-get install -y lab-versioned=1.0");
    expect(await bare.readFile("/usr/share/lab-versioned/version")).toBe("1.0\n");
  });

  it("has users who log in and sudo by password", async () => {
    const host = await lab.up("password", { user: { name: "ops", password: "secret", sudo: "password" } });
    const client = new ssh2.Client();
    client.connect({ sock: await lab.dial(host.address, 22), username: "ops", password: "secret" });
    await once(client, "ready");
    client.end();
    const sudo = (input: string) => host.output("runuser -u ops -- sudo -S id -u", { input });
    await expect(sudo("wrong\n")).rejects.toThrow("incorrect password");
    expect(await sudo("secret\n")).toBe("0");
    await lab.remove(host);
  });

  it("has a host on which dnf installs an rpm", async () => {
    const host = await lab.up("rpm", { variant: "dnf" });
    await host.exec(["dnf", "install", "-y", "lab-needs-hello"]);
    expect(await host.output(["rpm", "-q", "lab-hello"])).toBe("lab-hello-1.0-1.noarch");
    await lab.remove(host);
  });

  it("keeps the machine's kernel settings, clock and swap from a host's commands and services", async () => {
    for (const via of [[], ["systemd-run", "--quiet", "--pipe", "--wait"]]) {
      const writable = (path: string) => bare.exec([...via, "test", "-w", path], { check: false });
      expect((await writable("/proc/sys/vm/swappiness")).exitCode).toBe(1);
      expect((await writable("/proc/sys/net/ipv4/ip_forward")).exitCode).toBe(0);
      expect(await bare.output([...via, "setpriv", "--dump"])).not.toMatch(/sys_time|sys_module/);
      // swapon and swapoff of no path at all, which the kernel itself would answer with "Bad address".
      const swapCalls = 'for my $call (167, 168) { syscall($call, 0, 0); print "$!;" }';
      expect(await bare.output([...via, "perl"], { input: swapCalls })).toBe("Operation not permitted;".repeat(2));
    }
  });

  it("keeps a host's disk, and nothing else, across a power cut", async () => {
    await bare.exec("touch /root/kept /run/lost; ip route add 10.1.0.0/24 via 10.99.0.1");
    await bare.powerOff();
    await expect(bare.exec(["true"])).rejects.toThrow("bare is not running");
    await bare.powerOn();
    expect([await bare.exists("/root/kept"), await bare.exists("/run/lost")]).toEqual([true, false]);
    expect(await bare.output("ip route")).not.toContain("10.1.0.0");
  });

  it("lets a test serve hosts and dial them, and cuts them off", async () => {
    const { port } = await lab.listen(createServer((request, response) => response.end(request.socket.remoteAddress)));
    const fetchFrom = (host: Host, seconds: number) =>
      host.output(["curl", "-sS", `-m${seconds}`, `http://${lab.address}:${port}`]);
    expect(await fetchFrom(bare, 30)).toBe(bare.address);

    const near = connect((await lab.forward(runtime.address, 22)).port, "127.0.0.1");
    expect(String(await once(near, "data"))).toMatch(/^SSH-2/);
    near.destroy();
    await expect(lab.dial(runtime.address, 23)).rejects.toMatchObject({ code: "ECONNREFUSED" });

    await bare.partition(lab.address);
    await expect(fetchFrom(bare, 0.5)).rejects.toThrow("timed out");
    await bare.exec(`: </dev/tcp/${runtime.address}/22`);
    await bare.heal();
    expect(await fetchFrom(bare, 30)).toBe(bare.address);
  });

  it("runs an image from a filled registry, whose log says who asked", async () => {
    const registry = await startRegistry(lab, { login, kubernetes: [], prefix: "hub" });
    const image = BUSYBOX_IMAGE.replace("docker.io", `${registry.host}/hub`);
    const pull = (user: string) => runtime.exec(["ctr", "image", "pull", "--plain-http", "--user", user, image]);
    await expect(pull("intruder:guess")).rejects.toThrow("401");
    await pull(`${login.username}:${login.password}`);
    expect(await runtime.output(["ctr", "run", "--rm", image, "test", "echo", "ran"])).toBe("ran");
    expect(await runtime.output(["containerd", "--version"])).toContain(" 1.6.");
    const seen = (await registry.requests()).map(({ from, user, status }) => `${from} ${user} ${status}`);
    expect(seen).toContain(`${runtime.address} intruder 401`);
    expect(seen).toContain(`${runtime.address} ${login.username} 200`);
  });

  it("has registries with tokens, a private CA and client certificates", async () => {
    const registry = await startRegistry(lab, { login, token: true, tls: { clientCertificates: true } });
    await registry.pushImage("team/app:1", { architectures: ["amd64", "arm64"] });
    const certs = await lab.tempDir();
    const args = ["--cert-dir", certs, "--override-arch=arm64", "--format={{.Architecture}}"];
    const inspect = (password: string) =>
      lab.exec([
        "skopeo",
        "inspect",
        ...args,
        `--creds=${login.username}:${password}`,
        `docker://${registry.host}/team/app:1`,
      ]);
    await expect(inspect(login.password)).rejects.toThrow("unknown authority");
    await execa("cp", [registry.ca!, join(certs, "ca.crt")]);
    await expect(inspect(login.password)).rejects.toThrow(/tls: .*certificate|connection reset|broken pipe/);
    await execa("cp", [registry.client!.cert, join(certs, "client.cert")]);
    await execa("cp", [registry.client!.key, join(certs, "client.key")]);
    await expect(inspect("wrong")).rejects.toThrow("unauthorized");
    expect((await inspect(login.password)).stdout).toBe("arm64");
    expect(registry.tokenRequests().at(-1)).toMatchObject({ user: login.username, status: 200 });
  });

  it("has downloads that match their checksum files", async () => {
    const folder = await downloadsFolder();
    const checksums = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((path) =>
      /\.sha256/.test(path),
    );
    for (const program of ["kubeadm", "kubelet", "kubectl", "helm", "containerd-static", "runc", "cni-plugins"]) {
      expect(checksums.map((path) => basename(path)).join("\n")).toMatch(new RegExp(`^${program}`, "m"));
    }
    for (const path of checksums) {
      const [sum, name = basename(path, ".sha256")] = readFileSync(join(folder, path), "utf8").trim().split(/\s+/);
      const content = readFileSync(join(folder, dirname(path), name));
      expect(createHash("sha256").update(content).digest("hex"), path).toBe(sum);
    }
  });

  it("writes plans that fit the schema", async () => {
    const registry = await startRegistry(lab, { login, tls: true });
    const { yaml } = await labPlan(lab, { kubernetes: true, registry, spec: { kubernetes: { domain: "lab.test" } } });
    const { spec } = planDocument.parse(parse(yaml));
    expect(spec.nodes.map(({ roles }) => roles)).toEqual([["control-plane"], ["worker"]]);
    expect(spec.kubernetes).toMatchObject({
      domain: "lab.test",
      dns: { corefile: expect.stringContaining("lab.test") },
    });
  });

  it("removes a lab whose owner is killed, and leaves other labs alone", async () => {
    const program = `import { createLab } from "./test/lab/index.ts";
      const lab = await createLab();
      await lab.up("doomed");
      console.log(lab.dir);`;
    const owner = execa(process.execPath, ["--import=tsx", "--input-type=module", "-e", program], { reject: false });
    const dir = String(await once(owner.stdout, "data")).trim();
    const remains = () => [dir, `/run/netns/${basename(dir)}`, `/run/netns/${basename(dir)}.doomed`].filter(existsSync);
    expect(remains()).toHaveLength(3);
    owner.kill("SIGKILL");
    await eventually(() => expect(remains()).toEqual([]));
    expect(await bare.output(["hostname"])).toBe("other-name");
  });

  it("sweeps away a lab that nobody holds", async () => {
    const dir = `${lab.dir}-orphan`;
    // Made under its lock, as a lab is, so that another process's sweep cannot come between.
    await execa("flock", [`${dir}.lock`, "bash", "test/lab/scripts/host.sh", "network", dir]);
    await (await createLab()).destroy();
    await eventually(() => expect([dir, `/run/netns/${basename(dir)}`].filter(existsSync)).toEqual([]));
    expect(existsSync(lab.dir)).toBe(true);
  });
});
