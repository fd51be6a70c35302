import { expect, it, vi } from "vitest";
import { ETCD_BOOTSTRAP } from "../../../shared/product.ts";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { etcdJoin } from "./member.ts";

vi.mock("../../system/etcd.ts", () => ({ whyUnhealthy: async () => undefined }));

it("lets the first member found a cluster once, and never again after a loss of its data", async () => {
  let atStart;
  const context = scriptedContext({}, async (argv) => {
    if (argv.includes("start")) atStart = await context.host.readText(ETCD_BOOTSTRAP);
    return {};
  });
  const spec = { name: "e1", address: "192.0.2.1", own: {}, dataDir: "/var/lib/etcd" };
  await etcdJoin.run(spec, { ...context, restartIfRequested: async () => {} });
  const members = "ETCD_INITIAL_CLUSTER=e1=https://192.0.2.1:2380\n";
  expect(atStart).toBe(`${members}ETCD_INITIAL_CLUSTER_STATE=new\n`);
  expect(await context.host.readText(ETCD_BOOTSTRAP)).toBe(`${members}ETCD_INITIAL_CLUSTER_STATE=existing\n`);
});
