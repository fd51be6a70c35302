import {
  type FirewalldRule,
  firewalldCalls,
  firewalldRules,
  type UfwRule,
  ufwRules,
} from "../../../shared/firewall.ts";
import type { Firewall } from "../../../shared/gen/kkctl/v1/network_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { interfacesIn } from "../../system/interfaces.ts";
import { firewall } from "../../system/os.ts";

export type Rule = FirewalldRule | UfwRule;

/** The rules that a node has, and those that a step calls for in the firewall that is active. */
export interface Listing {
  readonly present: Rule[];
  /** Absent if no firewall is active. */
  readonly wanted?: Rule[];
}

interface Zone {
  readonly name: string;
  readonly fields: Partial<Record<string, string[]>>;
}

/** Names a rule in one line, which is also what tells it from any other. */
export function describeRule(rule: Rule): string {
  if (rule.tool === "ufw") return `ufw ${rule.words}`;
  return `firewalld ${rule.permanent ? "permanent" : "running"} zone ${rule.zone} ${rule.kind} ${rule.value}`;
}

/** Whether ufw would put one rule in the other's place, as it does when they differ only in their action or logging. */
export function wouldReplace(rule: Rule, other: Rule): boolean {
  const matchOf = ({ words }: UfwRule): string => words.replace(/\b(allow|deny|reject|limit)( log(-all)?)? /, "");
  return rule.tool === "ufw" && other.tool === "ufw" && matchOf(rule) === matchOf(other);
}

/** Lists the rules of the active firewall, and of any other that `known` rules belong to. */
export async function listRules(spec: Firewall, known: readonly Rule[], context: ReadContext): Promise<Listing> {
  const active = await firewall(context.host);
  const tools = new Set([active, ...known.map(({ tool }) => tool)]);
  const isRunning = active === "firewalld";
  const [running, permanent, ufw] = await Promise.all([
    isRunning ? zonesOf(["firewall-cmd"], context) : [],
    tools.has("firewalld")
      ? zonesOf(isRunning ? ["firewall-cmd", "--permanent"] : ["firewall-offline-cmd"], context)
      : [],
    tools.has("ufw") ? outputOf(["ufw", "show", "added"], context) : "",
  ]);
  const ofUfw = [...ufw.matchAll(/^ufw (.+?)(?: comment '.*')?$/gm)].map(
    ([, words = ""]): Rule => ({ tool: "ufw", words }),
  );
  const present = [...rulesIn(running, false), ...rulesIn(permanent, true), ...ofUfw];
  if (!isRunning) return { present, wanted: active ? ufwRules(spec) : undefined };
  return { present, wanted: firewalldRules(spec, await zonesOfNode(spec, running, context)) };
}

export async function changeRules(rules: readonly Rule[], verb: "add" | "remove", context: ReadContext): Promise<void> {
  const { host, signal } = context;
  const isRunning = (await firewall(host)) === "firewalld";
  const ofFirewalld = rules
    .filter((rule) => rule.tool === "firewalld")
    .filter(({ permanent }) => permanent || isRunning);
  const commands = [
    ...firewalldCalls(ofFirewalld, verb).map((call) =>
      isRunning
        ? ["firewall-cmd", ...call]
        : ["firewall-offline-cmd", ...call.filter((word) => word !== "--permanent")],
    ),
    ...rules.filter((rule) => rule.tool === "ufw").map(({ words }) => ufwCommand(words, verb)),
  ];
  for (const command of commands) await host.run(command, { signal });
}

function ufwCommand(words: string, verb: "add" | "remove"): string[] {
  return ["ufw", ...(verb === "add" ? `${words} comment kkctl` : words.replace("allow", "delete allow")).split(" ")];
}

/** A firewall that has been uninstalled has no rules. */
async function outputOf(argv: readonly [string, ...string[]], { host, signal }: ReadContext): Promise<string> {
  return (await host.which(argv[0])) ? (await host.run(argv, { signal })).stdout : "";
}

async function zonesOf(tool: readonly [string, ...string[]], context: ReadContext): Promise<Zone[]> {
  const listing = await outputOf([...tool, "--list-all-zones"], context);
  return listing.split(/^(?=\S)/m).map((block) => {
    const fields = [...block.matchAll(/^ +(\S+): (.*)$/gm)].map(([, key, words = ""]) => [
      key,
      words.match(/\S+/g) ?? [],
    ]);
    return { name: /^\S+/.exec(block)?.[0] ?? "", fields: Object.fromEntries(fields) };
  });
}

function rulesIn(zones: readonly Zone[], permanent: boolean): FirewalldRule[] {
  return zones.flatMap(({ name: zone, fields }) =>
    (["source", "port"] as const).flatMap((kind) =>
      (fields[`${kind}s`] ?? []).map((value): FirewalldRule => ({ tool: "firewalld", permanent, zone, kind, value })),
    ),
  );
}

/** The zones by which traffic to the node's own addresses comes in. An interface that has none is in the default one. */
async function zonesOfNode(
  { ownAddresses }: Firewall,
  zones: readonly Zone[],
  context: ReadContext,
): Promise<string[]> {
  const bound = (await interfacesIn(context))
    .filter(({ addresses }) => addresses.some((address) => ownAddresses.includes(address)))
    .map(({ name }) => zones.find(({ fields }) => fields.interfaces?.includes(name))?.name);
  const needsDefault = bound.length === 0 || bound.includes(undefined);
  const fallback = needsDefault ? (await outputOf(["firewall-cmd", "--get-default-zone"], context)).trim() : undefined;
  return [...new Set([...bound, fallback])].filter((zone) => zone !== undefined);
}
