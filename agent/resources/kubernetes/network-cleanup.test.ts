import { expect, it } from "vitest";
import { chainRemoval } from "./network-cleanup.ts";

it("deletes the cluster's chains and the jumps to them, and no other rule", () => {
  const saved = `*raw
:PREROUTING ACCEPT [0:0]
COMMIT
*filter
:INPUT ACCEPT [0:0]
:DOCKER - [0:0]
:KUBE-FIREWALL - [0:0]
-A INPUT -m comment --comment "a b" -j KUBE-FIREWALL
-A INPUT -m comment --comment "not -j KUBE-FIREWALL" -j DOCKER
-A KUBE-FIREWALL -j DROP
COMMIT
`;
  expect(chainRemoval(saved)).toBe(`*filter
:KUBE-FIREWALL - [0:0]
-D INPUT -m comment --comment "a b" -j KUBE-FIREWALL
-X KUBE-FIREWALL
COMMIT
`);
});

const HOST_PORTS = `:CNI-HOSTPORT-DNAT - [0:0]
:CNI-HOSTPORT-SETMARK - [0:0]
-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
`;
const portOf = (network, chain) =>
  `CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \\"${network}\\" id: \\"1\\"" -m multiport --dports 80 -j ${chain}`;
const published = (network, chain) => `:${chain} - [0:0]
-A ${portOf(network, chain)}
-A ${chain} -s 127.0.0.1/32 -j CNI-HOSTPORT-SETMARK
`;

it.each(["podman", "bridge"])("leaves the CNI chains of another runtime's network, %s", (network) => {
  const saved = `*filter
:CNI-FORWARD - [0:0]
-A FORWARD -j CNI-FORWARD
COMMIT
*nat
${HOST_PORTS}${published("cbr0", "CNI-DN-a")}${published(network, "CNI-DN-b")}:CNI-b - [0:0]
-A POSTROUTING -s 10.88.0.2/32 -m comment --comment "name: \\"${network}\\" id: \\"1\\"" -j CNI-b
COMMIT
`;
  expect(chainRemoval(saved)).toBe(`*nat
:CNI-DN-a - [0:0]
-D ${portOf("cbr0", "CNI-DN-a")}
-X CNI-DN-a
COMMIT
`);
});

it("deletes the chains that all host ports share once no other network has one", () => {
  const removal = chainRemoval(`*nat\n${HOST_PORTS}${published("kkctl", "CNI-DN-a")}COMMIT\n`);
  expect(removal.match(/(?<=^-X ).*/gm)).toEqual(["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-SETMARK", "CNI-DN-a"]);
  expect(removal).toContain("-D PREROUTING");
});

it("removes the chains of a plugin that only the step names", () => {
  const saved =
    "*filter\n:FORWARD ACCEPT [0:0]\n:WEAVE-NPC - [0:0]\n:DOCKER - [0:0]\n-A FORWARD -j WEAVE-NPC\nCOMMIT\n";
  expect(chainRemoval(saved)).toBe("");
  expect(chainRemoval(saved, { links: [], chainPrefixes: ["WEAVE-", ""], cniNetworks: [] })).toBe(
    "*filter\n:WEAVE-NPC - [0:0]\n-D FORWARD -j WEAVE-NPC\n-X WEAVE-NPC\nCOMMIT\n",
  );
});

it("removes the rules that a plugin has marked as its own in the built-in chains", () => {
  const marked = 'FORWARD -m comment --comment "cali:S93hcgKJrXEqnTfs" -m mark --mark 0x10000/0x10000 -j ACCEPT';
  const saved = `*filter\n:FORWARD ACCEPT [0:0]\n-A ${marked}\n-A FORWARD -m comment --comment "for cali: all" -j DROP\nCOMMIT\n`;
  expect(chainRemoval(saved, { ruleMarks: ['--comment "cali:', ""] })).toBe(`*filter\n-D ${marked}\nCOMMIT\n`);
});
