import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { saveContext, useContext } from "../../client/contexts.ts";
import { formatKeys, generateKeys } from "../../shared/coordinator-home/keys.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import { freePorts, tempDir } from "../support/index.ts";
import { restartable, startNats } from "./nats.ts";
import { connectTo } from "./site.ts";
import { COORDINATOR_BUNDLE } from "./standing.ts";

/** Two processes of the built kk-coordinator on three NATS servers: on loopback, or on that of a lab. */
export async function startReplicas({ version, lab = undefined, more = {} }) {
  const entry = lab?.entry ?? [];
  const [nats, keys] = await Promise.all([startNats({ version, size: 3, entry }), generateKeys()]);
  const credentials = await issueCredentials(keys.ca, { role: "admin", name: "admin" });
  const [dir, home, ports] = [tempDir("replicas"), tempDir("kkctl-home"), await freePorts(2)];
  writeFileSync(join(dir, "keys.json"), formatKeys(keys));
  writeFileSync(join(dir, "password"), nats.options.password);

  const start = async (port) => {
    const config = join(dir, `${port}.yaml`);
    const address = "127.0.0.1";
    const settings = { address, bind: address, replicas: [address], port, joinPort: false, observeEvery: "3s" };
    const files = { keysFile: "keys.json", cacheDir: `cache-${port}` };
    writeFileSync(
      config,
      JSON.stringify({
        ...settings,
        ...more,
        ...files,
        nats: { servers: nats.options.servers, passwordFile: "password" },
      }),
    );
    const replica = restartable(
      [...entry, process.execPath, COORDINATOR_BUNDLE, "serve", "--config", config],
      /is serving/,
    );
    await replica.start();
    const near = lab ? (await lab.forward(address, port)).port : port;
    /** Over a new connection each time, as the process may have been restarted. */
    const ask = async (work) => {
      const client = connectTo(near, credentials);
      return work(client).finally(client.close);
    };
    return { ...replica, ask };
  };
  const replicas = await Promise.all(ports.map(start));
  await saveContext(home, "test", { addresses: ports.map((port) => `127.0.0.1:${port}`), credentials });
  await useContext(home, "test");
  const stop = () => Promise.all([...replicas.map((replica) => replica.kill()), nats.stop()]);
  return { nats, replicas, home, stop };
}
