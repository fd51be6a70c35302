// The owner of the lab behind `npm run lab`. It stays between commands and takes them over a unix socket.
import { createServer } from "node:net";
import { text } from "node:stream/consumers";
import { downloadsFolder } from "./cache/downloads.ts";
import type { Host, HostOptions } from "./host.ts";
import { createLab } from "./lab.ts";
import { takeClusterLock } from "./lock.ts";
import { labPlan } from "./plan.ts";
import { serveFolder } from "./services/files.ts";
import { startRegistry } from "./services/registry.ts";
import { lazy } from "./shell.ts";
import { VERSIONS } from "./versions.ts";

const lab = await createLab();
const registry = lazy(() => startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] }));
const downloads = lazy(async () => serveFolder(lab, await downloadsFolder(), 8080));
const clusterLock = lazy(takeClusterLock);

function host(name: string): Host {
  const found = lab.hosts.find((host) => host.name === name);
  if (!found) throw new Error(`The lab has no host named ${name}. Make it with \`npm run lab -- up ${name}\`.`);
  return found;
}

const handlers = {
  up: async (name: string, options: HostOptions) => {
    if (lab.hosts.some((host) => host.name === name)) await host(name).powerOn();
    else await lab.up(name, options);
    return host(name).address;
  },
  off: (name: string) => host(name).powerOff(),
  hostEntry: async (name: string, env: Record<string, string>) => host(name).entry({ env }),
  operator: async () => ({ entry: lab.entry, dir: lab.dir, sshKey: lab.sshKey }),
  serveCluster: async () => {
    await clusterLock();
    await Promise.all([registry(), downloads()]);
  },
  plan: async (withCluster: boolean) => {
    if (!withCluster) return (await labPlan(lab)).path;
    await clusterLock();
    return (await labPlan(lab, { kubernetes: true, registry: await registry() })).path;
  },
  down: async () => {
    await lab.destroy();
    server.close();
  },
};
export type Handlers = typeof handlers;

const server = createServer({ allowHalfOpen: true }, async (socket) => {
  socket.on("error", () => socket.destroy());
  try {
    const [name, ...args] = JSON.parse(await text(socket.iterator({ destroyOnReturn: false })));
    const handler = handlers[name as keyof Handlers] as (...args: unknown[]) => Promise<unknown>;
    socket.end(JSON.stringify({ value: await handler(...args) }));
  } catch (error) {
    socket.end(JSON.stringify({ error: (error as Error).message }));
  }
});
server.listen(process.argv[2], () => process.send?.("ready"));
