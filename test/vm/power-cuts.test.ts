import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import fc from "fast-check";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { Journal } from "../../agent/state/journal.ts";
import { createLab, describeLab, labPlan, runKkctl, spawnKkctl } from "../support/index.ts";
import { NO_WRITEBACK, printed } from "./power.ts";

const SEED = Number(process.env.SEED ?? 1);
const SIZES = { small: 100, medium: 40_000, large: 600_000 };
const UNIT = "/etc/systemd/system/site.service";

/** What kkctl prints as it comes to each kind of work. The power goes a seeded while later. */
const MARKS = [
  /run before/,
  /install lab-versioned/,
  /kernel module/,
  /set vm\.max_map_count/,
  /\/etc\/site\/small/,
  /\/etc\/site\/large/,
  /\/etc\/hosts/,
  /site\.service/,
  /run after/,
];
const [order] = fc.sample(fc.shuffledSubarray(MARKS, { minLength: MARKS.length }), { seed: SEED, numRuns: 1 });
const delays = fc.sample(fc.noBias(fc.nat(1000)), { seed: SEED, numRuns: 10 });
const POINTS = [/installing the agent/, ...order].map((mark, index) => ({
  round: index + 1,
  mark,
  afterMs: delays[index] * (index === 0 ? 15 : 1),
}));

const MODULES = "sctp dummy veth bridge vxlan ip_vs ip_set tun loop overlay".split(" ");
const versionIn = (round) => (round % 2 === 0 ? "2.0" : "1.0");

function filesIn(round) {
  const sized = Object.entries(SIZES).map(([name, size]) => [`/etc/site/${name}`, `${"".padEnd(size, `${round} `)}\n`]);
  const unit = `[Service]\nExecStart=/bin/sleep ${round}00000\n[Install]\nWantedBy=multi-user.target\n`;
  return Object.fromEntries([...sized, [UNIT, unit]]);
}

function specOf(round) {
  const hook = (when) => [{ name: `${when}-${round}`, run: `echo done >/var/lib/hook-${when}-${round}` }];
  return {
    packages: [{ name: "lab-versioned", version: versionIn(round) }],
    kernelModules: [MODULES[round - 1]],
    sysctls: { "vm.max_map_count": 100_000 + round },
    files: [
      ...Object.entries(filesIn(round)).map(([path, content]) => ({ path, content, restart: ["site"] })),
      { path: "/etc/hosts", block: true, content: `192.0.2.${round} peer\n` },
    ],
    services: ["site"],
    hooks: { before: hook("before"), after: hook("after") },
  };
}

// The tests share one host, and each changes all that the one before left.
describeLab(`power cuts during an apply, from seed ${SEED}`, () => {
  let lab, host;
  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    host = await lab.up("v1", { virtual: NO_WRITEBACK });
  });
  afterAll(() => lab?.destroy());

  /** The plan's files and the agent's records as they now are, in a folder of this machine. */
  async function snapshot() {
    const folder = await lab.tempDir("disk");
    const paths = `etc/site etc/hosts ${UNIT.slice(1)} usr/share/lab-versioned var/lib/hook-* var/lib/kkctl/{journal,ledger.json}`;
    const [program, ...args] = [...host.entry(), "bash", "-c", `tar -c --ignore-failed-read ${paths}`];
    await execa(program, args).pipe("tar", ["-x", "-C", folder]);
    const read = (path) => readFile(join(folder, path), "utf8").catch(() => undefined);
    return { read, journal: await Journal.open(createHost(folder)) };
  }

  async function expectNothingTorn({ read }, round) {
    for (const [path, content] of Object.entries(filesIn(round))) {
      const whole = [content, round > 1 ? filesIn(round - 1)[path] : undefined];
      expect(whole.includes(await read(path)), `${path} is whole`).toBe(true);
    }
    const block = round > 1 ? `(#.*\n192.0.2.(${round}|${round - 1}) peer\n#.*\n)` : "(#.*\n192.0.2.1 peer\n#.*\n)?";
    expect(await read("/etc/hosts")).toMatch(new RegExp(`^127.0.0.1 localhost\n::1 localhost\n${block}$`));
  }

  /** All that the agent has recorded as proven or done is on the disk. */
  async function expectTrueRecords({ read, journal }) {
    for (const { step } of journal.ledger.entries().filter(({ verified }) => verified)) {
      if (step.file?.content) expect((await read(step.file.path)) === atob(step.file.content), step.id).toBe(true);
      if (step.block) expect(await read(step.block.path)).toContain(step.block.content);
      if (step.sysctl) expect(await host.output(["sysctl", "-n", step.sysctl.key])).toBe(step.sysctl.value);
      if (step.kernelModule) expect(await host.exists(`/sys/module/${step.kernelModule.name}`)).toBe(true);
      if (step.packages)
        expect(await read("/usr/share/lab-versioned/version")).toBe(`${step.packages.packages[0].version}\n`);
    }
    for (const task of journal.tasks()) {
      const records = await journal.recordsOf(task);
      for (const { index } of records.filter(({ type }) => type === "done")) {
        const intent = records.find((record) => record.type === "intent" && record.index === index);
        const [kind, , name] = intent?.change?.step.split(":") ?? [];
        if (kind === "hook") expect(await read(`/var/lib/hook-${name}`), `the hook ${name}`).toBe("done\n");
      }
    }
  }

  it.each(POINTS)("one $afterMs ms after $mark tears nothing, and the next apply converges", async (point) => {
    const { round, mark, afterMs } = point;
    const { path } = await labPlan(lab, { spec: specOf(round) });
    const { child } = await spawnKkctl(["apply", path, "--verbose"], { lab });
    await printed(child, mark);
    await sleep(afterMs);
    await host.powerOff();

    // Out of the run's reach, the disk is seen as the cut left it.
    await host.partition();
    await host.powerOn();
    const cut = await snapshot();
    await expectNothingTorn(cut, round);
    await expectTrueRecords(cut);
    await host.heal();
    await child;

    expect(await runKkctl(["apply", path], { lab })).toMatchObject({ exitCode: 0 });
    const mended = await snapshot();
    for (const [file, content] of Object.entries(filesIn(round)))
      expect((await mended.read(file)) === content).toBe(true);
    expect(await mended.read("/usr/share/lab-versioned/version")).toBe(`${versionIn(round)}\n`);
    expect(await host.output("dpkg --audit; sysctl -n vm.max_map_count; pgrep -a -x sleep")).toMatch(
      new RegExp(`^${100_000 + round}\n\\d+ /bin/sleep ${round}00000$`),
    );
    await expectTrueRecords(mended);
  });
});
