import { groupBy } from "./collections.ts";
import type { Firewall } from "./gen/kkctl/v1/network_steps_pb.ts";

/**
 * What a node's firewall must let in. Nodes are trusted by address and not by port. That covers every plugin's tunnels
 * and what a node sends to another's pods, and it keeps from strangers the tunnels, which ask for no login.
 */
export type Openings = { readonly [Field in "nodes" | "pods" | "services" | "ports"]: Readonly<Firewall[Field]> };

/** A rule of firewalld, which keeps those in force apart from the permanent ones. No zone means the default one. */
export interface FirewalldRule {
  readonly tool: "firewalld";
  readonly permanent: boolean;
  readonly zone?: string;
  readonly kind: "source" | "port";
  readonly value: string;
}

/** A rule of ufw, in the words that add it. */
export interface UfwRule {
  readonly tool: "ufw";
  readonly words: string;
}

/** Both sets of rules are changed, as a reload would drop others that were never made permanent. */
export function firewalldRules(
  { nodes, pods, services, ports }: Openings,
  portZones: readonly (string | undefined)[] = [undefined],
): FirewalldRule[] {
  const rules = [
    ...[...nodes, ...pods, ...services].map((value) => ({ zone: "trusted", kind: "source", value }) as const),
    ...portZones.flatMap((zone) => ports.map((value) => ({ zone, kind: "port", value }) as const)),
  ];
  return rules.flatMap((rule) => [false, true].map((permanent) => ({ tool: "firewalld", permanent, ...rule })));
}

/** The arguments of `firewall-cmd` that add or remove these rules, in as few calls as it allows. */
export function firewalldCalls(rules: readonly FirewalldRule[], verb: "add" | "remove"): string[][] {
  return groupBy(rules, ({ permanent, zone, kind }) => `${permanent} ${zone} ${kind}`).map((group) => [
    ...(group[0].permanent ? ["--permanent"] : []),
    ...(group[0].zone ? [`--zone=${group[0].zone}`] : []),
    ...group.map(({ kind, value }) => `--${verb}-${kind}=${value}`),
  ]);
}

export function ufwRules({ nodes, pods, ports }: Openings): UfwRule[] {
  return [
    ...[...nodes, ...pods].map((source) => `allow from ${source}`),
    ...pods.flatMap((range) => [`route allow from ${range}`, `route allow to ${range}`]),
    ...ports.map((port) => `allow ${port.replace("-", ":")}`),
  ].map((words) => ({ tool: "ufw", words }));
}
