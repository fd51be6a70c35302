import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, it } from "vitest";
import { spellingsOf } from "../../shared/redact.ts";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab, startRegistry, tempDir } from "../support/index.ts";

const marker = () => randomBytes(12).toString("hex");

describeLab("a plan's secrets", () => {
  let fleet;
  beforeAll(async () => {
    fleet = await startHostFleet(2);
  });
  afterAll(() => fleet?.lab.destroy());

  /** The files of each host that hold the secret, as it is or encoded. */
  const holders = (secret) =>
    Promise.all(
      fleet.hosts.map(async (host) => {
        const argv = ["grep", "-rlaF", "-f", "-", "/var/lib/kkctl", "/var/log", "/run/log", "/etc"];
        const { stdout } = await host.exec(argv, { input: spellingsOf(secret).join("\n"), check: false });
        return stdout.split("\n").filter(Boolean);
      }),
    );
  function largeFile(line) {
    const path = join(tempDir("large"), "large");
    writeFileSync(path, `${Array.from({ length: 20_000 }, marker).join("\n")}\n${line}\n`);
    return path;
  }

  it("reach only their own node's disk, and leave it when they are rotated or rolled back", async () => {
    const spec = ([small, large], more = {}) => ({
      files: [
        { path: "/etc/small", content: `resources:\n  key: ${small}\n`, sensitive: true, select: { nodes: ["n1"] } },
        { path: "/etc/large", source: largeFile(large), sensitive: true, select: { nodes: ["n1"] } },
        { path: "/etc/public", content: "resources:\n", select: { nodes: ["n2"] } },
      ],
      ...more,
    });
    const [old, current, refused] = [0, 1, 2].map(() => [marker(), marker()]);
    await fleet.apply(spec(old));
    expect(await holders(old[0])).toEqual([expect.arrayContaining(["/etc/small"]), []]);
    expect(await holders(old[1])).toEqual([expect.arrayContaining(["/etc/large"]), []]);

    expect(await fleet.apply(spec(current))).toMatchObject({ exitCode: 0 });
    const failing = { checks: [{ name: "no", run: "false" }], rollout: { healthTimeout: "1s" } };
    expect((await fleet.apply(spec(refused, failing))).stdout).toContain("rolled back");
    expect(await fleet.hosts[0].output("cat /etc/small; tail -n 1 /etc/large")).toMatch(new RegExp(current.join("\n")));
    for (const secret of [...old, ...refused]) expect(await holders(secret)).toEqual([[], []]);
  });

  it("leave a node whose task failed before it came to them", async () => {
    const secret = marker();
    const files = [{ path: "/etc/large", source: largeFile(secret), sensitive: true }];
    expect(await fleet.apply({ files, hooks: { before: [{ name: "no", run: "false" }] } })).toMatchObject({
      exitCode: 1,
    });
    expect(await holders(secret)).toEqual([[], []]);
  });

  it("are blanked in what a check prints long after the hook that was given them", async () => {
    const [token, password] = [marker(), marker()];
    const spec = {
      files: [{ path: "/etc/small", content: `requirepass ${password}\n`, sensitive: true }],
      hooks: { after: [{ name: "log in", run: "echo $TOKEN >/run/token", env: { TOKEN: token } }] },
      checks: [
        { name: "careless", run: "test ! -e /run/sick || ! echo got $(cat /run/token) $(cut -c13- /etc/small)" },
      ],
      rollout: { healthTimeout: "1s" },
    };
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 0 });
    await fleet.everywhere("touch /run/sick");
    expect((await fleet.apply(spec)).stderr).toContain("got [redacted] [redacted]");
    expect((await fleet.kkctl("status")).stdout).toContain("got [redacted] [redacted]");
    expect(await holders(token)).toEqual([[], []]);
  });

  it("do not stay in a node's journal once a registry's password has changed", async () => {
    const registry = await startRegistry(fleet.lab);
    const spec = (password) => ({
      containerd: {},
      registries: { [registry.host]: { plainHTTP: true, username: "robot", password } },
    });
    const [first, second] = [marker(), marker()];
    for (const password of [first, second]) expect(await fleet.apply(spec(password))).toMatchObject({ exitCode: 0 });
    expect((await holders(second))[0]).not.toEqual([]);
    expect(await holders(first)).toEqual([[], []]);
  });

  it("are blanked in what a hook prints, whatever their size", async () => {
    const [line, value, variable] = [marker(), marker(), marker()];
    const print = `tail -n 1 /etc/large; echo "got $(cut -d= -f2 /etc/small) and $SITE"; exit 1`;
    const { stdout, stderr } = await fleet.apply(
      {
        files: [
          { path: "/etc/large", source: largeFile(line), sensitive: true },
          { path: "/etc/small", content: `pw=${value}\n`, sensitive: true },
        ],
        hooks: { after: [{ name: "careless", run: print, env: { SITE: variable } }] },
      },
      "--verbose",
    );
    expect(stderr).toContain("got [redacted] and [redacted]");
    const bundle = join(tempDir("bundle"), "support.tar.gz");
    expect(await fleet.kkctl("support-bundle", "--out", bundle)).toMatchObject({ exitCode: 0 });
    const seen = [
      stdout + stderr,
      (await fleet.kkctl("runs", "show")).stdout,
      ...(await fleet.everywhere("journalctl -u kk-agent")),
      readFileSync(join(fleet.lab.dir, "kkctl-home/embedded/coordinator.log"), "utf8"),
      gunzipSync(readFileSync(bundle)).toString(),
    ];
    for (const secret of [line, value, variable])
      expect(seen.map((text) => text.includes(secret))).toEqual(seen.map(() => false));
  });
});
