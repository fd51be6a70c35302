import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFailed, test } from "vitest";
import { firstReleaseOptions } from "../support/first-release.ts";
import { createLab, describeLab, eventually, labPlan, spawnKkctl, tempDir } from "../support/index.ts";
import { actAsFirmware } from "../support/reboots.ts";
import { debVersion, publishDeb } from "../support/updates.ts";
import { actionsOf, isBad, NODES, specOf, stateOf, withLaterCommands } from "./operator-model.ts";
import { seedsOf } from "./script.ts";

/** Longer than any bound of kkctl's own, so a run that is cut off here has no end. */
const RUN_LIMIT_MS = 180_000;

describeLab("random sequences of an operator's actions", () => {
  let lab;
  let program;
  let firmware;
  let updates = 0;
  let home = tempDir("home");
  /** The tag of each revision in this home, and the revision that stands. */
  let tags = new Map();
  let head;

  const start = (args) => spawnKkctl([...args, "-o", "json"], { lab, home, timeout: RUN_LIMIT_MS, ...program });
  async function ended({ child }) {
    const { exitCode, stdout, stderr, timedOut } = await child;
    expect(timedOut, "every run ends").toBe(false);
    return { exitCode, stderr, ...JSON.parse(stdout) };
  }
  const kkctl = async (...args) => ended(await start(args));
  const look = () => Promise.all(lab.hosts.map(stateOf));
  const hostOf = (name) => lab.hosts.find((host) => host.name === name);

  /** A host that is rebooting has no agent to kill. */
  const killAgent = (host) => eventually(() => host.exec("systemctl kill --kill-whom=main --signal=KILL kk-agent"));

  async function disturbed(args, { what, node, afterMs }) {
    const started = await start(args);
    const { child } = started;
    const id = await new Promise((resolve) => {
      child.stderr.on("data", (data) => /Started run ([\w-]+)/.exec(data)?.slice(1).forEach(resolve));
      child.then(() => resolve(undefined));
    });
    if (id === undefined) return ended(started);
    if (what !== "cancel") await sleep(afterMs); // starting kkctl takes as long
    if (what === "cancel") await kkctl("runs", "cancel", id);
    if (what === "kill the agent") await killAgent(hostOf(node));
    if (what === "kill the coordinator")
      process.kill(JSON.parse(readFileSync(join(home, "embedded/serving.json"))).pid, "SIGKILL");
    if (what !== "kill kkctl") return ended(started);
    child.kill("SIGKILL");
    await child;
    return kkctl("runs", "watch", id);
  }

  async function run({ kind, plan, limit, takeOver, disturbance, approved }, before) {
    if (takeOver) {
      await kkctl("coordinator", "stop").catch(() => {});
      [home, tags, head] = [tempDir("home"), new Map(), undefined];
    }
    const flags = [...(limit ? ["--limit", limit] : []), ...(takeOver ? ["--take-over"] : [])];
    if (approved) flags.push("--approved", approved);
    const args = kind === "apply" ? [kind, (await labPlan(lab, { spec: specOf(plan) })).path, ...flags] : [kind];
    const { exitCode, stderr, run } = await (disturbance ? disturbed(args, disturbance) : kkctl(...args));
    const after = await look();
    const story = `${stderr}\n${JSON.stringify({ run, before, after })}`;
    const tag = plan?.tag ?? tags.get(run?.backTo) ?? after[0].tag;
    if (run?.revision) tags.set(run.revision, tag);
    if (run?.revision && run.state !== "rolled-back") head = run.revision;

    const lacking = after.filter((node) => node.tag !== tag || !node.well).map(({ name }) => name);
    const inScope = (name) => !limit || name === limit;
    if (exitCode === 0)
      expect(lacking.filter(inScope), `exit 0 means that the nodes have the plan\n${story}`).toEqual([]);
    if (run?.revision && run.state !== "rolled-back") {
      const without = after.filter((node) => node.tag !== tag).map(({ name }) => name);
      // A node that was edited by hand after it got the revision is drifted, and not behind.
      const unlisted = without.filter(
        (name) => !run.behind.includes(name) && after[NODES.indexOf(name)].tag !== "edited",
      );
      expect(unlisted, `nodes without the plan are listed as behind\n${story}`).toEqual([]);
    }
    if (kind === "rollback" && run?.revision)
      expect(isBad(tag), `a rollback goes to a good revision\n${story}`).toBe(false);
    if (isBad(tag)) {
      const reached = after.filter((node) => node.tag === tag || node.seen.includes(tag));
      expect(reached.length, `a bad change stays on the canary\n${story}`).toBeLessThan(2);
    }
    if (run?.state === "rolled-back") {
      expect(
        after.map(({ tag }) => tag),
        `a rolled-back run leaves the files as they were\n${story}`,
      ).toEqual(before.map(({ tag }) => tag));
      expect(run.revertedNodes ?? run.changedNodes, story).toBe(run.changedNodes);
    }
    const changed = after.filter((node, index) => node.touched || node.tag !== before[index].tag);
    expect(run?.changedNodes ?? 0, `the count of changed nodes is true\n${story}`).toBe(changed.length);
    return { exitCode, story };
  }

  /** Saves a diff and applies it, perhaps after a hand edit that the diff has not seen. */
  async function review({ plan, edits, disturbance }, before) {
    const [approved, { path }] = [join(tempDir("review"), "diff.json"), await labPlan(lab, { spec: specOf(plan) })];
    const saved = await kkctl("diff", path, "--out", approved);
    expect(saved.exitCode, saved.stderr).toBe(3);
    if (!edits) {
      const { story } = await run({ kind: "apply", plan, disturbance, approved }, before);
      return expect(story, "a diff that still holds is taken").not.toContain("not-approved");
    }
    await hostOf(edits).exec("echo edited >/etc/model.conf; echo >>/etc/model.conf");
    const { problems } = await kkctl("apply", path, "--approved", approved);
    expect(problems, "a diff that no longer holds is refused").toContainEqual(
      expect.objectContaining({ code: "not-approved" }),
    );
    await hostOf(edits).exec("echo edited >/etc/model.conf");
    expect((await look()).filter(({ tag, touched }) => touched || tag === plan.tag)).toEqual([]);
  }

  async function exec({ limit }) {
    const script = "echo >>/var/model/ran; test ! -e /var/model/sick";
    const args = ["exec", limit ?? "--all", "-o", "json", "--", "sh", "-c", script];
    const { exitCode } = await ended(await spawnKkctl(args, { lab, home, timeout: RUN_LIMIT_MS }));
    const chosen = NODES.map((name) => !limit || name === limit);
    const ran = await Promise.all(lab.hosts.map((host) => host.output("cd /var/model; touch ran; wc -l <ran; rm ran")));
    expect(ran, "a program runs once on each chosen node").toEqual(chosen.map((isChosen) => `${Number(isChosen)}`));
    const sick = await Promise.all(lab.hosts.map((host) => host.exists("/var/model/sick")));
    expect(exitCode).toBe(Number(sick.some((isSick, index) => isSick && chosen[index])));
  }

  async function maintain({ kind, limit, reboots, update, disturbance }, before) {
    const versions = () => Promise.all(lab.hosts.map((host) => debVersion(host, "model")));
    if (update) {
      const [version, postinst] = [`${++updates}`, update.isHarmful ? "touch /var/model/sick" : "true"];
      await Promise.all(lab.hosts.map((host) => publishDeb(host, "model", version, { postinst })));
    }
    const had = await versions();
    firmware.log.length = 0;
    const args = [kind, ...(limit ? [limit] : []), ...(kind === "patch" && reboots ? ["--reboot"] : [])];
    const { exitCode, stderr, run } = await (disturbance ? disturbed(args, disturbance) : kkctl(...args));
    const after = await eventually(look);
    const has = await versions();
    const story = `${stderr}\n${JSON.stringify({ run, before, after, had, has, power: firmware.log })}`;
    const tagsOf = (hosts) => hosts.map(({ tag }) => tag);
    expect(tagsOf(after), `maintenance changes nothing of the plan\n${story}`).toEqual(tagsOf(before));

    for (const [index, { name, touched }] of after.entries()) {
      const boots = firmware.log.filter((line) => line === `${name} down`).length;
      const [inScope, patched] = [!limit || name === limit, has[index] !== had[index]];
      expect(boots, `a node reboots once at most, and only if asked\n${story}`).toBeLessThan(
        inScope && reboots ? 2 : 1,
      );
      if (!inScope) expect([touched, patched], `other nodes are left alone\n${story}`).toEqual([false, false]);
      if (!inScope || exitCode !== 0) continue;
      if (kind === "patch") expect(has[index], `exit 0 means that the nodes are patched\n${story}`).toBe(`${updates}`);
      if (reboots && (kind === "reboot" || patched)) expect(boots, `and rebooted\n${story}`).toBe(1);
      if (touched) expect(after[index].isSound, `and have passed their checks\n${story}`).toBe(true);
    }
    const harmed = after.filter(({ isSound }, index) => !isSound && before[index].isSound && has[index] !== had[index]);
    expect(harmed.length, `a harmful update stays on one node\n${story}`).toBeLessThan(2);
    if (run)
      expect(run.changedNodes, `the count is true\n${story}`).toBe(after.filter(({ touched }) => touched).length);
  }

  /** Gives the hosts' states. */
  async function checkStatus(agentWasDown) {
    const ask = async () => {
      const answer = await kkctl("status");
      expect(answer.nodes.filter(({ reachable }) => !reachable)).toEqual([]);
      return answer;
    };
    const { nodes, plans = [] } = await (agentWasDown ? eventually(ask) : ask());
    const hosts = await look();
    const story = JSON.stringify({ hosts, nodes, head });
    expect(
      plans.filter(({ activeRun }) => activeRun),
      "no run is left active",
    ).toEqual([]);
    for (const { name, revision } of nodes.filter(({ states }) => states.includes("ok"))) {
      const wanted = { tag: tags.get(head), well: true, revision: head };
      expect({ ...hosts[NODES.indexOf(name)], revision }, `ok means that ${name} has the plan\n${story}`).toMatchObject(
        wanted,
      );
    }
    return { hosts, ok: nodes.filter(({ states }) => states.includes("ok")).length };
  }

  beforeAll(async () => {
    [lab, program] = await Promise.all([createLab(), process.env.FIRST_RELEASE ? firstReleaseOptions() : {}]);
    for (const name of NODES) {
      const host = await lab.up(name);
      await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
      await host.exec(["dpkg", "--install", await publishDeb(host, "model", "0")]);
    }
    firmware = actAsFirmware(lab.hosts);
  });
  afterAll(async () => {
    await firmware?.stop();
    await lab?.destroy();
  });

  test.each(seedsOf(process.env.SEEDS ?? "1-5"))("seed %i", async (seed) => {
    const done = [];
    onTestFailed(() =>
      console.error(`${done.join("\n")}\nReplay: SEEDS=${seed} npm run test:faults -- operator-model`),
    );
    await Promise.all(
      lab.hosts.map((host) =>
        host.exec("mkdir -p /var/model; cd /var/model; touch seen /etc/model.conf; rm -f sick hook-fails"),
      ),
    );

    // Whatever the last seed left, one good apply mends it. So a kkctl that never says ok does not pass either.
    const good = { kind: "apply", plan: { tag: `good-${seed}`, batch: 2 } };
    const { exitCode, story } = await run(good, await look());
    expect(exitCode, story).toBe(0);
    let { hosts, ok } = await checkStatus();
    expect(ok).toBe(NODES.length);

    for (const action of process.env.FIRST_RELEASE ? actionsOf(seed) : withLaterCommands(seed)) {
      done.push(JSON.stringify(action));
      if (action.kind === "by hand") await hostOf(action.node).exec(action.script);
      else if (action.kind === "patch" || action.kind === "reboot") await maintain(action, hosts);
      else if (action.kind === "review") await review(action, hosts);
      else if (action.kind === "exec") await exec(action);
      else await run(action, hosts);
      ({ hosts } = await checkStatus(action.disturbance?.what === "kill the agent" || action.reboots));
    }
  });
});
