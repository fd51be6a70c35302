import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { stringify } from "yaml";
import { createHost } from "../../agent/host/local-host.ts";
import { startAgent } from "../../agent/server/agent.ts";
import { acceptCertificate, requestCertificate } from "../../agent/server/identity.ts";
import { type KkctlOptions, runKkctl } from "./kkctl.ts";
import { freePort } from "./ports.ts";
import { tempDir } from "./temp-dir.ts";

export interface ConfinedAgent {
  /** n1, n2 and so on. */
  name: string;
  /** The folder that stands for the node's `/`. */
  root: string;
  port: number;
  stop(): Promise<void>;
  /** Starts it again, on the same port. */
  start(): Promise<void>;
}

export interface ConfinedFleet {
  home: string;
  agents: ConfinedAgent[];
  /** Writes a plan of these nodes with the given fields of `spec`, and gives its path. */
  plan(spec?: Record<string, unknown>): Promise<string>;
  kkctl(args: string[], options?: KkctlOptions): ReturnType<typeof runKkctl>;
  /** Stops the agents and the embedded coordinator. */
  stop(): Promise<void>;
}

/** Real agents in this process, on loopback, each confined to a folder and enrolled with `kkctl agent sign`. */
export async function startConfinedAgents(
  count: number,
  { plan: planName = "demo", home = tempDir("kkctl-home"), ...defaults }: KkctlOptions & { plan?: string } = {},
): Promise<ConfinedFleet> {
  const folder = tempDir("confined");
  const kkctl: ConfinedFleet["kkctl"] = (args, options) => runKkctl(args, { ...defaults, home, ...options });

  async function enrol(name: string): Promise<ConfinedAgent> {
    const root = join(folder, name);
    await mkdir(root);
    const host = createHost(root);
    const signed = await kkctl(["agent", "sign", name, "--plan", planName], { input: await requestCertificate(host) });
    if (signed.exitCode !== 0) throw new Error(signed.stderr);
    const [certificatePem = "", caPem = ""] = `${signed.stdout}\n`.split(/(?=-----BEGIN)/);
    await acceptCertificate(host, { certificatePem, caPem }, { takeOver: false });
    let running = await startAgent({ root, listen: "127.0.0.1", port: 0 });
    const { port } = running;
    const start = async (): Promise<void> => {
      running = await startAgent({ root, listen: "127.0.0.1", port });
    };
    return { name, root, port, start, stop: () => running.close() };
  }

  const names = Array.from({ length: count }, (_, index) => `n${index + 1}`);
  const agents = await pLimit(2).map(names, enrol);
  const ssh = { port: await freePort() }; // an agent that is down must not lead kkctl to this machine's own sshd
  let plans = 0;
  return {
    home,
    agents,
    kkctl,
    async plan(spec = {}) {
      const nodes = agents.map(({ name, port }) => ({ name, address: "127.0.0.1", agentPort: port }));
      const path = join(folder, `plan-${++plans}.yaml`);
      await writeFile(path, stringify({ metadata: { name: planName }, spec: { ssh, nodes, ...spec } }));
      return path;
    },
    async stop() {
      await kkctl(["coordinator", "stop"]);
      await Promise.all(agents.map((agent) => agent.stop()));
    },
  };
}
