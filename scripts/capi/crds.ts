import * as z from "zod";
import { KINDS, secretReference } from "../../capi/kinds.ts";
import { isRecord } from "../../plan/read/schema-form.ts";
import { httpUrl, text } from "../../plan/schema/fields.ts";
import { CONTRACT, INFRASTRUCTURE_GROUP, KINDS_VERSION } from "../../shared/cluster-api.ts";

type Schema = Record<string, unknown>;

const ANYTHING = { "x-kubernetes-preserve-unknown-fields": true };
const OR_REFERENCE = "It may be given as `{secretKeyRef: {name, key}}`.";
const REFERABLE: readonly unknown[] = [text, httpUrl];
/** The fields that can only be given by reference. */
const SECRETS = ["password", "clientKey", "identityToken"];
const KEPT = [
  "type",
  "description",
  "enum",
  "format",
  "required",
  "minimum",
  "maximum",
  "minLength",
  "maxLength",
  "maxItems",
];

const ready = (field: string): string => `.status.conditions[?(@.type=="Ready")].${field}`;
const COMMON_COLUMNS = {
  Cluster: ".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']",
  Ready: ready("status"),
  Reason: ready("reason"),
};
const COLUMNS: Readonly<Partial<Record<string, Record<string, string>>>> = {
  KkctlCluster: { ...COMMON_COLUMNS, Endpoint: ".spec.controlPlaneEndpoint.host" },
  KkctlMachine: { ...COMMON_COLUMNS, Host: ".status.host" },
};

/** The provider's CustomResourceDefinitions. */
export function customResourceDefinitions(): object[] {
  return Object.entries(KINDS).map(([kind, parts]) => {
    const [singular, plural] = [kind.toLowerCase(), `${kind.toLowerCase()}s`];
    const columns = Object.entries(COLUMNS[kind] ?? {}).map(([name, jsonPath]) => ({ name, type: "string", jsonPath }));
    const properties = Object.fromEntries(Object.entries(parts).map(([name, part]) => [name, structuralOf(part)]));
    const version = {
      name: KINDS_VERSION,
      served: true,
      storage: true,
      // A KkctlMachine needs no setting at all.
      schema: { openAPIV3Schema: { type: "object", properties, required: kind === "KkctlMachine" ? [] : ["spec"] } },
      subresources: "status" in parts ? { status: {} } : undefined,
      additionalPrinterColumns: [...columns, { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" }],
    };
    return {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: {
        name: `${plural}.${INFRASTRUCTURE_GROUP}`,
        labels: { [`cluster.x-k8s.io/${CONTRACT}`]: KINDS_VERSION },
      },
      spec: {
        group: INFRASTRUCTURE_GROUP,
        scope: "Namespaced",
        names: { kind, listKind: `${kind}List`, plural, singular, categories: ["cluster-api"] },
        versions: [version],
      },
    };
  });
}

function structuralOf(schema: z.ZodType): Schema {
  const json = z.toJSONSchema(schema, {
    io: "input",
    unrepresentable: "any",
    override({ zodSchema, jsonSchema }) {
      if (REFERABLE.includes(zodSchema)) Object.assign(jsonSchema, { isReferable: true });
    },
  });
  return structural(json, []);
}

/**
 * The part of JSON Schema that the API server takes. It has no unions, so those are left to the coordinator's check. A
 * default is left out too, as it would hide what the pool's own plan sets.
 */
function structural(schema: Schema, path: readonly string[]): Schema {
  const { description, properties, additionalProperties, items } = schema;
  if (schema.isReferable && SECRETS.includes(path.at(-1) ?? ""))
    return { ...structuralOf(secretReference), description };
  if (schema.isReferable || path.slice(-2).join() === "files,content")
    return { ...ANYTHING, description: [description, OR_REFERENCE].filter(Boolean).join(" ") };
  if (typeof schema.type !== "string") return { ...ANYTHING, description };
  const children = Object.entries(isRecord(properties) ? properties : {}).map(([name, child]) => [
    name,
    structural(child as Schema, [...path, name]),
  ]);
  return {
    ...Object.fromEntries(Object.entries(schema).filter(([key]) => KEPT.includes(key))),
    ...(children.length > 0 && { properties: Object.fromEntries(children) }),
    ...(isRecord(additionalProperties) && { additionalProperties: structural(additionalProperties, path) }),
    ...(isRecord(items) && { items: structural(items, path) }),
    ...(path.join() === "conditions" &&
      schema.type === "array" && { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] }),
  };
}
