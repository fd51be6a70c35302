import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Firewall } from "../../../shared/gen/kkctl/v1/network_steps_pb.ts";
import { someOf } from "../../../shared/words.ts";
import type { ObserveContext, Resource } from "../resource.ts";
import { among, contestingSources, outside } from "./rule-sets.ts";
import { changeRules, describeRule, listRules, type Rule, wouldReplace } from "./tools.ts";

/** The part of the node's firewall that concerns the cluster. Rules that kkctl did not add are never taken away. */
interface State {
  /** The rules that kkctl has added, and that are still there. */
  readonly added: Rule[];
  readonly missing: Rule[];
  /** Those of `missing` that become kkctl's own. The rest are the administrator's in firewalld's other configuration. */
  readonly claimed: Rule[];
  /** The earlier claims that the plan still calls for. */
  readonly kept: Rule[];
  /** Those of `added` that the plan no longer calls for. */
  readonly stale: Rule[];
  /** Sources with addresses of the cluster that the administrator has put in another zone, each with that zone. */
  readonly zoned: string[];
  /** The administrator's rules in ufw that stand where kkctl's would. */
  readonly overriding: Rule[];
}

/** The resource for the rules that let a cluster through firewalld or ufw. */
export const firewallRules: Resource<Firewall, State> = {
  async observe(spec, context) {
    const { present, wanted } = await listRules(spec, remembered(context), context);
    const added = among(present, remembered(context));
    const absent = outside(wanted ?? [], present);
    const zoned = contestingSources(wanted ?? [], present);
    const missing = addable(absent, present);
    return {
      added,
      missing,
      claimed: outside(missing, outside(present, added).map(inOtherConfiguration)),
      kept: among(remembered(context), wanted ?? remembered(context)),
      overriding: present.filter((other) => absent.some((rule) => wouldReplace(rule, other))),
      // A firewall that is stopped keeps its rules, for when it starts again.
      stale: wanted ? outside(added, wanted) : [],
      zoned: [...new Set(zoned.map(({ value, zone }) => `${value} in the zone ${zone}`))],
    };
  },

  compare(_, { missing, stale }) {
    if (missing.length + stale.length === 0) return undefined;
    const lines = [
      ...stale.map((rule) => `-${describeRule(rule)}\n`),
      ...missing.map((rule) => `+${describeRule(rule)}\n`),
    ];
    return { summary: `add ${missing.length} and remove ${stale.length} rules of the firewall`, diff: lines.join("") };
  },

  problems({ zoned, overriding }) {
    const warn = (message: string, remedy: string): Problem[] => [
      problem({ code: "firewall-active", message, remedy, warning: true }),
    ];
    if (overriding.length > 0) {
      const message = `kkctl adds no rule in the place of ${someOf(overriding.map(describeRule))}`;
      return warn(message, "See that your rules let the cluster's traffic in, or delete that one.");
    }
    if (zoned.length === 0) return [];
    const remedy = "See that the zone lets the cluster's traffic in, or take the source out of it.";
    return warn(
      `firewalld has ${someOf(zoned)}, which kkctl leaves, and which may decide the cluster's traffic`,
      remedy,
    );
  },

  async apply(_, { missing, claimed, kept, stale }, context) {
    // The rules are claimed first, so that a crash leaves none that kkctl would take for the administrator's.
    const claims = [...outside(kept, missing), ...claimed];
    context.remember([...claims, ...stale]);
    await changeRules(missing, "add", context);
    await changeRules(stale, "remove", context);
    context.remember(claims);
  },

  async revert(spec, { added, claimed }, context) {
    const { present } = await listRules(spec, [...added, ...claimed], context);
    await changeRules(addable(outside(added, present), present), "add", context);
    await changeRules(among(present, claimed), "remove", context);
  },

  async unmanage(spec, _, context) {
    const { present } = await listRules(spec, remembered(context), context);
    await changeRules(among(present, remembered(context)), "remove", context);
  },
};

function remembered({ owned }: ObserveContext<Firewall, State>): Rule[] {
  return (owned?.memo as Rule[] | undefined) ?? [];
}

/** Leaves out a source that another zone has, which firewalld would refuse, and a rule that would replace one of ufw's. */
function addable(rules: readonly Rule[], present: readonly Rule[]): Rule[] {
  const taken = new Set(contestingSources(rules, present).map(({ value }) => value));
  return rules.filter((rule) =>
    rule.tool === "firewalld" ? !taken.has(rule.value) : !present.some((other) => wouldReplace(rule, other)),
  );
}

/** firewalld copies a rule from one configuration to the other at a reload, and at `--runtime-to-permanent`. */
function inOtherConfiguration(rule: Rule): Rule {
  return rule.tool === "firewalld" ? { ...rule, permanent: !rule.permanent } : rule;
}
