export { LIMITS } from "./limits.ts";
export { loadPlan, planFromDocument, planFromInput } from "./load.ts";
export type { FieldPath, Plan } from "./plan.ts";
export { decodeText } from "./read/decode.ts";
export { readYaml, type YamlFile } from "./read/yaml.ts";
export type { PlanDocument, Spec } from "./schema/document.ts";
export { duration, PEM_FIELDS, PEM_START, type Text, textOf } from "./schema/fields.ts";
export type { PlanNode } from "./schema/nodes.ts";
export { secretsOf, type TextField, textFieldsOf } from "./secrets.ts";
