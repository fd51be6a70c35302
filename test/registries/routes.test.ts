import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { connect, createServer as createTcpServer } from "node:net";
import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { criReady, pullImage } from "../../agent/system/cri/client.ts";
import { explainPull } from "../../compile/images/explain.ts";
import { planFromDocument } from "../../compile/load.ts";
import { containerdSteps } from "../../compile/runtimes/containerd/steps.ts";
import { renderContainerdConfig } from "../../shared/containerd/config.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { formatImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { createAuthority, describeLab } from "../support/index.ts";
import { criOf, useRuntimes } from "./fixture.ts";

const SETUPS = 14;
const SITE_HOSTS = [
  "a.test",
  "a.test:5000",
  "b.test:443",
  "c.test:80",
  "10.99.0.1:5001",
  "[fd00:99::1]:5000",
  "httpd.test:5001",
];
const UPSTREAMS = ["docker.io", "registry.k8s.io", "k8s.gcr.io", "quay.io"];
const NAMES = ["a.test", "b.test", "c.test", "httpd.test", "registry-1.docker.io", ...UPSTREAMS];
const IMAGES = [
  "nginx:1",
  "registry.k8s.io/pause:3",
  "k8s.gcr.io/x/y:1",
  "quay.io/team/app:1",
  "a.test:5000/own/app:1",
  "a.test/app:1",
];

const subset = (keys, value) => fc.dictionary(fc.constantFrom(...keys), value, { maxKeys: 4, noNullPrototype: true });
const mirror = fc
  .tuple(fc.constantFrom(...SITE_HOSTS), fc.constantFrom("", "", "/hub", "/deep/er"))
  .map((parts) => parts.join(""));
const setups = fc.record({
  hosts: subset(
    [...SITE_HOSTS, "docker.io", "quay.io"],
    fc.record({ trust: fc.constantFrom("system", "plainHTTP", "skipVerify", "ca", "client"), login: fc.boolean() }),
  ),
  mirrors: subset([...UPSTREAMS, "*", "a.test:5000"], fc.array(mirror, { maxLength: 3 })),
  registry: fc.option(
    mirror.filter((name) => !name.startsWith("[")),
    { nil: undefined, freq: 2 },
  ),
  offline: fc.constantFrom(false, false, true),
});

describeLab("images explain, against the requests that containerd makes", () => {
  const site = useRuntimes();
  const pem = {};
  const requests = [];
  const servers = [];

  /** Answers in either scheme, asks for a login and then has nothing, so that a pull walks its whole route. */
  function recorder(scheme) {
    return ({ headers, url, socket }, response) => {
      const login = headers.authorization && atob(headers.authorization.replace("Basic ", ""));
      const clientCertificate = Boolean(socket.getPeerCertificate?.().raw);
      const release = /\d+\.\d+\.\d+/.exec(headers["user-agent"])[0];
      requests.push({ release, url: `${scheme}://${headers.host}${url.split("?")[0]}`, login, clientCertificate });
      response.writeHead(login ? 404 : 401, { "www-authenticate": 'Basic realm="test"', connection: "close" }).end();
    };
  }

  beforeAll(async () => {
    const { lab, hosts } = site;
    for (const trust of ["system", "ca", "unknown"]) {
      const authority = await createAuthority(await lab.tempDir("ca"));
      const { cert, key } = await authority.issue([...NAMES, lab.address, "fd00:99::1"]);
      pem[trust] = {
        ca: readFileSync(authority.cert, "utf8"),
        cert: readFileSync(cert, "utf8"),
        key: readFileSync(key, "utf8"),
      };
    }
    const secure = createTlsServer({ requestCert: true, rejectUnauthorized: false }, recorder("https"));
    servers.push(secure, createServer(recorder("http")));
    const ports = await Promise.all(
      servers.map(
        (server) =>
          new Promise((resolve) => server.unref().listen(0, "127.0.0.1", () => resolve(server.address().port))),
      ),
    );
    const TLS_HANDSHAKE = 0x16;
    const sniff = (near) =>
      near
        .on("error", () => {})
        .once("data", (first) => {
          const far = connect(ports[first[0] === TLS_HANDSHAKE ? 0 : 1], "127.0.0.1").on("error", () => near.destroy());
          far.write(first);
          near.pipe(far).pipe(near);
        });
    for (const port of [80, 443, 5000, 5001]) await lab.listen(createTcpServer(sniff), port, "::");
    for (const host of hosts) {
      await host.exec(`echo '${lab.address} ${NAMES.join(" ")}' >> /etc/hosts`);
      await host.writeFile("/etc/ssl/certs/ca-certificates.crt", pem.system.ca);
    }
    return () => servers.map((server) => server.close());
  });

  function planOf({ hosts, mirrors, registry, offline }) {
    const fields = ({ trust, login }, name) => ({
      ...(["plainHTTP", "skipVerify"].includes(trust) && { [trust]: true }),
      ...(["ca", "client"].includes(trust) && { ca: pem.ca.ca }),
      ...(trust === "client" && { clientCert: pem.ca.cert, clientKey: pem.ca.key }),
      ...(login && { username: `robot$${name.replaceAll(":", "-")}`, password: 'p"\\' }),
    });
    const registries = Object.fromEntries(Object.entries(hosts).map(([name, host]) => [name, fields(host, name)]));
    const spec = { nodes: [{ name: "n", address: "n" }], registries, mirrors, offline, containerd: {} };
    const images = { ...(registry && { registry }), prepull: IMAGES.slice(0, 2) };
    return planFromDocument({ metadata: { name: "p" }, spec: { ...spec, images } });
  }

  /** Writes what the compiler gives, with none of the proof that would refuse these empty registries. */
  async function install(plan, host) {
    const version = site.releases[host.name];
    const facts = create(FactsSchema, { containerd: { version, killMode: "process", runcVersion: "1.1.0" } });
    const resolved = { addresses: new Map(), blobs: new Map() };
    const files = containerdSteps({ plan, node: plan.spec.nodes[0], facts, resolved }).flatMap(({ kind }) => {
      if (kind.case === "file") return [[kind.value.path, kind.value.body.value]];
      if (kind.case !== "containerd") return [];
      return [
        ["/etc/containerd/config.toml", renderContainerdConfig(kind.value, { release: parseVersion(version) }).text],
      ];
    });
    const script = files.map(
      ([path, body]) => `install -D <(base64 -d <<< '${Buffer.from(body).toString("base64")}') '${path}'`,
    );
    const restart = "systemctl reset-failed containerd; systemctl restart containerd";
    await host.exec(["bash", "-e"], { input: ["rm -rf /etc/containerd/certs.d", ...script, restart].join("\n") });
    await criReady({ ...criOf(host), waitMs: 30_000 });
  }

  const ACCEPTED = {
    "any certificate": ["system", "ca", "unknown"],
    "the plan's CA and the system's": ["system", "ca"],
    "the system's CAs": ["system"],
  };

  function expectedRequests(hosts, issuer) {
    return hosts
      .filter(({ scheme, trust }) => scheme === "http" || ACCEPTED[trust].includes(issuer))
      .map(({ url, credentials, clientCertificate }) => ({
        url,
        login: credentials ? `${credentials.replace("user ", "")}:p"\\` : undefined,
        clientCertificate,
      }));
  }

  /** A challenge makes containerd repeat a request, so each run of one URL counts as its last. */
  const madeBy = (host) =>
    requests
      .filter(({ release }) => release === site.releases[host.name])
      .filter(({ url }, index, all) => all[index + 1]?.url !== url)
      .map(({ release: _, ...request }) => request);

  it("agrees on hosts, order, scheme, path, trust and credentials", async () => {
    const seen = { logins: 0, longest: 0 };
    const property = fc.asyncProperty(setups, async (setup) => {
      const plan = planOf(setup);
      await Promise.all(site.hosts.map((host) => install(plan, host)));
      for (const issuer of ["system", "ca", "unknown"]) {
        servers[0].setSecureContext({ cert: pem[issuer].cert, key: pem[issuer].key });
        for (const image of IMAGES) {
          const { ref, hosts } = explainPull(plan, parseImageRef(image));
          requests.length = 0;
          await Promise.allSettled(site.hosts.map((host) => pullImage(formatImageRef(ref), criOf(host))));
          const expected = expectedRequests(hosts, issuer);
          for (const host of site.hosts) expect(madeBy(host), `${image} on ${host.name}, ${issuer}`).toEqual(expected);
          seen.logins += expected.filter(({ login }) => login).length;
          seen.longest = Math.max(seen.longest, expected.length);
        }
      }
    });
    const seed = Number(process.env.SEED ?? 1);
    await fc.assert(property, { seed, numRuns: SETUPS, endOnFailure: true, unbiased: true });
    expect(seen.longest).toBeGreaterThan(2);
    expect(seen.logins).toBeGreaterThan(SETUPS);
  });
});
