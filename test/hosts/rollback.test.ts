import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createLab, describeLab, labPlan, runKkctl, startRegistry } from "../support/index.ts";

const CONFIG = "/etc/containerd/config.toml";
const MARKER = "m4rker";
const passwordOf = (number) => `${MARKER}-password-${number}`;
/** The marker as it is, and as base64 holds it at each alignment. */
const FORMS = [MARKER, "bTRya2Vy", "00cmtlc", "tNHJrZX"];
const hasMarker = (text) => FORMS.some((form) => text.includes(form));

function readOrNothing(path) {
  try {
    return statSync(path).isFile() ? readFileSync(path, "latin1") : "";
  } catch {
    return ""; // the process or the file has gone
  }
}

describeLab("rollbacks and registry passwords", () => {
  let lab;
  let host;
  let registry;
  let sampler;
  const printed = [];
  const commandLines = new Set();

  async function kkctl(args, password = "") {
    const result = await runKkctl(args, { lab, env: { PASSWORD: password } });
    printed.push(result.stdout, result.stderr);
    return result;
  }

  async function planOf(content) {
    const spec = {
      containerd: { source: "existing" },
      registries: { [registry.host]: { plainHTTP: true, username: "robot", password: { env: "PASSWORD" } } },
      files: [{ path: "/etc/site.conf", content }],
      hooks: { after: [{ name: "careless", run: ["grep", "password", CONFIG] }] },
      checks: [{ name: "not bad", run: "! grep -q bad /etc/site.conf" }],
      rollout: { healthTimeout: "10s" },
    };
    return (await labPlan(lab, { spec })).path;
  }

  const onNode = async () => [
    await host.readFile("/etc/site.conf"),
    ...(await host.readFile(CONFIG)).match(/m4rker[\w-]+/g),
  ];

  beforeAll(async () => {
    lab = await createLab();
    [host, registry] = await Promise.all([lab.up("n1", { variant: "containerd" }), startRegistry(lab)]);
    const pids = () => readdirSync("/proc").filter((name) => /^\d+$/.test(name));
    const networks = [await lab.exec("readlink /proc/self/ns/net"), await host.exec("readlink /proc/self/ns/net")].map(
      ({ stdout }) => stdout.trim(),
    );
    sampler = setInterval(() => {
      for (const pid of pids())
        if (networks.includes(networkOf(pid))) commandLines.add(readOrNothing(`/proc/${pid}/cmdline`));
    }, 50);
  });
  afterAll(() => {
    clearInterval(sampler);
    return lab?.destroy();
  });

  test("kkctl rollback brings back the old file and keeps the new password", async () => {
    expect(await kkctl(["apply", await planOf("one"), "--verbose"], passwordOf(1))).toMatchObject({ exitCode: 0 });
    expect(await kkctl(["diff", await planOf("two")], passwordOf(2))).toMatchObject({ exitCode: 3 });
    expect(await kkctl(["apply", await planOf("two"), "--verbose"], passwordOf(2))).toMatchObject({ exitCode: 0 });
    expect(await onNode()).toEqual(["two", passwordOf(2)]);

    expect(await kkctl(["rollback"])).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("revision 3") });
    expect(await onNode()).toEqual(["one", passwordOf(2)]);
    expect(await kkctl(["rollback", "--to", "9"])).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("1, 2, 3"),
    });
  });

  test("an automatic rollback does not leave the old password on the node", async () => {
    const failed = await kkctl(["apply", await planOf("bad"), "--verbose"], passwordOf(3));
    expect(failed).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("rolled back") });
    expect(await onNode()).toEqual(["one", passwordOf(3)]);
  });

  test("no password is in any output, log, event, process list or JetStream file", async () => {
    await host.exec(["sed", "-i", "s/robot/edited/", CONFIG]);
    const { runs } = JSON.parse((await kkctl(["runs", "list", "-o", "json"])).stdout);
    for (const { id } of runs.filter(({ revision }) => revision)) await kkctl(["runs", "show", id, "-o", "json"]);
    expect((await kkctl(["status", "n1", "-o", "json"])).stdout).toContain("drifted");
    await kkctl(["coordinator", "stop"]);
    const home = join(lab.dir, "kkctl-home");
    const stored = readdirSync(home, { recursive: true }).map((name) => readOrNothing(join(home, name)));
    const journal = await host.output("journalctl --no-pager --all");

    // Each place has what shows that it was really searched.
    const places = [
      [printed, "[redacted]"],
      [stored, `kkctl.runs.${runs[0].id}`],
      [stored, "leading a run"],
      [[journal], "task done"],
      [[...commandLines], "kk-agent"],
      [[...commandLines], "nats-server"],
    ];
    for (const [texts, proof] of places) {
      expect(
        texts.some((text) => text.includes(proof)),
        proof,
      ).toBe(true);
      expect(texts.flatMap((text) => text.split("\n")).filter(hasMarker)).toEqual([]);
    }
  });
});

function networkOf(pid) {
  try {
    return readlinkSync(`/proc/${pid}/ns/net`);
  } catch {
    return undefined; // it has gone
  }
}
