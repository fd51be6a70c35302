import { release } from "node:os";
import { expect, test } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { kernelModule } from "./index.ts";

async function apply(name, context) {
  await kernelModule.apply({ name }, await kernelModule.observe({ name }, context), context);
  return context.ran.filter((line) => !line.includes("--resolve-alias"));
}

test.each([
  ["dm-crypt", { "/sys/module/dm_crypt/initstate": "live" }],
  ["dm_crypt", { [`/lib/modules/${release()}/modules.builtin`]: "kernel/drivers/md/dm-crypt.ko\n" }],
  ["overlay", { "/proc/filesystems": "\text4\nnodev\toverlay\n" }],
  ["br_netfilter", { "/proc/sys/net/bridge/bridge-nf-call-iptables": "1" }],
  ["alias", { "/sys/module/real/initstate": "live" }],
])("%s is seen in %j and is not loaded again", async (name, files) => {
  const context = scriptedContext(files, async (argv) => ({ stdout: argv.at(-1) === "alias" ? "real\n" : "" }));
  expect(await apply(name, context)).toEqual([]);
  expect(kernelModule.compare({ name }, await kernelModule.observe({ name }, context))).toBeUndefined();
});
