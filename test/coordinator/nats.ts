import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { connect } from "nats";
import { NATS_USER, natsSettings } from "../../coordinator/serve/nats-config.ts";
import { natsVersionOf } from "../../supply/downloads/nats-server.ts";
import { eventually, freePorts, natsServerPath, tempDir } from "../support/index.ts";

/** A program that dies with the test, and can be killed and started again. `ready` matches a line of its log. */
export function restartable(argv, ready, env = {}) {
  let child;
  let exited;
  const log = [];
  return {
    log,
    pid: () => child.pid,
    signal: (name) => child.kill(name),
    async start() {
      if (child) return;
      const started = spawn("setpriv", ["--pdeathsig=KILL", ...argv], {
        stdio: ["ignore", "ignore", "pipe"],
        env: { ...process.env, ...env },
      });
      child = started;
      exited = once(started, "exit");
      await new Promise((resolve, reject) => {
        createInterface({ input: started.stderr }).on(
          "line",
          (line) => log.push(line) && ready.test(line) && resolve(),
        );
        started.once("close", () => reject(new Error(`${argv[0]} ended:\n${log.slice(-20).join("\n")}`)));
      });
    },
    async kill(signal = "SIGKILL") {
      child?.kill(signal);
      child = undefined;
      await exited;
    },
  };
}

/** One server, or a cluster, on loopback, with the settings that kkctl gives its own. `entry` is a lab's. */
export async function startNats({ version = "newest", size = 1, entry = [] } = {}) {
  const [binary, ports] = await Promise.all([natsServerPath(version), freePorts(2 * size)]);
  const release = await natsVersionOf(binary);
  const dir = tempDir("nats");
  const password = "nats-password";
  const addresses = ports.map((port) => `127.0.0.1:${port}`);
  const routes = addresses.slice(size).map((address) => `nats://${address}`);
  const servers = addresses.slice(0, size).map((listen, index) => {
    const storeDir = join(dir, `store-${index}`);
    const settings = natsSettings({ listen, storeDir, password, version: release });
    const cluster = { server_name: `n${index}`, cluster: { name: "test", listen: addresses[size + index], routes } };
    const file = join(dir, `${index}.conf`);
    writeFileSync(file, JSON.stringify({ ...settings, ...(size > 1 && cluster) }, null, 2));
    return restartable([...entry, binary, "-c", file], /Server is ready/);
  });
  const options = { servers: addresses.slice(0, size), user: NATS_USER, password, replicas: size };
  const stop = () => Promise.all(servers.map((server) => server.kill()));
  await Promise.all(servers.map((server) => server.start()));
  // Servers of 2.10 that start in the same instant now and then elect a leader, and still make no stream.
  if (size > 1 && entry.length === 0 && !(await makesStreams(options))) {
    await stop();
    return startNats({ version, size });
  }
  return { dir, servers, options, stop };
}

/** Through each server, and with none of the coordinator's code. */
async function makesStreams({ servers, user, password, replicas }) {
  const probe = async (server, index) => {
    const connection = await connect({ servers: server, user, pass: password });
    try {
      const { streams } = await connection.jetstreamManager({ timeout: 1000, checkAPI: false });
      await eventually(() => streams.add({ name: `probe${index}`, num_replicas: replicas }), { timeout: 15_000 });
      await streams.delete(`probe${index}`);
      return true;
    } catch {
      return false;
    } finally {
      await connection.close();
    }
  };
  for (const [index, server] of servers.entries()) if (!(await probe(server, index))) return false;
  return true;
}
