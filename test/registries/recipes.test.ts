import { readFileSync } from "node:fs";
import { beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { pullImage, removeImage } from "../../agent/system/cri/client.ts";
import { createAuthority, describeLab, eventually, pauseImage, startRegistry } from "../support/index.ts";
import { criOf, imagesOf, LOGIN, RECIPES, runSandbox, startProxy, useRuntimes } from "./fixture.ts";

describeLab("the recipes of docs/guides/registries.md", () => {
  const site = useRuntimes();
  const registries = {};
  const files = {};
  let proxy;

  beforeAll(async () => {
    const { lab } = site;
    const authority = await createAuthority(await lab.tempDir("ca"));
    const tls = (...names) => ({ authority, names });
    const options = {
      hub: { port: 8080, login: LOGIN },
      harbor: { port: 443, login: LOGIN, token: true, tls: tls("harbor.example.com") },
      secure: { port: 8443, tls: { ...tls("secure.example.com"), clientCertificates: true } },
      mirror: { port: 5443, tls: tls("k8s-mirror.example.com", "outside.example.com") },
      open: { port: 5000 },
    };
    for (const [name, settings] of Object.entries(options)) {
      registries[name] = await startRegistry(lab, settings);
      await registries[name].pushImage("team/app:1");
    }
    await registries.harbor.pushImage("hub/library/nginx:1.27", { architectures: ["arm64", "amd64"] });
    await registries.mirror.addImage("pause:3.10.1", await pauseImage("registry.k8s.io/pause:3.10.1"));
    await registries.mirror.pushImage("coredns/coredns:v1.8.6");
    await registries.mirror.pushImage("team/tool:1");
    for (const { pushImage } of [registries.open, registries.hub]) await pushImage("prometheus/node-exporter:v1.9.1");
    const paths = {
      "ca.pem": authority.cert,
      "client.pem": registries.secure.client.cert,
      "client-key.pem": registries.secure.client.key,
    };
    for (const [name, path] of Object.entries(paths)) files[name] = readFileSync(path);
    proxy = await startProxy(lab, 3128, "ops:p@ss");
  });

  /** containerd on every host asked this registry for a path, and was served. */
  const expectPull = (registry, path, fields = {}) =>
    eventually(
      async () => {
        const pulls = (await registry.requests()).filter(({ userAgent }) => userAgent.startsWith("containerd/"));
        for (const version of Object.values(site.releases)) {
          const own = pulls.filter(({ userAgent }) => userAgent.includes(version));
          expect(own).toContainEqual(expect.objectContaining({ path, status: 200, ...fields }));
        }
        return true;
      },
      { timeout: 5000 },
    );

  const checks = {
    async "Plain HTTP with a login"() {
      await expectPull(registries.hub, "/v2/team/app/manifests/1", {
        user: LOGIN.username,
        host: "hub.example.com:8080",
      });
      for (const host of site.hosts) {
        expect(await host.readFile("/etc/hosts")).toMatch(/^10\.99\.0\.1\s+hub\.example\.com$/m);
        expect(await host.output("stat -c %a /etc/containerd/config.toml")).toBe("600");
        expect(await imagesOf(host)).toContain("hub.example.com:8080/team/app:1");
      }
    },
    async "A private CA and a token login"() {
      await expectPull(registries.harbor, "/v2/team/app/manifests/1", { host: "harbor.example.com" });
      expect(new Set(registries.harbor.tokenRequests().map(({ user }) => user))).toEqual(new Set([LOGIN.username]));
      for (const host of site.hosts) {
        expect(await host.readFile("/etc/containerd/config.toml")).not.toContain("hub.example.com");
        expect(await host.exists("/etc/containerd/certs.d/hub.example.com:8080")).toBe(false);
      }
    },
    async "A client certificate"() {
      await expectPull(registries.secure, "/v2/team/app/manifests/1");
      const key = "/etc/containerd/certs.d/secure.example.com:8443/client.key";
      expect(await site.hosts[0].output(["stat", "-c", "%a", key])).toBe("600");
    },
    "A certificate that cannot be checked": () => expectPull(registries.mirror, "/v2/team/app/manifests/1"),
    "An IPv6 address": () =>
      expectPull(registries.hub, "/v2/team/app/manifests/1?ns=quay.io", {
        host: "[fd00:99::1]:8080",
        user: LOGIN.username,
      }),
    async "A mirror for Kubernetes' images"() {
      await expectPull(registries.mirror, "/v2/coredns/coredns/manifests/v1.8.6?ns=k8s.gcr.io");
      await registries.mirror.clearRequests();
      for (const host of site.hosts) {
        await removeImage("registry.k8s.io/pause:3.10.1", criOf(host));
        expect(await runSandbox(host, "pod")).toMatch(/^\d+$/);
      }
      await expectPull(registries.mirror, "/v2/pause/manifests/3.10.1?ns=registry.k8s.io");
    },
    async "A mirror under a path"() {
      await expectPull(registries.harbor, "/v2/hub/library/nginx/manifests/1.27?ns=docker.io", {
        user: LOGIN.username,
      });
      expect(await imagesOf(site.hosts[0])).toContain("docker.io/library/nginx:1.27");
      // What Harbor grants depends on the order of the scopes, so the proof must ask in containerd's.
      const asked = registries.harbor.tokenRequests().map(({ scopes }) => scopes.join(" "));
      expect(new Set(asked.filter((scopes) => scopes.includes("nginx")))).toEqual(
        new Set(["repository:hub/library/nginx:pull repository:library/nginx:pull"]),
      );
    },
    async "Several mirrors, for every registry"({ problems }) {
      await expectPull(registries.open, "/v2/prometheus/node-exporter/manifests/v1.9.1?ns=quay.io");
      expect(problems).toMatchObject([{ severity: "warning", code: "registry-refused", nodes: site.names }]);
    },
    async "One private registry for everything, offline"() {
      await expectPull(registries.hub, "/v2/prometheus/node-exporter/manifests/v1.9.1", { user: LOGIN.username });
      for (const host of site.hosts)
        await expect(pullImage("docker.io/library/x:1", criOf(host))).rejects.toThrow("no resolve hosts");
    },
    async "A proxy"() {
      await expectPull(registries.mirror, "/v2/team/tool/manifests/1", { from: site.lab.address });
      expect(proxy.asked.map(({ target }) => target)).toContain("outside.example.com:5443");
      expect(await site.hosts[0].output("systemctl show containerd; systemctl cat containerd")).not.toContain("p%40ss");
    },
  };

  it("has a check for each recipe", () => expect([...RECIPES.keys()]).toEqual(Object.keys(checks)));

  // The upstreams resolve to each host's own loopback, where a firewall rule counts what is sent to them.
  const upstreamPackets = (host) => host.output("iptables -vxnL OUTPUT 1 | awk '{ print $1 }'");
  beforeAll(async () => {
    for (const host of site.hosts) {
      await host.exec("echo '127.0.0.9 registry.k8s.io k8s.gcr.io registry-1.docker.io quay.io' >> /etc/hosts");
      await host.exec("iptables -A OUTPUT -d 127.0.0.9 -j ACCEPT");
    }
  });

  it.each([...RECIPES])("%s", async (name, text) => {
    for (const registry of Object.values(registries)) await registry.clearRequests();
    const spec = parse(text.replaceAll("192.0.2.5", site.lab.address).replaceAll("2001:db8::5", "fd00:99::1"));
    await checks[name](await site.mustApply(spec, files));
    for (const host of site.hosts) expect(await upstreamPackets(host)).toBe("0");
  });

  it("would have seen a request to an upstream", async () => {
    await site.apply({ images: { prepull: ["quay.io/team/absent:1"] } });
    for (const host of site.hosts) expect(await upstreamPackets(host)).not.toBe("0");
  });
});
