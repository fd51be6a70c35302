import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { dirname, join } from "node:path";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import * as grpc from "@grpc/grpc-js";
import { afterAll, beforeAll, expect } from "vitest";
import { CONTAINERD_SOCKET } from "../../shared/containerd/names.ts";
import { createLab, labPlan, runKkctl, runtimeVersions } from "../support/index.ts";
import { servingVersion } from "../support/runtimes.ts";

export const LOGIN = { username: "robot$ci", password: 'p"a\\s$s w0rd' };

const page = readFileSync(new URL("../../docs/guides/registries.md", import.meta.url), "utf8");
/** The YAML of each recipe in the guide, by its heading. */
export const RECIPES = new Map(
  [...page.matchAll(/^### (.+)\n[^#]*?```yaml\n([^`]+)```/gm)].map(([, name, text]) => [name, text]),
);

const VARIANTS = { v16: "containerd-1.6", v17: "containerd-1.7", v2: "containerd" };

/** The named hosts, for the tests of a file. `releases` has the version of each one's containerd. */
export function useRuntimes(names = Object.keys(VARIANTS)) {
  const site = { lab: undefined, hosts: [], names, releases: {}, plan, kkctl, apply, mustApply };
  beforeAll(async () => {
    site.lab = await createLab();
    for (const name of names) {
      const host = await site.lab.up(name, { variant: VARIANTS[name] ?? name });
      site.hosts.push(host);
      if (name === "docker") continue;
      const archive = name === "v2" && process.env.KKCTL_LAB_CONTAINERD;
      const release = archive
        ? await replaceContainerd(host, archive)
        : (await runtimeVersions(VARIANTS[name])).containerd;
      site.releases[name] = release.slice(1);
    }
  });
  afterAll(() => site.lab?.destroy());

  /** `files` are put beside the plan. */
  async function plan(spec, files = {}) {
    const rollout = { canary: 0, batch: "100%" };
    const runtime = names.includes("docker") ? { runtime: "docker" } : { containerd: {} };
    const written = await labPlan(site.lab, { hosts: site.hosts, spec: { ...runtime, rollout, ...spec } });
    for (const [name, content] of Object.entries(files)) await writeFile(join(dirname(written.path), name), content);
    return written;
  }

  async function kkctl(...args) {
    const env = { HUB_PASSWORD: LOGIN.password };
    const result = await runKkctl([...args, "-o", "json"], { lab: site.lab, env });
    expect(result.stdout + result.stderr).not.toContain("w0rd");
    return { ...result, ...JSON.parse(result.stdout) };
  }

  async function apply(spec, files) {
    const { path, yaml } = await plan(spec, files);
    return { ...(await kkctl("apply", path, "--yes")), path, yaml };
  }

  async function mustApply(spec, files) {
    const result = await apply(spec, files);
    expect(result.exitCode, result.stderr).toBe(0);
    return result;
  }

  return site;
}

/** Puts a publisher's release in the place of Debian's programs, and gives its version. */
async function replaceContainerd(host, archive) {
  await host.copyIn(archive, "/root/containerd.tar.gz");
  await host.exec("tar -xf /root/containerd.tar.gz -C /usr && systemctl restart containerd");
  return servingVersion(host);
}

/** A host's CRI socket, as this process reaches it. */
export function criOf(host) {
  const pid = host.initPid();
  if (!pid) throw new Error(`${host.name} is not running`);
  return { socket: `/proc/${pid}/root${CONTAINERD_SOCKET}`, signal: AbortSignal.timeout(60_000), timeoutMs: 60_000 };
}

export const imagesOf = async (host) => (await host.output(["ctr", "-n", "k8s.io", "images", "ls", "-q"])).split("\n");
export const containerdPid = (host) => host.output("systemctl show --property=MainPID --value containerd");

/** Starts a pod sandbox on the host's network, as the kubelet would, and gives the id of its process. */
export async function runSandbox(host, name) {
  const nested = (field, bytes) => new BinaryWriter().tag(field, WireType.LengthDelimited).bytes(bytes).finish();
  const metadata = Buffer.concat([1, 2, 3].map((field) => nested(field, Buffer.from(name))));
  const nodeNetwork = new BinaryWriter().tag(1, WireType.Varint).uint32(2).finish();
  const config = Buffer.concat([nested(1, metadata), nested(8, nested(2, nested(1, nodeNetwork)))]);
  const channel = new grpc.Client(`unix:${criOf(host).socket}`, grpc.credentials.createInsecure());
  const same = (bytes) => Buffer.from(bytes);
  const reply = await new Promise((resolve, reject) => {
    const done = (error, bytes) => (error ? reject(error) : resolve(bytes));
    channel.makeUnaryRequest("/runtime.v1.RuntimeService/RunPodSandbox", same, same, nested(1, config), done);
  }).finally(() => channel.close());
  const id = reply.subarray(2).toString();
  return (await host.output(`ctr -n k8s.io tasks ls | awk '$1 == "${id}" && $3 == "RUNNING" { print $2 }'`)).trim();
}

/** A proxy at the lab's address that wants a login, and takes every name to mean that address. */
export async function startProxy(lab, port, login) {
  const asked = [];
  const allowed = ({ headers }) => headers["proxy-authorization"] === `Basic ${btoa(login)}`;
  const server = createServer(async (incoming, response) => {
    if (!allowed(incoming)) return response.writeHead(407).end();
    asked.push({ target: incoming.url, agent: incoming.headers["user-agent"] });
    const url = new URL(incoming.url);
    const socket = await lab.dial(lab.address, Number(url.port));
    const options = { method: incoming.method, headers: incoming.headers, createConnection: () => socket };
    incoming.pipe(
      request(url, options, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers))),
    );
  });
  server.on("connect", async (incoming, near) => {
    near.on("error", () => near.destroy());
    if (!allowed(incoming)) return near.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
    asked.push({ target: incoming.url, agent: incoming.headers["user-agent"] });
    const far = await lab.dial(lab.address, Number(incoming.url.split(":").at(-1)));
    far.on("error", () => near.destroy());
    near.write("HTTP/1.1 200 OK\r\n\r\n");
    near.pipe(far).pipe(near);
  });
  return { ...(await lab.listen(server, port)), asked };
}
