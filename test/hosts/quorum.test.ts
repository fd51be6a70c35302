import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { whyUnhealthy } from "../../agent/resources/etcd/members.ts";
import { quorumCheck } from "../../agent/resources/etcd/quorum-check.ts";
import { toolsTree } from "../lab/cache/debian.ts";
import { createAuthority, describeLab, eventually, freePorts, tempDir } from "../support/index.ts";

const context = { host: createHost(), signal: new AbortController().signal, log: () => {} };

/** Three members on loopback. */
async function startEtcd() {
  const [folder, program, ports] = [tempDir("etcd"), join(await toolsTree(), "usr/bin/etcd"), await freePorts(6)];
  const ca = await createAuthority(folder);
  const { cert, key } = await ca.issue(["127.0.0.1"]);
  const peers = ports.slice(3).map((port) => `http://127.0.0.1:${port}`);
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

describeLab("the check before a member of etcd restarts", () => {
  it("holds a member back while the quorum needs it, and lets the broken one be mended", async () => {
    const [first, second, third] = await startEtcd();
    const untilHealthy = ({ access }) =>
      eventually(async () => expect(await whyUnhealthy(access, context)).toBeUndefined());
    const check = ({ access }) =>
      quorumCheck.run({ member: { case: "etcd", value: access }, timeoutSeconds: 1 }, context);
    for (const member of [first, second, third]) await untilHealthy(member);
    await check(first);

    await third.stop();
    await untilHealthy(first);
    await expect(check(first)).rejects.toThrow(/no quorum.*m2/);
    await check(third);
  });
});
