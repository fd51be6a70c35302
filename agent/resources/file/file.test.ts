import { existsSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, it } from "vitest";
import { fileStep, releaseStep } from "../../../test/agent/agents.ts";
import { openEngine, put, snapshot, textAt } from "../../../test/agent/engine.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";

let root: string;
let agent: Awaited<ReturnType<typeof openEngine>>;
beforeEach(async () => {
  root = tempDir();
  agent = await openEngine(root);
});

const diffOf = async (step, secrets = []) => (await agent.inspect([step], secrets)).changes[0].diff;

it("writes a file once, and mends its mode", async () => {
  expect(await agent.apply([fileStep("/etc/a", "1")])).toEqual(["create /etc/a"]);
  expect(await agent.apply([fileStep("/etc/a", "1")])).toEqual([]);
  expect(await agent.apply([fileStep("/etc/a", "1", { mode: 0o4750 })])).toEqual(["update /etc/a (mode 0644 to 4750)"]);
  expect(statSync(join(root, "etc/a")).mode & 0o7777).toBe(0o4750);
});

it.runIf(process.getuid() === 0)("finds an owner by name or number", async () => {
  put(root, "/etc/passwd", "etcd:x:998:997::/:/bin/false\n");
  await agent.apply([fileStep("/a", "1", { owner: "etcd", group: "42" })]);
  expect(statSync(join(root, "a"))).toMatchObject({ uid: 998, gid: 42 });
});

it("accepts an unknown owner in a diff, as a package may add it, and not in a write", async () => {
  const step = fileStep("/a", "1", { owner: "later" });
  expect((await agent.inspect([step])).problems).toEqual([]);
  expect((await agent.run([step])).failure.message).toBe('the node has no user "later" to own /a');
  expect(existsSync(join(root, "a"))).toBe(false);
});

it("never installs a blob that is damaged or missing", async () => {
  put(root, "/tool", "old");
  const blob = await agent.blob("good");
  writeFileSync(agent.blobs.path(blob.digest), "evil");
  expect((await agent.run([fileStep("/tool", blob)])).failure.message).toContain("was damaged");
  expect((await agent.run([fileStep("/tool", blob)])).failure.message).toContain("does not have the blob");
  expect(textAt(root, "/tool")).toBe("old");
});

it("shows no content of a sensitive file, now or formerly, nor of another's private one", async () => {
  const sensitive = fileStep("/key", "secret\n", { sensitive: true });
  expect(await diffOf(sensitive)).toBe("");
  await agent.apply([sensitive]);
  expect(statSync(join(root, "key")).mode & 0o777).toBe(0o600);
  expect(await diffOf(fileStep("/key", "public\n"))).toBe("");
  expect(await diffOf(releaseStep(sensitive))).toBe("");
  put(root, "/private", "theirs\n", 0o600);
  expect(await diffOf(fileStep("/private", "ours\n"))).toBe("");
});

it("blanks a secret that has left the plan", async () => {
  await agent.apply([fileStep("/conf", "token=old-token\n")], { secrets: ["old-token"] });
  const diff = await diffOf(fileStep("/conf", "token=new-token\n"), ["new-token"]);
  expect(diff).toContain("-token=[redacted]\n+token=[redacted]\n");
});

it("releases to what it first replaced, however often it has changed since", async () => {
  put(root, "/small", "theirs\n", 0o604);
  put(root, "/large", "x".repeat(100_000), 0o755);
  const before = snapshot(root);
  const steps = (text) => ["/small", "/large", "/new/deep/a", "/new/deep/b"].map((path) => fileStep(path, text));
  await agent.apply(steps("1\n"));
  await agent.apply(steps("2\n"));
  expect(await diffOf(releaseStep(steps("")[0]))).toContain("-2\n+theirs\n");
  const summaries = await agent.apply(steps("").map(releaseStep));
  expect(summaries).toEqual(["restore /small", "restore /large", "remove /new/deep/a", "remove /new/deep/b"]);
  expect([snapshot(root), agent.ledger.entries()]).toEqual([before, []]);
});

it("leaves a file that was right before kkctl came, and a folder that others use", async () => {
  put(root, "/same", "1");
  const steps = [fileStep("/same", "1"), fileStep("/made/a", "1")];
  await agent.apply(steps);
  put(root, "/made/theirs", "");
  await agent.apply(steps.map(releaseStep));
  expect(Object.keys(snapshot(root))).toEqual(["/made", "/made/theirs", "/same"]);
});

it.runIf(process.getuid() === 0)("takes mode 0000 as given, and not for the default", async () => {
  await agent.apply([fileStep("/shadow", "1", { mode: 0 })]);
  expect(statSync(join(root, "shadow")).mode & 0o7777).toBe(0);
});
