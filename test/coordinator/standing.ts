import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { parse, stringify } from "yaml";
import { freePorts, tempDir } from "../support/index.ts";
import { restartable, startNats } from "./nats.ts";

export const COORDINATOR_BUNDLE = fileURLToPath(new URL("../../dist/kk-coordinator.mjs", import.meta.url));

/** One real replica on loopback, from what `kk-coordinator setup` writes, with ports and folders of its own. `entry` is a lab's. */
export async function startStanding({ setup = [], env = {}, settings = {}, natsVersion = "newest", entry = [] } = {}) {
  const out = tempDir("standing");
  const [nats, [port, joinPort]] = await Promise.all([
    startNats({ version: natsVersion, entry }),
    freePorts(2),
    execa(process.execPath, [COORDINATOR_BUNDLE, "setup", "127.0.0.1", "--out", out, ...setup], { env }),
  ]);
  const folder = join(out, "127.0.0.1/kk-coordinator");
  const config = join(folder, "coordinator.yaml");
  await writeFile(join(folder, "nats-password"), nats.options.password);
  const written = {
    ...parse(await readFile(config, "utf8")),
    bind: "127.0.0.1",
    port,
    joinPort,
    cacheDir: join(out, "cache"),
    nats: { servers: nats.options.servers, passwordFile: "nats-password" },
  };
  const replicaOf = (file) =>
    restartable([...entry, process.execPath, COORDINATOR_BUNDLE, "serve", "--config", file], /is serving/);
  const replica = replicaOf(config);
  const others = [];
  const start = async (changes = {}) => {
    await writeFile(config, stringify({ ...written, ...changes }));
    await replica.start();
  };
  await start(settings);
  const admin = await execa(process.execPath, [COORDINATOR_BUNDLE, "admin", "root", "--config", config]);
  return {
    port,
    joinPort,
    /** A credentials file's text, for `kkctl context add NAME -`. */
    admin: admin.stdout,
    log: replica.log,
    pid: replica.pid,
    start,
    kill: replica.kill,
    /** Starts one more replica, on the same NATS server. */
    async addReplica() {
      const name = `replica-${others.length + 2}`;
      const [file, [ownPort]] = [join(folder, `${name}.yaml`), await freePorts(1)];
      const own = { port: ownPort, joinPort: false, cacheDir: join(out, name) };
      await writeFile(file, stringify({ ...written, ...settings, ...own }));
      const other = replicaOf(file);
      others.push(other);
      await other.start();
      return { ...other, port: ownPort };
    },
    stop: () => Promise.all([replica, ...others].map((one) => one.kill())).then(nats.stop),
  };
}
