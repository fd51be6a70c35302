import { groupBy } from "../../../shared/collections.ts";
import {
  type Cidr,
  containsAddress,
  formatCidr,
  networkOf,
  overlaps,
  withoutPrefix,
} from "../../../shared/values/cidr.ts";
import type { Cluster, ClusterNode, Finding } from "./check.ts";

export function declaredAddresses({ plan, members }: Cluster): Finding[] {
  return members.flatMap((member) => {
    const { node } = member.target;
    const usable = member.host.addresses.filter((entry) => !/^(127\.|::1\/|fe80:)/.test(entry));
    const check = (field: "internalAddress" | "internalAddressV6", address: string | undefined): Finding[] => {
      if (address === undefined || entriesFor(member, address).length > 0) return [];
      return [
        {
          code: "address-missing",
          message: `no interface of the node has ${address}; it has ${usable.join(", ") || "no address"}`,
          remedy: `Set the node's \`${field}\` to the one of those that the other nodes can reach.`,
          nodes: [member.name],
          source: plan.locate("nodes", plan.spec.nodes.indexOf(node), node[field] ? field : "address"),
        },
      ];
    };
    return [...check("internalAddress", member.address), ...check("internalAddressV6", node.internalAddressV6)];
  });
}

/** Checks that the nodes share a subnet, since the bridge plugin routes to a node's pods through the node's address. */
export function bridgeSubnet({ plan, members }: Cluster): Finding[] {
  if (!plan.network.hasStaticRoutes) return [];
  const placed = members.flatMap((member) => {
    const [entry] = entriesFor(member, member.address);
    return entry === undefined ? [] : [{ ...member, subnet: networkOf(entry) }];
  });
  const groups = groupBy(placed, ({ subnet }) => formatCidr(subnet)).sort((a, b) => b.length - a.length);
  const usual = groups[0]?.[0];
  if (!usual) return [];
  return placed
    .filter(({ address, subnet }) => !containsAddress(usual.subnet, address) || !containsAddress(subnet, usual.address))
    .map(({ name, subnet }) => ({
      code: "bridge-across-subnets",
      message: `the node is on ${formatCidr(subnet)} and ${usual.name} on ${formatCidr(usual.subnet)}, but the bridge plugin needs one subnet`,
      remedy: "Give each node an `internalAddress` on one subnet, or choose another `network.plugin`.",
      nodes: [name],
      source: plan.locate("kubernetes", "network", "plugin"),
    }));
}

export function rangeOverlaps({ plan, kubernetes: { network }, members }: Cluster): Finding[] {
  const exists = members.some(({ joined }) => joined);
  return network.podCIDR.flatMap((pods) =>
    network.serviceCIDR
      .filter((services) => overlaps(pods, services))
      .map((services) => ({
        code: "ranges-overlap",
        message: `the pod range ${formatCidr(pods)} overlaps the service range ${formatCidr(services)}`,
        remedy: exists
          ? "A pod and a Service may get the same address. Only a new cluster can have other ranges."
          : "Choose a `podCIDR` and a `serviceCIDR` that have no address in common.",
        source: plan.locate("kubernetes", "network", "podCIDR"),
        warning: exists,
      })),
  );
}

export function rangesCoveringNodes({ plan, kubernetes: { network }, members }: Cluster): Finding[] {
  const check = (field: "podCIDR" | "serviceCIDR", range: Cidr): Finding[] =>
    members
      .filter(({ address }) => containsAddress(range, address))
      .map(({ name, joined }) => ({
        code: "range-covers-node",
        message: `${field} ${formatCidr(range)} contains the node's own address`,
        remedy: "Choose a range that the nodes' network does not use, or give the node another address.",
        nodes: [name],
        source: plan.locate("kubernetes", "network", field),
        warning: joined,
      }));
  return (["podCIDR", "serviceCIDR"] as const).flatMap((field) =>
    network[field].flatMap((range) => check(field, range)),
  );
}

/** The node's interface addresses that equal `address`, each with its prefix length. */
function entriesFor({ host }: ClusterNode, address: string): string[] {
  const exactly = networkOf(`${address}/${address.includes(":") ? 128 : 32}`);
  return host.addresses.filter((entry) => containsAddress(exactly, withoutPrefix(entry)));
}
