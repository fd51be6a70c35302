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
    // The very same source can be in only one zone.
    const taken = absent.filter((rule) => rule.tool === "firewalld" && zoned.some(({ value }) => value === rule.value));
    return {
      added,
      missing: outside(absent, taken).filter((rule) => !present.some((other) => wouldReplace(rule, other))),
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

  async apply(_, { missing, stale }, context) {
    // The rules are claimed first, so that a crash leaves none that kkctl would take for the administrator's.
    const claimed = [...outside(remembered(context), missing), ...missing];
    context.remember(claimed);
    await changeRules(missing, "add", context);
    await changeRules(stale, "remove", context);
    context.remember(outside(claimed, stale));
  },

  async revert(spec, { added, missing }, context) {
    const { present } = await listRules(spec, [...added, ...missing], context);
    await changeRules(outside(added, present), "add", context);
    await changeRules(among(present, missing), "remove", context);
  },

  async unmanage(spec, _, context) {
    const { present } = await listRules(spec, remembered(context), context);
    await changeRules(among(present, remembered(context)), "remove", context);
  },
};

function remembered({ owned }: ObserveContext<Firewall, State>): Rule[] {
  return (owned?.memo as Rule[] | undefined) ?? [];
}
