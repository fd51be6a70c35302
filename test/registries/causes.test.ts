import { createServer } from "node:http";
import { createServer as createTcpServer } from "node:net";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { describeLab, eventually, registryFields, startRegistry } from "../support/index.ts";
import { containerdPid, LOGIN, startProxy, useRuntimes } from "./fixture.ts";

const SILENT_RESOLVER = `require("node:dgram")
  .createSocket("udp4", (query) => console.log(query.toString("latin1")))
  .bind(53, () => console.log("listening"))`;

describeLab("the proof before a change", () => {
  // The agent makes the proof itself, so one old release beside the default is enough.
  const site = useRuntimes(["v16", "v2"]);
  const at = {};
  const registries = {};

  beforeAll(async () => {
    const { lab, hosts } = site;
    const options = {
      open: {},
      basic: { login: LOGIN },
      token: { login: LOGIN, token: true },
      tls: { tls: true },
      misnamed: { tls: { names: ["other.example.com"] } },
      mutual: { tls: { clientCertificates: true } },
    };
    for (const [name, settings] of Object.entries(options)) {
      registries[name] = await startRegistry(lab, settings);
      await registries[name].pushImage("team/app:1");
      at[name] = registries[name].host;
    }
    await registries.open.pushImage("team/arm:1", { architectures: ["arm64"] });
    await registries.open.pushImage("team/arm:index", { architectures: ["arm64"], index: true });
    const serve = async (server) => `${lab.address}:${(await lab.listen(server)).port}`;
    at.limited = await serve(createServer((_, response) => response.writeHead(429).end()));
    at.silent = await serve(createTcpServer((socket) => socket.resume().on("error", () => {})));
    at.proxy = `${lab.address}:${(await startProxy(lab, 0, "ops:right")).port}`;
    at.closed = `${lab.address}:9`;
    at.dropped = `${lab.address}:19`;
    for (const host of hosts) await host.exec(`iptables -A OUTPUT -p tcp -d ${lab.address} --dport 19 -j DROP`);
    await site.mustApply({});
  });

  const snapshot = () =>
    Promise.all(
      site.hosts.map(async (host) => [
        await containerdPid(host),
        await host.output(
          "find /etc /usr/local -printf '%p %m %s %C@\\n' | sort | sha256sum; ctr -n k8s.io images ls -q",
        ),
      ]),
    );

  const plain = { plainHTTP: true };
  const pull = (host, fields, image = "team/app:1") => ({
    registries: { [host]: fields },
    images: { prepull: [`${host}/${image}`] },
  });
  const wrong = { ...plain, ...LOGIN, password: "wrong" };

  it.each([
    [
      "a name that does not resolve",
      "registry-unresolved",
      "nowhere.example.com:",
      () => pull("nowhere.example.com", {}),
    ],
    ["a closed port", "registry-refused", ":9:", () => pull(at.closed, plain)],
    ["dropped packets", "registry-timeout", ":19:", () => pull(at.dropped, plain)],
    ["a server that never answers", "registry-timeout", "10.99.0.1:", () => pull(at.silent, plain)],
    ["HTTP answering HTTPS", "registry-is-http", "10.99.0.1:", () => pull(at.open, {})],
    ["HTTPS answering HTTP", "registry-is-https", "plainHTTP", () => pull(at.tls, plain)],
    ["an unknown CA", "registry-unknown-ca", "10.99.0.1:", () => pull(at.tls, {})],
    ["a wrong name", "registry-wrong-name", "10.99.0.1:", () => pull(at.misnamed, registryFields(registries.misnamed))],
    [
      "no client certificate",
      "registry-client-certificate",
      "10.99.0.1:",
      () => pull(at.mutual, { ca: { file: registries.mutual.ca } }),
    ],
    ["no login", "registry-login-needed", "10.99.0.1:", () => pull(at.token, plain)],
    ["a wrong login", "registry-login-rejected", "password", () => pull(at.basic, wrong)],
    ["a wrong login for a token", "registry-login-rejected", "password", () => pull(at.token, wrong)],
    ["a missing tag", "image-not-found", "team/app:2", () => pull(at.open, plain, "team/app:2")],
    ["a manifest for arm64", "image-no-platform", "team/arm:1", () => pull(at.open, plain, "team/arm:1")],
    ["an index without amd64", "image-no-platform", "team/arm:index", () => pull(at.open, plain, "team/arm:index")],
    ["a rate limit", "registry-rate-limited", "10.99.0.1:", () => pull(at.limited, plain)],
    [
      "a proxy that refuses a tunnel",
      "registry-proxy",
      "proxy",
      () => ({ ...pull(at.tls, {}), proxy: { https: `http://${at.proxy}` } }),
    ],
    [
      "a proxy that refuses a request",
      "registry-proxy",
      "proxy",
      () => ({ ...pull(at.open, plain), proxy: { http: `http://${at.proxy}` } }),
    ],
    ["offline with no mirror", "image-not-found", "nginx", () => ({ offline: true, images: { prepull: ["nginx:1"] } })],
    ["a dead registry, with no images", "registry-refused", ":9:", () => ({ registries: { [at.closed]: plain } })],
  ])("stops for %s with %s, and changes nothing", async (_, code, line, specOf) => {
    const before = await snapshot();
    const { exitCode, problems, yaml } = await site.apply({
      ...specOf(),
      files: [{ path: "/etc/new", content: "x" }],
    });
    expect({ exitCode, problems }).toMatchObject({
      exitCode: 1,
      problems: [{ severity: "error", code, nodes: site.names }],
    });
    expect(yaml.split("\n")[problems[0].source.line - 1]).toContain(line);
    expect(await snapshot()).toEqual(before);
  });

  it("passes an image that the node has, but tries a changed login", async () => {
    const working = pull(at.basic, { ...plain, ...LOGIN });
    await site.mustApply(working);
    await registries.basic.clearRequests();
    const again = await site.mustApply(working);
    expect([again.problems, await registries.basic.requests()]).toEqual([[], []]);

    const rejected = await site.apply(pull(at.basic, wrong));
    expect(rejected).toMatchObject({ exitCode: 1, problems: [{ severity: "error", code: "registry-login-rejected" }] });

    await registries.basic.stop();
    const moved = await site.mustApply({ ...working, mirrors: { [at.basic]: [`http://${at.closed}`] } });
    expect(moved.problems.map(({ severity, code }) => `${severity} ${code}`)).toEqual(
      Array(2).fill("warning registry-refused"),
    );
  });

  it("refuses a mirror's wrong login, even though the next mirror works", async () => {
    const spec = {
      ...pull(at.token, wrong),
      mirrors: { "quay.io": [at.token, `http://${at.open}`] },
      images: { prepull: ["quay.io/team/app:1"] },
    };
    expect(await site.apply(spec)).toMatchObject({ exitCode: 1, problems: [{ code: "registry-login-rejected" }] });
  });

  it("reports only the nodes that fail, and probes every host for explain --node", async () => {
    const [old] = site.hosts;
    await old.exec(`iptables -A OUTPUT -p tcp --dport ${registries.open.port} -j REJECT --reject-with tcp-reset`);
    const spec = {
      offline: true,
      mirrors: { "quay.io": [`http://${at.open}`, `http://${at.limited}`] },
      images: { prepull: ["quay.io/team/app:1"] },
    };
    const { path, problems } = await site.apply(spec);
    expect(problems).toMatchObject([
      { severity: "error", code: "registry-refused", nodes: ["v16"] },
      { severity: "error", code: "registry-rate-limited", nodes: ["v16"] },
    ]);
    const explain = (node) => site.kkctl("images", "explain", path, "quay.io/team/app:1", "--node", node);
    expect(await explain("v2")).toMatchObject({
      exitCode: 0,
      probe: { attempts: [{ cause: null }, { cause: "registry-rate-limited" }] },
    });
    expect(await explain("v16")).toMatchObject({
      exitCode: 1,
      probe: { attempts: [{ cause: "registry-refused" }, {}] },
    });
  });

  it("does not look up an upstream's name while its mirror works", async () => {
    // An air gap's resolver often stays silent about outside names, so each such look-up costs its whole time-out.
    const resolver = site.lab.spawn([process.execPath, "--eval", SILENT_RESOLVER]);
    onTestFinished(() => resolver.kill());
    let asked = "";
    resolver.stdout.on("data", (chunk) => {
      asked += chunk;
    });
    await eventually(() => expect(asked).toContain("listening"));

    await site.mustApply({
      registries: { [at.token]: { ...plain, ...LOGIN } },
      mirrors: { "mirrored.example.com": [at.token] },
      images: { prepull: ["mirrored.example.com/team/app:1"] },
    });
    await site.hosts[0].exec("RES_OPTIONS='timeout:1 attempts:1' getent hosts control.example.com || true");
    expect(asked).toContain("control");
    expect(asked).not.toContain("mirrored");
  });
});
