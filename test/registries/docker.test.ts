import { readFileSync } from "node:fs";
import { beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { dockerPid, dockerSays } from "../support/docker.ts";
import { busyboxImage, createAuthority, describeLab, eventually, startRegistry } from "../support/index.ts";
import { LOGIN, RECIPES, startProxy, useRuntimes } from "./fixture.ts";

const DAEMON_FILE = "/etc/docker/daemon.json";
const OWN_SETTINGS = '{ "labels": ["site=lab"], "insecure-registries": ["theirs.example.com"] }\n';
const OWN_LOGINS = { auths: { "theirs.example.com": { auth: "YTpi" } }, psFormat: "table {{.ID}}" };

// The tests share one host and run in order.
describeLab("Debian's Docker", () => {
  const site = useRuntimes(["docker"]);
  const registries = {};
  const files = {};
  let host, proxy;

  beforeAll(async () => {
    const { lab } = site;
    [host] = site.hosts;
    const authority = await createAuthority(await lab.tempDir("ca"));
    const tls = (...names) => ({ authority, names });
    const options = {
      hub: { port: 8080, login: LOGIN },
      harbor: { port: 443, login: LOGIN, token: true, tls: tls("harbor.example.com") },
      secure: { port: 8443, tls: { ...tls("secure.example.com"), clientCertificates: true } },
      mirror: { port: 5443, tls: tls("outside.example.com") },
      open: { port: 5000 },
    };
    for (const [name, settings] of Object.entries(options)) {
      registries[name] = await startRegistry(lab, settings);
      await registries[name].pushImage("team/app:1");
    }
    await registries.mirror.pushImage("team/tool:1");
    await registries.open.addImage("library/busybox:stable", await busyboxImage());
    const { cert, key } = registries.secure.client;
    const paths = { "ca.pem": authority.cert, "client.pem": cert, "client-key.pem": key };
    for (const [name, path] of Object.entries(paths)) files[name] = readFileSync(path);
    proxy = await startProxy(lab, 3128, "ops:p@ss");
    await host.writeFile(DAEMON_FILE, OWN_SETTINGS);
    await host.writeFile("/root/.docker/config.json", JSON.stringify(OWN_LOGINS));
    await host.exec("systemctl restart docker");
  });

  /** Docker itself asked this registry for a path, and was served. */
  const expectPull = (registry, path, fields = {}) =>
    eventually(
      async () => {
        const pulls = (await registry.requests()).filter(({ userAgent }) => userAgent.startsWith("docker/"));
        expect(pulls).toContainEqual(expect.objectContaining({ path, status: 200, ...fields }));
      },
      { timeout: 5000 },
    );
  const readJson = async (path) => JSON.parse(await host.readFile(path));
  const insecure = async () => Object.keys(await dockerSays(host, "RegistryConfig.IndexConfigs")).sort();
  const recipe = (name) =>
    parse(RECIPES.get(name).replaceAll("192.0.2.5", site.lab.address).replaceAll("2001:db8::5", "fd00:99::1"));

  const served = {
    async "Plain HTTP with a login"() {
      await expectPull(registries.hub, "/v2/team/app/manifests/1", { user: LOGIN.username });
      expect(await insecure()).toEqual(["docker.io", "hub.example.com:8080", "theirs.example.com"]);
      expect(await host.output("stat -c %a /root/.docker/config.json")).toBe("600");
    },
    async "A private CA and a token login"() {
      await expectPull(registries.harbor, "/v2/team/app/manifests/1");
      expect(new Set(registries.harbor.tokenRequests().map(({ user }) => user))).toEqual(new Set([LOGIN.username]));
      expect(await insecure()).toEqual(["docker.io", "theirs.example.com"]);
      const { auths } = await readJson("/root/.docker/config.json");
      expect(Object.keys(auths).sort()).toEqual(["harbor.example.com", "theirs.example.com"]);
    },
    "A client certificate": () => expectPull(registries.secure, "/v2/team/app/manifests/1"),
    "A certificate that cannot be checked": () => expectPull(registries.mirror, "/v2/team/app/manifests/1"),
    async "A proxy"() {
      await expectPull(registries.mirror, "/v2/team/tool/manifests/1", { from: site.lab.address });
      expect(proxy.asked.map(({ target }) => target)).toContain("outside.example.com:5443");
      expect(await host.output("systemctl show docker; systemctl cat docker")).not.toContain("p%40ss");
    },
  };
  const refused = {
    "An IPv6 address": "Docker has mirrors only for docker.io",
    "A mirror for Kubernetes' images": "Docker has mirrors only for docker.io",
    "A mirror under a path": "Docker cannot use a mirror under a path",
    "Several mirrors, for every registry": "Docker has mirrors only for docker.io",
    "One private registry for everything, offline": "Docker cannot be kept from asking an image's own registry",
  };

  it("serves or refuses each recipe", () =>
    expect(Object.keys({ ...served, ...refused }).sort()).toEqual([...RECIPES.keys()].sort()));

  it.each(Object.keys(served))("%s", async (name) => {
    const before = await dockerPid(host);
    await site.mustApply(recipe(name), files);
    await served[name]();
    expect((await dockerPid(host)) === before).toBe(name !== "A proxy");
  });

  it.each(Object.entries(refused))("refuses: %s", async (name, message) => {
    const { exitCode, stdout } = await site.apply(recipe(name), files);
    expect(exitCode).not.toBe(0);
    expect(stdout).toContain(message);
  });

  const mirrored = (docker = {}) => ({
    docker,
    mirrors: { "docker.io": [`http://${site.lab.address}:5001`, registries.open.url] },
    images: { prepull: ["busybox:stable"] },
  });

  it("passes over a mirror that is down, as the proof says it will", async () => {
    const { problems, path } = await site.mustApply(mirrored());
    expect(problems).toMatchObject([{ severity: "warning", code: "registry-refused" }]);
    await expectPull(registries.open, "/v2/library/busybox/manifests/stable");
    expect((await registries.open.requests()).filter(({ path }) => path.includes("?ns="))).toEqual([]);
    expect(await site.kkctl("diff", path)).toMatchObject({ exitCode: 0 });
  });

  it("finds a wrong password before it changes anything", async () => {
    const spec = recipe("Plain HTTP with a login");
    spec.registries["hub.example.com:8080"].password = "not the password";
    const before = await host.readFile(DAEMON_FILE);
    expect((await site.apply(spec)).problems).toMatchObject([{ code: "registry-login-rejected" }]);
    expect(await host.readFile(DAEMON_FILE)).toBe(before);
  });

  const theirProcess = () => host.output("docker inspect --format {{.State.Pid}} theirs");

  it("stops no other container for a restart, and says how to keep it", async () => {
    await host.exec("docker run --detach --init --name theirs busybox:stable sleep 9999");
    const [daemon, container] = [await dockerPid(host), await theirProcess()];
    const config = { "log-driver": "local" };
    const { problems } = await site.apply(mirrored({ config }));
    expect(problems).toContainEqual(
      expect.objectContaining({ code: "change-refused", message: expect.stringContaining("stops theirs") }),
    );
    expect(await dockerPid(host)).toBe(daemon);

    await site.mustApply(mirrored({ config: { ...config, "live-restore": true } }));
    expect(await dockerSays(host, "LoggingDriver")).toBe("local");
    expect(await theirProcess()).toBe(container);
  });

  it("refuses to move the data from under containers", async () => {
    const { stdout } = await site.apply(mirrored({ dataDir: "/srv/docker", restartContainers: true }));
    expect(stdout).toContain("would lose sight of its containers");
    await host.exec("docker rm --force theirs");
  });

  it("has Docker running as before after a setting that it does not start with", async () => {
    const before = await host.readFile(DAEMON_FILE);
    const { exitCode, stdout } = await site.apply(mirrored({ config: { "no-such-key": 1 } }));
    expect(exitCode).not.toBe(0);
    expect(stdout).toContain("don't match any configuration option");
    expect(await host.readFile(DAEMON_FILE)).toBe(before);
    expect(await dockerSays(host, "LoggingDriver")).toBe("local");
    expect(await dockerSays(host, "LiveRestoreEnabled")).toBe(true);
  });

  it("takes out of the files, and out of the daemon, what leaves the plan", async () => {
    await host.writeFile(DAEMON_FILE, JSON.stringify({ ...(await readJson(DAEMON_FILE)), debug: false }));
    await site.mustApply({});
    expect(await readJson(DAEMON_FILE)).toEqual({ ...JSON.parse(OWN_SETTINGS), debug: false });
    expect(await readJson("/root/.docker/config.json")).toEqual(OWN_LOGINS);
    expect((await dockerSays(host, "RegistryConfig.Mirrors")) ?? []).toEqual([]);
    expect(await dockerSays(host, "LoggingDriver")).toBe("json-file");
  });

  it("refuses a key that a flag of the unit has too, unless the flag says the same", async () => {
    await host.writeFile("/etc/default/docker", `DOCKER_OPTS="--registry-mirror=${registries.open.url}"\n`);
    await host.exec("systemctl reset-failed docker && systemctl restart docker");
    expect((await site.apply(mirrored())).stdout).toContain("beside its flag --registry-mirror");
    await site.mustApply({ mirrors: { "docker.io": [registries.open.url] } });
    expect(await readJson(DAEMON_FILE)).not.toHaveProperty("registry-mirrors");
  });

  it("is left running with its own settings by a reset", async () => {
    await site.mustApply(recipe("Plain HTTP with a login"));
    expect(await site.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect(await insecure()).toEqual(["docker.io", "theirs.example.com"]);
    expect(await readJson("/root/.docker/config.json")).toEqual(OWN_LOGINS);
  });
});
