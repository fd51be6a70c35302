import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { merge } from "../lab/plan.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, eventually, labPlan, runKkctl, startRegistry, tempDir } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { COMPOSE, harborDownloads, INSTALLER, INSTALLER_PARTS } from "./harbor-installer.ts";
import { upstreamPath } from "./location.ts";

const HUB = "hub.example.test:8080";
const FIRST = { username: "admin", password: `a$HOME "b" 'c' \\n #d \\` };
const SECOND = { username: "admin", password: "second" };
const SLOW = { timeout: 600_000, interval: 2000 };

// The tests share two hosts and run in order. The registry's host also pulls with containerd.
describeUpstream("Harbor from its offline installer", INSTALLER_PARTS, () => {
  let lab, hub, node, bundle, downloads;

  async function plan(registry, entry, edit = {}) {
    const spec = {
      downloads,
      containerd: { source: "existing" },
      docker: { source: "existing" },
      ownRegistry: { type: "harbor" },
      registries: { [registry]: entry },
      images: { registry, prepull: ["quay.io/team/app:1"] },
    };
    return (await labPlan(lab, { nodes: { hub: { roles: ["registry"] } }, spec: merge(spec, edit) })).path;
  }
  const plain = (login, edit) => plan(HUB, { plainHTTP: true, ...login }, edit);
  const kkctl = (args, status = 0) => kkctlJson(args, { lab, status });
  const statusFor = ({ username, password }) =>
    node.output([
      ...["curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}"],
      ...["--user", `${username}:${password}`, `http://${hub.address}:8080/api/v2.0/users/current`],
    ]);
  const health = async () =>
    JSON.parse(await node.output(`curl -fsS http://${hub.address}:8080/api/v2.0/health`)).status;
  const startedAt = () => hub.output("docker inspect --format '{{.State.StartedAt}}' harbor-core");

  beforeAll(async () => {
    lab = await createLab();
    [hub, node] = [await lab.up("hub", { variant: "docker" }), await lab.up("n1", { variant: "containerd" })];
    const source = await startRegistry(lab);
    await source.pushImage("team/app:1");
    downloads = await harborDownloads(lab);
    bundle = join(await lab.tempDir(), "site.tar");
    const outside = await plain(FIRST, { mirrors: { "quay.io": [source.url] } });
    await kkctlJson(["bundle", "export", outside, "--out", bundle], { lab, home: tempDir() });
    await source.stop();
  });
  afterAll(() => lab?.destroy());

  it("names a container that is in the way, before any change", async () => {
    await hub.exec("tar -cT /dev/null | docker import - empty; docker create --name redis empty true");
    const { problems } = await kkctl(["apply", await plain(FIRST), "--bundle", bundle], 1);
    expect(problems).toContainEqual(expect.objectContaining({ message: expect.stringMatching(/containers.*redis/) }));
    expect(await hub.exists("/opt/kkctl-registry")).toBe(false);
    await hub.exec("docker rm redis");
  });

  it("names a port that is taken, before any change", async () => {
    await hub.exec("systemd-run --collect --unit=squatter socat TCP-LISTEN:8080,fork,reuseaddr /dev/null");
    const { problems } = await kkctl(["apply", await plain(FIRST), "--bundle", bundle], 1);
    expect(problems).toContainEqual(expect.objectContaining({ code: "port-taken" }));
    expect(await hub.exists("/opt/kkctl-registry")).toBe(false);
    await hub.exec("systemctl stop squatter");
  });

  // kkctl looks for a listener only on loopback, so this start fails at its last container, while the database is new.
  it("says why a first start failed, and leaves no container", async () => {
    await hub.exec(
      `systemd-run --collect --unit=squatter socat TCP-LISTEN:8080,bind=${hub.address},fork,reuseaddr /dev/null`,
    );
    const { stderr } = await kkctl(["apply", await plain(FIRST), "--bundle", bundle], 1);
    expect(stderr).toMatch(/8080.*address already in use/);
    expect(await hub.output("docker ps --all --quiet")).toBe("");
    expect(await hub.exists("/opt/kkctl-registry")).toBe(false);
    await hub.exec("systemctl stop squatter");
  });

  it("then serves in plain HTTP on port 8080, with a login, under the bare name", async () => {
    const offline = { offline: true, downloads: { folder: undefined } };
    await kkctl(["apply", await plain(FIRST, offline), "--bundle", bundle]);
    for (const host of [hub, node]) {
      expect(await host.readFile("/etc/hosts")).toContain(`${hub.address} hub.example.test\n`);
      expect(await host.output("ctr -n k8s.io images ls -q")).toContain(`${HUB}/team/app:1`);
    }
    expect(await statusFor(FIRST)).toBe("200");
    expect(await node.output(`curl -fsS http://${HUB}/api/v2.0/projects?name=team`)).toBe("[]");
    const before = await startedAt();
    await kkctl(["diff", await plain(FIRST, offline)]);
    await kkctl(["apply", await plain(FIRST)]);
    expect(await startedAt()).toBe(before);
  });

  it("comes back whole after a power cut", async () => {
    await hub.powerOff();
    await hub.powerOn();
    await eventually(async () => expect(await hub.output("systemctl is-active kkctl-harbor")).toBe("active"), SLOW);
    await eventually(async () => expect(await health()).toBe("healthy"), SLOW);
  });

  it("starts a container that was stopped by hand", async () => {
    await hub.exec("docker stop harbor-jobservice");
    await eventually(async () => expect(await health()).toBe("unhealthy"), SLOW);
    await kkctl(["apply", await plain(FIRST)]);
    expect(await health()).toBe("healthy");
  });

  it("refuses a release that is older than its data", async () => {
    const file = "/var/lib/kkctl-registry/kkctl-release";
    const recorded = await hub.readFile(file);
    await hub.writeFile(file, "v2.14.5\n");
    const { exitCode, stderr } = await runKkctl(["apply", await plain(FIRST)], { lab });
    await hub.writeFile(file, recorded);
    expect([exitCode, stderr]).toEqual([2, expect.stringContaining("v2.14.4 cannot take over")]);
  });

  it("keeps its images through a reset, and takes another password after it", async () => {
    await kkctl(["reset", "--confirm", "lab"]);
    expect(await hub.output("docker ps --all --quiet")).toBe("");
    expect(await hub.exists("/opt/kkctl-registry")).toBe(false);
    await node.exec("ctr -n k8s.io images ls -q | xargs -r ctr -n k8s.io images rm --sync");
    await kkctl(["apply", await plain(SECOND)]);
    expect(await node.output("ctr -n k8s.io images ls -q")).toContain(`${HUB}/team/app:1`);
    expect([await statusFor(SECOND), await statusFor(FIRST)]).toEqual(["200", "401"]);
  });

  const secured = () =>
    plan(
      "hub.example.test:8443",
      {},
      { ownRegistry: { anonymous: true, adminPassword: "third-Pa55" }, images: { namespace: "open" } },
    );

  it("moves to TLS on another port, where the nodes pull from a public project with no login", async () => {
    await kkctl(["apply", await secured(), "--bundle", bundle]);
    expect(await node.output("ctr -n k8s.io images ls -q")).toContain("hub.example.test:8443/open/app:1");
    expect(await node.output("grep -rl third-Pa55 /etc /var/lib/kkctl/journal || true")).toBe("");
    expect(await hub.output("docker port nginx 8080")).toMatch(/^127\.0\.0\.1:\d+$/);
  });

  it("serves a renewed certificate", async () => {
    const ca = "/etc/containerd/certs.d/hub.example.test:8443/ca.crt";
    const before = await node.readFile(ca);
    await hub.exec("rm /etc/kkctl-registry/tls.crt");
    await kkctl(["apply", await secured()]);
    expect(await node.readFile(ca)).not.toBe(before);
    await node.exec(["curl", "-fsS", "--cacert", ca, "https://hub.example.test:8443/api/v2.0/ping"]);
  });

  it("deletes its data in a reset with --purge", async () => {
    await kkctl(["reset", "--confirm", "lab", "--purge"]);
    expect(await hub.output("ls -A /var/lib/kkctl-registry")).toBe("");
  });

  it("uses a Harbor that is there already as it is, and leaves it in a reset", async () => {
    await hub.copyIn(upstreamPath(INSTALLER), "/root/installer.tgz");
    await hub.copyIn(upstreamPath(COMPOSE), "/usr/local/bin/docker-compose");
    const install = `chmod +x /usr/local/bin/docker-compose; tar -xf /root/installer.tgz -C /opt; cd /opt/harbor
      sed -e 's/^hostname:.*/hostname: hub.example.test/; s/^  port: 80$/  port: 8080/; /^https:/,/private_key:/d' \\
        harbor.yml.tmpl >harbor.yml
      ./install.sh`;
    await hub.exec(install, { timeout: SLOW.timeout });
    await eventually(async () => expect(await health()).toBe("healthy"), SLOW);
    const before = await startedAt();
    const { stderr } = await kkctl([
      "apply",
      await plain({ username: "admin", password: "Harbor12345" }),
      "--bundle",
      bundle,
    ]);
    expect(stderr).toContain("a Harbor that kkctl did not install");
    expect(await hub.exists("/opt/kkctl-registry")).toBe(false);
    await node.exec(`ctr images pull --local --plain-http --user admin:Harbor12345 ${HUB}/team/app:1 >/dev/null`);
    await kkctl(["reset", "--confirm", "lab", "--purge"]);
    expect([await startedAt(), await health()]).toEqual([before, "healthy"]);
  });
});
