import assert from "node:assert/strict";
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { stringify } from "yaml";
import { parseContext } from "../../shared/tls/context-file.ts";
import { connectTo } from "../coordinator/site.ts";
import { startStanding } from "../coordinator/standing.ts";
import { freePort, tempDir } from "../support/index.ts";
import { kkctl, seconds } from "./measure.ts";
import { startPack, startPacks } from "./pack.ts";
import { ONE_WAVE } from "./twenty-hosts.ts";

const FILE = "/etc/site.conf";
/** For the checks that fell due during a pause. */
const CATCH_UP_MS = 2000;
/** A fleet of any size is checked as often as 1,000 nodes are by default, since all its agents share two cores. */
const CHECKS_PER_SECOND = 1000 / 30;

/** Real agents under a standing coordinator. The last has a process to itself, so that it can fail alone. */
export async function packedFleet(count) {
  const dir = tempDir("fleet");
  const settings = { observeEvery: `${Math.max(30, Math.round(count / CHECKS_PER_SECOND))}s` };
  const [coordinator, shared, loner] = await Promise.all([startStanding({ settings }), startPacks(count), startPack()]);
  const packs = [...shared, loner];
  const run = (...args) => kkctl(args, { home: join(dir, "home") });
  writeFileSync(join(dir, "admin.json"), coordinator.admin);
  await run("context", "add", "bench", join(dir, "admin.json"));
  await run("context", "use", "bench");

  const { credentials } = parseContext(coordinator.admin, "admin.json");
  const admin = connectTo(coordinator.port, credentials);
  const nodes = await pLimit(32).map(Array.from({ length: count }), async (_, index) => {
    const [name, pack] = [`n${index + 1}`, index === count - 1 ? loner : shared[index % shared.length]];
    const root = join(dir, name);
    mkdirSync(root);
    const { caPem, certificatePem } = await admin.enrolNode({
      plan: "bench",
      node: name,
      csrPem: await pack.call("request", root),
    });
    return { name, address: "127.0.0.1", agentPort: await pack.call("startAgent", root, { caPem, certificatePem }) };
  });
  admin.close();

  // kkctl tries SSH where an agent is down, and must find nothing of this machine's there.
  const ssh = { port: await freePort() };
  const plan = join(dir, "plan.yaml");
  let round = 0;

  /** Writes the next plan. `landed` checks that all nodes but the last have its file, and says when they got it. */
  function nextPlan(otherFiles = []) {
    const content = `round ${++round}\n`;
    const spec = { nodes, ssh, files: [{ path: FILE, content }, ...otherFiles], rollout: ONE_WAVE };
    writeFileSync(plan, stringify({ apiVersion: "kkctl/v1", kind: "Plan", metadata: { name: "bench" }, spec }));
    const has = ({ name }) => readFileSync(join(dir, name, FILE), "utf8") === content;
    const landed = () => {
      const others = nodes.slice(0, -1);
      if (!others.every(has)) return false;
      return Math.max(...others.map(({ name }) => statSync(join(dir, name, FILE)).mtimeMs));
    };
    return { plan, has, landed };
  }

  const arrivals = async () => (await Promise.all(packs.map((pack) => pack.call("arrivals")))).flat();
  return {
    coordinator,
    nodes,
    loner,
    run,
    nextPlan,
    /** Seconds for the whole command. */
    async change(otherFiles = []) {
      const { has } = nextPlan(otherFiles);
      const time = await seconds(() => run("apply", plan));
      assert(nodes.every(has));
      await run("status"); // waits for the coordinator's look at the changed nodes, which would slow the next run
      return time;
    },
    async status() {
      const { stdout } = await run("status");
      assert.equal(stdout.match(/^n\d+ .*\bok\b/gm)?.length, count, stdout.slice(0, 1000));
    },
    /** Waits until this replica has heard from every node since the last change. */
    async awaitLookBy({ port }) {
      const client = connectTo(port, credentials);
      await client.getStatus({}).finally(() => client.close());
    },
    /** Ends the coordinator without warning, and starts it again. */
    async restart() {
      await coordinator.kill();
      await arrivals();
      await coordinator.start(settings);
    },
    async whilePaused(work) {
      const signalAll = (name) => {
        process.kill(coordinator.pid(), name);
        for (const pack of packs) pack.signal(name);
      };
      signalAll("SIGSTOP");
      const result = await work().finally(() => signalAll("SIGCONT"));
      await sleep(CATCH_UP_MS);
      return result;
    },
    arrivals,
    stop: () => Promise.all([coordinator.stop(), ...packs.map((pack) => pack.stop())]),
  };
}
