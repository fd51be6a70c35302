import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { connectAgent, enrolFolder, fileStep, spawnAgent } from "../agent/agents.ts";
import { tempDir } from "../support/index.ts";
import { bareNodeMemory, cpuSecondsOf, memoryOf, repeated, say, seconds } from "./measure.ts";

const APPLIES = 1000;
const SETTLE_MS = 10_000;
/** A standing coordinator's time between checks. */
const CHECK_EVERY_MS = 30_000;

export async function* agentRow() {
  say(`watching an agent before and after ${APPLIES} applies`);
  const [root, authority] = [tempDir("node"), await createAuthority("bench CA")];
  await enrolFolder(root, authority);
  const agent = await spawnAgent(root);
  const client = connectAgent(agent.port, await issueCredentials(authority, { role: "coordinator", name: "bench" }));
  const apply = async (round) => {
    const steps = [fileStep("/etc/site.conf", `round ${round}\n`)];
    await client.getFacts({});
    await client.inspect({ steps });
    assert.equal((await client.run(steps, { run: `run-${round}` })).changes.length, 1);
  };
  try {
    await apply("first");
    await sleep(SETTLE_MS);
    const idle = [memoryOf(agent.pid)];
    const baseline = { name: "bare Node.js", samples: [await bareNodeMemory()] };
    yield { work: "The agent's resident memory when idle", unit: "MB", samples: idle, baseline, target: { times: 2 } };

    await repeated(APPLIES, apply);
    await sleep(SETTLE_MS);
    yield {
      work: `The same after ${APPLIES} applies`,
      unit: "MB",
      samples: [memoryOf(agent.pid)],
      baseline: { name: "before them", samples: idle },
      target: { times: 1.1 },
    };

    const before = cpuSecondsOf(agent.pid);
    const elapsed = await seconds(() =>
      repeated(2, () => Promise.all([client.getNodeState({}), sleep(CHECK_EVERY_MS)])),
    );
    const samples = [(100 * (cpuSecondsOf(agent.pid) - before)) / elapsed];
    yield { work: "Its processor time when idle", unit: "% of a core", samples, target: { under: 0.5 } };
  } finally {
    client.close();
    await agent.stop();
  }
}
