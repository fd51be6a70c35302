import { expect, test } from "vitest";
import { sysctlDropIn } from "../../../shared/drop-ins.ts";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { procPath, sysctl } from "./index.ts";

const summary = async (spec, files) =>
  sysctl.compare(spec, await sysctl.observe(spec, scriptedContext(files)))?.summary;

test("a slash in a key is a dot in an interface's name, and never a way out of /proc/sys", () => {
  expect(procPath("net.ipv4.conf.eth0/100.rp_filter")).toBe("/proc/sys/net/ipv4/conf/eth0.100/rp_filter");
  expect(() => procPath("net.//.x")).toThrow("not a sysctl key");
});

test("white space is no difference, but a missing drop-in is", async () => {
  const spec = { key: "net.range", value: " 1024   65000" };
  const { path, content } = sysctlDropIn(spec.key, "1024 65000");
  const live = { "/proc/sys/net/range": "1024\t65000\n" };
  expect(await summary(spec, { ...live, [path]: content })).toBeUndefined();
  expect(await summary(spec, live)).toBe("keep net.range = 1024 65000 across reboots");
});

test("a key whose module is not loaded yet is a difference", async () => {
  expect(await summary({ key: "net.bridge.call", value: "1" }, {})).toBe("set net.bridge.call = 1");
});
