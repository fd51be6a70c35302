import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { parse } from "yaml";
import { eventually } from "../lab/eventually.ts";
import { KKCTL, show } from "./show.ts";

const PLAN = "examples/confined-hosts.yaml";
const AGENT = "dist/kk-agent.mjs";

export async function confinedDemo(keep: boolean): Promise<void> {
  const { nodes } = parse(await readFile(PLAN, "utf8")).spec as { nodes: { name: string; agentPort: number }[] };
  const folder = await mkdtemp(join(tmpdir(), "kkctl-demo-"));
  const env = { KKCTL_HOME: join(folder, "home") };
  const node = async (args: string[], input = ""): Promise<string> =>
    (await execa(process.execPath, args, { env, input })).stdout;
  const agents: ChildProcess[] = [];
  try {
    for (const { name, agentPort } of nodes) {
      const root = ["--root", join(folder, name)];
      await mkdir(join(folder, name));
      const request = await node([AGENT, "request", ...root]);
      await node(
        [AGENT, "enrol", ...root],
        await node([...KKCTL.slice(1), "agent", "sign", name, "--plan", "demo"], request),
      );
      const serve = [AGENT, "serve", ...root, "--listen", `127.0.0.1:${agentPort}`];
      agents.push(spawn(process.execPath, serve, { stdio: "ignore", detached: true }));
      await eventually(() => knock(agentPort));
      console.log(`${name} is confined to ${join(folder, name)}`);
    }
    await show(`kkctl apply ${PLAN} --yes`, [...KKCTL, "apply", PLAN, "--yes"], env);
    await show("kkctl status", [...KKCTL, "status"], env);
    await show("cat n1/etc/motd", ["cat", join(folder, "n1/etc/motd")]);
  } finally {
    if (keep) {
      for (const agent of agents) agent.unref();
      console.log(whatToTry(folder, agents));
    } else {
      await node([...KKCTL.slice(1), "coordinator", "stop"]);
      await Promise.all(agents.map((agent) => agent.kill() && once(agent, "exit")));
      await rm(folder, { recursive: true, force: true });
    }
  }
}

async function knock(port: number): Promise<void> {
  const socket = connect(port, "127.0.0.1");
  await once(socket, "connect");
  socket.destroy();
}

function whatToTry(folder: string, agents: ChildProcess[]): string {
  return `
The agents are still up. Try:
  export KKCTL_HOME=${folder}/home
  echo edited >${folder}/n1/etc/motd
  node dist/kkctl.mjs status n1
  node dist/kkctl.mjs apply ${PLAN}
  node dist/kkctl.mjs coordinator stop; kill ${agents.map(({ pid }) => pid).join(" ")}; rm -r ${folder}    # removes it all`;
}
