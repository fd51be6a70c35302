import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import { type Cidr, formatCidr, nthSubnet, overlaps, parseCidr } from "../../shared/values/cidr.ts";
import type { Plan } from "../core/plan.ts";

type Subnets = ReadonlyMap<string, readonly string[]>;

/**
 * Gives each node its pod subnets. A node keeps those that it has, even while it leaves, and any other gets the lowest
 * free ones.
 */
export function allocatePodSubnets(plan: Plan, given: Subnets): Subnets {
  const network = plan.spec.kubernetes?.network;
  if (!network || !plan.network.hasStaticRoutes) return new Map();
  const pools = network.podCIDR.map((range) => ({
    range,
    prefix: range.family === 4 ? network.nodeMaskSize : network.nodeMaskSizeV6,
  }));
  // The ranges can still change while no node has joined, which voids what was given.
  const fits = (subnets: readonly string[]): boolean =>
    subnets.length === pools.length &&
    subnets.map(parseCidr).every((subnet, index) => {
      const pool = pools[index];
      return pool?.prefix === subnet.prefix && overlaps(pool.range, subnet);
    });
  const allocated = new Map([...given].filter(([, subnets]) => fits(subnets)));
  const taken = new Set([...allocated.values()].flat());
  const supplies = pools.map(({ range, prefix }) => freeSubnets(plan, range, prefix, taken));
  for (const node of plan.spec.nodes) {
    if (!inCluster(plan, node) || allocated.has(node.name)) continue;
    allocated.set(
      node.name,
      supplies.map((supply) => supply.next().value),
    );
  }
  return allocated;
}

/** The controller manager's flags for the nodes' pod subnets. */
export function subnetFlags(plan: Plan): Record<string, string> {
  const { podCIDR, nodeMaskSize, nodeMaskSizeV6 } = kubernetesOf(plan).network;
  const sizes = podCIDR.map(({ family }): [string, string] => [
    podCIDR.length > 1 ? `node-cidr-mask-size-ipv${family}` : "node-cidr-mask-size",
    String(family === 4 ? nodeMaskSize : nodeMaskSizeV6),
  ]);
  // With static routes kkctl allocates the subnets, since the routes to them exist before a node joins.
  return { ...Object.fromEntries(sizes), ...(plan.network.hasStaticRoutes ? { "allocate-node-cidrs": "false" } : {}) };
}

function* freeSubnets(plan: Plan, range: Cidr, prefix: number, taken: ReadonlySet<string>): Generator<string, never> {
  for (let index = 0; ; index++) {
    const subnet = nthSubnet(range, prefix, index);
    if (!subnet) {
      throw new KkError({
        code: "plan-invalid",
        message: `${formatCidr(range)} has room for only ${index} nodes with a /${prefix} each`,
        remedy: "Use a wider podCIDR or a longer nodeMaskSize.",
        source: plan.locate("kubernetes", "network", "podCIDR"),
      });
    }
    if (!taken.has(formatCidr(subnet))) yield formatCidr(subnet);
  }
}
