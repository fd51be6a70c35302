import type { Plan } from "../../compile/core/plan.ts";
import { planFromInput } from "../../compile/load.ts";
import { editInput, withSpec } from "../../plan/edit.ts";
import { isRecord } from "../../plan/read/schema-form.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { isImplied } from "./kubekey/implied.ts";

/** The only fields that a bundle may fill. Each chooses a release. */
const FILLABLE = [
  /^(downloads\.releases\.[a-z-]+|ownRegistry\.version)$/,
  /^kubernetes\.(network\.(version|installFrom|multus\.version)|(loadBalancer|pause|dns|etcd)\.image(Tag|Source))$/,
  /^kubernetes\.(dns\.nodeLocal|storage\.(local|nfs))\.(image|helperImage)$/,
];
/** Sections whose mere presence turns something on, so that filling a field must never make them. */
const SWITCHES = ["kubernetes", "nodeLocal", "local", "nfs", "multus"];

/** Writes what a bundle has into the fields that the plan leaves open, as if the operator had. */
export function withDefaults<Loaded extends { readonly plan: Plan; readonly input: PlanInput }>(
  loaded: Loaded,
  defaults: Readonly<Record<string, string>> = {},
): Loaded {
  const { ssh, nodes } = loaded.plan.spec;
  const fields = Object.entries(defaults).filter(([field]) => FILLABLE.some((pattern) => pattern.test(field)));
  if (fields.length === 0) return loaded;
  const input = editInput(loaded.input, ({ spec }) => {
    for (const [field, value] of fields.toSorted()) {
      const path = field.split(".");
      fill(spec, path, value, isImplied(loaded.plan, path));
    }
  });
  const filled = planFromInput(input, { hostless: true });
  // The input has no SSH secrets.
  return { ...loaded, input, plan: withSpec(filled, { ...filled.spec, ssh, nodes }) };
}

function fill(
  parent: Record<string, unknown>,
  [key = "", ...rest]: readonly string[],
  value: string,
  replaces: boolean,
): void {
  if (SWITCHES.includes(key) && !parent[key]) return;
  if (parent[key] === true) parent[key] = {};
  if (rest.length === 0 && replaces) delete parent[key];
  parent[key] ??= rest.length === 0 ? value : {};
  const child = parent[key];
  if (rest.length > 0 && isRecord(child)) fill(child, rest, value, replaces);
}
