import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab, tempDir } from "../support/index.ts";

describeLab("scripts", () => {
  const dir = tempDir();
  let fleet;
  beforeAll(async () => {
    fleet = await startHostFleet(1);
  });
  afterAll(() => fleet?.lab.destroy());

  it("runs each once, among its files and before the node's changes, and again after a failure or a reset", async () => {
    await mkdir(join(dir, "kit/inner"), { recursive: true });
    await writeFile(join(dir, "kit/inner/data"), Buffer.alloc(300_000, 0xfe));
    const body =
      "test ! -e /run/sick && test ! -e /etc/site.conf && wc -c <kit/inner/data >>/run/seen && mv kit /run/kit$$";
    await writeFile(join(dir, "set up.sh"), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
    const scripts = [
      { name: "greet", run: "echo $KKCTL_NODE >>/run/seen" },
      { name: "needless", run: "echo needless >>/run/seen", unless: "touch /run/asked" },
      {
        name: "set up",
        run: ["./set up.sh"],
        files: ["set up.sh", "kit"].map((name) => ({ source: join(dir, name) })),
      },
    ];
    const spec = { scripts, files: [{ path: "/etc/site.conf", content: "x" }] };
    const [host] = fleet.hosts;
    const log = async () => (await host.output("cat /run/seen")).split("\n");

    expect(await fleet.diff(spec)).toMatchObject({
      exitCode: 3,
      stdout: expect.stringContaining('the script "set up"'),
    });
    expect(await host.exists("/run/asked")).toBe(false);
    await host.exec("touch /run/sick");
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 1 });
    await host.exec("rm /run/sick");
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 0 });
    expect(await log()).toEqual(["n1", "300000"]);
    expect(await host.exists("/var/lib/kkctl/script-files")).toBe(false);
    expect(await fleet.diff(spec)).toMatchObject({ exitCode: 0 });

    expect(await fleet.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 0 });
    expect(await log()).toEqual(["n1", "300000", "n1", "300000"]);
  });

  it("asks `unless` among the script's files", async () => {
    await writeFile(join(dir, "has.sh"), '#!/bin/sh\ntest -e "$1"\n', { mode: 0o755 });
    const files = [{ source: join(dir, "has.sh") }];
    const scripts = [
      { name: "full disk", run: "touch /run/wiped", unless: "./has.sh /etc", files },
      { name: "empty disk", run: "touch /run/formatted", unless: "./has.sh /nothing", files },
    ];
    expect(await fleet.apply({ scripts })).toMatchObject({ exitCode: 0 });
    expect(await fleet.everywhere("ls /run | grep -e wiped -e formatted")).toEqual(["formatted"]);
    expect(await fleet.diff({ scripts })).toMatchObject({ exitCode: 0 });
  });

  it("names a file that is missing", async () => {
    const scripts = [{ name: "lost", run: "true", files: [{ source: join(dir, "lost.sh") }] }];
    expect(await fleet.apply({ scripts })).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("lost.sh") });
  });
});
