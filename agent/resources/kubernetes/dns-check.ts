import { Resolver } from "node:dns/promises";
import { isIPv6 } from "node:net";
import type { DnsCheck } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action } from "../resource.ts";

export const dnsCheck: Action<DnsCheck> = {
  readOnly: true,
  guard: async ({ name }) => ({ summary: `ask cluster DNS for ${name}` }),
  run: ({ server, name, address, timeoutSeconds: seconds }, context) => {
    const remedy =
      "See `kubectl -n kube-system get pods`: CoreDNS and this node's kube-proxy must be running. If they are, see that every node's firewall lets in all traffic from the other nodes' addresses.";
    return waitUntil({ ...context, what: `cluster DNS at ${server}`, remedy, seconds }, async () => {
      // A new socket each time, or conntrack would keep sending the query where the first one was lost.
      const resolver = new Resolver({ timeout: 700, tries: 1 });
      resolver.setServers([server]);
      const answers = await (isIPv6(address) ? resolver.resolve6(name) : resolver.resolve4(name));
      return answers.includes(address) ? undefined : `${name} is ${answers.join(", ")}, not ${address}`;
    });
  },
};
