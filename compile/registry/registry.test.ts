import { rootCertificates } from "node:tls";
import { parse as parseToml } from "smol-toml";
import { describe, expect, it } from "vitest";
import { parse as parseYaml } from "yaml";
import { respellHostsToml } from "../../shared/containerd/hosts-toml.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { k3sRegistrySteps } from "../distributions/k3s/registries.ts";
import { planFromDocument } from "../load.ts";
import { freshHost } from "../preview/fresh-host.ts";
import { containerdArtifacts } from "../runtimes/containerd/install.ts";
import { containerdSteps, folderOf, hostsFileSteps } from "../runtimes/containerd/steps.ts";
import { proxyEnvironment, registryHostEntries } from "./network.ts";

const nodes = [{ name: "cp", address: "cp.test", internalAddress: "192.0.2.1", roles: ["control-plane"] }];
const kubernetes = { version: "v1.34.3", network: { plugin: "none" } };
const planOf = (spec) => planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes, ...spec } });
const textsOf = (steps) =>
  Object.fromEntries(steps.map(({ kind: { value } }) => [value.path, Buffer.from(value.body.value).toString()]));
const [ca] = rootCertificates;
const login = { username: "robot$ci", password: 'p"\\' };
const site = {
  registries: {
    "192.0.2.61:1080": { plainHTTP: true },
    "harbor.test": { ca, ...login },
    "lax.test": { skipVerify: true },
  },
  mirrors: { "docker.io": ["https://harbor.test/hub"], "*": ["lax.test"] },
  images: { registry: "192.0.2.61:1080" },
};

describe("hosts.toml for containerd 2.x", () => {
  const filesOf = (spec) => textsOf(hostsFileSteps(planOf(spec), parseVersion("2.1.3")));
  const at = (folder) => `/etc/containerd/certs.d/${folder}/hosts.toml`;

  it("names a mirror's API root, its CA and then the upstream", () => {
    const files = filesOf(site);
    const path = "/etc/containerd/certs.d/harbor.test/ca.crt";
    expect(files[path]).toBe(ca);
    expect(parseToml(files[at("docker.io")])).toMatchObject({
      server: "https://registry-1.docker.io",
      host: { "https://harbor.test/v2/hub": { capabilities: ["pull", "resolve"], override_path: true, ca: path } },
    });
    expect(files[at("192.0.2.61:1080")]).not.toMatch(/https|skip_verify|lax/);
  });

  it("gives every host a table header, which is how 2.x finds it", () => {
    const text = filesOf({ mirrors: { "quay.io": ["[fd00::5]:5000", "b.test"] } })[at("quay.io")];
    expect(text.match(/^\[.*/gm)).toEqual(['[host."https://[fd00::5]:5000"]', '[host."https://b.test"]']);
  });
});

it.each([[["[fd00::5]:5000", "b.test"]], [["a.test", "http://[fd00::5]:5000/hub", "[fd00::6]"]], [["[fd00::5]"]]])(
  "an agent respells the hosts.toml of %j exactly as it is rendered for the other series",
  (mirrors) => {
    const releases = ["1.7.24", "2.1.9"].map(parseVersion);
    for (const registry of ["quay.io", "*"]) {
      const plan = planOf({ mirrors: { [registry]: mirrors } });
      const texts = releases.map(
        (release) => textsOf(hostsFileSteps(plan, release))[`/etc/containerd/certs.d/${folderOf(registry)}/hosts.toml`],
      );
      expect(texts[0]).not.toBe(texts[1]);
      for (const text of texts) expect(releases.map((release) => respellHostsToml(text, release))).toEqual(texts);
    }
  },
);

describe("registries.yaml for k3s", () => {
  const fileOf = (spec) =>
    parseYaml(textsOf(k3sRegistrySteps(planOf(spec), "k3s.service"))["/etc/rancher/k3s/registries.yaml"]);

  it("has a plain-HTTP registry as its own mirror, and logins under the host that is contacted", () => {
    expect(fileOf(site)).toEqual({
      mirrors: {
        "192.0.2.61:1080": { endpoint: ["http://192.0.2.61:1080"] },
        "docker.io": { endpoint: ["https://harbor.test/v2/hub", "https://registry-1.docker.io"] },
        "harbor.test": { endpoint: ["https://harbor.test"] },
        "lax.test": { endpoint: ["https://lax.test"] },
        "*": { endpoint: ["https://lax.test"] },
      },
      configs: {
        "harbor.test": { auth: login, tls: { ca_file: "/etc/rancher/k3s/registry-certs/harbor.test/ca.crt" } },
        "lax.test": { tls: { insecure_skip_verify: true } },
      },
    });
    expect(k3sRegistrySteps(planOf(site), "k3s.service").at(-1)).toMatchObject({
      restart: ["k3s.service"],
      kind: { value: { mode: 0o600 } },
    });
  });

  it("names no upstream offline", () => {
    expect(fileOf({ ...site, offline: true }).mirrors["docker.io"].endpoint).toEqual(["https://harbor.test/v2/hub"]);
  });
});

describe("a cluster's containerd", () => {
  const targetOf = (spec, facts) => {
    const plan = planOf(spec);
    const host = freshHost(plan, plan.spec.nodes[0], "arm64");
    return { ...host, facts: { ...host.facts, ...facts }, resolved: { addresses: new Map(), blobs: new Map() } };
  };
  const usable = { version: "1.7.24", killMode: "process", runcVersion: "1.1.15" };

  it("gets the renamed sandbox image, and no login that only an export uses", () => {
    const spec = { ...site, offline: true, registries: { ...site.registries, "quay.io": login } };
    const { kind } = containerdSteps(targetOf(spec, { containerd: usable })).find(({ id }) => id === "containerd");
    expect(kind.value).toMatchObject({
      sandboxImage: "192.0.2.61:1080/kubernetes/pause:3.10.1",
      systemdCgroup: true,
      logins: [{ authority: "harbor.test" }],
    });
  });

  it.each([
    ["none", {}, "containerd-static-2.3.4-linux-arm64.tar.gz"],
    [
      "one that is too old",
      { containerd: { ...usable, version: "1.4.13" } },
      "containerd-static-2.3.4-linux-arm64.tar.gz",
    ],
    ["a usable one", { containerd: usable }, undefined],
    ["kkctl's own", { containerd: usable, owned: ["archive:containerd"] }, "containerd-1.7.24-linux-arm64.tar.gz"],
  ])("on a node with %s", (_, facts, release) => {
    expect(containerdArtifacts(targetOf({}, facts))[0]?.key.split("/").at(-1)).toBe(release);
  });
});

it("keeps a node's IPv6 address off the proxy", () => {
  const network = { plugin: "none", podCIDR: "10.1.0.0/16,fd00:1::/56", serviceCIDR: "10.2.0.0/16,fd00:2::/112" };
  const plan = planOf({
    nodes: [{ ...nodes[0], internalAddressV6: "2001:db8::1" }],
    kubernetes: { ...kubernetes, network },
    proxy: { https: "http://proxy.test:3128" },
  });
  expect(proxyEnvironment({ plan }).no_proxy.split(",")).toContain("2001:db8::1");
});

it("gives /etc/hosts each bare name once, and keeps the cluster off the proxy", () => {
  const address = "192.0.2.5";
  const plan = planOf({
    registries: { "hub.test:8080": { address }, "hub.test": { address } },
    proxy: { https: "http://proxy.test:3128", noProxy: [".own"] },
  });
  expect(registryHostEntries(plan)).toEqual([{ address, name: "hub.test" }]);
  const { HTTPS_PROXY, no_proxy } = proxyEnvironment({ plan });
  expect([HTTPS_PROXY, no_proxy]).toEqual([
    "http://proxy.test:3128",
    "localhost,127.0.0.1,::1,cp,cp.test,192.0.2.1,api.p.internal,.svc,.cluster.local,10.233.64.0/18,10.233.0.0/18,hub.test,.own",
  ]);
});

it.each([
  [{ registries: { "a.test/path": {} } }, "has a path"],
  [{ registries: { "a.test": { plainHTTP: true, skipVerify: true } } }, "has no meaning"],
  [{ registries: { "a.test": { username: "u" } } }, "no password"],
  [{ registries: { "a.test": { ca: "-----BEGIN CERTIFICATE-----\nx\n" } } }, "not a certificate"],
  [{ registries: { "docker.io": {}, "index.docker.io": {} } }, "one registry"],
  [{ registries: { "a.test": { address: "192.0.2.1" }, "a.test:1": { address: "192.0.2.2" } } }, "two addresses"],
  [{ registries: { "a.test": { plainHTTP: true } }, mirrors: { "*": ["https://a.test"] } }, "HTTPS in one place"],
  [{ containerd: { source: "existing", version: "1.7.24" } }, "has no meaning"],
  [
    { containerd: { config: { plugins: { "io.containerd.grpc.v1.cri": { registry: { mirrors: {} } } } } } },
    "cannot be set",
  ],
])("refuses %j", (spec, message) => expect(() => planOf(spec)).toThrow(message));
