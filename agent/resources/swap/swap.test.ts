import fc from "fast-check";
import { expect, test } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { swapOff, swapSources, withMarks, withoutSwap } from "./index.ts";

const SWAPS = "Filename\tType\tSize\tUsed\tPriority\n";
const summary = async (context) => swapOff.compare({}, await swapOff.observe({}, context))?.summary;

async function apply(context) {
  const before = await swapOff.observe({}, context);
  await swapOff.apply({}, before, context);
  return before;
}

test("commenting swap out leaves none, and can be undone to the byte", () => {
  const line = fc.constantFrom(
    "/a none swap sw 0 0",
    " UUID=1\tswap\tswap",
    "#/b none swap sw",
    "/c /swap ext4 rw",
    "",
  );
  const property = fc.property(fc.array(line), (lines) => {
    const fstab = lines.join("\n");
    expect(swapSources(withoutSwap(fstab))).toEqual([]);
    expect(withoutSwap(fstab).includes("# /c")).toBe(false);
    expect(withMarks(withoutSwap(fstab), [])).toBe(fstab);
  });
  fc.assert(property, { seed: 1 });
});

test("a host with no swap has nothing to change", async () => {
  expect(await summary(scriptedContext({ "/proc/swaps": SWAPS, "/etc/fstab": "/dev/a / ext4 rw\n" }))).toBeUndefined();
});

test("swap in use is turned off, and a revert turns it on and keeps later mounts", async () => {
  const fstab = Buffer.from("# caf\xe9\n/swap\\040file none swap sw\n", "latin1");
  const files = { "/proc/swaps": `${SWAPS}/swap\\040file file 9 0 -2\n`, "/swap file": "", "/etc/fstab": fstab };
  const context = scriptedContext(files);
  const { host, ran } = context;
  const before = await apply(context);
  expect(ran.at(-1)).toBe("swapoff --all");

  await host.write("/proc/swaps", SWAPS);
  expect(await summary(context)).toBeUndefined();
  const mount = Buffer.from("/dev/b /data xfs rw\n");
  await host.write("/etc/fstab", Buffer.concat([await host.read("/etc/fstab"), mount]));
  await swapOff.revert({}, before, context);
  expect(await host.read("/etc/fstab")).toEqual(Buffer.concat([fstab, mount]));
  expect(ran.at(-1)).toBe("swapon -- /swap file");
});

test("undoing a release turns swap off again", async () => {
  const context = scriptedContext({ "/proc/swaps": SWAPS, "/etc/fstab": "/a none swap sw\n" });
  const original = await apply(context);
  const managed = await swapOff.observe({}, context);
  await swapOff.revert({}, original, context);
  await context.host.write("/proc/swaps", `${SWAPS}/a file 9 0 -2\n`);
  await swapOff.revert({}, managed, context);
  expect(swapSources(await context.host.readText("/etc/fstab"))).toEqual([]);
  expect(context.ran.at(-1)).toBe("swapoff --all");
});

test("zram and GPT swap are held off, also when the partition's unit has another name after a reboot", async () => {
  const partition = (disk) => `/run/systemd/generator.late/dev-disk-by\\x2ddiskseq-${disk}\\x2dpart3.swap`;
  const context = scriptedContext({
    [partition(1)]: "",
    "/run/systemd/generator/dev-zram0.swap": "",
    "/run/systemd/generator/swapfile.swap": "[Unit]\nSourcePath=/etc/fstab\n",
    "/usr/lib/systemd/system/zramswap.service": "",
  });
  expect(await summary(context)).toBe("turn swap off (dev-zram0.swap, zramswap.service)");
  await apply(context);
  const dropIns = await context.host.list("/etc/systemd/system");
  expect(dropIns.sort()).toEqual(["dev-zram0.swap.d", "swap.d", "zramswap.service.d"]);
  await context.host.remove(partition(1));
  await context.host.write(partition(2), "");
  expect(await summary(context)).toBeUndefined();
});
