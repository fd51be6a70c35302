import { documentOf } from "../../plan/edit.ts";
import type { FieldPath } from "../../plan/mistakes.ts";
import { isRecord } from "../../plan/read/schema-form.ts";
import type { PlanDocument } from "../../plan/schema/document.ts";
import { textFieldsOf } from "../../plan/secrets.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";

/** A plan as a review marks it. Its secrets are apart, since a planner's diff is made without them. */
export interface PlanParts {
  /** The top-level fields by name, less the values below. */
  readonly sections: ReadonlyMap<string, unknown>;
  /** What may come from a variable, a file or a program, and the sensitive files. One that was not read is undefined. */
  readonly values: ReadonlyMap<string, string | undefined>;
}

/** One such value, in a document that may be edited. */
interface Slot {
  readonly name: string;
  readonly value?: string;
  readonly isSecret: boolean;
  replace(value: string | undefined): void;
}

/** Any other field that can name a variable is taken for a secret. */
const PUBLIC_KEYS = ["ca", "cert", "clientCert", "publicKey", "username"];
const STAND_IN = "unread";

export function partsOf(input: PlanInput): PlanParts {
  const document = documentOf(input);
  const slots = slotsOf(document, input);
  for (const slot of slots) slot.replace(undefined);
  const files = document.spec.files?.map((file, index) =>
    file.source === undefined ? file : { ...file, source: input.provided[`files/${index}`]?.digest },
  );
  const sections = Object.entries({ ...document.spec, ...(files && { files }) });
  return {
    sections: new Map(sections.map(([key, value]) => [`spec.${key}`, value])),
    values: new Map(slots.map(({ name, value }) => [name, value])),
  };
}

/** The values that a planner's plan is taken to have: the applied ones, but for public ones that it has itself. */
export function assumedValues(input: PlanInput, applied: PlanParts["values"]): PlanParts["values"] {
  const slots = slotsOf(documentOf(input), input);
  return new Map(slots.map(({ name, value, isSecret }) => [name, (isSecret ? undefined : value) ?? applied.get(name)]));
}

/**
 * The plan with none of its secrets, so that nothing which is worked out from it depends on one. Its other unread
 * values are the applied ones.
 */
export function withoutSecrets(input: PlanInput, applied: PlanParts["values"]): PlanInput {
  const document = documentOf(input);
  for (const { name, value, isSecret, replace } of slotsOf(document, input)) {
    replace(isSecret ? undefined : (value ?? applied.get(name)));
  }
  return { ...input, document: JSON.stringify(document, (_, value: unknown) => withoutPassword(value)) };
}

function slotsOf(document: PlanDocument, { provided }: PlanInput): Slot[] {
  const { spec } = document;
  const texts = textFieldsOf(spec).map(
    ({ path, key, parent, value }): Slot => ({
      name: nameOf(spec, path),
      value: typeof value === "string" ? value : undefined,
      isSecret: !PUBLIC_KEYS.includes(key) || path.at(-2) === "secretValues",
      replace: (text) => Object.assign(parent, { [key]: text ?? { env: STAND_IN } }),
    }),
  );
  const files = (spec.files ?? []).flatMap((file, index): Slot[] => {
    if (!file.sensitive) return [];
    const value = file.content ?? provided[`files/${index}`]?.digest;
    const replace = (): unknown => Object.assign(file, { content: STAND_IN, source: undefined });
    return [{ name: nameOf(spec, ["files", index]), value, isSecret: true, replace }];
  });
  return [...texts, ...files];
}

/** Names a field. An item of a list goes by its name or path, which outlasts an insertion above it. */
function nameOf(spec: unknown, path: FieldPath): string {
  const labelOf = (item: unknown): unknown => (isRecord(item) ? (item.name ?? item.path) : undefined);
  let [name, parent] = ["spec", spec];
  for (const key of path) {
    const child = (parent as Record<string, unknown>)[key];
    if (Array.isArray(parent)) {
      const label = labelOf(child);
      const namesakes = parent.slice(0, Number(key)).filter((item) => labelOf(item) === label).length;
      name += label === undefined ? `[${key}]` : `[${label}${namesakes > 0 ? ` ${namesakes + 1}` : ""}]`;
    } else name += `.${key}`;
    parent = child;
  }
  return name;
}

function withoutPassword(value: unknown): unknown {
  const url = typeof value === "string" && !/\s/.test(value.trim()) ? URL.parse(value) : undefined;
  return url?.password ? Object.assign(url, { password: STAND_IN }).href : value;
}
