export { LIMITS } from "./limits.ts";
export { loadPlan, parsePlan, planFromDocument, planFromInput } from "./load.ts";
export type { FieldPath, Plan } from "./plan.ts";
export { decodeText } from "./read/decode.ts";
export { readYaml } from "./read/yaml.ts";
export type { PlanDocument, Spec } from "./schema/document.ts";
export { type Text, textOf } from "./schema/fields.ts";
export type { PlanNode } from "./schema/nodes.ts";
export { secretsOf, type TextField, textFieldsOf } from "./secrets.ts";
