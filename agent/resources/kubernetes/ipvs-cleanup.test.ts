import { expect, it, vi } from "vitest";
import { removeKubeProxyServices } from "./ipvs-cleanup.ts";

const SETS = `create KUBE-CLUSTER-IP hash:ip,port family inet hashsize 1024 maxelem 65536
add KUBE-CLUSTER-IP 10.233.0.1,tcp:443
add KUBE-CLUSTER-IP 10.233.0.3,udp:53
add KUBE-6-CLUSTER-IP fd00:2::80,tcp:8080
add KUBE-EXTERNAL-IP 192.0.2.200,tcp:8080
add KUBE-NODE-PORT-TCP 30080
add KUBE-NODE-PORT-TCP 30081
add allowed 192.0.2.200,tcp:443`;
const OF_KUBE_PROXY = [
  ...["-t 10.233.0.1:443", "-u 10.233.0.3:53", "-t [fd00:2::80]:8080"],
  ...["-t 192.0.2.200:8080", "-t 192.0.2.11:30080"],
];
const OF_OTHERS = ["-t 192.0.2.200:443", "-t 192.0.2.200:30080", "-t 192.0.2.11:30081", "-f 7"];
const TABLE = [
  ...[...OF_KUBE_PROXY, ...OF_OTHERS].map((service) => `-A ${service} -s rr`),
  "-a -t 10.233.0.1:443 -r 192.0.2.11:6443 -m -w 1",
  "-a -t 192.0.2.11:30081 -r 192.0.2.12:30081 -g -w 1",
].join("\n");
const ADDRESSES = [
  { ifname: "eth0", addr_info: [{ local: "192.0.2.11", scope: "global" }] },
  { ifname: "kube-ipvs0", addr_info: [{ local: "192.0.2.200", scope: "global" }] },
];

async function cleanUp({ programs = ["ipset", "ipvsadm"], links = ["eth0", "kube-ipvs0"] } = {}) {
  const inputs = [];
  const run = async ([program], { input }) => {
    if (input) inputs.push(...input.trim().split("\n"));
    return { stdout: { ipset: SETS, ipvsadm: TABLE, ip: JSON.stringify(ADDRESSES) }[program] };
  };
  const [host, warn] = [{ run, list: async () => links, which: async (name) => programs.includes(name) }, vi.fn()];
  await removeKubeProxyServices({ host, warn });
  return { inputs, warnings: warn.mock.calls.map(([{ message }]) => message) };
}

it("deletes the virtual services that kube-proxy's sets list, and no others", async () => {
  expect(await cleanUp()).toEqual({ inputs: OF_KUBE_PROXY.map((service) => `-D ${service}`), warnings: [] });
});

it("warns that they stay on a node without ipvsadm", async () => {
  expect(await cleanUp({ programs: ["ipset"] })).toEqual({ inputs: [], warnings: [expect.stringContaining("stay")] });
});

it("says nothing where kube-proxy did not use IPVS", async () => {
  expect(await cleanUp({ programs: [], links: ["eth0"] })).toEqual({ inputs: [], warnings: [] });
});
