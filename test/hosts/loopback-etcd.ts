import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { toolsTree } from "../lab/cache/debian.ts";
import { createAuthority, freePorts, tempDir } from "../support/index.ts";

/** Members on loopback, for the length of a test. */
export async function startEtcd(count) {
  const [folder, program, ports] = [
    tempDir("etcd"),
    join(await toolsTree(), "usr/bin/etcd"),
    await freePorts(2 * count),
  ];
  const ca = await createAuthority(folder);
  const { cert, key } = await ca.issue(["127.0.0.1"]);
  const peers = ports.slice(count).map((port) => `http://127.0.0.1:${port}`);
  return peers.map((peer, index) => {
    const url = `https://127.0.0.1:${ports[index]}`;
    const flags = {
      ...{ name: `m${index}`, "data-dir": join(folder, `m${index}`), "cert-file": cert, "key-file": key },
      ...{ "listen-client-urls": url, "advertise-client-urls": url },
      ...{ "listen-peer-urls": peer, "initial-advertise-peer-urls": peer },
      "initial-cluster": peers.map((other, at) => `m${at}=${other}`).join(),
    };
    const child = spawn(
      program,
      Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      { stdio: "ignore" },
    );
    const ended = once(child, "exit");
    const stop = async () => {
      child.kill("SIGKILL");
      await ended;
    };
    onTestFinished(stop);
    return { stop, access: { url, caFile: ca.cert, certFile: cert, keyFile: key } };
  });
}
