import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  chmodSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  renameSync,
  statSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, it, onTestFinished } from "vitest";
import { put, snapshot, textAt } from "../../test/agent/engine.ts";
import { eventually } from "../../test/lab/eventually.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { createHost } from "./local-host.ts";

describe("a confined host", () => {
  it("lets no path or link lead out of its folder", async () => {
    const outer = tempDir();
    const root = join(outer, "a/b/c/d/e/f/g/h/i/j/root");
    put(outer, "/secret", "outside");
    put(root, "/dir/file", "inside");
    symlinkSync(outer, join(root, "absolute"));
    symlinkSync("../..", join(root, "dir/up"));
    symlinkSync(join(outer, "secret"), join(root, "leak"));
    const host = createHost(root);
    const outside = () => Object.entries(snapshot(outer)).filter(([path]) => !join(outer, path).startsWith(root));
    const before = outside();
    const part = fc.constantFrom("..", ".", "dir", "up", "absolute", "leak", "secret", "new");
    const property = fc.asyncProperty(fc.array(part, { minLength: 1, maxLength: 5 }), async (parts) => {
      const path = `/${parts.join("/")}`;
      expect(await host.readText(path).catch(() => "")).not.toBe("outside");
      await host.write(path, "written").catch(() => {});
      await host.makeFolder(`${path}/made`).catch(() => {});
      await host.removeTree(`${path}/secret`).catch(() => {});
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
    expect(outside()).toEqual(before);
  });

  it("refuses a relative path, a loop of links, and programs", async () => {
    const root = tempDir();
    symlinkSync("loop", join(root, "loop"));
    const host = createHost(root);
    await expect(host.write("etc/x", "")).rejects.toMatchObject({ code: "plan-invalid" });
    await expect(host.read("/loop")).rejects.toMatchObject({ code: "path-conflict" });
    await expect(host.run(["true"])).rejects.toThrow("runs no programs");
  });
});

describe("a write", () => {
  it("goes through a link, and keeps the mode unless given one", async () => {
    const root = tempDir();
    put(root, "/real", "old", 0o640);
    symlinkSync("/real", join(root, "link"));
    await createHost(root).write("/link", "new");
    expect([textAt(root, "/real"), readlinkSync(join(root, "link"))]).toEqual(["new", "/real"]);
    expect(statSync(join(root, "real")).mode & 0o777).toBe(0o640);
  });

  it("leaves the old file, and nothing else, if its source fails", async () => {
    const root = tempDir();
    put(root, "/file", "old");
    async function* failing() {
      yield Buffer.from("half");
      throw new Error("cut");
    }
    await expect(createHost(root).write("/file", Readable.from(failing()))).rejects.toThrow("cut");
    expect([textAt(root, "/file"), readdirSync(root)]).toEqual(["old", ["file"]]);
  });

  it("replaces a program that is running", async () => {
    const root = tempDir();
    copyFileSync("/bin/sleep", join(root, "sleep"));
    const child = spawn(join(root, "sleep"), ["60"]);
    onTestFinished(() => child.kill());
    await once(child, "spawn");
    await createHost(root).write("/sleep", "new");
    expect([textAt(root, "/sleep"), child.exitCode]).toEqual(["new", null]);
  });

  it("makes a link that it follows in a folder that others can write, and leaves nothing else there", async () => {
    const root = tempDir();
    put(root, "/real", "content");
    mkdirSync(join(root, "open"));
    chmodSync(join(root, "open"), 0o777);
    const host = createHost(root);
    await host.symlink("/real", "/open/link");
    expect([await host.readText("/open/link"), await host.list("/open")]).toEqual(["content", ["link"]]);
  });

  it("takes turns with others to the same path", async () => {
    const root = tempDir();
    const host = createHost(root);
    await Promise.all(["a", "b", "c"].map((letter) => host.write("/file", letter.repeat(100_000))));
    expect(textAt(root, "/file")).toMatch(/^(a+|b+|c+)$/);
  });

  it("names a path that is in the way", async () => {
    const root = tempDir();
    put(root, "/file", "");
    mkdirSync(join(root, "folder"));
    const host = createHost(root);
    await expect(host.write("/folder", "")).rejects.toThrow("/folder exists and is not a regular file");
    await expect(host.write("/file/x", "")).rejects.toThrow("cannot write /file/x: part of its path is a file");
  });
});

it("notices an edit that keeps a file's size and time", async () => {
  const root = tempDir();
  const host = createHost(root);
  const digestAfter = async (text) => {
    put(root, "/file", text);
    utimesSync(join(root, "file"), 1000, 1000);
    await sleep(60);
    return host.digest("/file");
  };
  expect(await digestAfter("one")).not.toBe(await digestAfter("two"));
});

describe("a program", () => {
  const host = createHost();

  it("gets its input and the C locale, and gives its lines", async () => {
    const lines = [];
    const result = await host.run(["sh", "-c", "cat; echo $LC_ALL >&2"], {
      input: "in\n",
      onLine: (line) => lines.push(line),
    });
    expect([result, lines.sort()]).toEqual([{ exitCode: 0, stdout: "in\n", stderr: "C\n" }, ["C", "in"]]);
  });

  it("fails with its own words", async () => {
    await expect(host.run(["sh", "-c", "echo broken >&2; exit 3"])).rejects.toThrow(/status 3:\nbroken$/);
    expect((await host.tryRun(["no-such-program"])).exitCode).toBe(127);
    expect((await host.tryRun(["sh", "-c", "kill -9 $$"])).exitCode).toBe(137);
  });

  it("is asked its version again only once it has changed", async () => {
    const folder = tempDir();
    const install = async (version) => {
      put(folder, "/tool", `#!/bin/sh\necho >>${folder}/asked; echo ${version}`, 0o755);
      await sleep(60);
    };
    const ask = () => host.versionText(join(folder, "tool"));
    await install(1);
    expect([await ask(), await ask(), textAt(folder, "/asked")]).toEqual(["1\n", "1\n", "\n"]);
    await install(2);
    expect(await ask()).toBe("2\n");
  });

  it("may leave its input unread", async () => {
    expect((await host.tryRun(["true"], { input: "x".repeat(1_000_000) })).exitCode).toBe(0);
  });

  it("is ended with its children on an abort, and at its time limit", async () => {
    const controller = new AbortController();
    let pid = "";
    const onLine = (line) => {
      pid = line;
      controller.abort();
    };
    await expect(
      host.run(["sh", "-c", "sleep 60 & echo $!; wait"], { signal: controller.signal, onLine }),
    ).rejects.toThrow(/abort/);
    await eventually(() => expect(existsSync(`/proc/${pid}/exe`)).toBe(false));
    await expect(host.tryRun(["sleep", "60"], { timeoutMs: 50 })).rejects.toThrow("did not finish within 0.05 s");
  });
});

describe("a view", () => {
  it("sees a file and its folder come and change", async () => {
    const root = tempDir();
    const view = createHost(root).view();
    expect(await view.readText("/run/app/pid")).toBeUndefined();
    put(root, "/run/app/pid", "1");
    expect(await view.readText("/run/app/pid")).toBe("1");
    put(root, "/run/app/pid", "2");
    expect(await view.readText("/run/app/pid")).toBe("2");
  });

  it("makes a folder again that it has removed", async () => {
    const root = tempDir();
    const view = createHost(root).view();
    await view.write("/a/b/file", "1");
    await view.removeTree("/a");
    await view.write("/a/b/file", "2");
    expect(textAt(root, "/a/b/file")).toBe("2");
  });

  it("looks again at what others could swap", async () => {
    const root = tempDir();
    put(root, "/open/mine/sub/file", "mine");
    put(root, "/open/other/sub/keep", "");
    chmodSync(join(root, "open"), 0o777);
    const view = createHost(root).view();
    expect(await view.readText("/open/mine/sub/file")).toBe("mine");
    renameSync(join(root, "open/mine"), join(root, "open/gone"));
    renameSync(join(root, "open/other"), join(root, "open/mine"));
    chmodSync(join(root, "open/mine/sub"), 0o777);
    expect(await view.readText("/open/mine/sub/file")).toBeUndefined();
    // A folder that is open is reached through a descriptor.
    expect(await view.hold("/open/mine/sub/keep", async ({ location }) => location)).toMatch(/^\/proc\/\d+\/fd\/\d+$/);
  });

  it("gives an answer again only until it writes, or runs more than a query", async () => {
    const host = createHost();
    const view = host.view();
    let asked = 0;
    const ask = (of) => of.once("count", async () => ++asked);
    expect([await ask(view), await ask(view)]).toEqual([1, 1]);
    await view.run(["true"], { isQuery: true });
    expect(await ask(view)).toBe(1);
    await view.run(["true"]);
    expect(await ask(view)).toBe(2);
    await view.write(join(tempDir(), "file"), "");
    expect(await ask(view)).toBe(3);
    expect([await ask(host), await ask(host), await ask(view.view())]).toEqual([4, 5, 6]);
  });
});

it("takes a file for plain only while it is as the agent wrote it", async () => {
  const root = tempDir();
  const host = createHost(root);
  const isPlain = (path) => host.hold(path, (held) => held.isPlain());
  put(root, "/theirs", "1");
  await host.write("/ours", "1", { mode: 0o644 });
  expect([await isPlain("/theirs"), await isPlain("/ours")]).toEqual([false, true]);
  await host.write("/theirs", "2"); // keeps the attributes
  await sleep(20);
  chmodSync(join(root, "ours"), 0o644); // moves the ctime alone, as a new ACL does
  expect([await isPlain("/theirs"), await isPlain("/ours")]).toEqual([false, false]);
});

it("takes no file for plain once its folder has changed, or where others can change that", async () => {
  const root = tempDir();
  const host = createHost(root);
  const isPlain = (path) => host.hold(path, (held) => held.isPlain());
  await host.makeFolder("/open", 0o777);
  for (const path of ["/open/file", "/closed/file"]) await host.write(path, "1", { mode: 0o644 });
  expect([await isPlain("/open/file"), await isPlain("/closed/file")]).toEqual([false, true]);
  await sleep(20);
  chmodSync(join(root, "closed"), 0o755);
  expect(await isPlain("/closed/file")).toBe(false);
});
