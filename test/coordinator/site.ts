import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { createHost } from "../../agent/host/local-host.ts";
import { startAgent } from "../../agent/server/agent.ts";
import { acceptCertificate, requestCertificate } from "../../agent/server/identity.ts";
import { startCoordinator } from "../../coordinator/serve/replica.ts";
import { KkError } from "../../shared/errors.ts";
import { AccessService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { CoordinatorService, RunState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { createLogger, silentLogger } from "../../shared/log.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { tempDir } from "../support/index.ts";
import { startNats } from "./nats.ts";

export const FILE = "/etc/site.conf";

/** A client of the coordinator's API, with short cuts that follow a run to its end. */
export function connectTo(port, credentials) {
  const channel = openChannel(`127.0.0.1:${port}`, credentials, { role: "coordinator" });
  const explain = ({ details }) => new KkError({ code: "unreachable", message: details, remedy: "" });
  const client = createClient(CoordinatorService, channel, explain);
  const follow = async (id) => {
    const events = [];
    for await (const message of client.watchRun({ id })) events.push(...message.events);
    const run = events.at(-1).kind.value;
    return { ...run, state: RunState[run.state], events };
  };
  const start = async (kind, value) =>
    (await client.startRun({ operator: "ann@desk", operation: { case: kind, value } })).run.id;
  const run = async (kind, value) => follow(await start(kind, value));
  return {
    ...client,
    access: createClient(AccessService, channel, explain),
    remote: createClient(RemoteService, channel, explain),
    follow,
    start,
    run,
    apply: (plan, options = {}) => run("apply", { plan, options }),
    nodes: async (plan) => (await client.getStatus({ plan })).nodes,
    close: () => channel.close(),
  };
}

/** A real nats-server, with coordinators and confined agents in this process. */
export async function startSite({ version = "newest", size = 1 } = {}) {
  const [nats, ca] = await Promise.all([startNats({ version, size }), createAuthority("test CA")]);
  const stateKey = randomBytes(32);
  const closers = [];
  const logFile = join(tempDir("log"), "coordinator.log");
  const credentialsOf = (role, name = role, plans = undefined) => issueCredentials(ca, { role, name, plans });

  async function coordinator(options = {}) {
    const cacheDir = tempDir("cache");
    const logger = createLogger("coordinator", { level: "debug", file: logFile });
    const defaults = { nats: nats.options, ca, stateKey, cacheDir, listen: "127.0.0.1:0", standing: false, logger };
    const started = await startCoordinator({ ...defaults, ...options });
    const as = async (role, plans = undefined) => {
      const client = connectTo(started.port, await credentialsOf(role, role, plans));
      closers.push(client.close);
      return client;
    };
    closers.push(started.close);
    return { ...started, cacheDir, as, admin: await as("admin") };
  }

  async function fleet(admin, name, count) {
    const made = await startFleet(admin, name, count);
    closers.push(made.stop);
    return made;
  }

  async function stop() {
    for (const close of closers.reverse()) await close();
    await nats.stop();
  }
  return { nats, ca, stateKey, logFile, credentialsOf, coordinator, fleet, stop };
}

export async function enrol(admin, plan, node, root) {
  const host = createHost(root);
  const signed = await admin.enrolNode({ plan, node, csrPem: await requestCertificate(host) });
  await acceptCertificate(host, signed, { takeOver: true });
}

/** Nodes n1, n2 and so on, enrolled for the plan of that name. */
export async function startFleet(admin, name, count) {
  const nodes = await Promise.all(
    Array.from({ length: count }, async (_, index) => {
      let running;
      const node = {
        name: `n${index + 1}`,
        root: tempDir("node"),
        port: 0,
        async start() {
          running ??= await startAgent({ root: node.root, listen: "127.0.0.1", port: node.port, log: silentLogger() });
          node.port = running.port;
        },
        async stop() {
          await running?.close();
          running = undefined;
        },
        path: (path = FILE) => join(node.root, path),
        read: (path = FILE) => (existsSync(node.path(path)) ? readFileSync(node.path(path), "utf8") : undefined),
      };
      await enrol(admin, name, node.name, node.root);
      await node.start();
      return node;
    }),
  );
  /** The plan with this content in FILE. */
  const plan = (content, spec = {}, { as = name, of = nodes } = {}) =>
    planInput(as, {
      nodes: of.map((node) => ({ name: node.name, address: "127.0.0.1", agentPort: node.port })),
      files: [{ path: FILE, content }],
      ...spec,
    });
  /** It passes the checks, and fails on that node after FILE is written: a link makes one path need another as its folder. */
  const failingOn = (node, content, spec = {}) => {
    const files = [
      { path: FILE, content },
      { path: "/etc/blocked", content: "a file", select: { nodes: [node] } },
      { path: "/etc/link/below", content: "needs a folder", select: { nodes: [node] } },
    ];
    const link = nodes.find((candidate) => candidate.name === node).path("/etc/link");
    mkdirSync(dirname(link), { recursive: true });
    rmSync(link, { force: true });
    symlinkSync("blocked", link);
    return plan("", { files, ...spec });
  };
  return {
    nodes,
    plan,
    failingOn,
    contents: (path = FILE) => nodes.map((node) => node.read(path)),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}

export function planInput(name, spec) {
  return { file: "plan.yaml", document: JSON.stringify({ metadata: { name }, spec }) };
}
