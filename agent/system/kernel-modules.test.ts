import { release } from "node:os";
import { expect, test } from "vitest";
import { folderHost } from "../../test/support/folder-host.ts";
import { canHaveModule } from "./kernel-modules.ts";

const LIST = `/lib/modules/${release()}/modules.dep`;
const IP_VS = "kernel/net/netfilter/ipvs/ip_vs.ko.xz: kernel/net/netfilter/nf_conntrack.ko.xz\n";
const LOCKED = { "/proc/sys/kernel/modules_disabled": "1\n" };

test.each([
  [{ [LIST]: IP_VS }, true],
  [{ "/proc/net/ip_vs": "", ...LOCKED }, true],
  [{ [LIST]: IP_VS, ...LOCKED }, false],
  [{ [LIST]: "kernel/net/netfilter/nf_conntrack.ko.xz:\n" }, false],
  [{ "/lib/modules/another-kernel/modules.dep": IP_VS }, false],
])("with %j, whether ip_vs can be had is %s", async (files, expected) => {
  expect(await canHaveModule(folderHost(files), "ip_vs")).toBe(expected);
});
