import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFailed, onTestFinished, test } from "vitest";
import { RunState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { startReplicas } from "../coordinator/replicas.ts";
import { planInput } from "../coordinator/site.ts";
import { createLab, describeLab, eventually, labPlan, runKkctl, spawnKkctl, tempDir } from "../support/index.ts";
import { filesFor, tagsOn } from "./files.ts";
import { scriptOf, seedsOf } from "./script.ts";

const NODES = ["n1", "n2", "n3"];
const OVERLAPS = "/var/overlaps";
const ALONE = { name: "alone", run: `flock -n /run/task.lock sleep 0.1 || echo overlap >>${OVERLAPS}` };

describeLab("faults at random points of a run", () => {
  let lab;
  let site;
  const kkctl = (...args) => runKkctl(args, { lab, home: site.home });
  const tags = () => lab.hosts.map((host) => [...new Set(tagsOn(lab, host))].join("+"));
  const askAny = (work) => eventually(() => Promise.any(site.replicas.map(({ ask }) => ask(work))));

  async function planOf(tag, failsOn = undefined) {
    const checks =
      failsOn === undefined ? [] : [{ name: "rejects", run: ["false"], select: { nodes: [NODES[failsOn]] } }];
    const rollout = { canary: 1, batch: 1, healthTimeout: "1s" };
    const spec = {
      files: filesFor(tag, tempDir("files")),
      hooks: { before: [ALONE], after: [ALONE] },
      checks,
      rollout,
    };
    return (await labPlan(lab, { spec })).path;
  }

  /** Kills or cuts something, and brings it back. */
  async function inflict({ kind, victim, afterMs, lastsMs }, cli) {
    const pick = (list) => list[victim % list.length];
    const host = pick(lab.hosts);
    const [strike, mend] = {
      cli: [() => cli.kill("SIGKILL")],
      coordinator: [pick(site.replicas).kill, pick(site.replicas).start],
      nats: [pick(site.nats.servers).kill, pick(site.nats.servers).start],
      agent: [() => host.exec("systemctl kill --kill-whom=main --signal=KILL kk-agent", { check: false })],
      power: [() => host.powerOff(), () => host.powerOn()],
      partition: [() => host.partition(), () => host.heal()],
    }[kind];
    await sleep(afterMs);
    await strike();
    await sleep(lastsMs);
    await mend?.();
  }

  /** Starts `kkctl apply`, and resolves when its run has changed state that many times, or has ended. */
  async function applyUpTo(point, plan) {
    const { child } = await spawnKkctl(["apply", plan], { lab, home: site.home });
    const id = await new Promise((resolve, reject) => {
      child.stderr.on("data", (data) => /Started run ([\w-]+)/.exec(data)?.slice(1).forEach(resolve));
      child.then(({ stderr }) => reject(new Error(stderr)));
    });
    await site.replicas[0].ask(async (admin) => {
      let seen = 0;
      for await (const { events } of admin.watchRun({ id })) {
        seen += events.filter(({ kind }) => ["run", "task"].includes(kind.case)).length;
        if (seen >= point) return;
      }
    });
    return { child, id };
  }

  beforeAll(async () => {
    lab = await createLab();
    [site] = await Promise.all([
      startReplicas({ version: process.env.NATS ?? "2.9", lab }),
      ...NODES.map((name) => lab.up(name)),
    ]);
    expect(await kkctl("apply", await planOf("start"))).toMatchObject({ exitCode: 0 });
  });
  afterAll(() => Promise.all([site?.stop(), lab?.destroy()]));

  test.each(seedsOf(process.env.SEEDS ?? "1-20"))("seed %i", async (seed) => {
    const script = scriptOf(seed, NODES.length);
    const logs = site.replicas.map(({ log }) => ({ log, from: log.length }));
    onTestFailed(() => {
      const lines = logs.flatMap(({ log, from }) => log.slice(from)).join("\n");
      console.error(`${lines}\n${JSON.stringify(script)}\nReplay: SEEDS=${seed} npm run test:faults`);
    });
    const [before, tag] = [tags(), `seed-${seed}`];
    const sampled = new Set();
    const sampler = setInterval(() => {
      for (const host of lab.hosts) for (const found of tagsOn(lab, host)) sampled.add(found);
    }, 10);
    onTestFinished(() => clearInterval(sampler));

    const { child, id } = await applyUpTo(script.point, await planOf(tag, script.failsOn));
    await Promise.all(script.faults.map((fault) => inflict(fault, child)));
    const run = await askAny((admin) => admin.follow(id));
    const { exitCode, signal, stderr } = await child;

    // Every fault is mended in time, so only one that takes a node away during the checks may change the outcome.
    const hitsNode = script.faults.some(({ kind }) => ["agent", "power", "partition"].includes(kind));
    const stoppedEarly = hitsNode && run.revision === 0 && run.problems[0]?.code === "unreachable";
    const due = stoppedEarly ? "FAILED" : script.failsOn === undefined ? "SUCCEEDED" : "ROLLED_BACK";
    expect(run.state, JSON.stringify(run.problems)).toBe(due);
    expect(tags()).toEqual(due === "SUCCEEDED" ? NODES.map(() => tag) : before);
    if (!signal) expect(exitCode, stderr).toBe(due === "SUCCEEDED" ? 0 : 1);
    const { run: stored, tasks } = await askAny((admin) => admin.getRun({ id }));
    expect(RunState[stored.state]).toBe(due);
    for (const node of NODES) {
      const times = tasks
        .filter((task) => task.node === node && task.startedUnixMs > 0n)
        .flatMap((task) => [task.startedUnixMs, task.endedUnixMs].map(Number));
      expect(times).toEqual(times.toSorted((a, b) => a - b));
    }

    await eventually(async () =>
      (await askAny((admin) => admin.reach({ plan: reachable(lab) }))).nodes.every(({ problem }) => !problem),
    );
    const last = await kkctl("apply", await planOf(tag));
    expect(last.exitCode, last.stderr).toBe(0);
    expect(tags()).toEqual(NODES.map(() => tag));
    const settled = { reachable: true, drift: [], health: [] };
    await eventually(async () => {
      const nodes = await askAny((admin) => admin.nodes(""));
      expect(nodes).toMatchObject(nodes.map(({ targetRevision }) => ({ ...settled, revision: targetRevision })));
    });
    expect([...sampled].filter((found) => found !== tag && !before.includes(found))).toEqual([]);
    expect(await Promise.all(lab.hosts.map((host) => host.exists(OVERLAPS)))).toEqual(NODES.map(() => false));
  });
});

function reachable({ hosts }) {
  return planInput("lab", { nodes: hosts.map(({ name, address }) => ({ name, address })) });
}
