import { expect, it, vi } from "vitest";
import { scriptedContext } from "../../../test/support/folder-host.ts";
import { deleteVirtualServices } from "../../system/ipvs.ts";
import { resetNode } from "./reset.ts";

const SETS = vi.hoisted(() => ({
  "KUBE-CLUSTER-IP": [
    { address: "0ae90001", protocol: 6, port: 443 },
    { address: "0ae90003", protocol: 17, port: 53 },
  ],
  "KUBE-6-CLUSTER-IP": [{ address: "fd000002000000000000000000000080", protocol: 6, port: 8080 }],
  "KUBE-EXTERNAL-IP": [{ address: "c00002c8", protocol: 6, port: 8080 }],
  "KUBE-NODE-PORT-TCP": [{ port: 30080 }],
  allowed: [{ address: "c00002c8", protocol: 6, port: 443 }],
}));
vi.mock("../../system/ip-sets.ts", () => ({
  ipSetNames: async () => Object.keys(SETS),
  ipSetEntries: async (name) => SETS[name],
  destroyIpSets: async () => {},
}));
vi.mock("../../system/ipvs.ts", async (original) => ({ ...(await original()), deleteVirtualServices: vi.fn() }));

const TABLE = `IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
TCP  0AE90001:01BB rr 
  -> C000020B:192B      Masq    1      3          0         
UDP  0AE90003:0035 rr 
TCP  [fd00:0002:0000:0000:0000:0000:0000:0080]:1F90 rr 
  -> [fd00:0001:0000:0000:0000:0000:0000:0004]:1F90      Masq    1      0          1         
TCP  C00002C8:1F90 rr persistent 10800 FFFFFFFF
TCP  C000020B:7580 rr 
TCP  C00002C8:01BB wrr 
  -> C00002C9:01BB      Masq    1      0          0         
TCP  C00002C8:7580 wrr 
TCP  C000020C:7580 wrr 
  -> C00002C9:7580      Route   1      0          0         
UDP  C000020B:7580 rr 
TCP  [fd00:0099:0000:0000:0000:0000:0000:0011]:7580 rr 
FWM  00000007 rr 
`;
const INTERFACES = Object.entries({
  eth0: ["192.0.2.11", "192.0.2.12", "fd00:99::11"],
  "kube-ipvs0": ["10.233.0.1", "192.0.2.200"],
}).map(([ifname, addresses]) => ({ ifname, addr_info: addresses.map((local) => ({ local, scope: "global" })) }));

function node() {
  const answer = async (argv) => (argv.includes("-json") ? { stdout: JSON.stringify(INTERFACES) } : {});
  return { ...scriptedContext({ "/proc/net/ip_vs": TABLE }, answer), warn: vi.fn() };
}

it("deletes kube-proxy's virtual services, and no other with the same address or port", async () => {
  const context = node();
  await resetNode(undefined, "/records", context);
  const [deleted] = deleteVirtualServices.mock.lastCall;
  expect(deleted.map(({ address, protocol, port }) => `${protocol} ${address} ${port}`)).toEqual([
    "6 0ae90001 443",
    "17 0ae90003 53",
    "6 fd000002000000000000000000000080 8080",
    "6 c00002c8 8080",
    "6 c000020b 30080",
  ]);
  expect(context.warn).not.toHaveBeenCalled();
});

it("warns, and finishes the reset, when they cannot be deleted", async () => {
  const context = node();
  deleteVirtualServices.mockRejectedValueOnce(new Error("the node has no perl"));
  await resetNode(undefined, "/records", context);
  expect(context.warn.mock.calls).toMatchObject([[{ message: expect.stringMatching(/IPVS services .* no perl/) }]]);
});
