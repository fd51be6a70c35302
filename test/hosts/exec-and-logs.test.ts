import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, expect, it } from "vitest";
import { eventually } from "../lab/eventually.ts";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab, spawnKkctl } from "../support/index.ts";

const SECRET = randomBytes(12).toString("hex");
const SPEC = { files: [{ path: "/etc/token", content: SECRET, sensitive: true, select: { nodes: ["n1"] } }] };

describeLab("exec and logs", () => {
  let fleet, n1, n2;
  beforeAll(async () => {
    fleet = await startHostFleet(2);
    [n1, n2] = fleet.hosts;
    expect(await fleet.apply(SPEC)).toMatchObject({ exitCode: 0 });
  });
  afterAll(() => fleet?.lab.destroy());

  const sh = (flags, script) => ["exec", ...flags.split(" "), "--", "sh", "-c", script];
  const json = async (flags, script) => JSON.parse((await fleet.kkctl(...sh(`${flags} -o json`, script))).stdout);
  const newest = async () => (await fleet.json("exec", "--history")).execs[0];
  const commands = (host) => host.output("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '");
  const runs = (host, command) => eventually(async () => expect(await commands(host)).toContain(command));
  const ends = (host, command) =>
    eventually(async () => expect(await commands(host)).not.toContain(command), { timeout: 30_000 });
  async function start(...args) {
    const { child } = await spawnKkctl(args, { lab: fleet.lab });
    let seen = "";
    child.stdout.on("data", (chunk) => {
      seen += chunk;
    });
    return { child, prints: (text) => eventually(async () => expect(seen).toContain(text)) };
  }

  it("passes arguments untouched, prints equal outputs once, and fails if any node does", async () => {
    const same = await fleet.kkctl("exec", "--all", "--", "printf", "%s|", "$HOME *", "", "--", "-o", "json");
    expect(same).toMatchObject({ exitCode: 0, stdout: "n1, n2 (2 nodes): exit 0\n  $HOME *||--|-o|json|" });
    const differing = await fleet.kkctl(...sh("--limit n1,n2", "test -e /etc/token || { echo none >&2; exit 3; }"));
    expect(differing).toMatchObject({ exitCode: 1, stdout: "n1: exit 0\n\nn2: exit 3\nstderr:\n  none" });

    const missing = await fleet.kkctl("exec", "n1", "--", "ls -l");
    expect(missing).toMatchObject({ exitCode: 1, stdout: "n1: not-run", stderr: expect.stringContaining("sh -c") });
  });

  it("bounds output, tames it, and blanks secrets in it and in the record, also another node's", async () => {
    const { stdout } = await fleet.kkctl(...sh("n1, n2", `printf '\\033[2J\\377é\\n'; echo ${SECRET}`));
    expect(stdout).toBe("n1, n2 (2 nodes): exit 0\n  \uFFFD[2J\\xffé\n  [redacted]");
    expect((await newest()).argv[2]).toMatch(/echo \[redacted\]$/);

    const [{ stdout: end, omittedBytes }] = (await json("n1", "seq 2000000")).nodes;
    expect(end).toMatch(/^\d{7}\n.*\n2000000\n$/s);
    expect(end.length).toBeLessThanOrEqual(1024 * 1024);
    expect(end.length + omittedBytes.stdout).toBe(Number(await n1.output("seq 2000000 | wc -c")));
  });

  it("kills the whole group on a time-out, and leaves alone the daemon of a program that ended", async () => {
    const script = "echo begun; (trap '' TERM; sleep 701) & sleep 702";
    const [late, daemon] = await Promise.all([
      json("n1 --timeout 1s", script),
      json("n2", "(until test -e /run/speak; do sleep 0.1; done; echo late && touch /run/spoke) & echo started"),
    ]);
    expect(late).toMatchObject({ ok: false, nodes: [{ state: "timed-out", exitCode: null, stdout: "begun\n" }] });
    await ends(n1, "sleep 70");
    expect(daemon).toMatchObject({ ok: true, nodes: [{ stdout: "started\n" }] });
    await n2.exec("touch /run/speak");
    await eventually(async () => expect(await n2.exists("/run/spoke")).toBe(true));
  });

  it("is recorded before it runs, and Ctrl-C kills it and starts no more", async () => {
    const { child } = await start(...sh("--all --parallel 1", "touch /run/begun; sleep 703 & wait"));
    await runs(n1, "sleep 703");
    expect(await newest()).toMatchObject({ caller: "local", ended: null, outcomes: [{ nodes: ["n1", "n2"] }] });
    child.kill("SIGINT");
    expect(await child).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("[cancelled]") });
    await ends(n1, "sleep 703");
    expect(await n2.exists("/run/begun")).toBe(false);
    await fleet.kkctl("coordinator", "stop");
    expect((await newest()).outcomes).toMatchObject([
      { state: "cancelled", nodes: ["n1"] },
      { state: "not-run", nodes: ["n2"] },
    ]);
  });

  it("runs once a program that restarts or kills the agent, and still ends it in time", async () => {
    const restart = "echo once >>/run/count; echo before; systemctl restart kk-agent; echo after && touch /run/went-on";
    const [restarted, killed] = await Promise.all([
      json("n1", restart),
      json("n2 --timeout 1s", "echo once >>/run/count; systemctl kill -s KILL --kill-whom=main kk-agent; sleep 704"),
    ]);
    expect(restarted).toMatchObject({ ok: false, nodes: [{ state: "unknown", stdout: "before\n" }] });
    expect(killed).toMatchObject({ ok: false, nodes: [{ state: "unknown" }] });
    await eventually(async () => expect(await n1.exists("/run/went-on")).toBe(true));
    await ends(n2, "sleep 704");
    expect((await json("--all", "cat /run/count")).nodes).toMatchObject([{ stdout: "once\n" }, { stdout: "once\n" }]);
  });

  it("works while a run holds the plan, and blanks that run's new secret in a log that is being followed", async () => {
    const token = randomBytes(12).toString("hex");
    const { child, prints } = await start("logs", "n2", "--follow", "--lines", "1");
    await prints("\n");
    const run = "logger -t hook got $TOKEN; touch /run/stuck; until test -e /run/go; do sleep 0.1; done";
    const apply = await fleet.startApply({
      files: [...SPEC.files, { path: "/etc/motd", content: "changed" }],
      hooks: { after: [{ name: "stuck", run, env: { TOKEN: token } }] },
    });
    await eventually(async () => expect(await n1.exists("/run/stuck")).toBe(true));
    expect(await fleet.kkctl("exec", "--all", "--", "touch", "/run/go")).toMatchObject({ exitCode: 0 });
    expect(await apply.child).toMatchObject({ exitCode: 0 });
    await prints("got [redacted]");
    child.kill("SIGINT");
    expect(await child).toMatchObject({ exitCode: 0, stdout: expect.not.stringContaining(token) });
    await ends(n2, "journalctl");
  });

  it("prints a unit's journal, even once the unit is gone, and refuses a misspelt one", async () => {
    const say = "echo first; printf 'bell\\a \\377\\n'; cat /etc/token; echo; sleep 0.5";
    await n1.exec(["systemd-run", "--wait", "--unit=brief", "sh", "-c", say]);
    const { stdout } = await fleet.kkctl("logs", "n1", "--unit", "brief", "--since", "1h", "-o", "json");
    const said = stdout
      .split("\n")
      .flatMap((line) => (JSON.parse(line).source.startsWith("sh[") ? JSON.parse(line).text : []));
    expect(said).toEqual(["first", "bell\x07 \\xff", "[redacted]"]);
    expect((await fleet.kkctl("logs", "n1", "-u", "sshd")).stdout).toMatch(/^\S+Z sshd\[\d+\]: Server listening/m);

    const future = await fleet.kkctl("logs", "n1", "--since", "2099-01-01T00:00Z");
    expect(future).toMatchObject({ exitCode: 0, stdout: "", stderr: "The log has no lines since then." });
    const misspelt = await fleet.kkctl("logs", "n1", "--unit", "kk-agnet", "--follow");
    expect(misspelt).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("no unit kk-agnet.service") });
  });

  it("holds journalctl back for a reader that stalls, loses no line, and ends it when the reader is killed", async () => {
    // journald lets a unit log only so much in a burst, so the lines are long and not many.
    const flood = "seq -f %04000.0f 5000; sleep 1";
    await n2.exec(["systemd-run", "--wait", "--unit=flood", "sh", "-c", flood]);
    const args = ["logs", "n2", "--unit", "flood", "--since", "1h"];
    const [stalled, killed] = await Promise.all([start(...args), start(...args, "--follow")]);
    for (const { child } of [stalled, killed]) child.stdout.pause();
    await runs(n2, "--no-tail --follow");
    expect(await fleet.kkctl("exec", "n2", "--", "sleep", "2")).toMatchObject({ exitCode: 0 });
    killed.child.kill("SIGKILL");
    await ends(n2, "--follow");
    expect(await commands(n2)).toContain("--unit=flood");
    stalled.child.stdout.resume();
    const numbers = (await stalled.child).stdout.match(/\d{4000}$/gm).map(Number);
    expect(numbers).toEqual(Array.from({ length: 5000 }, (_, index) => index + 1));
  });
});
