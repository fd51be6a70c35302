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
