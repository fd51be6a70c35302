import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { blockStep, releaseStep } from "../../../test/agent/agents.ts";
import { openEngine, put, snapshot, textAt } from "../../../test/agent/engine.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";

it("keeps one current block, and on release removes only that", async () => {
  const root = tempDir();
  const agent = await openEngine(root);
  put(root, "/etc/hosts", "127.0.0.1 localhost\n");
  await agent.apply([blockStep("/etc/hosts", "10.0.0.1 a\n")]);
  appendFileSync(join(root, "etc/hosts"), "10.9.9.9 theirs\n");
  const step = blockStep("/etc/hosts", "10.0.0.2 b");
  expect(await agent.apply([step])).toEqual(['update the block "kkctl" in /etc/hosts']);
  expect(await agent.apply([step])).toEqual([]);
  expect(textAt(root, "/etc/hosts")).toBe(
    "127.0.0.1 localhost\n# BEGIN kkctl\n10.0.0.2 b\n# END kkctl\n10.9.9.9 theirs\n",
  );
  expect((await agent.inspect([releaseStep(step)])).changes[0].diff).toContain("\n-10.0.0.2 b\n");
  await agent.apply([releaseStep(step)]);
  expect(textAt(root, "/etc/hosts")).toBe("127.0.0.1 localhost\n10.9.9.9 theirs\n");
});

it.each([
  ["is missing", undefined],
  ["is empty", ""],
  ["has no last line end", "theirs"],
  ["is not UTF-8", Buffer.from([0x23, 0xe9, 0xa0, 0x0a])],
])("leaves no trace in a file that %s", async (_, content) => {
  const root = tempDir();
  const agent = await openEngine(root);
  if (content !== undefined) put(root, "/etc/file", content, 0o640);
  const before = snapshot(root);
  const step = blockStep("/etc/file", "voilà");
  await agent.apply([step]);
  expect(readFileSync(join(root, "etc/file")).includes("voilà\n")).toBe(true);
  await agent.apply([releaseStep(step)]);
  expect(snapshot(root)).toEqual(before);
});

it("knows its old lines when a marker has been deleted", async () => {
  const root = tempDir();
  const agent = await openEngine(root);
  await agent.apply([blockStep("/hosts", "old")]);
  put(root, "/hosts", "# BEGIN kkctl\nold\ntheirs\n");
  await agent.apply([blockStep("/hosts", "new")]);
  expect(textAt(root, "/hosts")).toBe("# BEGIN kkctl\nnew\n# END kkctl\ntheirs\n");
});

it("refuses content that holds its own marker", async () => {
  const agent = await openEngine(tempDir());
  expect((await agent.run([blockStep("/hosts", "# END kkctl")])).failure.code).toBe("plan-invalid");
});
