import { afterAll, beforeAll, expect, it } from "vitest";
import { blockStep, fileStep, step } from "../agent/agents.ts";
import { createLab, describeLab, eventually } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const SECRET = "only root may read this";
const USER = ["setpriv", "--reuid=www-data", "--regid=www-data", "--clear-groups"];
/** renameat2 with RENAME_EXCHANGE, so the path is at each moment either the real thing or the link. */
const SWAP = "syscall(316, -100, $ARGV[0], -100, $ARGV[1], 2) until -e q(/run/stop)";
const GET =
  "my $v = q( ) x 999; my $n = syscall(191, $ARGV[0], $ARGV[1], $v, 999); print unpack(q(H*), substr($v, 0, $n)) if $n > 0";
const SET = "my $v = pack(q(H*), $ARGV[2]); syscall(188, $ARGV[0], $ARGV[1], $v, length($v), 0) == 0 or die $!";
/** user::rw-, user:33:rw-, group::---, mask::rw-, other::--- */
const ACL = "0200000001000600ffffffff020006002100000004000000ffffffff10000600ffffffff20000000ffffffff";
const NO_ACL = "02000000";
const CAP_NET_RAW = "0100000200200000000000000000000000000000";

describeLab("an agent on a node that it shares", () => {
  let lab, host, agent;
  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { packages: ["acl"] });
    agent = await startLabAgent(lab, host);
    await host.exec(`mkdir -m 700 /vault; mkdir -p /vault/a/b /vault/b
      for file in app.conf a/b/app.conf b/app.conf; do echo ${SECRET} >/vault/$file; chmod 600 /vault/$file; done`);
  });
  afterAll(() => {
    agent?.close();
    return lab?.destroy();
  });

  const asUser = (script) => host.exec([...USER, "sh", "-c", script]);
  const vault = () => host.output("find /vault -printf '%p %m %u %i %s\\n' -type f -exec cat {} ';' | sort");
  async function home(name) {
    await host.exec(`install -d -o www-data -g www-data /home/${name}`);
    await asUser(`mkdir -p /home/${name}/u/a/b; echo mine >/home/${name}/u/a/b/app.conf`);
    return `/home/${name}`;
  }
  const owned = (path, content) => fileStep(path, content, { owner: "www-data", group: "www-data" });
  const COMPONENTS = { u: "/vault", "u/a": "/vault/a", "u/a/b": "/vault/a/b", "u/a/b/app.conf": "/vault/app.conf" };

  it.each(Object.entries(COMPONENTS))("follows no link that a user plants at %s", async (part, target) => {
    const folder = await home(`planted-${part.length}`);
    const path = `${folder}/u/a/b/app.conf`;
    await agent.apply([owned(path, "first\n")]);
    const before = await vault();
    await asUser(`mv ${folder}/${part} ${folder}/away; ln -s ${target} ${folder}/${part}`);

    for (const wanted of [owned(path, "second\n"), blockStep(path, "a line\n")]) {
      expect(await agent.diff([wanted])).toEqual([
        expect.stringContaining(`${folder}/${part} is a symbolic link of user 33`),
      ]);
      expect((await agent.run([wanted])).failure.code).toBe("path-conflict");
    }
    const seen = [await agent.client.getNodeState({}), await agent.client.getDiagnostics({})];
    expect(JSON.stringify(seen, (_, value) => (typeof value === "bigint" ? 0 : value))).not.toContain(SECRET);
    await agent.release(owned(path, ""));
    expect(await vault()).toBe(before);

    await asUser(`rm ${folder}/${part}; mv ${folder}/away ${folder}/${part}`);
    await agent.apply([owned(path, "second\n")]);
    expect(await host.output(`stat -c %U ${path}; cat ${path}`)).toBe("www-data\nsecond");
  });

  it.each(Object.entries(COMPONENTS))(
    "loses no race against a user who keeps swapping %s for a link",
    async (part, target) => {
      const folder = await home(`raced-${part.length}`);
      const [path, before] = [`${folder}/u/a/b/app.conf`, await vault()];
      await host.exec("rm -f /run/stop");
      await asUser(`ln -s ${target} ${folder}/link`);
      const racer = host.exec([...USER, "perl", "-e", SWAP, `${folder}/${part}`, `${folder}/link`]);
      const outcomes = new Set();
      try {
        for (let round = 0; round < 100; round++) {
          const wanted = round % 2 === 0 ? owned(path, `round ${round}\n`) : blockStep(path, `round ${round}\n`);
          const { changes } = await agent.client.inspect({ steps: [wanted] });
          expect(changes[0]?.diff ?? "").not.toContain(SECRET);
          const task = await agent.run([wanted]);
          outcomes.add(task.changes.length > 0 ? "began" : task.failure?.code);
          if (round % 3 === 0) await agent.run([step("revert", "revert", { taskIds: [task.id] })]);
          if (round % 5 === 0) await agent.release(wanted);
          // A write can replace the link itself, which would end the race before the agent has met one.
          if (round % 10 === 9 && !outcomes.has("path-conflict")) await asUser(`ln -sfT ${target} ${folder}/link || :`);
        }
      } finally {
        await host.exec("touch /run/stop");
        await racer;
      }
      expect(await vault()).toBe(before);
      expect(
        await host.output(`grep -rl '${SECRET}' ${folder} /var/lib/kkctl || true; find ${folder} -type l -uid 0`),
      ).toBe("");
      // Else the race was never run: the agent met both the link and the real thing.
      expect([...outcomes]).toEqual(expect.arrayContaining(["began", "path-conflict"]));
    },
  );

  it("follows root's own links, also in a user's folder, until the user moves one", async () => {
    const folder = await home("roots");
    await host.exec(
      `mkdir /srv/real; ln -s /srv/real /etc/linked; ln -s /srv/real ${folder}/data; ln -s /vault ${folder}/vault`,
    );
    await agent.apply([fileStep("/etc/linked/one", "1"), fileStep(`${folder}/data/two`, "2")]);
    expect(await host.output("cat /srv/real/one /srv/real/two")).toBe("12");

    await asUser(`sleep 0.1; mv -T ${folder}/vault ${folder}/data; touch -h ${folder}/data`);
    expect((await agent.run([owned(`${folder}/data/app.conf`, "3")])).failure.message).toContain(
      "may have been moved there",
    );
    await host.exec(`ln -sfn /srv/real ${folder}/data`);
    await agent.apply([owned(`${folder}/data/app.conf`, "3")]);
    expect(await host.output("cat /srv/real/app.conf /vault/app.conf")).toBe(`3${SECRET}`);
  });

  it("neither shows a hard link's content nor waits on a FIFO", async () => {
    const folder = await home("odd");
    await agent.apply([owned(`${folder}/hard`, "x\n")]);
    await host.exec(`echo ${SECRET} >/home/private; chmod 600 /home/private; ln -f /home/private ${folder}/hard`);
    await asUser(`mkfifo ${folder}/fifo`);
    expect(await agent.diff([owned(`${folder}/hard`, "x\n"), blockStep(`${folder}/fifo`, "x\n")])).toEqual([
      expect.stringContaining("is a hard link"),
      expect.stringContaining("not a regular file"),
    ]);
  });

  it("reverts only its own block, and keeps a copy of what it cannot merge", async () => {
    await host.exec("echo theirs >/etc/shared; echo original >/etc/whole");
    await agent.apply([blockStep("/etc/shared", "old\n")]);
    const task = await agent.apply([
      blockStep("/etc/shared", "new\n"),
      blockStep("/etc/made", "new\n"),
      fileStep("/etc/whole", "new\n"),
    ]);
    await host.exec("for file in shared made whole; do echo appended >>/etc/$file; done");
    await agent.revert(task);
    expect(await host.readFile("/etc/shared")).toBe("theirs\n# BEGIN kkctl\nold\n# END kkctl\nappended\n");
    expect(await host.output("cat /etc/made /etc/whole")).toBe("appended\noriginal");
    expect(await host.output("cat /var/lib/kkctl/kept/*/etc/whole")).toBe("new\nappended");
  });

  it("keeps a copy of a hand edit when the file leaves the plan, and of nothing else", async () => {
    const [edited, untouched] = [fileStep("/etc/edited", "2\n"), fileStep("/etc/untouched", "2\n")];
    await agent.apply([fileStep("/etc/edited", "1\n"), fileStep("/etc/untouched", "1\n")]);
    await agent.apply([edited, untouched]);
    await host.exec("echo by hand >>/etc/edited");
    await Promise.all([agent.release(edited), agent.release(untouched)]);
    expect(
      await host.output("cat /var/lib/kkctl/kept/*/etc/edited; find /etc /var/lib/kkctl/kept -name untouched"),
    ).toBe("2\nby hand");
  });

  it.each(["revert", "release"])(
    "gives a file its ACL, capabilities and other attributes back at a %s",
    async (how) => {
      const path = `/etc/guarded-${how}`;
      const attributes = { "system.posix_acl_access": ACL, "security.capability": CAP_NET_RAW, "user.note": "6869" };
      const state = async () => [
        await host.output(`stat -c '%a %U:%G' ${path}; cat ${path}`),
        ...(await Promise.all(Object.keys(attributes).map((name) => host.output(["perl", "-e", GET, path, name])))),
      ];
      await host.exec(`echo private >${path}; chown root:adm ${path}; chmod 600 ${path}`);
      for (const [name, value] of Object.entries(attributes)) await host.exec(["perl", "-e", SET, path, name, value]);
      const before = await state();
      expect(before).toEqual(["660 root:adm\nprivate", ...Object.values(attributes)]);

      for (const wanted of [fileStep(path, "plain\n"), blockStep(path, "a line\n")]) {
        const task = await agent.apply([wanted]);
        expect((await state())[1]).toBe(wanted.kind.case === "block" ? ACL : "");
        await (how === "revert" ? agent.revert(task) : agent.release(wanted));
        expect(await state()).toEqual(before);
      }
    },
  );

  it.each([
    ["has lost its default ACL", ACL, NO_ACL, "before"],
    ["has gained a default ACL", NO_ACL, ACL, "before"],
    ["has lost its default ACL", ACL, NO_ACL, "after"],
    ["has gained a default ACL", NO_ACL, ACL, "after"],
  ])("restores who may read its own file, in a folder that %s (%#)", async (_, first, second, when) => {
    const folder = await host.output("mktemp --directory /etc/inherit.XXXXXX");
    const setDefault = (acl) => host.exec(["perl", "-e", SET, folder, "system.posix_acl_default", acl]);
    const access = () => host.output(["perl", "-e", GET, `${folder}/file`, "system.posix_acl_access"]);
    await setDefault(first);
    await agent.apply([fileStep(`${folder}/file`, "1", { mode: 0o660 })]);
    const before = await access();
    expect(before).toBe(first === ACL ? ACL : "");

    if (when === "before") await setDefault(second);
    const task = await agent.apply([fileStep(`${folder}/file`, "2", { mode: 0o660 })]);
    if (when === "after") await setDefault(second);
    await agent.revert(task);
    expect([await host.output(`cat ${folder}/file`), await access()]).toEqual(["1", before]);
  });

  it("refuses two names for one file, and a link into its own state", async () => {
    await host.exec("ln -s /var/lib/kkctl /etc/state");
    const steps = [
      fileStep("/lib/twice", "1"),
      fileStep("/usr/lib/twice", "2"),
      fileStep("/etc/state/ledger.json", ""),
    ];
    expect((await agent.client.inspect({ steps })).problems.map(({ message }) => message)).toEqual([
      "/lib/twice and /usr/lib/twice are one file on the node, through a symbolic link",
      "/var/lib/kkctl/ledger.json belongs to kkctl's own agent",
    ]);
    expect([(await agent.run(steps)).failure.code, await host.exists("/lib/twice")]).toEqual(["path-conflict", false]);
  });

  it.each([
    ["/mnt/sealed/new", "read-only"],
    ["/mnt/sealed/old", "read-only"],
    ["/etc/loop/file", "loop of symbolic links"],
    [`/etc/${"n".repeat(300)}`, "name is too long"],
    ["/proc/new", "is the kernel's"],
    ["/proc/uptime", "is the kernel's"],
  ])("names what is wrong with a path, and has nothing to revert (%#)", async (path, cause) => {
    await host.exec(`test -e /mnt/sealed || { ln -s loop /etc/loop; mkdir /mnt/sealed; mount -t tmpfs none /mnt/sealed
      touch /mnt/sealed/old; mount -o remount,ro /mnt/sealed; }`);
    const task = await agent.run([fileStep(path, "x")]);
    expect(task.failure).toMatchObject({ code: "path-conflict", message: expect.stringContaining(cause) });
    await agent.revert(task);
  });

  it("lets a daemon that a hook starts go on writing, also after the agent restarts", async () => {
    const argv = ["sh", "-c", "(while echo alive; do echo >>/run/beats; sleep 0.1; done) &"];
    await agent.apply([step("hook", "command", { argv })]);
    await host.exec("systemctl restart kk-agent; rm /run/beats");
    await eventually(async () => expect(Number(await host.output("wc -l </run/beats"))).toBeGreaterThan(5));
  });
});
